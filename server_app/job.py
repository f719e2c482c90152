"""One job from start to end: enrol the sites or take up a checkpoint, run the rounds, gather the results."""

import secrets
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from flwr.serverapp import Grid

from fedatlas.errors import OUT_OF_MEMORY, RunError, is_out_of_memory
from fedatlas.privacy.plan import epsilon_after
from fedatlas.protocol.flower_internals import PlainGrid
from fedatlas.report.watchers import Watcher
from fedatlas.server_app.exchange.base import Exchange
from fedatlas.server_app.exchange.deployed import DeployedExchange
from fedatlas.server_app.exchange.direct import DirectExchange, DirectGrid
from fedatlas.server_app.exchange.hosting import ray_grid
from fedatlas.server_app.exchange.simulated import SimulatedExchange
from fedatlas.server_app.federation import Federation
from fedatlas.server_app.lifecycle.across import let_cross
from fedatlas.server_app.lifecycle.closing import close, gather_results
from fedatlas.server_app.lifecycle.description import describe
from fedatlas.server_app.lifecycle.enrolment import announce_run, enrol
from fedatlas.server_app.lifecycle.late import serve_late_sites
from fedatlas.server_app.lifecycle.progress import Progress
from fedatlas.server_app.lifecycle.refresh import refresh
from fedatlas.server_app.lifecycle.run_folder import RunFolder, with_output
from fedatlas.server_app.roster import Roster
from fedatlas.server_app.rounds.async_loop import AsyncLoop
from fedatlas.server_app.rounds.companions import train_companions
from fedatlas.server_app.rounds.history import History
from fedatlas.server_app.rounds.loop import RoundLoop
from fedatlas.server_app.rounds.probe import Probe
from fedatlas.server_app.rounds.secure_dispatcher import SecureDispatcher
from fedatlas.settings.run import Settings
from fedatlas.storage.results import RESULTS_FILE, Results, RoundRecord, read_config, read_results


def run_job(grid: Grid, settings: Settings, watcher: Watcher) -> Results:
    settings = with_output(settings)
    exchange, roster = _exchange_for(grid, settings), Roster(watcher.say)
    earlier, resuming = settings.resume or settings.join, settings.resume is not None
    job = read_config(Path(earlier))[0] if earlier else secrets.token_hex(8)
    settings = exchange.placed().replaced(resume=None, join=None)
    torch.set_num_threads(settings.threads)
    with RunFolder(Path(str(settings.output)), job, reopen=resuming) as folder:
        if resuming and (folder.path / RESULTS_FILE).exists():
            watcher.say("The run has finished already.")
            results = read_results(folder.path)
        elif settings.describe:
            results = describe(settings, job, exchange, roster, folder)
        elif settings.refresh:
            results = refresh(settings, job, exchange, roster, folder)
        elif earlier and not resuming:
            results = serve_late_sites(settings, job, Path(earlier), exchange, roster, folder)
        else:
            try:
                results = _train(settings, job, exchange, roster, folder, watcher)
            except Exception as error:
                if not (resuming or exchange.sites_recover) and folder.was_refused(error):
                    folder.discard()
                if isinstance(error, RunError) or is_out_of_memory(error):
                    cause = error if isinstance(error, RunError) else f"The server ran {OUT_OF_MEMORY}."
                    raise RunError(f"{cause}{folder.resume_advice}") from error
                raise
    watcher.finished(results, folder.path)
    return results


def _exchange_for(grid: Grid, settings: Settings) -> Exchange:
    """Our own grids say where their sites are. Flower's are told apart by the program that it starts for the run."""
    if isinstance(grid, DirectGrid):
        return DirectExchange(grid, settings)
    said = getattr(grid, "deployed", None)
    deployed = grid.run.primary_task_type == "flwr-serverapp" if said is None else said
    if deployed:
        return DeployedExchange(grid, settings)
    return SimulatedExchange(grid if isinstance(grid, PlainGrid) else ray_grid(grid, settings), settings)


def _first_loop(federation: Federation, folder: RunFolder, record: Callable[[RoundRecord], None]) -> RoundLoop:
    companions = train_companions(federation)
    probed = Probe(federation).best_trial() if federation.settings.adapt else None
    if probed is None:
        federation.found()
    (probed.loop.federation if probed else federation).companions = companions
    folder.open(probed.loop.settings if probed else federation.settings)
    folder.cut_rounds_after(0)
    if probed:
        return probed.going_on(record)
    let_cross(federation, folder.path)
    return _loop_for(federation, record)


def _loop_for(federation: Federation, record: Callable[[RoundRecord], None]) -> RoundLoop:
    history = History(record, federation.exchange.clock.monotonic, partial(epsilon_after, federation.settings))
    if federation.settings.is_masked:
        return RoundLoop(federation, history, SecureDispatcher(federation, history, federation.strategy))
    return (AsyncLoop if federation.settings.aggregation == "async" else RoundLoop)(federation, history)


def _train(
    settings: Settings, job: str, exchange: Exchange, roster: Roster, folder: RunFolder, watcher: Watcher
) -> Results:
    started = time.monotonic()
    checkpoint = folder.checkpoints.latest(watcher.say) if folder.is_open else None
    nodes = exchange.starting_nodes(watcher.say)

    def record(round_record: RoundRecord) -> None:
        folder.add_round(round_record)
        watcher.round_done(round_record, settings.rounds)

    if checkpoint:
        loop = _loop_for(Federation.restored(checkpoint, settings, job, exchange, roster), record)
    else:
        # A refused run leaves nothing in the way of the next try. But once budget is spent, the job's id must last.
        before_join = folder.open if exchange.sites_keep_state else lambda final: None
        counted = settings.replaced(sites=settings.sites or len(nodes))
        loop = _first_loop(enrol(counted, job, nodes, exchange, roster, before_join), folder, record)
    watcher.say(f"Run folder: {folder.path}")

    federation, history = loop.federation, loop.history
    progress = Progress(federation, history, folder)
    if checkpoint:
        watcher.say(f"Resuming job {job} after round {checkpoint['round'] - 1}.")
        present = federation.meet(nodes)
        progress.restore(checkpoint, present)
        federation.take_in(present)
    announce_run(federation)
    loop.run(progress.before_round, resumed_at=checkpoint["round"] if checkpoint else None)
    if loop.trained < settings.rounds:
        federation.notes.append(
            f"The run stopped after round {loop.trained}, since {settings.patience} rounds had brought no better "
            f"validation score. Give rounds={settings.rounds} to have them all."
        )

    results, concluded = gather_results(federation, history, federation.sites, folder)
    results.rounds = loop.trained
    results.seconds = time.monotonic() - started + (checkpoint["history"]["seconds"] if checkpoint else 0)
    if settings.runtime.slow_share:
        results.notes += ["The seconds in metrics.jsonl are simulated time, in which a typical site's round takes 1."]
    folder.checkpoints.save_final({**progress.state(), "concluded": concluded})
    progress.write_status()
    close(federation, results, folder)
    folder.checkpoints.keep_only_final()
    return results
