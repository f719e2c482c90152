"""Rows that come more than once, as they do where two exports overlap."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedatlas.errors import DataError
from fedatlas.io.cells import Cells, as_numpy, at, blank, is_dated, is_text, matches, text_of
from fedatlas.io.faults import listed
from fedatlas.io.numbers import filled
from fedatlas.io.spelling import loosely
from fedatlas.io.table import RawTable
from fedatlas.schema import names
from fedatlas.schema.mapping import EdgeMapping, FileMapping, NodeMapping
from fedatlas.schema.shapes.base import Hints, Parser, Shape

#: So many rows on end, each with a copy, are an overlap and no coincidence.
_STRETCH = 10
_HASHED_COLUMNS, _BLOCK, _ODD_FACTOR = 2, 2**15, np.uint64(0x9E3779B97F4A7C15)
_OF_A_ROW = re.compile(r"(txn?|trx|tran|trans|transaction|payment|transfer|booking|event|entry|record|endtoend|unique)")
_REFERENCE = re.compile(r"(txn?|trx|transaction|bank)?(reference|referenz|hash|uuid|guid)|txn?")


class Repeats(Shape):
    """A row counts once. Its copies are known by its id, or with no id by a whole stretch of rows that comes again."""

    key = "repeats"

    def find(self, parser: Parser, hints: Hints) -> dict[str, Any]:
        table, mapping, stated = parser.table, parser.mapping, hints.asked.repeats
        if isinstance(mapping, NodeMapping):
            return {self.key: stated or "once"}
        named = [table.find(name) for name in hints.own(hints.asked.row_id)]
        if hints.asked.row_id and not hints.table and not any(named) and hints.asked.row_id != ("none",):
            table.require(hints.asked.row_id[0])
        row_id = next(filter(None, named), None) or (None if "none" in hints.asked.row_id else _row_id(parser, hints))
        is_timed = hints.times(table) or (hints.table and any(_is_a_time(table, name) for name in table.columns))
        return {"row_id": row_id, self.key: stated or ("once" if row_id or is_timed else None)}

    def undo(self, table: RawTable, mapping: FileMapping) -> RawTable:
        if mapping.repeats == "keep" or len(table) < 2:
            return table
        key = mapping.id if isinstance(mapping, NodeMapping) else (mapping.row_id or "",)
        if not all(map(table.find, key)):
            return _without_overlaps(table, mapping)
        columns = [table.require(name) for name in (*key, *_place_of_an_edge(table, mapping))]
        if _ascends(ids := table.stored[columns[0]]):
            return table
        rows, groups = equal_rows(table.stored[name] for name in columns)
        has_id = ~blank(ids.take(rows))
        return _one_of_each(table, mapping, columns[0], rows[has_id], groups[has_id]) if has_id.any() else table


def equal_rows(columns: Iterable[Cells]) -> tuple[np.ndarray, np.ndarray]:
    """The rows that another row equals in these columns, and a number for each set of equal rows."""
    columns = list(columns)
    rows = _alike_at_their_ends(columns[:_HASHED_COLUMNS])
    groups = np.zeros(len(rows), np.int64)
    for cells in columns:
        if len(rows):
            codes = _codes(at(cells, rows))
            groups = _codes(pa.chunked_array([groups * (codes.max() + 1) + codes]))
            repeated = np.bincount(groups)[groups] > 1
            rows, groups = rows[repeated], groups[repeated]
    return rows, groups


def _alike_at_their_ends(columns: list[Cells]) -> np.ndarray:
    """The rows that could have an equal. To sort a hash of each is far quicker than to look up millions of texts."""
    hashes = np.zeros(len(columns[0]), np.uint64)
    for start in range(0, len(hashes), _BLOCK):  # a block stays in the processor's cache
        own = hashes[start : start + _BLOCK]
        for cells in (one[start : start + _BLOCK].combine_chunks() for one in columns if is_text(one)):
            ends = pc.binary_slice(pc.ascii_lpad(cells, 16).cast(pa.binary()), -16).cast(pa.binary(16))
            for word in np.frombuffer(ends.buffers()[1], np.uint64, 2 * len(own)).reshape(-1, 2).T:
                own[:] = (own ^ (own >> 32) ^ word) * _ODD_FACTOR
    in_order = np.sort(hashes)
    return np.flatnonzero(pc.is_in(hashes, pa.array(in_order[1:][in_order[1:] == in_order[:-1]])))


def ranks_within(groups: np.ndarray) -> np.ndarray:
    """For each member, how many of its group come before it."""
    order, ranks = np.argsort(groups, kind="stable"), np.empty(len(groups), np.int64)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks


def _codes(cells: Cells) -> np.ndarray:
    cells = text_of(cells) if pa.types.is_nested(cells.type) else cells
    return as_numpy(pc.dictionary_encode(cells, null_encoding="encode").combine_chunks().indices).astype(np.int64)


def _ascends(ids: Cells) -> bool:
    """Most exports are in the order of their ids, which shows quickly that none repeats."""
    return bool(pc.all(pc.greater(ids[1:], ids[:-1]), skip_nulls=False).as_py())


def _content(table: RawTable) -> list[str]:
    """The columns by which two rows are compared, the most varied first. An export numbers its rows anew."""
    own = [name for name in table.columns if not (names.is_row_number(name) or name.startswith("__index_level_"))]
    return sorted(own or table.columns, key=lambda name: -len(pc.unique(text_of(table.stored[name][:1000]))))


def _place_of_an_edge(table: RawTable, mapping: FileMapping) -> list[str]:
    """Rows with one id and other ends are the legs of a transaction, and no copies."""
    named = (*mapping.source, *mapping.target, mapping.time) if isinstance(mapping, EdgeMapping) else ()
    return [found for name in named if name and (found := table.find(name))]


def _is_a_time(table: RawTable, name: str) -> bool:
    cells = table.stored[name]
    is_named = names.is_time(name) or names.is_offset(name)
    return is_named or is_dated(cells) or bool(matches(text_of(cells[:100]), r"^\d+[-./]\d+[-./]\d+").any())


def _row_id(parser: Parser, hints: Hints) -> str | None:
    """The column that is named as the rows' own id, if its values agree."""
    table = parser.table

    def is_own(name: str) -> bool:
        if hints.table and names.is_id(name) and names.is_named_after(name, hints.table):
            return True
        of_a_row = names.is_id(name) and _OF_A_ROW.fullmatch(names.without_id(name))
        return bool(of_a_row or _REFERENCE.fullmatch(loosely(name)) or loosely(name) in ("id", "ref"))

    spare, ends = parser.spare_columns(()), _place_of_an_edge(table, parser.mapping)
    others = [name for name in spare if ends and len(table) >= 2 * _STRETCH and names.is_id(name)]
    for name in [*filter(is_own, spare), *others]:
        cells = table.stored[name]
        if not len(table) or blank(cells).mean() > 0.5 or matches(filled(cells, 1000), r"^\d+[.,]\d*[1-9]$").any():
            continue
        repeated = np.empty(0, np.int64) if _ascends(cells) else equal_rows([cells])[0]
        if not len(repeated := repeated[~blank(cells.take(repeated))]):
            return name
        copies = len(equal_rows(table.stored[one].take(repeated) for one in (name, *(ends or _content(table))))[0])
        # A transaction may have several legs under its id.
        if len(repeated) - copies <= (
            0.5 * len(table) + copies if ends and is_own(name) else 0.01 * len(table) + copies / 2
        ):
            return name
    return None


def _one_of_each(table: RawTable, mapping: FileMapping, key: str, rows: np.ndarray, groups: np.ndarray) -> RawTable:
    """Of the rows with one id, the fullest stays if the others agree with it wherever they are filled."""
    columns = {name: table.stored[name].take(rows) for name in _content(table)}
    gaps = np.sum([blank(cells) for cells in columns.values()], axis=0)
    order = np.lexsort((rows, {"first": rows, "last": -rows}.get(mapping.repeats or "", gaps), groups))
    chosen = order[np.searchsorted(groups[order], groups)]
    differs = {name: (codes != codes[chosen]) & ~blank(one) for name, one in columns.items() for codes in [_codes(one)]}
    conflicts = np.any(list(differs.values()), axis=0) & (mapping.repeats == "once")
    copies = (chosen != np.arange(len(rows))) & ~conflicts
    # A node's repeated id is an error of its own. In other tables an id may have come to stand for several rows.
    is_asked = isinstance(mapping, EdgeMapping) or (mapping.row_id and copies.sum() >= conflicts.sum())
    if conflicts.any() and is_asked:
        problem = f"The id {{}} comes again, with another {listed(name for name in differs if differs[name].any())}."
        remedy = "If a later row corrects it, give --repeats last. If they are different rows, give --repeats keep."
        table = table.changed({}, table.fault(key, _mask(rows[conflicts], table), problem, remedy, needs_option=True))
    return table.without(_mask(rows[copies], table), f"{copies.sum():,} repeated rows, by {listed([key])}")


def _without_overlaps(table: RawTable, mapping: FileMapping) -> RawTable:
    """For a table with no id. Two equal rows on their own may be two payments, unless the mapping says otherwise."""
    rows, groups = equal_rows(table.stored[name] for name in _content(table))
    copies = rows[ranks_within(groups) > 0]
    if mapping.repeats == "once":
        overlap = _overlap(rows, groups)
        time = table.find(mapping.time or "") if isinstance(mapping, EdgeMapping) else None
        has_clock = time and matches(table.sample(time, 100), r":|^\d{10}").any()
        are_many = has_clock and len(copies) - len(overlap) >= max(_STRETCH, 0.02 * len(table))
        if are_many or (len(overlap) and table.row_by_row):
            raise DataError(
                f"{table.path}, {table.place(copies)}: these repeat earlier rows, and have no id. To count equal rows "
                "once, run `fedatlas init` with --repeats first. If they are different payments, give --repeats keep."
            )
        copies = overlap
    return table.without(_mask(copies, table), f"{len(copies):,} repeated rows")


def _overlap(rows: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The copies among rows that have equals. An overlap is a stretch of rows that all come about equally often."""
    stretches = np.cumsum(np.diff(rows, prepend=-2) > 1)
    long = np.bincount(stretches)[stretches] >= _STRETCH
    rows, groups = rows[long], groups[long]
    counts = np.bincount(groups)[groups]
    times = int(np.median(counts)) if len(rows) else 0
    usual = (2, 3) if times < 4 else (times,)
    if times < 2 or len(rows) < _STRETCH * times or np.isin(counts, usual).mean() < 0.9:
        return rows[:0]
    return rows[ranks_within(groups) >= np.maximum(counts // times, 1)]


def _mask(rows: np.ndarray, table: RawTable) -> np.ndarray:
    return np.bincount(rows, minlength=len(table)) > 0
