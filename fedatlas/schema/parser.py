"""Reading a table's columns as the schema's types, noting each cell that does not fit."""

import copy
import shlex
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedatlas.data.tables.mapping import FileMapping
from fedatlas.data.tables.plausibility import implausible_dates
from fedatlas.data.tables.records import UNLABELLED
from fedatlas.data.tables.schema import NODE_TYPE, Column, Label, TimeType
from fedatlas.data.tables.shapes import vector_parts, without_units
from fedatlas.io.cells import Cells, as_numpy, blank, cells_of, convert, distinct, matches, sample
from fedatlas.io.dates import ORDERS, DateOrder, parse_dates, proven_order
from fedatlas.io.faults import Fault, listed, quoted
from fedatlas.io.numbers import MARKS, SPREADSHEET_ERROR, DecimalMark, Parsed, missing_cells, parse_numbers, proven_mark
from fedatlas.io.spelling import MISSING_WORDS, fold, truth
from fedatlas.io.table import RawTable, find_name, nearest_column

_UNKNOWN = -2
_OR_MISSING = "or name what means 'missing' with --missing, or under `missing` in mapping.yaml."
_OTHER_WAY = {".": ",", ",": ".", "day-first": "month-first", "month-first": "day-first"}


class TableParser:
    """Methods take this file's name of a column. `name`, where there is one, is the schema's."""

    def __init__(self, table: RawTable, mapping: FileMapping, zone: str = "UTC") -> None:
        self.table, self.mapping, self.zone = table, mapping, zone
        self.faults: list[Fault] = list(table.warnings)
        #: For each column that needed one: the decimal mark or date order that it was read with, and its cells.
        self.ways: dict[str, tuple[str, Cells]] = {}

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
        view, own = copy.copy(self), pc.if_else(self.rows_of(node_type), self.table.columns[column], "")
        view.table = replace(self.table, columns={**self.table.columns, column: own})
        return view

    def values(self, column: Column) -> np.ndarray:
        source = self.source_of(column)
        if source is None:
            self._note_absence(column)
            return missing_values(column, len(self.table))
        return (self.within(column.of, source) if column.of else self)._read(column, source)

    def _read(self, column: Column, source: str) -> np.ndarray:
        if column.type == "number":
            return self.numbers(source, column.name)
        if column.type == "date":
            return self.dates(source, column.name)
        cells = self.cells(source, column.name)
        if column.type == "text":
            return convert(cells, str, object)
        if column.type == "category":
            positions = positions_in(cells, column.values)
            return np.where(positions == _UNKNOWN, len(column.values), positions).astype(np.int32)
        values = np.where(as_numpy(missing_cells(cells)), np.nan, convert(cells, _as_boolean, float))
        remedy = f"Give its meaning under `codes`, change the column's type in the schema, {_OR_MISSING}"
        self.faults += self.table.fault(source, values == _UNKNOWN, "Neither true nor false: {}.", remedy)
        return np.where(values == _UNKNOWN, np.nan, values)

    def labels(self, column: str, label: Label) -> np.ndarray:
        column = self.table.require(column)
        cells = self.cells(column, label.name)
        classes = positions_in(cells, label.classes, words_mean_missing=True)
        remedy = f"The classes are {listed(label.classes)}. Translate it under `codes`, or mark it with --unlabelled."
        self.faults += self.table.fault(column, classes == _UNKNOWN, "Not a class of the label: {}.", remedy)
        problem = "A word for 'missing' counts as unlabelled: {}."
        remedy = "If it is a class, add it to `label.classes` in the schema."
        self.faults += self.table.fault(column, (classes == -1) & ~blank(cells), problem, remedy, is_error=False)
        known = classes if label.positive is None else classes == label.classes.index(label.positive)
        return np.where(classes < 0, UNLABELLED, known).astype(np.int64)

    def times(self, column: str, kind: TimeType) -> np.ndarray:
        found = self.table.require(column)
        return self.dates(found, column, are_past=True) if kind == "date" else self.numbers(found, column)

    def guess_time_type(self, column: str) -> TimeType:
        """Plain numbers are steps, unless they look like 20240131, 310124, a Unix time or a spreadsheet's day."""
        found = self.table.require(column)
        cells = sample(self.cells(found, column), 5000)
        numbers = ~np.isnan(self.try_numbers(cells).values)
        compact = matches(cells, r"^\d{8}|^4\d{4}\b")
        if self.mapping.pinned and matches(cells, r"^\d{6,7}$").mean() > 0.3:
            compact |= matches(cells, r"^\d{5,7}$")
            cells = pc.replace_substring_regex(cells, r"^\d{5}$", r"0\0")
        dates = ~np.isnan(self.try_dates(cells, found).values) & (~numbers | compact)
        return "date" if dates.sum() >= (numbers & ~dates).sum() * 20 else "number"

    def numbers(self, column: str, name: str) -> np.ndarray:
        parsed, cells = self._noted(self.try_numbers, column, name)
        self._note_misfits(column, cells, parsed, MARKS, "Not a number", "Correct it")
        self._note_ambiguity(
            column,
            parsed,
            "The mark in {} could be decimal or could group thousands.",
            "Name the decimal mark with --decimal, or as `decimal` in mapping.yaml. "
            f"For this column alone, give --format {shlex.quote(f'{column}=,')} or {shlex.quote(f'{column}=.')}",
        )
        return parsed.values

    def dates(self, column: str, name: str, *, are_past: bool = False) -> np.ndarray:
        parsed, cells = self._noted(self.try_dates, column, name)
        remedy = "Write it like 2024-01-31 or 2024-01-31 14:05:00"
        self._note_misfits(column, cells, parsed, ORDERS, "Not a date, or unlike the column's others", remedy)
        if not parsed.ambiguous.any():
            self.faults += implausible_dates(self.table, column, parsed.values, are_past=are_past)
            return parsed.values
        some = cells.filter(parsed.ambiguous)[:1]
        days = {order: self.read_as(some, order).values[0] for order in ORDERS}
        choices = [f"{np.datetime64(int(day // 1), 'D')} ({order})" for order, day in days.items() if day == day]
        remedy = (
            f"The first is {' or '.join(choices)}. Say which with --date-order, or as `date_order` in mapping.yaml. "
            f"For this column alone, give --format {shlex.quote(f'{column}=ORDER')}."
        )
        if some[0].as_py().isdigit():
            remedy += f" If these are no dates, give --type {shlex.quote(f'{column}=number')}."
        self._note_ambiguity(column, parsed, "The order of day, month and year is open in {}.", remedy)
        return parsed.values

    def try_numbers(self, cells: Cells, column: str = "") -> Parsed:
        if pin := self.pin(column, MARKS):
            return self._as_pinned(cells, pin)
        if files := self._files_with(column):
            return self._as_each_file_shows(cells, column, files)
        if self.table.separator is None:
            return parse_numbers(cells, ".")
        by_convention = self.point_is_decimal and not pc.any(pc.match_substring(cells, ",")).as_py()
        return parse_numbers(cells, self.decimal_mark or ("." if by_convention else None))

    def try_dates(self, cells: Cells, column: str = "") -> Parsed:
        if pin := self.pin(column, ORDERS):
            return self._as_pinned(cells, pin)
        mapping = self.mapping
        parse = partial(parse_dates, cells, zone=self.zone, year_may_lead=mapping.pinned, last_year=mapping.last_year)
        parsed = parse(None)
        if not parsed.ambiguous.any():
            return parsed
        order, *others = {file.date_order for file in self._files_with(column) or [self]}
        return parse(order) if order and not others else parsed

    @cached_property
    def _files(self) -> list["TableParser"]:
        return [TableParser(part, self.mapping, self.zone) for part in self.table.parts.values()]

    def _files_with(self, column: str) -> list["TableParser"]:
        """Of several files that make the table. How one is written says nothing of another."""
        return [file for file in self._files if file.table.find(column)]

    def _as_each_file_shows(self, cells: Cells, column: str, files: list["TableParser"]) -> Parsed:
        alone = [file.try_numbers(file.cells(file.table.require(column), column), column) for file in files]
        marks = {None if one.ambiguous.any() else one.way for one in alone if one.way}
        if len(marks) < 2 and None not in marks:
            return parse_numbers(cells, cast(DecimalMark | None, next(iter(marks), None)))
        point, comma = (self.read_as(cells, mark).values for mark in MARKS)
        return parse_numbers(cells, None)._replace(ambiguous=np.abs(point - comma) > 0)

    @property
    def point_is_decimal(self) -> bool:
        """In 1.234, with nothing else to go by. A land of decimal commas does not part its columns with commas."""
        return self.table.separator in (",", None) or (self.table.separator != ";" and not self.mapping.pinned)

    def pin(self, column: str, ways: tuple[str, ...]) -> str | None:
        """Which of `ways` the mapping gives a column. Parquet writes its own numbers, so no mark is the file's."""
        own = self.mapping.formats.get(find_name(column, list(self.mapping.formats)) or "")
        member = "." if column in self.vector_members else None
        is_text = all(file.table.separator for file in self._files_with(column) or [self])
        stated = (member, own, self.mapping.decimal if is_text else None, self.mapping.date_order)
        return next((way for way in stated if way in ways), None)

    @cached_property
    def vector_members(self) -> frozenset[str]:
        return frozenset(part for name, size in self.mapping.vectors.items() for part in vector_parts(name, size))

    def read_as(self, cells: Cells, way: Any) -> Parsed:
        """Each cell on its own."""
        if way in MARKS:
            return parse_numbers(cells, way, pinned=True)
        return parse_dates(cells, way, self.zone, pinned=True, last_year=self.mapping.last_year)

    def _as_pinned(self, cells: Cells, pin: str) -> Parsed:
        """Release 0.1.0 wrote one format for a whole file, and read a column that it did not fit the other way."""
        parsed = self.read_as(cells, pin)
        if self.mapping.pinned or not parsed.bad.any() or pin not in _OTHER_WAY:
            return parsed
        other = self.read_as(cells, _OTHER_WAY[pin])
        changed = ~np.isnan(parsed.values) & (parsed.values != other.values)
        return other if (parsed.bad & ~other.bad).sum() > changed.sum() else parsed

    @cached_property
    def decimal_mark(self) -> DecimalMark | None:
        return proven_mark(self.table)

    @cached_property
    def date_order(self) -> DateOrder | None:
        """The order of day and month that the table's columns agree on."""
        starts_like_a_date = r"^\d{1,2}[./-]\d{1,2}[./-]\d{2}"
        heads = (cells.slice(0, 100_000) for name, cells in self.table.columns.items() if not self.pin(name, ORDERS))
        orders = {proven_order(head.filter(pc.match_substring_regex(head, starts_like_a_date))) for head in heads}
        orders.discard(None)
        return orders.pop() if len(orders) == 1 else None

    def cells(self, column: str, name: str) -> Cells:
        """The cells after the site's own codes, units and words for "missing"."""
        cells = self.table.columns[column]
        units = self.mapping.units.get(find_name(column, list(self.mapping.units)) or "")
        missing = (*self.mapping.missing.get("*", ()), *self.mapping.missing.get(name, ()))
        codes = {**dict.fromkeys(missing, ""), **self.mapping.codes.get(name, {})}
        if codes := {fold(own): agreed for own, agreed in codes.items()}:
            texts, positions = distinct(cells)
            cells = cells_of([codes.get(fold(text), text) for text in texts]).take(pa.array(positions))
        return without_units(cells, units) if units else cells

    def note(self, problem: str, remedy: str, column: str = "") -> None:
        """A warning about the file or a column as a whole."""
        self.faults.append(Fault(self.table.file_of(column), problem, remedy, column, is_error=False))

    def _noted(self, parse: Callable[[Cells, str], Parsed], column: str, name: str) -> tuple[Parsed, Cells]:
        cells = self.cells(column, name)
        parsed = parse(cells, column)
        if way := parsed.way:
            self.ways[column] = way, cells
            if self.pin(column, MARKS if way in MARKS else ORDERS) not in (None, way):
                problem = f"Most values do not fit the format in mapping.yaml, so the column is read with {way!r}."
                self.note(problem, "If that is right, `fedatlas check --pin` records it.", column)
        if (failed := np.isnan(parsed.values) & ~parsed.bad).any():
            failed[failed] = matches(cells.filter(failed), SPREADSHEET_ERROR)
            problem, remedy = "A spreadsheet's error counts as missing: {}.", "Correct it if a value belongs there."
            self.faults += self.table.fault(column, failed, problem, remedy, is_error=False)
        return parsed, cells

    def _note_misfits(
        self, column: str, cells: Cells, parsed: Parsed, ways: tuple[str, ...], problem: str, remedy: str
    ) -> None:
        """A cell that another format would read is told apart from one that none would."""
        bad, used = parsed.bad.copy(), self.pin(column, ways) or parsed.way
        for way in (way for way in ways if used and way != used and bad.any()):
            fits = np.zeros(len(bad), bool)
            fits[bad] = ~self.read_as(cells.filter(bad), way).bad
            bad &= ~fits
            self.faults += self.table.fault(
                column,
                fits,
                f"{problem}: {{}}. The column is read with {'the decimal mark ' * (used in MARKS)}{used!r}.",
                f"{remedy}. If the whole column is written so, give `fedatlas init` --format "
                f"{shlex.quote(f'{column}={way}')}, or name it under `formats` in mapping.yaml.",
            )
        self.faults += self.table.fault(column, bad, f"{problem}: {{}}.", f"{remedy}, {_OR_MISSING}")

    def _note_ambiguity(self, column: str, parsed: Parsed, problem: str, remedy: str) -> None:
        for fault in self.table.fault(column, parsed.ambiguous, problem, remedy):
            self.faults.append(replace(fault, needs_option=True))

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


def missing_values(column: Column, count: int) -> np.ndarray:
    if column.type == "category":
        return np.full(count, -1, np.int32)
    return np.full(count, "", object) if column.type == "text" else np.full(count, np.nan)


def positions_in(cells: Cells, values: tuple[str, ...], *, words_mean_missing: bool = False) -> np.ndarray:
    """The position of each cell in `values`: -1 if it is blank, and -2 if it is not there."""
    positions, by_truth = _spellings(values, words_mean_missing)
    return convert(cells, lambda text: positions.get(fold(text), by_truth.get(truth(text), _UNKNOWN)), np.int32)


@lru_cache(maxsize=256)
def _spellings(values: tuple[str, ...], words_mean_missing: bool) -> tuple[dict[str, int], dict[bool | None, int]]:
    positions = dict.fromkeys(MISSING_WORDS if words_mean_missing else [""], -1)
    positions |= {fold(value): position for position, value in enumerate(values)}
    # Where the values are a yes and a no, any way to write those will do.
    truths = [truth(value) for value in values]
    by_truth = {meaning: position for position, meaning in enumerate(truths)} if set(truths) == {True, False} else {}
    return positions, by_truth


def _as_boolean(text: str) -> float:
    meaning = truth(text)
    return _UNKNOWN if meaning is None else float(meaning)
