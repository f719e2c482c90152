"""Jobs that wait for the site's operator, and the operator's decisions. Each is kept in its job's folder."""

import logging
from pathlib import Path
from typing import Any, Literal

from fedatlas.client_app.privacy_context import PrivacyContext
from fedatlas.errors import ConfigError
from fedatlas.privacy.ledger import LEDGER_FILE
from fedatlas.privacy.policy import policy_file, read_policy
from fedatlas.protocol.messages import FailureCode, RequestHeader
from fedatlas.registry import parse_settings
from fedatlas.settings.adapt import AUTO_STRATEGIES
from fedatlas.settings.run import Settings
from fedatlas.settings.site import RUNS_FOLDER
from fedatlas.storage.audit import config_hash
from fedatlas.storage.versioned import Stored, now_in_utc

Decision = Literal["held", "approved", "declined"]

logger = logging.getLogger(__name__)


class Approval(Stored):
    file_name = "approval.json"

    job: str
    state: Decision = "held"
    #: As the coordinator states it.
    asked_by: str | None = None
    asked_at: str | None = None
    #: None for a job that needed no approval, and was declined as it ran.
    settings: dict[str, Any] | None = None
    decided_by: str | None = None
    decided_at: str | None = None

    def covers(self, asked: Settings) -> bool:
        """The server settles what was open once it has met the sites: a strategy's `auto`, and the probe's keys."""
        if self.settings is None:
            return False
        shown = parse_settings(self.settings)
        if any(config_hash(asked) == config_hash(shown.companion(name)) for name in shown.companions):
            return True
        keys = () if shown.bars_probe else shown.adapt
        autos = {key: value for key, value in shown.strategy if value == "auto"}
        unsettled: dict[str, Any] = {"strategy": asked.strategy.model_copy(update=autos), "model": asked.model}
        for section, _, name in (key.rpartition(".") for key in keys if key != "strategy"):
            value = {name: getattr(getattr(shown, section) if section else shown, name, None)}
            unsettled |= {section: unsettled[section].model_copy(update=value)} if section else value
        if "strategy" in keys and asked.strategy.name in AUTO_STRATEGIES:
            unsettled["strategy"] = shown.strategy
        unsettled |= {"adapt": shown.adapt, "patience": shown.patience}
        return config_hash(asked.model_copy(update=unsettled)) == config_hash(shown)


def approvals(site: Path) -> list[Approval]:
    found = [Approval.read(file.parent) for file in site.glob(f"{RUNS_FOLDER}/*/{Approval.file_name}")]
    return sorted(found, key=lambda one: one.asked_at or "")


def objection(site: Path, name: str, header: RequestHeader, asked: Settings | None) -> FailureCode | None:
    """Why the request may not be answered yet, or ever. `asked` is for one that brings settings."""
    folder = site / RUNS_FOLDER / header.job
    if (folder / Approval.file_name).exists():
        approval = Approval.read(folder)
        if approval.state == "declined":
            return "declined"
        if asked and not approval.covers(asked):
            raise ConfigError(f"Job {header.job} came again with other settings than its operator was shown.")
        if approval.state == "approved":
            return None
    if asked is None or (policy := read_policy(policy_file(site))).approval == "automatic":
        return None
    if not (folder / Approval.file_name).exists():
        # The operator is not troubled with a job that the policy or the budget would refuse.
        PrivacyContext(asked, header, policy, simulated=False).attach(name, site / LEDGER_FILE, joined=False)
        operator = asked.runtime.operator
        Approval(
            job=header.job, asked_by=operator, asked_at=now_in_utc(), settings=asked.model_dump(mode="json")
        ).write(folder)
        logger.warning("A job waits for approval: `fedatlas jobs list` shows it.", extra={"job": header.job})
    return "held"


def decide(site: Path, job: str, state: Decision, operator: str) -> Approval:
    """`job` is an id, or the start of one."""
    folders = [one for one in site.glob(f"{RUNS_FOLDER}/*/") if one.name.startswith(job) and not one.is_symlink()]
    if len(folders) != 1 or not job:
        raise ConfigError(f"'{job}' names {len(folders)} jobs of {site}. `fedatlas jobs list` prints their ids.")
    (folder,) = folders
    approval = Approval.read(folder) if (folder / Approval.file_name).exists() else Approval(job=folder.name)
    if state == "approved" and approval.settings is None:
        raise ConfigError(f"Job {folder.name} was never held, so there is nothing to approve.")
    approval = approval.model_copy(update={"state": state, "decided_by": operator, "decided_at": now_in_utc()})
    approval.write(folder)
    return approval
