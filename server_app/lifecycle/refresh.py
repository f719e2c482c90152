"""After a run has finished: newer totals and summaries for its models. Nothing trains."""

from pathlib import Path

from fedatlas.server_app.exchange.base import Exchange
from fedatlas.server_app.lifecycle.across import let_cross
from fedatlas.server_app.lifecycle.closing import close, gather_results
from fedatlas.server_app.lifecycle.enrolment import enrol
from fedatlas.server_app.lifecycle.run_folder import RunFolder
from fedatlas.server_app.roster import Roster
from fedatlas.server_app.rounds.history import History
from fedatlas.settings.run import Settings
from fedatlas.storage.files import write_atomically
from fedatlas.storage.results import Results


def refresh(settings: Settings, job: str, exchange: Exchange, roster: Roster, folder: RunFolder) -> Results:
    run, nodes = Path(str(settings.refresh)), exchange.starting_nodes(roster.say)
    federation = enrol(settings.replaced(sites=settings.sites or len(nodes)), job, nodes, exchange, roster, folder.open)
    folder.open(federation.settings)
    federation.found()
    let_cross(federation, run)
    history = History(lambda record: None, exchange.clock.monotonic)
    results, done = gather_results(federation, history, federation.sites, folder)
    for exported in folder.path.glob("sites/*/*.safetensors"):  # a real site puts its own beside its model
        write_atomically(run / exported.relative_to(folder.path), exported.read_bytes())
    results.notes.append(
        f"Nothing was trained. The models in {run} now score with what crossed today, at {len(done)} sites."
    )
    roster.say(results.notes[-1])
    close(federation, results, folder)
    return results
