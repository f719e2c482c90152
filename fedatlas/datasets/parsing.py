"""Linked tables, through the schema's layout, as a typed Database."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedatlas.datasets.keys import key_cells, note_repeats, note_rounded_ids
from fedatlas.datasets.tables import SiteTables
from fedatlas.features.database import Database, Table
from fedatlas.io.cells import Cells, cells_of
from fedatlas.schema.definition import Column, Label
from fedatlas.schema.layout import CellType, Layout, TableLayout
from fedatlas.schema.mapping import TableSource
from fedatlas.schema.parser import TableParser
from fedatlas.targets import target_of


def read_labels(tables: SiteTables, table: str, label: Label, *, labelled: bool = True) -> np.ndarray:
    """Tables that are only to be scored may lack the label's column."""
    if labelled and tables.has_labels:
        return tables.read_labels(label)
    return target_of(label).unknown(len(tables.parsers[table].table))


def parse_database(tables: SiteTables, layout: Layout, label: Label | None, labels: np.ndarray | None) -> Database:
    """A bad cell is a fault of its table's parser, and reads as missing."""
    of_label = target_of(label).as_cells(labels) if label and labels is not None else ()
    given = {name: cells for name, _, cells in of_label}
    typed = {name: _table(tables, layout, name, given if name == layout.examples else {}) for name in layout.tables}
    return Database.linked(layout, typed, label.columns if label else ())


def _table(tables: SiteTables, layout: Layout, name: str, given: Mapping[str, pa.Array]) -> Table:
    spec, links = layout.tables[name], layout.links_of(name)
    if (parser := tables.parsers.get(name)) is None:
        cells = {column: _blank_cells(kind, 0) for column, kind in spec.columns.items()}
        return Table(cells, 0, cells_of([]), {link.name: cells_of([]) for link in links})
    source = parser.mapping
    assert isinstance(source, TableSource)

    def key(columns: tuple[str, ...]) -> Cells:
        if set(columns) & set(source.absent):
            return cells_of([""] * len(parser.table))
        note_rounded_ids(parser, columns)
        return key_cells(parser, columns)

    keys = None
    if any(link.target == name for link in layout.links):
        keys = key(spec.key)
        remedy = "Other tables link to it, so it must be unique. If the key has more columns, see --key."
        note_repeats(parser, keys, spec.key, remedy)
    cells = {
        column: given[column] if column in given else parse_cells(parser, column, spec)
        for column, kind in spec.columns.items()
    }
    spans = dict.fromkeys(source.whole_days, 1.0) | spec.factors
    return Table(cells, len(parser.table), keys, {link.name: key(link.columns) for link in links}, spans)


def parse_cells(parser: TableParser, column: str, table: TableLayout) -> pa.Array:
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
        return pa.array(parser.dates(own, column))
    return pa.array(parser.numbers(own, column) * table.factors.get(column, 1.0))


def _blank_cells(kind: CellType, count: int) -> pa.Array:
    return (
        pc.dictionary_encode(pa.repeat("", count)) if kind in ("category", "text") else pa.array(np.full(count, np.nan))
    )
