"""Printing and checking a run's audit record, or a kit's journal with all its runs."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from rich.console import Console

from fedatlas.deploy.layout import is_coordinator, is_site, site_folder, site_in
from fedatlas.errors import DataError
from fedatlas.privacy.disclosures import told_text
from fedatlas.privacy.identity import PUBLIC_FILE, PinnedRoster
from fedatlas.privacy.ledger import LEDGER_FILE, Ledger
from fedatlas.privacy.wording import guarantee_text
from fedatlas.report.console import plain
from fedatlas.settings.site import RUNS_FOLDER
from fedatlas.storage.audit import FINISHED, Audit, file_hash
from fedatlas.storage.journal import Event, Journal
from fedatlas.storage.records import CoordinatorRecords
from fedatlas.storage.signing import fingerprint, same_fingerprint


class Chain(NamedTuple):
    path: Path
    events: list[Event]


def show_audit(folder: Path, expected_key: str | None = None) -> None:
    """`expected_key` is a fingerprint that the reader has from elsewhere."""
    console = Console(soft_wrap=True)
    is_kit = is_coordinator(folder) or site_in(folder)
    for line in (_kit_lines if is_kit else _run_lines)(folder, expected_key):
        console.print(plain(line))


def _run_lines(folder: Path, expected_key: str | None) -> Iterable[str]:
    audit, folder = Audit.read(folder), folder.resolve()
    yield from _lines(audit, folder)
    chain = _chain_near(folder, audit)
    _check(audit, folder, chain)
    _check_signer(audit.signed, expected_key)
    if audit.signed is None:
        yield "The record is not signed."
    else:
        where = chain.path if chain else "a journal that is not here to check"
        yield f"Signed with the key {fingerprint(audit.signed.key)}, as line {audit.signed.number} of {where}."
    yield "Every file matches its hash."


def _kit_lines(kit: Path, expected_key: str | None) -> Iterable[str]:
    home = kit if is_coordinator(kit) else site_folder(kit)
    chain, key = (
        _coordinators_chain(CoordinatorRecords.of_kit(kit)) if is_coordinator(kit) else _sites_chain(home),
        None,
    )
    for event in chain.events:
        if key != (key := event.key):
            yield f"Signed from here on with the key {fingerprint(key)}:"
        details = ", ".join(f"{name} {value}" for name, value in event.details.items())
        line = f"{event.number:4} {event.time} {event.operator}: {event.action}"
        yield f"{line} ({details})" if details else line
    _check_signer(chain.events[-1] if chain.events else None, expected_key)
    found = {file.resolve().parent for file in (home / RUNS_FOLDER).rglob(Audit.file_name)}
    audits = {folder: Audit.read(folder) for folder in sorted(found)}
    for folder, audit in audits.items():
        _check(audit, folder, chain)
    jobs = {audit.job for audit in audits.values()}
    for job in sorted({event.details["job"] for event in chain.events if event.action == FINISHED} - jobs):
        yield f"Job {job} finished, and its record is not in {home / RUNS_FOLDER}."
    signed = sum(audit.signed is not None for audit in audits.values())
    yield (
        f"The journal's {len(chain.events)} lines are signed and chained. "
        f"{len(audits)} run(s) match their records, of which {signed} are signed."
    )


def _check(audit: Audit, folder: Path, chain: Chain | None) -> None:
    file, events = folder / Audit.file_name, chain.events if chain else []
    if (signed := audit.signed) is None:
        ours = {"job": audit.job, "folder": folder.name}.items()
        if any(event.action == FINISHED and ours <= event.details.items() for event in events):
            raise DataError(f"{file} has lost its signature: the journal says that it had one.")
    elif not signed.is_signed or signed.details.get("record") != audit.digest:
        raise DataError(f"{file} was changed after it was signed.")
    elif chain and signed not in events:
        raise DataError(
            f"{chain.path} does not hold {file}. The journal was cut short or is older, or the record was signed anew."
        )
    if changed := audit.changed_files(folder):
        raise DataError(f"These files in {folder} are not as the record has them: {', '.join(changed)}.")
    if audit.kept_by == "site" and is_site(folder.parents[1]):
        _check_refreshed(audit, folder)


def _check_refreshed(audit: Audit, folder: Path) -> None:
    """The model scores with this file, which a later job put beside it."""
    for file in folder.glob("across.refreshed*.safetensors"):
        others = (Audit.read(one.parent) for one in folder.parent.glob(f"*/{Audit.file_name}"))
        known = {one.file_hashes.get(file.name) for one in others if audit.job in (one.job, one.refreshes)}
        if file_hash(file) not in known:
            raise DataError(f"{file} is not as the record of any refresh of job {audit.job} has it.")


def _check_signer(event: Event | None, expected_key: str | None) -> None:
    if expected_key and not (event and same_fingerprint(expected_key, fingerprint(event.key))):
        raise DataError(f"It is not signed with the key {expected_key}.")


def _chain_near(folder: Path, audit: Audit) -> Chain | None:
    if audit.kept_by == "site":
        site = folder.parent.parent
        return _sites_chain(site) if is_site(site) else None
    if kit := next(filter(is_coordinator, folder.parents), None):
        return _coordinators_chain(CoordinatorRecords.of_kit(kit))
    # In its container the coordinator sees no kit, and it may be shown the record of another.
    chain = _coordinators_chain(records) if (records := CoordinatorRecords.here()) else None
    return chain if chain and any(event.details.get("job") == audit.job for event in chain.events) else None


def _coordinators_chain(records: CoordinatorRecords) -> Chain:
    return _chain(records.journal, [records.public_key] if records.exist else [])


def _sites_chain(site: Path) -> Chain:
    own = PinnedRoster.read(site / PUBLIC_FILE).sites.values() if (site / PUBLIC_FILE).exists() else []
    return _chain(Journal(site), list(own))


def _chain(journal: Journal, own_keys: list[str]) -> Chain:
    if (events := journal.read()) and events[-1].key not in own_keys:
        raise DataError(f"{journal.path} ends with a line that its owner's key did not sign.")
    return Chain(journal.path, events)


def _lines(audit: Audit, folder: Path) -> Iterable[str]:
    yield f"Job {audit.job}, recorded by the {audit.kept_by} at {audit.time}."
    if audit.refreshes:
        yield f"It trained nothing, and refreshed what crosses between sites for job {audit.refreshes}."
    if audit.operator:
        yield f"Operator: {audit.operator}"
    yield f"Participants: {', '.join(audit.participants)}"
    kind = "node key" if audit.kept_by == "server" else "signing key"
    yield from (f"  {key}  {kind} of {site}" for site, keys in audit.site_keys.items() for key in keys)
    hashes = [("code", audit.code_hash), ("config", audit.config_hash)]
    hashes += [("schema", digest) for digest in audit.schema_hashes]
    hashes += [("shared model", digest) for digest in audit.shared_model_hashes]
    hashes += [*audit.file_hashes.items(), *((f"data: {name}", digest) for name, digest in audit.data_hashes.items())]
    yield from (f"  {digest}  {name}" for name, digest in hashes)
    verb = "Asked to disclose" if audit.kept_by == "server" else "Disclosed"
    yield from (f"{verb} to the other sites, with no ε: {told_text(told)}." for told in audit.disclosures)
    if audit.privacy is None:
        yield "What was sent has no privacy guarantee."
        return
    yield f"Spent: {guarantee_text(audit.privacy)}."
    if audit.kept_by == "site" and (ledger := folder.parents[1] / LEDGER_FILE).exists():
        entries = Ledger(ledger).read()
        if audit.job not in entries.openings or (plan := entries.openings[audit.job].plan) is None:
            raise DataError(f"{ledger} has no plan for job {audit.job}: it is not the ledger that this run used.")
        recomputed = guarantee_text(plan.guarantee(entries.charges(audit.job)))
        yield f"Recomputed from the ledger's {len(entries.releases(audit.job))} releases: {recomputed}."
    yield "The noise came from the operating system and was not kept, so no second run gives the same model."
