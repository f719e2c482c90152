"""One job from start to end: enrol the sites, run the rounds, gather the results."""

import functools
import secrets
import time

import torch
from flwr.app import ArrayRecord
from flwr.serverapp import Grid

from fedatlas_core.errors import ConfigError
from fedatlas_core.files import write_atomically
from fedatlas_core.protocol.results import REPORT_FILE, RESULTS_FILE, Results, RoundRecord, read_rounds
from fedatlas_core.protocol.settings import Settings
from fedatlas_core.report.pages import run_page
from fedatlas_core.report.watchers import Watcher
from server_app.closing import gather_results
from server_app.enrolment import enrol
from server_app.history import History
from server_app.link import Link, wait_for_nodes
from server_app.loop import RoundLoop
from server_app.roster import Roster
from server_app.run_folder import RunFolder, with_output


def run_job(grid: Grid, settings: Settings, watcher: Watcher) -> Results:
    started, job = time.monotonic(), secrets.token_hex(8)
    settings = with_output(settings)
    wanted = settings.sites or settings.dataset.fixed_site_count()
    nodes = wait_for_nodes(grid, wanted)
    if wanted not in (None, len(nodes)):
        raise ConfigError(
            f"The run is for {wanted} sites, but Flower has {len(nodes)} nodes. "
            f"Add: --federation-config num-supernodes={wanted}"
        )
    torch.set_num_threads(settings.threads)
    link, roster = Link(grid, settings.round_timeout), Roster(watcher.say)
    # Made as late as can be, so that a refused run leaves nothing in the way of the next try.
    make_folder = functools.cache(RunFolder)
    enrolment = enrol(
        settings.replaced(sites=len(nodes)),
        job,
        nodes,
        link,
        roster,
        before_join=lambda final: final.privacy.is_on and make_folder(final),  # simulated sites put their ledgers there
    )
    settings, half = enrolment.settings, enrolment.half

    folder = make_folder(settings)
    watcher.say(f"Run folder: {folder.path}")

    def record(round_record: RoundRecord) -> None:
        folder.add_round(round_record)
        watcher.round_done(round_record, settings.rounds)

    def checkpoint(round_number: int) -> None:
        folder.save_checkpoint(half.state(), job=job, round=round_number, sites=list(half.groups))

    loop = RoundLoop(settings, job, half, link, roster, History(record), checkpoint)
    loop.start(grid, ArrayRecord(), settings.rounds)
    results = gather_results(loop, folder)
    results.notes = [*enrolment.notes, *results.notes]
    results.seconds = time.monotonic() - started
    write_atomically(folder.path / RESULTS_FILE, results.model_dump_json(indent=2))
    if settings.report:
        write_atomically(folder.path / REPORT_FILE, run_page(results, read_rounds(folder.path)))
    watcher.finished(results, folder.path)
    return results
