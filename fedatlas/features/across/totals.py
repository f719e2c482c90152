"""All sites' counts for each counterparty and period. A cell never follows from the ids that any site has seen."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fedatlas.datasets.keys import note_rounded_ids
from fedatlas.errors import DataError
from fedatlas.io.cells import positions_of
from fedatlas.io.reading import read_table
from fedatlas.privacy.fixed_point import UNITS_PER_COUNT
from fedatlas.schema.mapping import FileMapping
from fedatlas.schema.parser import TableParser
from fedatlas.settings.across import TableName

LIST_FILE, LIST_COLUMN = "counterparties.csv", "id"

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Cells:
    """Where a counterparty is counted: at its place in a public list, or where a keyed hash of its id says."""

    size: int
    listed: np.ndarray | None = None
    key: bytes = b""
    #: With two, each in its own half of the table, the smaller total is seldom another counterparty's as well.
    hashes: int = 1

    def of(self, ids: np.ndarray) -> np.ndarray:
        """(hashes, ids), with -1 for an id that is not on the list."""
        if self.listed is not None:
            return positions_of(ids, self.listed)[None]
        digests = b"".join(hashlib.blake2b(one.encode(), digest_size=16, key=self.key).digest() for one in ids)
        words, part = np.frombuffer(digests, "<u8").reshape(-1, 2).T[: self.hashes], self.size // self.hashes
        return (words % part).astype(np.int64) + part * np.arange(self.hashes)[:, None]


@dataclass(frozen=True, eq=False)
class Table:
    """One release. A refresh adds another, with the next periods and a new key."""

    name: TableName
    cells: Cells
    #: Period k holds the times from k × `length` up to the next, and row 0 is period `first`.
    length: float
    first: int
    units: np.ndarray
    #: This site's share of the noise in `units`, if the site may take it off. It never leaves the site.
    own_noise: np.ndarray | None = None

    def less_own_noise(self) -> "Table":
        """For the site's own models. Nothing that the site sends may be computed from it."""
        return self if self.own_noise is None else replace(self, units=self.units - self.own_noise, own_noise=None)

    @property
    def end(self) -> int:
        return self.first + len(self.units)


def counted(cells: Cells, ids: np.ndarray, parties: np.ndarray, periods: np.ndarray, count: int) -> np.ndarray:
    """(count, cells): the transactions of each. `parties` are positions in `ids`, and `periods` count from 0."""
    table = np.zeros(count * cells.size, np.int32)
    for cell in cells.of(ids)[:, parties]:
        inside = (cell >= 0) & (periods >= 0) & (periods < count)
        np.add.at(table, periods[inside] * cells.size + cell[inside], 1)
    return table.reshape(count, cells.size)


class RunningTotals:
    """Of some counterparties, from tables of one name."""

    def __init__(self, tables: Sequence[Table], ids: np.ndarray) -> None:
        self.length, self._first = tables[0].length, min(table.first for table in tables)
        self._running = np.zeros((max(table.end for table in tables) - self._first + 1, len(ids)), np.int32)
        for table in tables:
            cells = table.cells.of(ids)
            rows = slice(table.first - self._first + 1, table.end - self._first + 1)
            self._running[rows] = table.units[:, cells].min(axis=1) * (cells[0] >= 0)
        np.cumsum(self._running, axis=0, out=self._running)  # an overflow cancels in a difference

    def before(self, times: np.ndarray, parties: np.ndarray, periods: int) -> np.ndarray:
        """Each party's total over the last so many periods that were over at that time, or that there are."""
        ends = np.clip(np.floor(times / self.length) - self._first, 0, len(self._running) - 1).astype(np.intp)
        return (self._running[ends, parties] - self._running[(ends - periods).clip(0), parties]) / UNITS_PER_COUNT


def read_list(folder: Path) -> np.ndarray:
    """Sorted and distinct, so that two copies give the same cells however they were saved."""
    if not (folder / LIST_FILE).exists():
        raise DataError(
            f"across.cells=list needs the agreed list of counterparties, with a column `{LIST_COLUMN}`, "
            f"at {folder / LIST_FILE}."
        )
    table = read_table(folder / LIST_FILE, [LIST_COLUMN])
    parser = TableParser(table, FileMapping(file=LIST_FILE))
    note_rounded_ids(parser, (LIST_COLUMN,))
    for warning in parser.faults:
        logger.warning("%s", warning)
    ids = sorted(set(table.columns[table.require(LIST_COLUMN)].to_pylist()) - {""})
    if not ids:
        raise DataError(f"{folder / LIST_FILE} lists no counterparty.")
    return np.array(ids, object)
