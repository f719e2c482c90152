"""The limits on a ledger: a job keeps to its plan, and all jobs together keep to the policy."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fedatlas.privacy import accounting
from fedatlas.privacy.accounting import Gaussian
from fedatlas.privacy.claims import Charge, gaussians_for
from fedatlas.privacy.ledger import Entries, Opening, Release, charges_of
from fedatlas.privacy.plan import Plan
from fedatlas.privacy.policy import Policy
from fedatlas.privacy.refusal import Refusal
from fedatlas.privacy.wording import epsilon_text
from fedatlas.settings.privacy import UNITS, Colluders, Unit

MAX_RETRAINS = 1_000_000


class _Limit(NamedTuple):
    name: str
    colluders: Colluders
    key: str
    epsilon: float


def lifetime_epsilon(releases: Iterable[Gaussian], policy: Policy) -> float:
    """Return the ε of all runs by the policy's own method. It is fixed beforehand, since runs are adaptive.

    A Rényi filter (Feldman and Zrnic 2021) and a Gaussian one (Smith and Thakurta 2022) both allow for that.
    """
    if policy.rdp_order is None:
        return accounting.gaussian_epsilon(accounting.strength(releases), policy.delta)
    return accounting.rdp_epsilon(releases, policy.delta, policy.rdp_order)


def bound_unit(charges: Iterable[Charge], policy: Policy | None) -> Unit:
    """The unit that the lifetime total is printed for and limited on: the weakest that anything was released under.

    It is never weaker than the policy allows.
    """
    allowed = policy.weakest_unit if policy else UNITS[-1]
    released = max((charge.unit for charge in charges), key=UNITS.index, default=allowed)
    return min(released, allowed, key=UNITS.index)


def total(charges: Sequence[Charge], policy: Policy, colluders: Colluders) -> float:
    """The lifetime ε of these charges, under one assumption about colluders."""
    unit = bound_unit(charges, policy)
    if not all(math.isfinite(charge.reach(unit)) for charge in charges):
        return math.inf
    return lifetime_epsilon(gaussians_for(charges, unit, colluders), policy)


def spent(entries: Entries, policy: Policy) -> float:
    return total(entries.charges(), policy, policy.colluders)


def claim_holds(entries: Entries, unit: Unit) -> bool:
    """Whether ε is finite for `unit`. A release under a weaker unit, or with no guarantee, makes it infinite."""
    if any(opening.unprotected for opening in entries.openings.values()):
        return False
    return all(one.charge is not None and math.isfinite(one.charge.reach(unit)) for one in entries.releases())


def retrains_left(entries: Entries, plan: Plan, policy: Policy, sites: int) -> int:
    """How many more whole runs of this plan the lifetime limits allow, up to MAX_RETRAINS."""
    so_far, one_run = entries.charges(), plan.charges(sites)
    low, high = 0, MAX_RETRAINS if policy_can_be_kept(entries, policy) else 0
    while low < high:
        runs = (low + high + 1) // 2
        planned = [one._replace(gaussian=one.gaussian._replace(steps=one.gaussian.steps * runs)) for one in one_run]
        low, high = (low, runs - 1) if _limit_passed([*so_far, *planned], policy) else (runs, high)
    return low


def check_opening(entries: Entries, opening: Opening, policy: Policy | None, sites: int) -> None:
    """Refuse a job unless all that it has yet to release fits. A resumed job must keep its plan."""
    if policy and entries.dataset != policy.dataset:
        raise Refusal("bad_ledger", f"The ledger is of '{entries.dataset}', but the policy is of '{policy.dataset}'.")
    _check_same_terms(entries.openings.get(opening.job, opening), opening)
    if opening.plan and policy:
        others = charges_of(one for one in entries.releases() if one.job != opening.job)
        # Sums of new periods cost nothing more. If they are not new, they are refused when they are to leave.
        planned = [] if opening.refreshes else opening.plan.charges(sites)
        _check_lifetime(entries, [*others, *planned], policy)


def check_releases(entries: Entries, opening: Opening, releases: Sequence[Release], policy: Policy | None) -> None:
    if opening.job not in entries.openings:
        raise Refusal("bad_ledger", f"The ledger has no record of job {opening.job}, which this site has joined.")
    _check_same_terms(entries.openings[opening.job], opening)
    for release in releases:
        _check_masks(entries, release)
    if opening.plan is None:
        return
    of_job = [*entries.releases(opening.job), *releases]
    for purpose in {release.purpose for release in releases}:
        allowance = opening.plan.allowance(purpose)
        planned = allowance.steps if allowance else 0
        if sum(one.steps for one in of_job if one.purpose == purpose) > planned:
            raise Refusal("budget_spent", f"Job {opening.job} has used the {planned} {purpose} step(s) of its plan.")
    if policy:
        _check_lifetime(entries, charges_of([*entries.releases(), *releases]), policy)


def _check_masks(entries: Entries, release: Release) -> None:
    """No mask is used twice, and no exact value goes into the sums of two cohorts, which could be subtracted."""
    if (new := release.masking) is None:
        return
    for earlier in entries.releases():
        if (old := earlier.masking) is None:
            continue
        if earlier.job == release.job and (earlier.round, old.attempt) >= (release.round, new.attempt):
            raise Refusal("used_mask", f"Round {earlier.round}, attempt {old.attempt} has been answered already.")
        if release.noise or earlier.noise or old.cohort_hash == new.cohort_hash:
            continue
        if (
            release.span
            and earlier.span
            and max(release.span[0], earlier.span[0]) < min(release.span[1], earlier.span[1])
        ):
            raise Refusal(
                "second_cohort",
                f"Another cohort had this site's exact totals for the same time, in job {earlier.job}. Run with that "
                "job's sites, or noise the totals with privacy=dp.",
            )
        if old.model_hash == new.model_hash:
            raise Refusal("second_cohort", f"Another cohort had an answer for this model, in job {earlier.job}.")


def _check_same_terms(recorded: Opening, asked: Opening) -> None:
    if _terms(recorded) != _terms(asked) or (
        recorded.plan and recorded.plan.covers_changes and recorded.plan != asked.plan
    ):
        raise Refusal(
            "less_privacy", f"Job {asked.job} began with other privacy settings or rounds, and they cannot change."
        )


def _terms(opening: Opening) -> object:
    """Return a job's terms without its noise, since a job that began before ledger format 4 goes on with more."""
    plan = opening.plan
    return opening.unprotected, plan and plan.model_dump(
        exclude={"covers_changes": True, "allowances": {"__all__": {"noise"}}}
    )


def policy_can_be_kept(entries: Entries, policy: Policy) -> bool:
    """Whether the ledger still supports a finite ε for the weakest unit that the policy allows."""
    return bool(policy.unprotected) or claim_holds(entries, bound_unit(entries.charges(), policy))


def _check_lifetime(entries: Entries, charges: Sequence[Charge], policy: Policy) -> None:
    if not policy_can_be_kept(entries, policy):
        raise Refusal(
            "budget_spent",
            f"The budget of {policy.dataset} is spent: its ledger holds releases with less protection than the "
            "policy now allows, so ε is infinite.",
        )
    if limit := _limit_passed(charges, policy):
        start, reached = (epsilon_text(total(some, policy, limit.colluders)) for some in (entries.charges(), charges))
        message = (
            f"The budget of {policy.dataset} does not cover this: {limit.name} would go from {start} to {reached}, "
            f"and the policy's {limit.key} is {limit.epsilon:g}."
        )
        if policy.rdp_order is None and any(charge.gaussian.rate < 1 for charge in charges):
            message += " Sampling earns no credit unless the policy sets rdp_order."
        raise Refusal("budget_spent", message)


def _limit_passed(charges: Sequence[Charge], policy: Policy) -> _Limit | None:
    """The first lifetime limit that these charges pass, if they pass one."""
    limits = [_Limit("ε", policy.colluders, "lifetime_epsilon", policy.lifetime_epsilon)]
    if any(charge.colluders is not None for charge in charges):
        limits.append(
            _Limit("if all the other sites collude, ε", None, "untrusted_epsilon", policy.limit_without_trust)
        )
    return next((limit for limit in limits if not total(charges, policy, limit.colluders) <= limit.epsilon), None)
