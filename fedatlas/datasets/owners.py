"""Whose each row is, by the column that `dataset.owner` names."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedatlas.datasets.tables import SiteTables
from fedatlas.errors import DataError
from fedatlas.io.cells import Cells, blank, positions_of
from fedatlas.io.faults import quoted, raise_errors
from fedatlas.io.spelling import words
from fedatlas.io.table import RawTable, nearest_column
from fedatlas.schema.mapping import EdgeMapping

_END_WORDS = {
    "from": "to",
    "source": "target",
    "src": "dst",
    "sender": "receiver",
    "sending": "receiving",
    "payer": "payee",
    "orig": "dest",
    "debtor": "creditor",
}


@dataclass(frozen=True, eq=False)
class Owners:
    #: Sorted. The arrays hold positions in it, and -1 for no owner.
    values: list[str]
    #: For a column of the node table: one for each account.
    of_accounts: np.ndarray | None
    #: For a column of the edge table: one for each end of each edge.
    of_ends: np.ndarray | None
    columns: tuple[str, ...]


def read_owners(tables: SiteTables, rows: np.ndarray, names: tuple[str, ...], *, two_types: bool) -> Owners:
    if tables.nodes and len(names) == 1 and (column := tables.nodes.table.find(names[0])):
        table = tables.nodes.table
        if not (tables.mapping.nodes and tables.mapping.nodes.is_typed):  # there, only some types have an owner
            raise_errors(table.fault(column, blank(table.columns[column]), "The owner is blank.", "Fill it in."))
        values, (positions,) = numbered([table.columns[column]])
        return Owners(values, positions[rows], None, (column,))
    if tables.mapping.nodes and (tables.mapping.nodes.is_typed or tables.mapping.nodes.entity):
        raise DataError(
            f"dataset.owner: with types or an entity, name one column of the nodes, not {quoted(names[0])}."
        )
    known = [name for parser in tables.parsers.values() for name in parser.table.columns]
    for name in names:
        if not (tables.edges and tables.edges.table.find(name)):
            raise DataError(f"dataset.owner: no column is named {quoted(name)}. {nearest_column(name, known)}")
    assert tables.edges and tables.mapping.edges
    table = tables.edges.table
    ends = _column_of_each_end(table, tables.mapping.edges, [table.require(name) for name in names], two_types)
    columns = tuple(filter(None, ends))
    values, numbers = numbered([table.columns[column] for column in columns])
    of_ends = np.full((2, len(table)), -1, np.int32)
    of_ends[[column is not None for column in ends]] = numbers
    raise_errors(table.fault(columns[0], of_ends.max(axis=0) < 0, "The owner is blank.", "Fill it in."))
    return Owners(values, None, of_ends, columns)


def _column_of_each_end(table: RawTable, mapping: EdgeMapping, named: list[str], two_types: bool) -> list[str | None]:
    """One named column stands for both ends if the other has its like: To Bank for From Bank."""
    source, target = ([table.require(part) for part in key] for key in (mapping.source, mapping.target))
    if len(named) == 2:
        first, second = named
        if first == second:
            second = table.find(f"{first} (2)") or second
        return [second, first] if first in target and second in source else [first, second]
    column = named[0]
    pairs = list(zip(source, target, strict=True)) if len(source) == len(target) else []
    by_words = {tuple(words(name)): name for name in table.columns}
    for own, name in by_words.items():
        if (twin := by_words.get(tuple(_END_WORDS.get(word, word) for word in own), name)) != name:
            pairs.append((name, twin))
    for pair in pairs:
        if column in pair:
            return [one if one == column or not two_types else None for one in pair]
    at_target = column in target or (mapping.own_end == "target" and column not in source)
    return [None, column] if at_target else [column, None]


def numbered(columns: list[Cells]) -> tuple[list[str], list[np.ndarray]]:
    values = pc.unique(pa.chunked_array([chunk for cells in columns for chunk in cells.chunks], pa.string()))
    values = values.filter(pc.not_equal(values, "")).sort()
    return values.to_pylist(), [positions_of(cells, values) for cells in columns]
