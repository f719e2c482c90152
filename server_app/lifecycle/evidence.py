"""Before the sites keep a model: their validation scores are summed into a prior, and their gains into one figure."""

from collections.abc import Mapping, Sequence

import numpy as np

from fedatlas.evaluation.pooling import noised_gain, pooled_gain, prior_weights, total_of
from fedatlas.privacy.fixed_point import STEPS_PER_CLIP, TRAILER, mean_of
from fedatlas.privacy.plan import plan_for
from fedatlas.protocol.evidence import GAIN_BOUND, GAIN_FIELD, Evidence, PooledGain
from fedatlas.protocol.messages import Cohort, Peer, Reply, Request, RequestHeader, RequestType
from fedatlas.server_app.federation import Federation


def pool_evidence(federation: Federation, sites: Sequence[str], best_round: int | None) -> dict[str, Evidence]:
    """What each site is told. `federation.evidence` is then for a site that took no part, such as a late one."""
    settings, members = federation.settings, federation.roster.members
    if not settings.compares_models:
        return {}
    if settings.unit:
        sending = [site for site in sites if members[site].sends_gain]
        federation.evidence = Evidence(gain=_noised_gain(federation, sending))
        return {}
    exact = [site for site in sites if members[site].scores in ("simulation", "exact") and not settings.privacy.is_on]
    replies = _ask(federation, dict.fromkeys(exact), best_round)
    sums = {site: reply.header.validation for site, reply in replies.items() if reply.header.validation}
    if (total := total_of(list(sums.values()))) is None:
        return {}
    told = {site: Evidence(weights=prior_weights(total, own)) for site, own in sums.items()}
    replies = _ask(federation, told, best_round, step=2)
    gain = pooled_gain([reply.header.gain for reply in replies.values() if reply.header.gain])
    federation.evidence = Evidence(weights=prior_weights(total), gain=gain)
    return {site: own.model_copy(update={"gain": gain}) for site, own in told.items()}


def _noised_gain(federation: Federation, sites: Sequence[str]) -> PooledGain | None:
    """Under masks there is one attempt. If a site is missing the masks do not cancel, and there is no figure."""
    settings, plan = federation.settings, plan_for(federation.settings)
    cohort = None
    if settings.is_masked:
        online = federation.exchange.online()
        sites = [site for site in sites if site in online and site not in federation.roster.out_of_budget]
        cohort = Cohort(peers=tuple(Peer(name=site, key=federation.keys[site]) for site in sites))
    if len(sites) < (settings.privacy.smallest_cohort if cohort else 1) or not plan.allowance("gain"):
        return None
    form = ((1 + TRAILER,), np.uint64) if cohort else ((1,), np.float64)
    sent = [
        reply.arrays.get(GAIN_FIELD) for reply in _ask(federation, dict.fromkeys(sites), None, cohort=cohort).values()
    ]
    sound = [one for one in sent if one is not None and (one.shape, one.dtype) == form and abs(one[0]) < np.inf]
    if not sound:
        return None
    mean = np.mean(sound)
    if cohort:
        if len(sound) < len(sites) or not (unmasked := mean_of(sound, GAIN_BOUND / STEPS_PER_CLIP)):
            return None
        mean = unmasked[0][0]
    return noised_gain(float(np.clip(mean, -1e9, 1e9)), plan.noise_in_mean_gain(len(sound)), len(sound))


def _ask(
    federation: Federation,
    told: Mapping[str, Evidence | None],
    best_round: int | None,
    step: int = 1,
    cohort: Cohort | None = None,
) -> dict[str, Reply]:
    """A site that fails here only adds no evidence. It is still asked to conclude."""
    settings = federation.settings
    header = RequestHeader(
        type=RequestType.COMPARE, job=federation.job, round=settings.rounds + step, best_round=best_round, cohort=cohort
    )
    requests = {
        site: Request(header.model_copy(update={"evidence": evidence}), federation.companions)
        for site, evidence in told.items()
    }
    return federation.exchange.ask(requests, 1 if cohort else settings.quorum) if requests else {}
