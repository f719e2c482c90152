"""`journal.jsonl`: what was done at a coordinator or a site. Each line is signed, and has the hash of the last."""

import getpass
import hashlib
import os
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from filelock import FileLock
from pydantic import BaseModel

from fedatlas.errors import DataError, RunError
from fedatlas.storage.files import write_atomically
from fedatlas.storage.signing import is_signed, sign
from fedatlas.storage.versioned import now_in_utc, refuse_newer

JOURNAL_FILE = "journal.jsonl"
FORMAT_VERSION = 1
OPERATOR_VARIABLE = "FEDATLAS_OPERATOR"
_PURPOSE = "fedatlas journal"


def current_operator() -> str:
    try:
        name = os.environ.get(OPERATOR_VARIABLE, "").strip() or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        name = f"user {os.getuid()}"
    return "".join(filter(str.isprintable, name))[:100]


class Event(BaseModel):
    format_version: int
    number: int
    time: str
    operator: str
    action: str
    details: dict[str, str]
    previous: str
    key: str
    signature: str

    @property
    def is_signed(self) -> bool:
        return is_signed(_PURPOSE, self.model_dump())


class Journal:
    def __init__(self, folder: Path) -> None:
        self.path = folder / JOURNAL_FILE

    def add(self, signer: Ed25519PrivateKey, action: str, operator: str | None = None, /, **details: str) -> Event:
        """A damaged journal is added to all the same: reading it shows where the damage is."""
        try:
            with FileLock(self.path.with_name(".journal.lock")):
                lines = self._lines()
                values = {
                    "format_version": FORMAT_VERSION,
                    "number": len(lines) + 1,
                    "time": now_in_utc(),
                    "operator": operator or current_operator(),
                    "action": action,
                    "details": details,
                    "previous": _link(lines),
                }
                event = Event(**sign(signer, _PURPOSE, values))
                write_atomically(self.path, b"\n".join([*lines, event.model_dump_json().encode(), b""]))
        except OSError as error:
            raise RunError(f"Cannot write {self.path}: {error.strerror}.") from None
        return event

    def read(self) -> list[Event]:
        """The chain is checked, so the last event's signature covers all. Whose key that is, the caller must check."""
        try:
            lines, events = self._lines(), []
        except OSError as error:
            raise DataError(f"Cannot read {self.path}: {error.strerror}.") from None
        for index, line in enumerate(lines):
            where = f"{self.path}, line {index + 1}"
            try:
                event = Event.model_validate_json(line)
            except ValueError:
                raise DataError(f"{where}: it is damaged.") from None
            refuse_newer(where, event.format_version, FORMAT_VERSION)
            if not event.is_signed:
                raise DataError(f"{where}: it was changed after it was signed.")
            if (event.number, event.previous) != (index + 1, _link(lines[max(index - 1, 0) : index])):
                raise DataError(f"{where}: the chain breaks here, so a line before it was removed, added or moved.")
            events.append(event)
        return events

    def _lines(self) -> list[bytes]:
        return self.path.read_bytes().splitlines() if self.path.exists() else []


def _link(earlier: list[bytes]) -> str:
    return hashlib.sha256(earlier[-1]).hexdigest() if earlier else ""
