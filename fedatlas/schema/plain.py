"""Tables of a few known columns, such as a vocabulary. They often come with no row of names."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from fedatlas.errors import DataError
from fedatlas.io.cells import Cells, as_numpy, blank
from fedatlas.io.faults import listed, raise_errors
from fedatlas.io.reading import Header, ReadOptions, first_rows, read_table
from fedatlas.io.spelling import loosely
from fedatlas.io.table import RawTable
from fedatlas.schema.mapping import FileMapping
from fedatlas.schema.names import Wanted
from fedatlas.schema.parser import TableParser

_TITLE_LINES = 2

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class PlainTable:
    table: RawTable
    #: The table's name for each wanted column that it has.
    names: dict[str, str]
    has_header: bool

    def cells(self, wanted: str) -> Cells:
        return self.table.columns[self.names[wanted]]

    def texts(self, wanted: str) -> np.ndarray:
        self.refuse(wanted, blank(self.cells(wanted)), f"The {wanted} is blank.", "Fill it in, or delete the row.")
        return as_numpy(self.cells(wanted))

    def refuse(self, wanted: str, rows: np.ndarray, problem: str, remedy: str) -> None:
        raise_errors(self.table.fault(self.names.get(wanted, wanted), rows, problem, remedy))

    def numbers(self, column: str) -> np.ndarray:
        values = self.parser.try_numbers(self.table.columns[column]).values
        self.refuse(column, ~np.isfinite(values), "Not a number: {}.", "Correct it.")
        return values

    @cached_property
    def parser(self) -> TableParser:
        return TableParser(self.table, FileMapping(file=str(self.table.path)))


def read_plain(path: Path, wanted: Sequence[Wanted]) -> PlainTable:
    """The columns are found by their usual names, or else the needed ones are taken to come first."""
    header = header_of(first_rows(path), wanted)
    if header is None:
        return read_numbered(path, [one.name for one in wanted if one.needed])
    found = {one.name: names for one in wanted if (names := one.among(header.names))}
    table = read_table(path, [names[0] for names in found.values()])
    for role, names in found.items():
        if len(names) > 1 and not loosely(names[0]).startswith(role):
            logger.warning("%s: of %s, the first is taken for the %s. Or name one so.", path, listed(names), role)
    return _plain(table, {role: names[0] for role, names in found.items()}, has_header=True)


def read_numbered(path: Path, roles: Sequence[str]) -> PlainTable:
    names = {role: str(number) for number, role in enumerate(roles, 1)}
    return _plain(read_table(path, list(names.values()), ReadOptions(header=False)), names, has_header=False)


def header_of(rows: Sequence[Header], wanted: Sequence[Wanted]) -> Header | None:
    """The first row that names every needed column. A single such word far down a list is one of its values."""
    needed, seen = [one for one in wanted if one.needed], Counter[tuple[str | None, int]]()
    for row in rows:
        shape = (row.separator, sum(map(bool, row.names)))
        if all(one.among(row.names) for one in needed) and (len(needed) > 1 or seen[shape] <= _TITLE_LINES):
            return row
        seen[shape] += 1
    return None


def _plain(table: RawTable, names: dict[str, str], *, has_header: bool) -> PlainTable:
    if not len(table):
        raise DataError(f"{table.path} has no rows. Export it again.")
    for warning in table.warnings:
        logger.warning("%s", warning)
    return PlainTable(table, {role: table.require(name) for role, name in names.items()}, has_header)
