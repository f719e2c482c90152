"""A site's budget and latest job, read from its folder."""

from pathlib import Path

from fedatlas.client_app.approvals import approvals
from fedatlas.privacy import budget
from fedatlas.privacy.ledger import LEDGER_FILE, Ledger
from fedatlas.privacy.policy import policy_file, read_policy
from fedatlas.settings.site import RUNS_FOLDER, site_name
from fedatlas.storage.overview import JobState, SiteState
from fedatlas.storage.results import RESULTS_FILE
from fedatlas.storage.status import Status, latest_job


def site_state(folder: Path) -> SiteState:
    policy, entries = read_policy(policy_file(folder)), Ledger(folder / LEDGER_FILE).read()
    spent = budget.spent(entries, policy) if any(budget.claim_holds(entries, unit) for unit in policy.units) else None
    latest = latest_job(folder / RUNS_FOLDER)
    return SiteState(
        name=site_name(folder),
        dataset=policy.dataset,
        epsilon_spent=spent,
        epsilon_left=None if spent is None else max(policy.lifetime_epsilon - spent, 0),
        lifetime_epsilon=policy.lifetime_epsilon,
        delta=policy.delta,
        held_jobs=[one.job for one in approvals(folder) if one.state == "held"],
        job=_job_state(latest) if latest else None,
    )


def _job_state(folder: Path) -> JobState:
    status = Status.read(folder)
    return JobState(
        folder=str(folder),
        state="finished" if (folder / RESULTS_FILE).exists() else "open",
        **status.model_dump(include={"job", "round", "rounds", "time"}),
    )
