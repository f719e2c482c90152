"""`receipts.db`: at the coordinator, each site's sealed ledger entries, and the requests that it has yet to answer."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from fedatlas.errors import RunError
from fedatlas.protocol.messages import LedgerMark, Receipt
from fedatlas.storage.versioned import refuse_newer

RECEIPTS_FILE = "receipts.db"
FORMAT_VERSION = 1
#: Flower drops a request after 12 hours, so by this time a site has answered it or never will.
REQUEST_SECONDS = 24 * 3600
_TABLES = f"""
CREATE TABLE IF NOT EXISTS beginnings (time);
CREATE TABLE IF NOT EXISTS joins (site, job, key, opening, tells, UNIQUE (site, job, key));
CREATE TABLE IF NOT EXISTS unanswered (id INTEGER PRIMARY KEY AUTOINCREMENT, site, job, time);
CREATE TABLE IF NOT EXISTS receipts (id INTEGER PRIMARY KEY, site, receipt);
CREATE TABLE IF NOT EXISTS marks (site PRIMARY KEY, mark, time);
PRAGMA user_version = {FORMAT_VERSION};
"""


class Unanswered(BaseModel):
    job: str
    #: Of the last such request, in seconds since 1970.
    time: float
    #: The ledger entry with which a site begins this job.
    opening: str
    #: The job's `across.edges`.
    tells: Literal["off", "scores", "summaries"]


class Account(BaseModel):
    """All that the book has of one site."""

    receipts: list[Receipt]
    unanswered: list[Unanswered]
    #: When the book was begun or restored, if the site has not answered since: it may lack runs from before then.
    incomplete_before: float | None


class ReceiptBook:
    def __init__(self, folder: Path) -> None:
        self.path = folder / RECEIPTS_FILE

    def begin(self) -> None:
        """Note the time from which the book is complete: its start, or its last restore."""
        with self._open() as book:
            book.execute("INSERT INTO beginnings VALUES (?)", [time.time()])

    def mark(self, site: str) -> LedgerMark:
        with self._open() as book:
            row = book.execute("SELECT mark FROM marks WHERE site = ?", [site]).fetchone()
        return LedgerMark.model_validate_json(row[0]) if row else LedgerMark(ledger="", count=0, last="")

    def joining(self, site: str, job: str, key: str, opening: str, tells: str) -> None:
        with self._open() as book:
            book.execute("INSERT OR IGNORE INTO joins VALUES (?, ?, ?, ?, ?)", [site, job, key, opening, tells])

    def keys(self, job: str) -> list[tuple[str, str]]:
        with self._open() as book:
            return book.execute("SELECT site, key FROM joins WHERE job = ? ORDER BY rowid", [job]).fetchall()

    def asking(self, site: str, job: str) -> int | None:
        """Note a request before it leaves, since its reply may be lost together with the site's disk."""
        with self._open() as book:
            return book.execute("INSERT INTO unanswered VALUES (NULL, ?, ?, ?)", [site, job, time.time()]).lastrowid

    def refused(self, request: int | None) -> None:
        with self._open() as book:
            book.execute("DELETE FROM unanswered WHERE id = ?", [request])

    def answered(self, site: str, job: str, request: int | None, receipt: Receipt) -> None:
        """A receipt runs to the ledger's end, so it covers the earlier requests too."""
        with self._open() as book:
            if receipt.sealed:
                book.execute("INSERT INTO receipts VALUES (NULL, ?, ?)", [site, receipt.model_dump_json()])
            book.execute("REPLACE INTO marks VALUES (?, ?, ?)", [site, receipt.mark.model_dump_json(), time.time()])
            book.execute(
                "DELETE FROM unanswered WHERE site = ? AND (job = ? AND id <= ? OR time < ?)",
                [site, job, request, time.time() - REQUEST_SECONDS],
            )

    def account(self, site: str) -> Account:
        with self._open() as book:
            book.execute("BEGIN")  # one view, while a run goes on
            receipts = book.execute("SELECT receipt FROM receipts WHERE site = ? ORDER BY id", [site]).fetchall()
            unanswered = book.execute(
                "SELECT job, max(time), opening, tells FROM unanswered JOIN joins USING (site, job) "
                "WHERE site = ? GROUP BY job",
                [site],
            ).fetchall()
            (begun,) = book.execute("SELECT coalesce(max(time), ?) FROM beginnings", [time.time()]).fetchone()
            heard = book.execute("SELECT 1 FROM marks WHERE site = ? AND time >= ?", [site, begun]).fetchone()
        return Account(
            receipts=[Receipt.model_validate_json(text) for (text,) in receipts],
            unanswered=[Unanswered(**dict(zip(Unanswered.model_fields, row, strict=True))) for row in unanswered],
            incomplete_before=None if heard else begun,
        )

    def snapshot(self) -> bytes:
        with self._open() as book:
            return book.serialize()

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            if not self.path.exists():
                self.path.touch(0o600)
            with closing(sqlite3.connect(self.path, timeout=60)) as book, book:
                (version,) = book.execute("PRAGMA user_version").fetchone()
                refuse_newer(self.path, version, FORMAT_VERSION)
                if not version:
                    book.executescript(_TABLES)
                yield book
        except (sqlite3.Error, OSError) as error:
            raise RunError(f"Cannot use {self.path}: {error}.") from None
