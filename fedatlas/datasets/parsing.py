"""A site's tables, through its mapping and the schema's layout, as a typed Database."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedatlas.data.labels import with_unlabelled
from fedatlas.data.tables.amounts import as_amounts
from fedatlas.data.tables.cells import Cells, as_numpy, blank, cells_of, distinct
from fedatlas.data.tables.dates import DAY
from fedatlas.data.tables.faults import Fault, listed, quoted
from fedatlas.data.tables.mapping import SiteMapping, TableSource
from fedatlas.data.tables.parsing import TableParser
from fedatlas.data.tables.schema import Column, Label
from fedatlas.data.tables.shapes import reshaped
from fedatlas.data.tables.site_tables import SiteTables
from fedatlas.data.tables.spelling import fold
from fedatlas.data.tables.table import TextTable, find_name, nearest_column
from fedatlas.errors import DataError, suggest
from fedatlas.features.database import Database, Table
from fedatlas.io.sources import read_source
from fedatlas.schema.layout import CellType, Layout, TableLayout

#: A table and one of its columns.
Cell = tuple[str, str]
_MOST_LABELS = 20


@dataclass(frozen=True, eq=False)
class OpenTables:
    """Each table as text, under the schema's names for its columns."""

    mapping: SiteMapping
    parsers: Mapping[str, TableParser]

    @property
    def faults(self) -> list[Fault]:
        return list(dict.fromkeys(fault for parser in self.parsers.values() for fault in parser.faults))

    def with_label(self, table: str) -> SiteTables:
        """One table, as the readers and drafts of labels take it."""
        return SiteTables(self.mapping, self.parsers[table], None)

    def columns_named(self, text: str) -> list[Cell]:
        """The tables and columns that TABLE.COLUMN means, or a column's name alone. `*` stands for any letters."""
        name, _, column = text.partition(".")
        table = find_name(name, list(self.parsers))
        if table and (found := self.parsers[table].table.find(column)):
            return [(table, found)]
        exact = [(table, found) for table, parser in self.parsers.items() if (found := parser.table.find(text))]
        pattern = fold(text).replace("[", "[[]")
        return exact or [
            (table, column)
            for table, parser in self.parsers.items()
            for column in parser.table.columns
            if "*" in text and fnmatchcase(fold(f"{table}.{column}" if "." in text else column), pattern)
        ]

    def require(self, option: str, text: str) -> list[Cell]:
        if not (found := self.columns_named(text)):
            name, _, column = text.partition(".")
            if column and (table := find_name(name, list(self.parsers))):
                hint = nearest_column(column, list(self.parsers[table].table.columns))
            else:
                hint = f"Write TABLE.COLUMN. The tables are {listed(self.parsers, 20)}."
            raise DataError(f"{option}: no column is named {quoted(text)}. {hint}")
        return found

    def require_table(self, option: str, name: str) -> str:
        if not (found := find_name(name, list(self.parsers))):
            raise DataError(f"{option}: no table is named {quoted(name)}. {suggest(name, self.parsers)}")
        return found

    def require_one(self, option: str, text: str, among: Mapping[str, object] | None = None) -> Cell:
        """`among` are the tables in which each example has one row, the nearest first."""
        found = self.require(option, text)
        if among is None and len(found) > 1:
            raise DataError(f"{option}: {quoted(text)} could be {listed(map('.'.join, found))}. Name one.")
        if not (
            found := [(table, column) for name in among or self.parsers for table, column in found if table == name]
        ):
            raise DataError(
                f"{option}: {quoted(text)} is not in a table that the examples' links lead to. Those are "
                f"{listed(among or ())}. If a link is missing, see --link of `fedatlas init`."
            )
        return found[0]


def open_database(folder: Path, mapping: SiteMapping, layout: Layout, *, row_by_row: bool = False) -> OpenTables:
    assert mapping.database
    parsers = {}
    for name, source in mapping.database.tables.items():
        if name not in layout.tables:
            raise DataError(f"mapping.yaml has the table {quoted(name)}, and the schema has {listed(layout.tables)}.")
        wanted = [one for one in columns_needed(layout.tables[name]) if one not in source.absent]
        keys = [source.columns.get(one, one) for one in wanted[:1] or [source.label or ""]]
        parsers[name] = as_parser(read_source(folder, source, keys, row_by_row=row_by_row), source)
    return OpenTables(mapping, parsers)


def as_parser(table: TextTable, source: TableSource) -> TableParser:
    renamed = {own: agreed for agreed, name in source.columns.items() if (own := table.find(name))}
    columns = {
        renamed.get(own, own): cells
        for own, cells in table.columns.items()
        if own in renamed or own not in renamed.values()
    }
    source = source.model_copy(update={"columns": {}})
    return TableParser(reshaped(replace(table, columns=columns), source), source)


def columns_needed(table: TableLayout) -> list[str]:
    """The key, the links and the time come first."""
    links = (column for link in table.links for column in link.split("+"))
    return list(
        dict.fromkeys(
            [*links, *table.key, *filter(None, [table.time]), *(one for one in table.columns if one not in table.links)]
        )
    )


def key_cells(parser: TableParser, columns: tuple[str, ...]) -> Cells:
    """pandas writes the id 7 as 7.0 once another is missing."""
    parts = []
    for cells in (parser.key((column,)) for column in columns):
        has_point = pc.any(pc.ends_with(cells, ".0")).as_py()
        cells = pc.replace_substring_regex(cells, r"^(\d+)\.0$", r"\1") if has_point else cells
        parts.append(pc.if_else(pc.is_in(cells, pa.array(["NULL", "null", "\\N", "NaN", "nan", "<NA>"])), "", cells))
    if len(parts) == 1:
        return parts[0]
    return pc.if_else(np.any(list(map(blank, parts)), axis=0), "", pc.binary_join_element_wise(*parts, ":"))


def read_labels(tables: OpenTables, table: str, label: Label) -> np.ndarray:
    """Tables that are only to be scored may lack the label's column."""
    parser = tables.parsers[table]
    if parser.mapping.label and parser.table.find(parser.mapping.label):
        return tables.with_label(table).read_labels(label)
    none = np.empty(0, np.int64) if label.task == "classification" else np.empty((0, len(label.columns)), np.float32)
    return with_unlabelled(none, len(parser.table))


def label_cells(label: Label, labels: np.ndarray) -> Iterator[tuple[str, CellType, pa.Array]]:
    """The label as columns of the examples' table, for later examples to read."""
    if label.task == "regression":
        yield label.name, "number", pa.array(as_amounts(label, labels[:, 0].astype(float)))
    elif label.task == "multilabel":
        for name, column in zip(label.classes[:_MOST_LABELS], labels.T, strict=False):
            yield name, "boolean", pa.array(column.astype(float))
    elif label.positive:
        yield label.name, "boolean", pa.array(np.where(labels < 0, np.nan, labels))
    else:
        yield (
            label.name,
            "category",
            pa.DictionaryArray.from_arrays((labels + 1).astype(np.int32), ["", *label.classes]),
        )


def parse_database(tables: OpenTables, layout: Layout, label: Label | None, labels: np.ndarray | None) -> Database:
    """A bad cell is a fault of its table's parser, and reads as missing."""
    given = {name: cells for name, _, cells in label_cells(label, labels)} if label and labels is not None else {}
    typed = {name: _table(tables, layout, name, given if name == layout.examples else {}) for name in layout.tables}
    return Database.linked(layout, typed, label.columns if label else ())


def _table(tables: OpenTables, layout: Layout, name: str, given: Mapping[str, pa.Array]) -> Table:
    spec, links = layout.tables[name], layout.links_of(name)
    if (parser := tables.parsers.get(name)) is None:
        cells = {column: _blank_cells(kind, 0) for column, kind in spec.columns.items()}
        return Table(cells, 0, cells_of([]), {link.name: cells_of([]) for link in links})
    source = parser.mapping
    assert isinstance(source, TableSource)

    def key(columns: tuple[str, ...]) -> Cells:
        return cells_of([""] * len(parser.table)) if set(columns) & set(source.absent) else key_cells(parser, columns)

    keys = None
    if any(link.target == name for link in layout.links):
        keys = key(spec.key)
        _note_repeats(parser, keys, spec.key)
    cells = {
        column: given[column] if column in given else parse_cells(parser, column, spec, tables.mapping.time_zone)
        for column, kind in spec.columns.items()
    }
    spans = dict.fromkeys(source.whole_days, 1.0) | spec.factors
    return Table(cells, len(parser.table), keys, {link.name: key(link.columns) for link in links}, spans)


def parse_cells(parser: TableParser, column: str, table: TableLayout, zone: str) -> pa.Array:
    kind = table.columns[column]
    if column in table.links:
        return pc.dictionary_encode(key_cells(parser, tuple(column.split("+")))).combine_chunks()
    if column in parser.mapping.absent:
        return _blank_cells(kind, len(parser.table))
    own = parser.table.require(column)
    if kind in ("category", "text"):
        return pc.dictionary_encode(parser.cells(own, column)).combine_chunks()
    if kind == "boolean":
        return pa.array(parser.values(Column(name=column, type=kind)))
    if kind == "date":
        return pa.array(_instants(parser, own, column, zone))
    return pa.array(parser.numbers(own, column) * table.factors.get(column, 1.0))


def _blank_cells(kind: CellType, count: int) -> pa.Array:
    return (
        pc.dictionary_encode(pa.repeat("", count)) if kind in ("category", "text") else pa.array(np.full(count, np.nan))
    )


def in_utc(days: np.ndarray, zone: str) -> np.ndarray:
    """Times on the site's clock as instants. Of an hour that the clock repeats, the later is taken."""
    clock = pa.array(np.round(days * DAY * 1e3).astype(np.int64), pa.timestamp("ms"))
    instants = pc.assume_timezone(clock, zone, ambiguous="latest", nonexistent="latest")
    return days if zone == "UTC" else as_numpy(instants.cast(pa.int64())) / 1e3 / DAY


def _instants(parser: TableParser, own: str, column: str, zone: str) -> np.ndarray:
    days = parser.dates(own, column)
    if zone != "UTC":  # a time that names no zone reads the same in any
        is_local = days == TableParser(parser.table, parser.mapping, zone).dates(own, column)
        days[is_local] = in_utc(days[is_local], zone)
    return days


def _note_repeats(parser: TableParser, keys: Cells, columns: tuple[str, ...]) -> None:
    if len(pc.unique(keys)) < len(keys):
        positions = distinct(keys)[1]
        repeated = (np.bincount(positions)[positions] > 1) & ~blank(keys)
        remedy = "Other tables link to it, so it must be unique. If the key has more columns, see --key."
        parser.faults += parser.table.fault(
            parser.table.require(columns[0]), repeated, "A key is repeated: {}.", remedy
        )
