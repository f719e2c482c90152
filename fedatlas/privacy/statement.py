"""A ledger as its owner reads it. Every ε is recomputed from the entries."""

from pathlib import Path

from rich.console import Console

from fedatlas.privacy import accounting, budget
from fedatlas.privacy.claims import gaussians_for
from fedatlas.privacy.fine_print import limits_of, what_is_unmasked
from fedatlas.privacy.ledger import LEDGER_FILE, Entries, Ledger, Opening, Release, charges_of
from fedatlas.privacy.policy import Policy, policy_file, read_policy
from fedatlas.privacy.wording import epsilon_text, guarantee_text, trust_text
from fedatlas.report.console import plain, print_table
from fedatlas.report.tables import Table
from fedatlas.settings.privacy import DEFAULT_DELTA, Colluders, Guarantee


def print_statements(place: Path, *, each_release: bool) -> None:
    """`place` is a ledger, a site's folder, or a simulation's run folder."""
    console = Console()
    in_run = [] if (place / LEDGER_FILE).exists() else sorted(place.glob(f"sites/*/{LEDGER_FILE}"))
    for path in in_run or [place if place.is_file() else place / LEDGER_FILE]:
        entries = Ledger(path).read()
        policy = read_policy(file) if (file := policy_file(path.parent)).exists() else None
        console.print(plain(f"Ledger of {entries.dataset}: {path}"), style="bold", soft_wrap=True)
        for opening in entries.openings.values():
            console.print(plain("\n".join(["", *_job_sentences(entries, opening)])), soft_wrap=True)
            if releases := entries.releases(opening.job):
                print_table(console, _each_release(releases) if each_release else _by_purpose(releases))
        for sentence in totals(entries, policy):
            console.print(plain(sentence), soft_wrap=True)
        console.print()


def totals(entries: Entries, policy: Policy | None) -> list[str]:
    """The total of all jobs for one unit. It is the total that the policy's limits bind."""
    if not entries.all:
        return ["Nothing has been released.", *_limits(policy)]
    charges, plans = entries.charges(), [one.plan for one in entries.openings.values() if one.plan]
    unit, together = budget.bound_unit(charges, policy), f"All {len(entries.openings)} job(s) together"
    if not budget.claim_holds(entries, unit):
        cause = "something was released with no guarantee, or under a weaker unit than the policy allows"
        return [f"{together}: ε = ∞, since {cause}.", *_limits(policy)]
    delta = policy.delta if policy else min((plan.delta for plan in plans), default=DEFAULT_DELTA)

    def total(colluders: Colluders) -> float:
        releases = gaussians_for(charges, unit, colluders)
        if policy:
            return budget.lifetime_epsilon(releases, policy)
        if len(plans) == 1:
            return accounting.epsilon(releases, delta)
        return accounting.gaussian_epsilon(accounting.strength(releases), delta)

    assumed = None
    if any(charge.colluders is not None for charge in charges):
        assumed = policy.colluders if policy else next(one.colluders for one in plans if one.colluders is not None)
    guarantee = Guarantee(
        unit=unit,
        epsilon=total(assumed),
        delta=delta,
        colluders=assumed,
        epsilon_without_trust=None if assumed is None else total(None),
        covers_changes=True,
    )
    sentences = [f"{together}: {guarantee_text(guarantee)}.", *limits_of(guarantee)]
    if any(one.what in ("scores", "summaries") for one in entries.disclosures()):
        sentences.append("No ε covers what other sites were told of the accounts that they have transactions with.")
    return [*sentences, *_limits(policy)]


def _limits(policy: Policy | None) -> list[str]:
    if policy is None:
        return []
    limits = f"The policy allows ε up to {policy.run_epsilon:g} a run, and {policy.lifetime_epsilon:g} for life"
    if policy.colluders is None:
        return [f"{limits}."]
    return [f"{limits}, {trust_text(policy.colluders)}. If all do, it allows {policy.limit_without_trust:g} for life."]


def _job_sentences(entries: Entries, opening: Opening) -> list[str]:
    heading = f"Job {opening.job} ({opening.strategy}, {opening.time}, code {opening.code_hash[:12]})"
    plan, releases = opening.plan, entries.releases(opening.job)
    if opening.unprotected or plan is None:
        sentences = [f"{heading}: {opening.unprotected}, no guarantee."]
    else:
        spent = plan.guarantee(entries.charges(opening.job))
        sentences = [f"{heading}: {guarantee_text(spent)}."]
        # Taking each entry's noise at face value gives the claim that it was sized for.
        as_sized = plan.guarantee(charges_of(one.model_copy(update={"covers_changes": True}) for one in releases))
        if as_sized != spent:
            sentences.append(
                f"Its noise was sized for adding or removing alone, which has ε = {epsilon_text(as_sized.epsilon)}."
            )
    for told in entries.disclosures(opening.job):
        counts = ", ".join(f"{count:,} to {site}" for site, count in told.recipients.items())
        sentences.append(
            f"Sent to other sites, sealed from the server: {told.what}, {counts or 'presumed after a restore'}."
        )
    if any(release.masking and release.purpose == "update" for release in releases):
        fields = sorted({name for release in releases if not release.masking for name in release.fields})
        sentences.append(what_is_unmasked(fields, noised=plan is not None))
    return sentences


def _by_purpose(releases: list[Release]) -> Table:
    kinds: dict[str, list[Release]] = {}
    for release in releases:
        kinds.setdefault(release.purpose, []).append(release)
    rows = [
        [
            purpose,
            ", ".join(sorted({name for one in alike for name in one.fields})),
            str(len(alike)),
            *_mechanism(alike[0]),
            str(sum(one.steps for one in alike)),
        ]
        for purpose, alike in kinds.items()
    ]
    return Table(["Purpose", "Fields", "Releases", "Noise z", "Rate q", "Steps T"], rows)


def _each_release(releases: list[Release]) -> Table:
    rows = [
        [one.time, str(one.round), one.purpose, *_mechanism(one), str(one.steps), one.payload_hash[:16]]
        for one in releases
    ]
    return Table(["Time", "Round", "Purpose", "Noise z", "Rate q", "Steps T", "Payload hash"], rows)


def _mechanism(release: Release) -> list[str]:
    return ["none" if value is None else f"{value:g}" for value in (release.noise, release.rate)]
