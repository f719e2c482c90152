"""Reading a table's columns as the schema's types, noting each cell that does not fit."""

import copy
from collections.abc import Collection
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedatlas.io.cells import Cells, as_numpy, cells_of, distinct, is_text, text_of
from fedatlas.io.clock import TimeType
from fedatlas.io.dates import ORDERS, proven_order
from fedatlas.io.faults import Fault, quoted
from fedatlas.io.numbers import MARKS, Parsed, proven_mark
from fedatlas.io.spelling import fold
from fedatlas.io.table import RawTable, find_name, nearest_column
from fedatlas.schema.columns import DATE, NUMBER, TYPES, ColumnType
from fedatlas.schema.columns.date import Date
from fedatlas.schema.definition import NODE_TYPE, Column
from fedatlas.schema.mapping import FileMapping
from fedatlas.schema.shapes.cells import vector_parts, without_units
from fedatlas.settings.formats import DateOrder, DecimalMark

_EVENT_TIME = Date(are_past=True)


class TableParser:
    """Methods take this file's name of a column. `name`, where there is one, is the schema's."""

    def __init__(self, table: RawTable, mapping: FileMapping, zone: str = "UTC") -> None:
        self.table, self.mapping, self.zone = table, mapping, zone
        self.faults: list[Fault] = list(table.warnings)
        #: For each column that needed one: the decimal mark or date order that it was read with, and its cells.
        self.ways: dict[str, tuple[str, Cells]] = {}

    def afresh(self) -> "TableParser":
        """The same table, for a reading whose faults are not to be noted here."""
        return TableParser(self.table, self.mapping, self.zone)

    def key(self, columns: tuple[str, ...]) -> Cells:
        parts = [self.table.columns[self.table.require(column)] for column in columns]
        if self.mapping.ignore_leading_zeros:
            parts = [pc.replace_substring_regex(part, r"^0+(.)", r"\1") for part in parts]
        if len(parts) == 1:
            return parts[0]
        return pc.if_else(pc.equal(parts[-1], ""), "", pc.binary_join_element_wise(*parts, ":"))

    def spare_columns(self, ignored: Collection[str]) -> list[str]:
        """Those that the mapping gives no other job, and so could be inputs."""
        taken = {self.table.find(name) for name in (*self.mapping.reserved, *self.mapping.vectors, *ignored) if name}
        return [name for name in self.table.columns if name not in taken]

    def source_of(self, column: Column) -> str | None:
        """This file's name for a schema column."""
        if column.name in self.mapping.absent:
            return None
        return self.table.find(self.mapping.columns.get(column.name, column.plain_name))

    def rows_of(self, node_type: str) -> np.ndarray:
        return as_numpy(pc.equal(self.table.columns[NODE_TYPE], node_type)).astype(bool)

    def within(self, node_type: str, column: str) -> "TableParser":
        """With the column blank in the rows of other types. It notes faults and formats where this one does."""
        view, cells = copy.copy(self), self.table.stored[column]
        own = pc.if_else(self.rows_of(node_type), cells, "" if is_text(cells) else pa.scalar(None, cells.type))
        view.table = self.table.changed({column: own})
        return view

    def values(self, column: Column) -> np.ndarray:
        source = self.source_of(column)
        if source is None:
            self._note_absence(column)
            return TYPES[column.type].missing(len(self.table))
        return (self.within(column.of, source) if column.of else self)._read(TYPES[column.type], source, column)

    def numbers(self, column: str, name: str) -> np.ndarray:
        return self._read(NUMBER, column, Column(name=name, type="number"))

    def dates(self, column: str, name: str, *, are_past: bool = False) -> np.ndarray:
        """Instants, in days from 1970 in UTC."""
        return self._read(_EVENT_TIME if are_past else DATE, column, Column(name=name, type="date"))

    def times(self, column: str, kind: TimeType) -> np.ndarray:
        found = self.table.require(column)
        return self.dates(found, column, are_past=True) if kind == "date" else self.numbers(found, column)

    def _read(self, kind: ColumnType, source: str, column: Column) -> np.ndarray:
        parsed = kind.parse(self, source, column)
        self.faults += kind.check(self, source, column, parsed)
        return parsed.values

    def guess_time_type(self, column: str) -> TimeType:
        found = self.table.require(column)
        return DATE.time_type(self, self.stored(found, column), found)

    def try_numbers(self, cells: Cells, column: str = "") -> Parsed:
        """Read some cells of a column, and note nothing."""
        return NUMBER.read(self, cells, column)

    def try_dates(self, cells: Cells, column: str = "") -> Parsed:
        """Read some cells of a column, and note nothing. A time that names no zone is given as it is written."""
        return DATE.read(self, cells, column)

    def read_as(self, cells: Cells, way: Any) -> Parsed:
        return (NUMBER if way in MARKS else DATE).read_as(self, cells, way)

    @cached_property
    def _files(self) -> list["TableParser"]:
        return [TableParser(part, self.mapping, self.zone) for part in self.table.parts.values()]

    def files_with(self, column: str) -> list["TableParser"]:
        """If several files make the table: those that have the column. How one is written says nothing of another."""
        return [file for file in self._files if file.table.find(column)]

    def is_as_written(self, column: str) -> bool:
        """Whether the site has said that the column's odd ids or dates are meant."""
        return column in map(self.table.find, self.mapping.as_written)

    @property
    def point_is_decimal(self) -> bool:
        """In 1.234, with nothing else to go by. A land of decimal commas does not part its columns with commas."""
        return self.table.separator in (",", None) or (self.table.separator != ";" and not self.mapping.pinned)

    def pin(self, column: str, ways: tuple[str, ...]) -> str | None:
        """Which of `ways` the mapping gives a column. Parquet writes its own numbers, so no mark is the file's."""
        own = self.mapping.formats.get(find_name(column, list(self.mapping.formats)) or "")
        member = "." if column in self.vector_members else None
        has_marks = all(file.table.separator for file in self.files_with(column) or [self])
        stated = (member, own, self.mapping.decimal if has_marks else None, self.mapping.date_order)
        return next((way for way in stated if way in ways), None)

    @cached_property
    def vector_members(self) -> frozenset[str]:
        return frozenset(part for name, size in self.mapping.vectors.items() for part in vector_parts(name, size))

    @cached_property
    def decimal_mark(self) -> DecimalMark | None:
        return proven_mark(self.table)

    @cached_property
    def date_order(self) -> DateOrder | None:
        """The order of day and month that the table's columns agree on."""
        starts_like_a_date = r"^\d{1,2}[./-]\d{1,2}[./-]\d{2}"
        unpinned = (cells for name, cells in self.table.stored.items() if not self.pin(name, ORDERS))
        heads = (cells.slice(0, 100_000) for cells in unpinned if is_text(cells))
        orders = {proven_order(head.filter(pc.match_substring_regex(head, starts_like_a_date))) for head in heads}
        orders.discard(None)
        return orders.pop() if len(orders) == 1 else None

    def cells(self, column: str, name: str) -> Cells:
        """The same as `stored`, as text."""
        cells = self.stored(column, name)
        return self.table.columns[column] if cells is self.table.stored[column] else text_of(cells)

    def stored(self, column: str, name: str) -> Cells:
        """The cells after the site's own codes, units and words for "missing". Without those they keep their type."""
        cells = self.table.stored[column]
        units = self.mapping.units.get(find_name(column, list(self.mapping.units)) or "")
        missing = (*self.mapping.missing.get("*", ()), *self.mapping.missing.get(name, ()))
        codes = {**dict.fromkeys(missing, ""), **self.mapping.codes.get(name, {})}
        if codes := {fold(own): agreed for own, agreed in codes.items()}:
            texts, positions = distinct(self.table.columns[column])
            if (agreed := [codes.get(fold(text), text) for text in texts]) != texts:
                cells = cells_of(agreed).take(pa.array(positions))
        return without_units(cells, units) if units and is_text(cells) else cells

    def note(self, problem: str, remedy: str, column: str = "") -> None:
        """A warning about the file or a column as a whole."""
        self.faults.append(Fault(self.table.file_of(column), problem, remedy, column, is_error=False))

    def _note_absence(self, column: Column) -> None:
        path = self.table.path
        if column.name in self.mapping.absent:
            problem = f"The schema's column {quoted(column.name)} is absent here, and counts as missing."
            remedy = "If it has another name, move it from `absent` to `columns` in mapping.yaml."
            self.faults.append(Fault(path, problem, remedy, is_error=False))
            return
        wanted = self.mapping.columns.get(column.name, column.plain_name)
        problem = f"No column is named {quoted(wanted)}. {nearest_column(wanted, list(self.table.columns))}"
        remedy = f"In mapping.yaml, name it under `columns`, or list {quoted(column.name)} under `absent`."
        self.faults.append(Fault(path, problem, remedy))
