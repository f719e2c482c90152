"""After a run has finished: a model for the sites that have none. No other site trains or spends anything."""

from pathlib import Path

from fedatlas.errors import ConfigError
from fedatlas.protocol.messages import Request, RequestHeader, RequestType
from fedatlas.server_app.exchange.base import Exchange
from fedatlas.server_app.federation import Federation
from fedatlas.server_app.lifecycle.checkpoints import Checkpoints
from fedatlas.server_app.lifecycle.closing import close, gather_results
from fedatlas.server_app.lifecycle.run_folder import RunFolder
from fedatlas.server_app.roster import Roster
from fedatlas.server_app.rounds.history import History
from fedatlas.settings.run import Settings
from fedatlas.storage.results import Results


def serve_late_sites(
    settings: Settings, job: str, run: Path, exchange: Exchange, roster: Roster, folder: RunFolder
) -> Results:
    """Give a model to new sites, and to those that were away at the end. A new one gets its group's last."""
    final = Checkpoints(run).final()
    federation = Federation.restored(final, settings, job, exchange, roster)
    history = History(lambda record: None, exchange.clock.monotonic)
    history.restore(final["history"])
    roster.failures.clear()
    met = federation.meet(exchange.starting_nodes(roster.say))
    late = [site for site in met if site not in final["concluded"]]
    if not late:
        advice = f"{exchange.how_to_add_a_site}.{roster.reasons(roster.failing)}"
        raise ConfigError(f"Every site that could come in has its model already. {advice}")
    folder.open(settings)
    roster.say(f"Run folder: {folder.path}")
    federation.take_in(late)
    roster.stop_if_all_failed(late, "to join")
    late = [site for site in late if site not in roster.failing]

    last, best = settings.rounds + 1, history.best_round
    header = RequestHeader(type=RequestType.EVALUATE, job=job, round=last, score=True, catch_up=True, best_round=best)
    exchange.ask({site: Request(header, federation.strategy.configure(site)) for site in late})
    results, _ = gather_results(federation, history, late, folder, only_these=True)
    results.notes = [f"These sites got their models after the run in {run} had finished."]
    close(federation, results, folder)
    return results
