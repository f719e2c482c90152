"""A job that describes the cohorts: one exchange, in which the sites' sums are added up. Nothing trains."""

from functools import reduce

import numpy as np

from fedatlas.errors import DataError, RunError
from fedatlas.privacy.fixed_point import MASKED_FIELD, STEPS_PER_CLIP, from_limbs
from fedatlas.protocol.messages import Request, RequestHeader, RequestType
from fedatlas.server_app.exchange.base import Exchange
from fedatlas.server_app.federation import Federation
from fedatlas.server_app.lifecycle.closing import close, gather_results
from fedatlas.server_app.lifecycle.enrolment import enrol
from fedatlas.server_app.lifecycle.run_folder import RunFolder
from fedatlas.server_app.roster import Roster
from fedatlas.server_app.rounds.history import History
from fedatlas.settings.run import Settings
from fedatlas.storage.results import CohortSums, Results


def describe(settings: Settings, job: str, exchange: Exchange, roster: Roster, folder: RunFolder) -> Results:
    assert settings.describe
    nodes, wanted = exchange.starting_nodes(roster.say), settings.describe.schema_hash

    def refuse_other_schemas(_: Settings) -> None:
        if others := [name for name, info in roster.members.items() if info.spec.schema_hash != wanted]:
            raise DataError(f"The schema of {', '.join(others)} is not the one given. Name theirs with --schema.")

    counted = settings.replaced(sites=settings.sites or len(nodes))
    federation = enrol(counted, job, nodes, exchange, roster, refuse_other_schemas)
    folder.open(federation.settings)
    federation.found()
    roster.say(f"Run folder: {folder.path}")
    _added_up(federation).write(folder.path)
    history = History(lambda record: None, exchange.clock.monotonic)
    results, _ = gather_results(federation, history, federation.sites, folder)
    close(federation, results, folder)
    return results


def _added_up(federation: Federation) -> CohortSums:
    """There is no second try with fewer sites: the two sums could be subtracted."""
    settings, roster, sites = federation.settings, federation.roster, federation.sites
    cohort = federation.cohort_of(sites) if settings.is_masked and sites else None
    header = RequestHeader(type=RequestType.TRAIN, job=federation.job, round=1, cohort=cohort)
    requests = dict.fromkeys(sites, Request(header, {"model": np.empty(0, np.float32)}))
    replies = federation.ask(requests, 1 if cohort else settings.quorum, 1)
    sent = {site: reply.arrays for site, reply in replies.items()}
    roster.stop_if_all_failed(sites, "to describe its cohort")
    roster.require_quorum(sites, 1 if cohort else settings.quorum, "in the description")
    try:
        pooled = reduce(np.add, (arrays[MASKED_FIELD if cohort else "update"] for arrays in sent.values()))
    except (KeyError, ValueError):
        raise RunError("The sites' sums have unlike shapes: do all sites run the same release?") from None
    if cohort:
        if pooled[-1] != len(sent):
            raise RunError("The masks did not cancel: do all sites run the same release?")
        steps = pooled[:-1].view(np.int64)
        pooled = steps / STEPS_PER_CLIP if settings.unit else from_limbs(steps)
    shown = [] if cohort else [site for site in sent if roster.members[site].scores != "withheld"]
    if len(shown) == len(sent) - 1:  # the one that is left would be the total less the others
        shown = shown[:-1]
    by_site = {site: sent[site]["update"].tolist() for site in shown}
    return CohortSums(pooled=pooled.tolist(), sites=len(sent), by_site=by_site)
