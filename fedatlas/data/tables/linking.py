"""Joining the edge table's endpoints to the node table's ids."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedatlas.data.tables.cells import Cells, as_numpy, blank, matches
from fedatlas.data.tables.faults import Fault, counted, listed, quoted
from fedatlas.data.tables.mapping import EdgeMapping, NodeMapping
from fedatlas.data.tables.parsing import TableParser
from fedatlas.data.tables.schema import NODE_TYPE, RELATION

NO_OWN_PARTY = "No party is this site's own"
_MOST_COMPARED = 200_000
_ROUNDED = r"^\d([.,]\d+)?[Ee]\+\d+$"
#: As becomes of the gene SEPT2, or of 3-12.
_MADE_A_DATE = r"^\d\d?-(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)$"
_IF_CHANGED = "If a spreadsheet changed it, export again with ids as text, or see --ignore-leading-zeros."


class Accounts(NamedTuple):
    ids: pa.Array  # sorted, so that the order of rows changes nothing
    rows: np.ndarray  # where each is in the node table


def read_accounts(parser: TableParser, mapping: NodeMapping, prefix: str = "") -> Accounts:
    table, column = parser.table, parser.table.require(mapping.id[-1])
    keys = parser.key(mapping.id)
    rows = as_numpy(pc.sort_indices(keys)).astype(np.int64)
    ids = keys.cast(pa.large_string()).take(rows).combine_chunks()
    remedy = "Give the row an id, or delete it if it is not data, such as a row of units."
    parser.faults += table.fault(column, blank(keys), "The id is blank.", remedy)
    note_rounded_ids(parser, mapping.id)

    repeats = np.flatnonzero(as_numpy(pc.and_(pc.equal(ids[1:], ids[:-1]), pc.not_equal(ids[1:], "")))) + 1
    if len(repeats):
        repeats = repeats[np.argsort(rows[repeats])]
        first = repeats[0]
        name = ids[first].as_py()
        problem = f"Duplicate id: {table.examples(column, rows[repeats])}. {quoted(name)} is also on "
        remedy = "Keep one row an id, or add the column that tells them apart with a second --id."
        if re.search(_ROUNDED, name):
            remedy = "A spreadsheet has rounded long ids: export the file again with the ids as text."
        path, repeated = table.file_at(rows[repeats])
        place = table.place(repeated)
        parser.faults.append(Fault(path, f"{problem}{table.place([rows[first - 1]])}.", remedy, column, place))
    return Accounts(_prefixed(ids.cast(pa.string()), prefix) if prefix else ids, rows)


class Parties(NamedTuple):
    ids: np.ndarray  # the site's own first
    num_own: int
    edges: np.ndarray
    knows_own: bool
    #: For each edge, whether this site counts it. No other edge has a say in that.
    counted: np.ndarray


def counting_end(mapping: EdgeMapping | None) -> int:
    """Of two sites that hold one transaction, the one at this end counts it. 0 is the source, and 1 the target."""
    if mapping is None:
        return 0
    only_targets_name_a_bank = bool(mapping.own) and len(mapping.source) < 2
    return int(mapping.own_end == "target" or only_targets_name_a_bank)


def read_parties(parser: TableParser, mapping: EdgeMapping, prefixes: tuple[str, str]) -> Parties:
    """The nodes of a site that has no node table: whatever is at an end of an edge."""
    ends = _ends(parser, mapping, prefixes)
    coded = pc.dictionary_encode(pa.chunked_array(ends[0].chunks + ends[1].chunks, pa.string())).combine_chunks()
    ids, edges = coded.dictionary, as_numpy(coded.indices).reshape(2, -1)
    own_end = mapping.own_end or ("source" if any(prefixes) and not mapping.own else None)
    own = np.zeros(len(ids), bool)
    for name, key, end in zip(("source", "target"), (mapping.source, mapping.target), edges, strict=True):
        if own_end in (None, name):
            own[end[_at_banks(parser, key, mapping.own)] if mapping.own else end] = True
    own &= ~blank(ids)
    order = as_numpy(pc.sort_indices(ids))
    order = order[np.argsort(~own[order], kind="stable")]
    numbers = np.empty(len(ids), np.int32)
    numbers[order] = np.arange(len(ids))
    _note_damage(parser, mapping, ends)
    twins = _twins(ids)
    for key, end in zip((mapping.source, mapping.target), edges, strict=True):
        problem = "An id that is another but for its leading zeros or decimal point: {}."
        parser.faults += key_fault(parser, key, np.isin(end, twins), problem, f"They count as two. {_IF_CHANGED}")
    if len(ids) and not own.any():
        problem = f"{NO_OWN_PARTY}, by `own` ({listed(mapping.own)}) and `own_end` in mapping.yaml."
        parser.faults.append(Fault(parser.table.path, problem, "Write `own` as this file writes it."))
    key = (mapping.source, mapping.target)[counting_end(mapping)]
    counts = _at_banks(parser, key, mapping.own) if mapping.own else np.ones(len(parser.table), bool)
    return Parties(as_numpy(ids.take(order)), int(own.sum()), numbers[edges], bool(own_end or mapping.own), counts)


def banks_of_every_row(parser: TableParser, mapping: EdgeMapping) -> list[str]:
    """Of ids in parts: the first parts that are at one end or the other of every edge."""
    keys = [key for key in (mapping.source, mapping.target) if len(key) > 1]
    if len(keys) < 2:
        return []
    first = {bank for key in keys for bank in parser.key(key[:-1])[:1].to_pylist() if bank}
    return [bank for bank in sorted(first) if np.logical_or(*(_at_banks(parser, key, (bank,)) for key in keys)).all()]


def _at_banks(parser: TableParser, key: tuple[str, ...], banks: tuple[str, ...]) -> np.ndarray:
    if len(key) < 2:
        return np.zeros(len(parser.table), bool)
    spellings = [*banks, *(bank.lstrip("0") for bank in banks if parser.mapping.ignore_leading_zeros)]
    return as_numpy(pc.is_in(parser.key(key[:-1]), pa.array(spellings, pa.string()))).astype(bool)


def read_edges(
    parser: TableParser, mapping: EdgeMapping, accounts: pa.Array, prefixes: tuple[str, str] = ("", "")
) -> tuple[np.ndarray, np.ndarray]:
    """Every row's two node numbers, and the ids of the outsiders, which are numbered after the accounts."""
    ends = _ends(parser, mapping, prefixes)
    edges = np.stack([_positions(cells, accounts) for cells in ends])
    outside = edges < 0
    strangers = [cells.filter(pa.array(mask)) for cells, mask in zip(ends, outside, strict=True)]
    outsiders = pc.unique(pa.chunked_array(strangers[0].chunks + strangers[1].chunks, pa.string())).sort()
    for end, mask, cells in zip(edges, outside, strangers, strict=True):
        end[mask] = len(accounts) + _positions(cells, outsiders)
    outsider_ids = as_numpy(outsiders)
    lookalikes = len(accounts) + _lookalikes(outsider_ids, accounts)

    table = parser.table
    blanks = _note_damage(parser, mapping, ends)
    foreign = outside[0] & outside[1] & ~(blanks[0] & blanks[1])
    if any(prefixes):  # the node table lists one type of party, so those of the other are no surprise
        outside[int(mapping.own_end != "target")] = foreign
    nothing_joins = bool(len(table) and (edges >= len(accounts)).all())
    parser.faults += key_fault(
        parser,
        mapping.source,
        foreign,
        f"Neither endpoint is in the node table in {counted(int(foreign.sum()), 'row')}, as with {{}}.",
        f"Its ids are like {listed(accounts[:3].to_pylist())}. "
        "Check that both files write their ids the same way, and that the node table is complete.",
        is_error=nothing_joins,
    )
    for key, end, is_outside, is_blank in zip((mapping.source, mapping.target), edges, outside, blanks, strict=True):
        damaged = np.isin(end, lookalikes)
        for mask, problem, remedy in (
            (
                damaged,
                "Unknown endpoint that is an id but for its case, leading zeros or decimal point: {}.",
                f"It counts as an outsider. {_IF_CHANGED}",
            ),
            (
                is_outside & ~is_blank & ~foreign & ~damaged,
                "Unknown endpoint: {}.",
                "It is kept as an unlabelled outside counterparty. If it is yours, add it to the node table.",
            ),
        ):
            parser.faults += key_fault(parser, key, mask, problem, remedy)
    return edges, outsider_ids


def _ends(parser: TableParser, mapping: EdgeMapping, prefixes: tuple[str, str]) -> list[Cells]:
    keys = (mapping.source, mapping.target)
    return [_prefixed(parser.key(key), prefix) for key, prefix in zip(keys, prefixes, strict=True)]


def _prefixed(ids: Cells, prefix: str) -> Cells:
    return pc.if_else(pc.equal(ids, ""), "", pc.binary_join_element_wise(prefix, ids, "")) if prefix else ids


def _note_damage(parser: TableParser, mapping: EdgeMapping, ends: list[Cells]) -> np.ndarray:
    table, blanks = parser.table, np.stack([blank(cells) for cells in ends])
    columns = [table.require(key[-1]) for key in (mapping.source, mapping.target)]
    endless = blanks[0] & blanks[1]
    note_rounded_ids(parser, (*mapping.source, *mapping.target))
    remedy = "Fill them in, or delete the row if it is not data, such as a row of units."
    parser.faults += table.fault(columns[0], endless, "Both endpoints are blank.", remedy)
    remedy = "Such rows are kept, and share one outside counterparty."
    for column, is_blank in zip(columns, blanks, strict=True):
        parser.faults += table.fault(column, is_blank & ~endless, "The endpoint is blank.", remedy, is_error=False)
    return blanks


def _positions(cells: Cells, ids: pa.Array) -> np.ndarray:
    return as_numpy(pc.index_in(cells, ids.cast(pa.string())).fill_null(-1)).astype(np.int32, copy=False)


def _lookalikes(strangers: np.ndarray, accounts: pa.Array) -> np.ndarray:
    if not len(strangers):
        return np.empty(0, np.int64)
    compared = pa.array(strangers[:_MOST_COMPARED], pa.string())
    return np.flatnonzero(as_numpy(pc.is_in(bare_ids(pc.utf8_lower(compared)), bare_ids(pc.utf8_lower(accounts)))))


def _twins(ids: pa.Array) -> np.ndarray:
    """Which ids are another but for what a spreadsheet adds or drops."""
    odd = np.flatnonzero(matches(ids, r"(^|:)['0].|\.0+($|:)"))
    bare = bare_ids(ids.take(odd))
    return odd[as_numpy(pc.and_(pc.is_in(bare, ids.filter(pc.is_in(ids, bare))), pc.not_equal(bare, ids.take(odd))))]


def bare_ids(ids: pa.Array) -> pa.Array:
    unpadded = pc.replace_substring_regex(ids.cast(pa.string()), r"(^|:)'?0*([^:])", r"\1\2")
    return pc.replace_substring_regex(unpadded, r"\.0+($|:)", r"\1")


def note_rounded_ids(parser: TableParser, key: tuple[str, ...]) -> None:
    """A spreadsheet shows a long number as 1.23E+11, and keeps only 15 of its digits."""
    table, remedy = parser.table, "Different ids may have become one. Export the file again with the ids as text."
    for column in map(table.require, key):
        cells = table.columns[column]
        if {NODE_TYPE, RELATION} & table.columns.keys():
            cells = pc.replace_substring_regex(cells, r"^[^:]*:", "")
        rounded = matches(cells, f"{_ROUNDED}|{_MADE_A_DATE}")
        dated = rounded & matches(cells, _MADE_A_DATE) if rounded.any() else rounded
        problem = "A spreadsheet has made a date of the id: {}."
        parser.faults += table.fault(column, dated, problem, remedy, is_error=False)
        rounded = rounded & ~dated
        if not rounded.any() and pc.any(pc.greater(pc.binary_length(cells), 15)).as_py():
            long = pc.unique(cells.filter(matches(cells, r"^[1-9]\d{15,}$")))
            if len(long) >= 5 and matches(long, r"^\d{15}0+$").all():
                rounded = as_numpy(pc.is_in(cells, long))
        parser.faults += table.fault(column, rounded, "A spreadsheet has rounded the id: {}.", remedy, is_error=False)


def key_fault(
    parser: TableParser, key: tuple[str, ...], mask: np.ndarray, problem: str, remedy: str, *, is_error: bool = False
) -> list[Fault]:
    """As `TextTable.fault`, but an id in parts is shown whole."""
    if not mask.any():
        return []
    name = ":".join(map(parser.table.require, key))
    return replace(parser.table, columns={name: parser.key(key)}).fault(name, mask, problem, remedy, is_error=is_error)
