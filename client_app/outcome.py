"""What a real site keeps of a job, in that job's folder: its progress, and in the end its model, scores and record."""

import contextlib
import logging
from functools import partial
from pathlib import Path
from typing import Any

from fedatlas.client_app.site import stored_settings
from fedatlas.client_app.store import Store
from fedatlas.datasets.opening import file_path, read_folder
from fedatlas.errors import RunError
from fedatlas.features.across.received import REFRESHED_FILE
from fedatlas.privacy import disclosures
from fedatlas.privacy.fine_print import run_notes
from fedatlas.privacy.identity import public_hex, signing_key
from fedatlas.privacy.ledger import LEDGER_FILE, Ledger
from fedatlas.privacy.refusal import Refusal
from fedatlas.protocol.messages import FinalMetrics, Reply, Request, RequestType
from fedatlas.settings.run import Settings
from fedatlas.settings.site import LATEST_LINK
from fedatlas.settings.tables import SCHEMA_FILE
from fedatlas.storage.audit import Audit, code_hash, config_hash, digest_of, file_hash
from fedatlas.storage.files import write_atomically
from fedatlas.storage.journal import Journal
from fedatlas.storage.packing import DamagedError, as_array
from fedatlas.storage.results import CONFIG_FILE, RESULTS_FILE, Means, Results, SiteResult, config_text
from fedatlas.storage.signing import fingerprint
from fedatlas.storage.status import Status

logger = logging.getLogger(__name__)


def note_round(store: Store, request: Request, reply: Reply) -> Reply:
    """Remember which shared model the site was last sent, for its audit record."""
    if "model" in request.arrays:
        store.put("shared_hash", {"text": as_array(digest_of(request.arrays["model"].tobytes()).encode())})
    return reply


def keep_outcome(folder: Path, store: Store, request: Request, reply: Reply, name: str) -> None:
    """Copy the job's status and files from the store. A repeated request rewrites any that a crash cut short."""
    header = request.header
    if header.type is RequestType.HELLO or header.scratch:
        return
    settings = stored_settings(store.get("job")["settings"].tobytes())
    done = settings.rounds if header.type is RequestType.CONCLUDE else min(header.round, settings.rounds)
    with contextlib.suppress(RunError):  # the reply is stored, and must not be lost for a note
        Status(job=header.job, round=done, rounds=settings.rounds).write(folder)
    if header.type is not RequestType.CONCLUDE or not store.get("conclusion"):
        return
    files = {file: content.tobytes() for file, content in store.get("files").items()}
    files[CONFIG_FILE] = config_text(settings, header.job).encode()
    files[RESULTS_FILE] = _results(settings, store, request, reply, name).model_dump_json(indent=2).encode()
    shared = store.get("shared_hash")
    audit = Audit(
        kept_by="site",
        job=header.job,
        participants=[name],
        code_hash=code_hash(),
        config_hash=config_hash(settings),
        shared_model_hashes=[shared["text"].tobytes().decode()] if shared else [],
        privacy=reply.header.spent,
        disclosures=disclosures.recorded(Ledger(folder.parents[1] / LEDGER_FILE).read(), header.job),
        refreshes=settings.refresh and settings.earlier_job,
        operator=settings.runtime.operator,
        file_hashes={file: digest_of(content) for file, content in files.items()},
        **_data_record(folder.parents[1]),
    )
    try:
        for file, content in files.items():
            write_atomically(folder / file, content)
        _sign(audit, folder, name)
        audit.write(folder)
    except RunError as error:
        raise DamagedError(f"{error} Make room, then ask the coordinator to run `fedatlas join`.") from None
    if settings.refresh:
        if REFRESHED_FILE in files:
            write_atomically(Path(settings.refresh) / REFRESHED_FILE, files[REFRESHED_FILE])
        return
    if settings.describe:  # the latest model is still the one before
        return
    with contextlib.suppress(OSError):  # not every file system has links
        (folder.parent / LATEST_LINK).unlink(missing_ok=True)
        (folder.parent / LATEST_LINK).symlink_to(folder.name)


def _sign(audit: Audit, folder: Path, name: str) -> None:
    site = folder.parents[1]
    try:
        key = signing_key(site, name)
    except Refusal as error:  # the model is not withheld for that
        logger.warning("The audit record is not signed: %s", error)
        return
    audit.site_keys = {name: [fingerprint(public_hex(key))]}
    audit.sign(partial(Journal(site).add, key), folder)


def _data_record(site: Path) -> dict[str, Any]:
    if not (site / SCHEMA_FILE).exists():
        return {"schema_hashes": []}
    schema, mapping = read_folder(site)
    return {
        "schema_hashes": [schema.digest],
        "data_hashes": {table.file: file_hash(file_path(site, table)) for table in mapping.files},
    }


def _results(settings: Settings, store: Store, request: Request, reply: Reply, name: str) -> Results:
    final = FinalMetrics.model_validate_json(store.get("conclusion")["json"].tobytes())
    figures = {figure: float(value[0]) for figure, value in store.get("figures").items()}
    return Results.of(
        settings,
        job=request.header.job,
        best_round=final.round,
        scores_from="exact",
        privacy=reply.header.spent and reply.header.spent.model_dump(),
        pooled_gain=request.header.evidence and request.header.evidence.gain,
        notes=run_notes(settings),
        val=Means.of([(final.val, 1)]),
        sites=[SiteResult(name=name, details=figures, **final.model_dump())],
    )
