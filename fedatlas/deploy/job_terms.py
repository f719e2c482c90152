"""A held job as the site's operator sees it: who asked, what would run and leave, and what it would cost."""

from collections.abc import Iterator
from pathlib import Path

from rich.console import Console

from fedatlas.client_app.approvals import Approval
from fedatlas.privacy import budget, disclosures
from fedatlas.privacy.fields import Outgoing, outgoing_fields
from fedatlas.privacy.ledger import LEDGER_FILE, Ledger, charges_of
from fedatlas.privacy.plan import plan_for, planned_guarantee
from fedatlas.privacy.policy import Policy, policy_file, read_policy
from fedatlas.privacy.wording import epsilon_text, guarantee_text
from fedatlas.protocol.messages import RequestType
from fedatlas.registry import parse_settings
from fedatlas.report.console import plain
from fedatlas.settings.run import Settings
from fedatlas.settings.site import RUNS_FOLDER


def show_terms(site: Path, approval: Approval) -> None:
    console = Console(soft_wrap=True)
    decided = f" by {approval.decided_by} at {approval.decided_at}" if approval.decided_at else ""
    console.print(plain(f"Job {approval.job}: {approval.state}{decided}"), style="bold")
    for line in _lines(site, approval, parse_settings(approval.settings)) if approval.settings else ():
        console.print(plain(f"  {line}"))


def _lines(site: Path, approval: Approval, settings: Settings) -> Iterator[str]:
    policy = read_policy(policy_file(site))
    yield f"Asked by: {approval.asked_by or 'no one named'}, as the coordinator states it, at {approval.asked_at}"
    yield f"Runs: {_work(settings)}"
    noised_score = getattr(settings.privacy, "metrics", False) and policy.metrics != "none"
    fields: dict[str, Outgoing] = {}
    for kind in RequestType:
        fields |= outgoing_fields(settings, kind, noised_score=noised_score)
    exact = ["exact scores and counts"] if policy.metrics == "exact" and not settings.privacy.is_on else []
    yield f"Sends: {'; '.join([*(one.meaning for one in fields.values()), *exact])}"
    for told in disclosures.asked_for(settings):
        verb = "Discloses" if told.what in policy.across else "Sits out, as the policy does not allow it to disclose"
        yield f"{verb} to the other sites, with no ε: {disclosures.told_text(told)}"
    yield from _cost(site, approval.job, settings, policy)
    yield f"Every setting: {site / RUNS_FOLDER / approval.job / Approval.file_name}"


def _work(settings: Settings) -> str:
    if settings.refresh:
        return f"a refresh of job {settings.earlier_job}, with {settings.site_count} sites. Nothing trains."
    if settings.describe:
        return f"a description of the cohorts of {settings.site_count} sites. Nothing trains."
    steps = f" of {settings.strategy.local_steps} local steps" if settings.model.by_gradient else ""
    return (
        f"{settings.strategy.name} with {settings.model.name} on {settings.dataset.name}, {settings.site_count} sites, "
        f"{settings.rounds} rounds{steps}"
    )


def _cost(site: Path, job: str, settings: Settings, policy: Policy) -> Iterator[str]:
    if settings.privacy.unprotected:
        yield f"Costs: everything. It has no privacy guarantee, and ends every claim for {policy.dataset}."
        return
    yield f"Costs: at most {guarantee_text(planned_guarantee(settings))}"
    entries = Ledger(site / LEDGER_FILE).read()
    if not any(budget.claim_holds(entries, unit) for unit in policy.units):
        yield f"Lifetime ε of {policy.dataset}: infinite already"
        return
    others = charges_of(one for one in entries.releases() if one.job != job)
    before, after = (
        epsilon_text(budget.total(charges, policy, policy.colluders))
        for charges in (others, [*others, *plan_for(settings).charges(settings.site_count)])
    )
    change = f"stays {before}, or up to {after} if a period is asked for again" if settings.refresh else None
    yield f"Lifetime ε of {policy.dataset}: {change or f'from {before} to {after}'}, of {policy.lifetime_epsilon:g}"
