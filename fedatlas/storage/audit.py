"""`audit.json`: which code, settings, schema and model one run had, at a site or at the server."""

import hashlib
import json
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from fedatlas.package import app_files
from fedatlas.settings.base import StrictModel, omissible
from fedatlas.settings.privacy import Guarantee
from fedatlas.settings.run import PLACEMENT_KEYS, Settings
from fedatlas.storage.journal import Event
from fedatlas.storage.signing import canonical
from fedatlas.storage.versioned import Stored, now_in_utc

FINISHED = "run finished"


class AuditedDisclosure(StrictModel):
    """What other sites learned, which no ε covers: `sums`, or a kind of the ledger's disclosures."""

    what: str
    #: How many of those each was sent. The server cannot tell, and all the run's sites get the sums.
    recipients: dict[str, int] = Field(default_factory=dict)


class Audit(Stored):
    file_name = "audit.json"

    kept_by: Literal["server", "site"]
    job: str
    time: str = Field(default_factory=now_in_utc)
    #: A site knows only of itself.
    participants: list[str]
    code_hash: str
    config_hash: str
    schema_hashes: list[str]
    #: The last shared model of each group; at a site, the one that it was sent.
    shared_model_hashes: list[str]
    privacy: Guarantee | None
    #: By path within the record's folder.
    file_hashes: dict[str, str]
    #: At a site only: its tables, by file name.
    data_hashes: dict[str, str] = Field(default_factory=dict)
    #: At the server, what the run asked for. At a site, what its ledger has.
    disclosures: list[AuditedDisclosure] = omissible([])
    #: The job for whose models this one only renewed what crosses between sites.
    refreshes: str | None = omissible(None)
    #: Who asked for a run at real sites.
    operator: str | None = omissible(None)
    #: Fingerprints by site: at the server of the node keys that took part, and at a site of its signing key.
    site_keys: dict[str, list[str]] = omissible({})
    #: The line of the keeper's journal that holds this record's digest.
    signed: Event | None = omissible(None)

    @property
    def digest(self) -> str:
        return digest_of(canonical(self.model_dump(mode="json", exclude={"signed"})))

    def sign(self, note: Callable[..., Event], folder: Path) -> None:
        """Sign the record by `note`, which adds an event to a journal."""
        self.signed = note(FINISHED, self.operator, job=self.job, folder=folder.name, record=self.digest)

    def changed_files(self, folder: Path) -> list[str]:
        return [name for name, digest in self.file_hashes.items() if file_hash(folder / name) != digest]


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def file_hash(path: Path) -> str:
    """A folder of parts has the hash of its files' names and hashes."""
    if path.is_dir():
        parts = sorted(file for file in path.rglob("*") if file.is_file())
        listing = "".join(f"{file_hash(part)} {part.relative_to(path).as_posix()}\n" for part in parts)
        return hashlib.sha256(listing.encode(errors="replace")).hexdigest()
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return "unreadable"


@cache
def code_hash() -> str:
    """Hash the source of both apps. A site and a server with the same release get the same hash."""
    return source_hash((name, file.read_bytes()) for name, file in app_files().items() if file.suffix == ".py")


def source_hash(files: Iterable[tuple[str, bytes]]) -> str:
    digest = hashlib.sha256()
    for name, content in sorted(files):
        digest.update(name.encode() + b"\0" + content)
    return digest.hexdigest()


def config_hash(settings: Settings) -> str:
    """Hash what is trained, and not where. It is the same at the server, at each site and in a simulation."""
    values: dict[str, Any] = settings.model_dump(mode="json", exclude={*PLACEMENT_KEYS, "sites"})
    values["extend"] = None  # a path, where `earlier_job` says which run it is
    if settings.refresh:
        values["refresh"] = True
    values["dataset"].pop("legacy_reading", None)  # the release that began the job hashed its settings without it
    for section, key in (("dataset", "sites"), ("dataset", "download"), ("privacy", "policy")):
        values[section].pop(key, None)
    return digest_of(json.dumps(values, sort_keys=True).encode())
