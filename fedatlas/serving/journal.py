"""The file to which every accepted transaction and label is written before it is answered."""

import json
import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

from fedatlas.errors import ConfigError, DataError, RunError
from fedatlas.serving.reading import Reading, Row

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"FAsj")
_ROWS_AT_ONCE = 50_000
_LABEL = "INSERT OR REPLACE INTO labels VALUES (?, ?)"
_TABLES = f"""
    BEGIN;
    CREATE TABLE readings (number INTEGER PRIMARY KEY, reading TEXT NOT NULL UNIQUE);
    CREATE TABLE transactions (
        number INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        row TEXT NOT NULL,
        alike INTEGER NOT NULL,
        reading INTEGER NOT NULL REFERENCES readings
    );
    CREATE TABLE labels (id TEXT PRIMARY KEY, label INTEGER NOT NULL);
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {FORMAT_VERSION};
    COMMIT;
"""


class Entry(NamedTuple):
    id: str
    row: Row
    #: How many transactions with the same values there were before it.
    alike: int


class Journal:
    """One service holds it at a time. Its caller lets in one thread at a time."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            # SQLite gives its write-ahead log the mode of this file.
            if not path.exists():
                os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))
        except OSError as error:
            raise ConfigError(f"Cannot write {path}: {error.strerror}. Name another place with --journal.") from None
        with self._reading():
            self._db = sqlite3.connect(path, timeout=0, check_same_thread=False)
            try:
                self._open()
            except BaseException:
                self.close()
                raise

    def _open(self) -> None:
        db = self._db
        db.execute("PRAGMA locking_mode = EXCLUSIVE")
        application, version = (db.execute(f"PRAGMA {key}").fetchone()[0] for key in ("application_id", "user_version"))
        is_new = db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0] == 0
        if not is_new and application != _APPLICATION_ID:
            raise DataError(f"{self.path} is not a journal of `fedatlas serve`. Name another file with --journal.")
        if version > FORMAT_VERSION:
            raise DataError(f"{self.path} has format {version}, from a newer FedAtlas: upgrade to read it.")
        db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; BEGIN EXCLUSIVE; COMMIT;")
        if is_new:
            db.executescript(_TABLES)

    def close(self) -> None:
        self._db.close()

    def row_of(self, name: str) -> Row | None:
        found = self._db.execute("SELECT row FROM transactions WHERE id = ?", (name,)).fetchone()
        return found and json.loads(found[0])

    def add(self, entries: Sequence[Entry], reading: Reading, labels: Mapping[str, int]) -> None:
        text = reading.model_dump_json()
        with self._writing():
            self._db.execute("INSERT OR IGNORE INTO readings (reading) VALUES (?)", (text,))
            (number,) = self._db.execute("SELECT number FROM readings WHERE reading = ?", (text,)).fetchone()
            self._db.executemany(
                "INSERT INTO transactions (id, row, alike, reading) VALUES (?, ?, ?, ?)",
                ((entry.id, json.dumps(entry.row), entry.alike, number) for entry in entries),
            )
            self._db.executemany(_LABEL, labels.items())

    def remove(self, name: str, later_twins: Sequence[str]) -> None:
        with self._writing():
            self._db.execute("DELETE FROM transactions WHERE id = ?", (name,))
            self._db.execute("DELETE FROM labels WHERE id = ?", (name,))
            self._db.executemany("UPDATE transactions SET alike = alike - 1 WHERE id = ?", zip(later_twins))

    def label(self, labels: Mapping[str, int]) -> None:
        with self._writing():
            self._db.executemany(_LABEL, labels.items())

    def entries(self) -> Iterator[tuple[Reading, list[Entry]]]:
        """Yield the entries in the order of their arrival, some at a time."""
        with self._reading():
            readings = dict(self._db.execute("SELECT number, reading FROM readings"))
            stored = self._db.execute("SELECT reading, id, row, alike FROM transactions ORDER BY number")
            for number, rows in groupby(stored, lambda row: row[0]):
                reading = Reading.model_validate_json(readings[number])
                entries = (Entry(name, json.loads(row), alike) for _, name, row, alike in rows)
                while some := list(islice(entries, _ROWS_AT_ONCE)):
                    yield reading, some

    def labels(self) -> dict[str, int]:
        with self._reading():
            return dict(self._db.execute("SELECT id, label FROM labels"))

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            with self._db:
                yield
        except sqlite3.Error as error:
            raise RunError(f"Cannot write the journal: {error}. Nothing was accepted.") from None

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, ValueError, KeyError) as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                raise ConfigError(f"{self.path} is in use. Stop the other service, or give --journal.") from None
            cause = error if isinstance(error, sqlite3.Error) else "it is damaged"
            raise DataError(f"Cannot read the journal {self.path}: {cause}.") from None
