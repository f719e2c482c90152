"""Everything that a site has released of one dataset, on its own disk.

The file is JSON lines: a heading, the entries, and a seal that is the SHA-256 of all before it. It is replaced whole
under a lock, so a crash leaves the old ledger or the new one, and a cut or changed file never passes for a sound one.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Literal

from filelock import FileLock, Timeout
from pydantic import Field

from fedatlas.errors import ConfigError, RunError
from fedatlas.privacy.accounting import Gaussian
from fedatlas.privacy.claims import Charge
from fedatlas.privacy.plan import Plan
from fedatlas.privacy.refusal import Refusal
from fedatlas.settings.base import StrictModel, omissible
from fedatlas.settings.privacy import Purpose, Unit, Unprotected
from fedatlas.storage.files import make_folder, write_atomically
from fedatlas.storage.versioned import now_in_utc

LEDGER_FILE = "ledger.jsonl"
#: 2 added masks and the units for accounts, 3 what crosses between sites, and 4 noise for a changed unit.
FORMAT_VERSION = 4
LOCK_SECONDS = 120

#: Blinded ids and answers are found only in ledgers before format 4.
Disclosed = Literal["key shares", "blinded ids", "blinded answers", "scores", "summaries"]


class Opening(StrictModel):
    """A job's start. It has a plan, or it is unprotected: then it ends every claim for the dataset."""

    kind: Literal["job"] = "job"
    job: str
    time: str = Field(default_factory=now_in_utc)
    strategy: str
    plan: Plan | None
    unprotected: Unprotected | None
    code_hash: str
    #: The job for whose models this one only renews what crosses between sites.
    refreshes: str | None = omissible(None)


class Masking(StrictModel):
    """The masks that a release went under. They are never used again."""

    attempt: int = Field(ge=0)
    cohort: int = Field(ge=1)
    #: Of split noise. The release's `noise` is then that of the sum over the sites that do not collude.
    colluders: int | None
    cohort_hash: str
    model_hash: str


class Release(StrictModel):
    """Noised values that left, or were about to: a crash after the entry wastes budget and refunds none."""

    kind: Literal["release"] = "release"
    job: str
    time: str = Field(default_factory=now_in_utc)
    round: int
    purpose: Purpose
    fields: tuple[str, ...]
    #: The unit, noise and rate are None for a release that has no guarantee.
    unit: Unit | None
    noise: Annotated[float, Field(gt=0)] | None
    rate: Annotated[float, Field(gt=0, le=1)] | None
    steps: int = Field(ge=1)
    payload_hash: str
    masking: Masking | None = omissible(None)
    of_transactions: bool = omissible(False)
    #: Of a table of sums: the times of the transactions in it, from the first up to the second.
    span: tuple[float, float] | None = omissible(None)
    #: False before format 4, where `noise` is a multiple of the sensitivity to adding or removing a unit.
    covers_changes: bool = omissible(False)

    @property
    def charge(self) -> Charge | None:
        if not (self.unit and self.noise and self.rate):
            return None
        split = (self.masking.cohort, self.masking.colluders) if self.masking else (1, None)
        charge = Charge(Gaussian(self.noise, self.rate, self.steps), self.unit, *split, self.of_transactions)
        return charge if self.covers_changes else charge.sized_for_changes(self.purpose)


class Disclosure(StrictModel):
    """What went to other sites, sealed so that the server cannot read it. No ε covers what they learn from it."""

    kind: Literal["disclosure"] = "disclosure"
    job: str
    time: str = Field(default_factory=now_in_utc)
    what: Disclosed
    #: How many of those each site was sent.
    recipients: dict[str, int]
    payload_hash: str = ""


Entry = Opening | Release | Disclosure
_KINDS: dict[str, type[Entry]] = {"job": Opening, "release": Release, "disclosure": Disclosure}


@dataclass
class Entries:
    dataset: str
    all: list[Entry]

    @property
    def openings(self) -> dict[str, Opening]:
        return {entry.job: entry for entry in self.all if isinstance(entry, Opening)}

    def releases(self, job: str | None = None) -> list[Release]:
        return [entry for entry in self.all if isinstance(entry, Release) and job in (None, entry.job)]

    def disclosures(self, job: str | None = None) -> list[Disclosure]:
        return [entry for entry in self.all if isinstance(entry, Disclosure) and job in (None, entry.job)]

    def charges(self, job: str | None = None) -> list[Charge]:
        return charges_of(self.releases(job))


def charges_of(releases: Iterable[Release]) -> list[Charge]:
    """Return the releases' charges. A transaction is in one period, so like tables add up only where they overlap."""
    charges, tables = [], dict[object, list[tuple[Charge, tuple[float, float]]]]()
    for release in releases:
        if (charge := release.charge) and release.span:
            tables.setdefault((release.fields, charge._replace(cohort=0)), []).append((charge, release.span))
        elif charge:
            charges.append(charge)
    for alike in tables.values():
        spans = [span for _, span in alike]
        repeats = max(sum(first <= time < end for first, end in spans) for time, _ in spans)
        charges += [max((charge for charge, _ in alike), key=lambda charge: charge.cohort)] * repeats
    return charges


class Ledger:
    def __init__(self, path: Path) -> None:
        self.path = path

    def create(self, dataset: str) -> None:
        """Start an empty ledger. An existing one is never replaced, even if it is damaged."""
        with self._locked(create=True):
            if self.path.exists():
                raise ConfigError(f"{self.path} already exists. A ledger is never replaced.")
            self._write(_heading(dataset))

    def read(self) -> Entries:
        return self._parse(self._body())

    @contextmanager
    def appending(self) -> Iterator[Entries]:
        """Holds the lock while the caller checks the entries and adds to them. They are on the disk when it ends."""
        self._body()  # so that a missing folder is reported as a missing ledger
        with self._locked():
            body = self._body()
            entries = self._parse(body)
            known = len(entries.all)
            yield entries
            if added := entries.all[known:]:
                lines = b"".join(entry.model_dump_json().encode() + b"\n" for entry in added)
                self._write(_heading(entries.dataset) + body.partition(b"\n")[2] + lines)

    def _body(self) -> bytes:
        try:
            content = self.path.read_bytes()
        except FileNotFoundError:
            raise Refusal(
                "bad_ledger",
                f"There is no ledger at {self.path}. Restore it, or for data that has never been used in a run, "
                "start one with `fedatlas privacy init`.",
            ) from None
        except OSError as error:
            raise Refusal("bad_ledger", f"Cannot read the ledger {self.path}: {error.strerror}.") from None
        body = content[: -len(_seal(b""))]
        if content != body + _seal(body):
            raise self._damaged("its seal does not match its content")
        return body

    def _parse(self, body: bytes) -> Entries:
        try:
            heading, *lines = body.splitlines()
            described = json.loads(heading)
            if described["format_version"] not in range(1, FORMAT_VERSION + 1):
                version = described["format_version"]
                raise Refusal("bad_ledger", f"The ledger {self.path} has format {version}: upgrade FedAtlas.")
            return Entries(str(described["dataset"]), list(map(_entry, lines)))
        except (ValueError, KeyError, TypeError):
            raise self._damaged("it holds a line that is no entry") from None

    def _damaged(self, cause: str) -> Refusal:
        return Refusal(
            "bad_ledger",
            f"The ledger {self.path} is damaged: {cause}. Nothing is released until a complete copy is restored.",
        )

    def _write(self, body: bytes) -> None:
        try:
            write_atomically(self.path, body + _seal(body))
            _sync_folder(self.path.parent)
        except (RunError, OSError) as error:
            raise Refusal("bad_ledger", f"The ledger cannot be written, so nothing is released. {error}") from None

    @contextmanager
    def _locked(self, *, create: bool = False) -> Iterator[None]:
        lock = FileLock(self.path.with_name(f".{self.path.name}.lock"), timeout=LOCK_SECONDS)
        try:
            if create:
                make_folder(self.path.parent)
            lock.acquire()
        except Timeout:
            raise Refusal("bad_ledger", f"Another process has held {self.path} for {LOCK_SECONDS} seconds.") from None
        except OSError as error:
            raise Refusal("bad_ledger", f"Cannot lock the ledger {self.path}: {error.strerror}.") from None
        try:
            yield
        finally:
            lock.release()


@lru_cache(maxsize=2**16)
def _entry(line: bytes) -> Entry:
    fields = json.loads(line)
    return _KINDS[fields["kind"]].model_validate(fields)


def _heading(dataset: str) -> bytes:
    return json.dumps({"format_version": FORMAT_VERSION, "dataset": dataset}).encode() + b"\n"


def _seal(body: bytes) -> bytes:
    return b'{"seal":"%s"}\n' % hashlib.sha256(body).hexdigest().encode()


def _sync_folder(folder: Path) -> None:
    """Sync a folder, so that a rename in it survives a power cut. Windows has no such call."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
