"""The coordinator's signed record of one site, and bringing a restored ledger up to it. Entries are only added."""

import json
import secrets
import time
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Self

from filelock import FileLock
from pydantic import BaseModel, TypeAdapter

from fedatlas.deploy import members
from fedatlas.deploy.layout import note, site_folder
from fedatlas.deploy.welcome import CoordinatorKey, compare
from fedatlas.errors import ConfigError, DataError, suggest
from fedatlas.privacy import accounting, budget, receipts
from fedatlas.privacy.identity import ROSTER_FILE, read_roster
from fedatlas.privacy.ledger import LEDGER_FILE, Disclosure, Entries, Entry, Ledger, Masking, Opening, Release
from fedatlas.privacy.plan import Allowance, Plan
from fedatlas.privacy.policy import Policy, policy_file, read_policy
from fedatlas.privacy.recovery import Recovery
from fedatlas.privacy.wording import epsilon_text
from fedatlas.settings.site import RUNS_FOLDER, site_name
from fedatlas.storage.audit import code_hash, file_hash
from fedatlas.storage.files import write_new
from fedatlas.storage.receipt_book import REQUEST_SECONDS, Account
from fedatlas.storage.records import CoordinatorRecords
from fedatlas.storage.signing import fingerprint, is_signed, sign
from fedatlas.storage.versioned import refuse_newer

FORMAT_VERSION = 1
MAX_LOST_RUNS = 1000
_PURPOSE = "fedatlas site record"
_ENTRY: TypeAdapter[Entry] = TypeAdapter(Entry)


class SiteRecord(BaseModel):
    format_version: int = FORMAT_VERSION
    site: str
    #: In seconds since 1970.
    time: float
    account: Account
    key: str = ""

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            values = json.loads(path.read_bytes())
            refuse_newer(path, values["format_version"], FORMAT_VERSION)
            record = cls.model_validate(values)
        except OSError as error:
            raise DataError(f"Cannot read {path}: {error.strerror}.") from None
        except (ValueError, KeyError, TypeError):
            raise DataError(f"{path} is damaged, or is not a file that `fedatlas consortium record` wrote.") from None
        if not is_signed(_PURPOSE, values):
            raise DataError(f"{path} was changed after the coordinator signed it.")
        return record


def write_record(kit: Path, site: str, out: Path) -> str:
    """Write the signed record of a site, and return the fingerprint of the key that signed it."""
    if site not in (known := members.members(kit)):
        raise ConfigError(f"There is no site {site}. {suggest(site, known)}")
    records = CoordinatorRecords.of_kit(kit).begun()
    record = SiteRecord(site=site, time=time.time(), account=records.receipts.account(site))
    write_new(out, json.dumps(sign(records.key, _PURPOSE, record.model_dump(mode="json")), indent=1))
    note(kit, "record given", site=site, file=file_hash(out))
    return fingerprint(records.public_key)


def reconcile(folder: Path, file: Path, typed_fingerprint: str | None, lost_runs: int | None) -> list[str]:
    """Bring the ledger up to the record, and say what was done. A second try adds only the lost runs again."""
    site, record = site_folder(folder), SiteRecord.read(file)
    if not 0 <= (lost_runs or 0) <= MAX_LOST_RUNS:
        raise ConfigError(f"--lost-runs is a count, from 0 to {MAX_LOST_RUNS}.")
    with FileLock(site / ".site.lock"):
        policy, recovery, account = read_policy(policy_file(site)), Recovery.of(site), record.account
        _check_record(record, file, site, recovery, typed_fingerprint)
        with Ledger(site / LEDGER_FILE).appending() as entries:
            before, known = budget.spent(entries, policy), len(entries.all)
            unopened = _take_receipts(entries, account, site, recovery)
            said = [f"Took {len(entries.all) - known} entries from the coordinator's receipts."]
            if lost_runs is None and (doubt := _doubt(account, recovery, unopened)):
                raise ConfigError(
                    f"{doubt} Find out how many runs since the backup the record lacks, and "
                    "add --lost-runs N, which may be 0. Each is taken for the worst that the policy allows."
                )
            cohort = len(read_roster(site).sites) if (site / ROSTER_FILE).exists() else 0
            for request in account.unanswered:
                if request.time + REQUEST_SECONDS <= (recovery.backed_up_at or 0):
                    continue
                if _forfeit(entries, Opening.model_validate_json(request.opening), policy, cohort):
                    said.append(f"Job {request.job} has a request with no receipt, so its whole plan is charged.")
                _presume_told(entries, request.job, [request.tells], policy)
            for _ in range(lost_runs or 0):
                _forfeit(entries, lost_run := _lost_run(policy), policy, cohort)
                _presume_told(entries, lost_run.job, policy.across, policy)
                if policy.unprotected:  # it may have been such a run
                    without = {"job": secrets.token_hex(8), "plan": None, "unprotected": "off"}
                    entries.all.append(lost_run.model_copy(update=without))
        for state in (site / RUNS_FOLDER).glob("*/state*.safetensors"):  # a copy by hand brings the secrets back
            state.unlink()
        spent = epsilon_text(budget.spent(entries, policy))
        added, lost = str(len(entries.all) - known), str(lost_runs or 0)
        note(site, "reconciled", record=file_hash(file), added=added, lost_runs=lost, epsilon=spent)
        CoordinatorKey(ed25519=record.key).pin(site)
        Recovery(ended_jobs=list(entries.openings), written_off=[*recovery.written_off, *unopened]).write(site)
    return [*said, f"ε spent was {epsilon_text(before)} and is {spent}. Open jobs have ended, and new ones can begin."]


def _check_record(record: SiteRecord, file: Path, site: Path, recovery: Recovery, typed: str | None) -> None:
    if typed:
        compare(typed, fingerprint(record.key), file)
    elif record.key != (pinned := CoordinatorKey.pinned(site)):
        cause = "is signed by another key than the coordinator's" if pinned else "is signed by a key that is not pinned"
        raise ConfigError(
            f"{file} {cause}. Have the coordinator read out its key's fingerprint, and add --fingerprint."
        )
    if record.site != site_name(site):
        raise ConfigError(f"{file} is the record of {record.site}, and this site is {site_name(site)}.")
    if record.time < (recovery.restored_at or 0):
        raise ConfigError(f"{file} was made before the restore, so it may be behind too. Ask for a new one.")


def _take_receipts(entries: Entries, account: Account, site: Path, recovery: Recovery) -> list[str]:
    """Add the receipts' entries, and return the marks of the receipts that are needed and do not open."""
    cipher, ledger = receipts.cipher_of(site), receipts.mark_of(entries.dataset, []).ledger
    wanted, unopened = Counter[str](), []
    for receipt in (one for one in account.receipts if one.mark.ledger == ledger):
        if (lines := receipts.opened(receipt, cipher)) is None:
            if receipt.mark.last not in recovery.written_off:
                unopened.append(receipt.mark)
        else:
            wanted |= lines
    try:
        entries.all += map(_ENTRY.validate_json, (wanted - Counter(receipts.lines_of(entries))).elements())
    except ValueError:
        raise DataError("The record holds entries that a newer FedAtlas wrote: upgrade to read them.") from None
    held = receipts.lines_of(entries)
    return [mark.last for mark in unopened if not receipts.reaches(entries.dataset, held, mark)]


def _doubt(account: Account, recovery: Recovery, unopened: list[str]) -> str | None:
    if unopened:
        return f"{len(unopened)} receipt(s) do not open with this site's ledger.key. If you have a later one, use it."
    if (account.incomplete_before or 0) > (recovery.backed_up_at or 0):
        return "The coordinator was itself restored or set up after this backup, and has not heard from the site since."
    return None


def _forfeit(entries: Entries, expected: Opening, policy: Policy, cohort: int) -> bool:
    """Charge what is left of the job's plan, since any of it may have been sent. Return whether any was left."""
    known = len(entries.all)
    if expected.job not in entries.openings and (not expected.unprotected or policy.unprotected):
        entries.all.append(expected)
    if (opening := entries.openings.get(expected.job)) and (plan := opening.plan):
        terms = {name: getattr(plan, name) for name in Plan.model_fields.keys() & Release.model_fields.keys()}
        terms |= {"job": opening.job, "round": 0, "fields": (), "payload_hash": ""}
        for allowance, charge in zip(plan.allowances, plan.charges(cohort), strict=True):
            used = sum(one.steps for one in entries.releases(opening.job) if one.purpose == allowance.purpose)
            split = Masking(attempt=0, cohort=charge.cohort, colluders=charge.colluders, cohort_hash="", model_hash="")
            if used < allowance.steps:
                rest = {"steps": allowance.steps - used, "masking": None if charge.colluders is None else split}
                entries.all.append(Release(**allowance.model_dump() | terms | rest))
    return len(entries.all) > known


def _presume_told(entries: Entries, job: str, kinds: Collection[str], policy: Policy) -> None:
    """Record the disclosures that the job may have made. Their recipients and counts were lost with the disk."""
    known = {one.what for one in entries.disclosures(job)}
    for what in policy.across:
        if what != "sums" and what in kinds and what not in known and job in entries.openings:
            entries.all.append(Disclosure(job=job, what=what, recipients={}))


def _lost_run(policy: Policy) -> Opening:
    noise = accounting.gaussian_noise(policy.run_epsilon, policy.delta)
    whole = Allowance(purpose="update", noise=noise, rate=1, steps=1)
    plan = Plan(
        unit=policy.weakest_unit,
        delta=policy.delta,
        allowances=(whole,),
        colluders=policy.colluders,
        covers_changes=True,
    )
    return Opening(job=secrets.token_hex(8), strategy="lost run", plan=plan, unprotected=None, code_hash=code_hash())
