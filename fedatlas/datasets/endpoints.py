"""The two ends of a graph's edges: which parties are the site's own, and the ends that name nobody known."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedatlas.datasets.keys import bare_ids, key_fault, note_rounded_ids, spelt_like
from fedatlas.features.database import NO_ROW, Table
from fedatlas.io.cells import Cells, as_numpy, blank, matches
from fedatlas.io.faults import Fault, counted, listed
from fedatlas.schema.mapping import TURNED, EdgeMapping
from fedatlas.schema.parser import TableParser

NO_OWN_PARTY, UNKNOWN_ENDPOINT = "No party is this site's own", "Unknown endpoint:"
_MOST_COMPARED = 200_000
_IF_CHANGED = "If a spreadsheet changed it, export again with ids as text, or see --ignore-leading-zeros."


def prefixed(ids: Cells, prefix: str) -> Cells:
    return pc.if_else(pc.equal(ids, ""), "", pc.binary_join_element_wise(prefix, ids, "")) if prefix else ids


def read_ends(parser: TableParser, mapping: EdgeMapping, prefixes: tuple[str, str]) -> list[pa.DictionaryArray]:
    """The ids of the sources, and those of the targets."""
    keys, table = (mapping.source, mapping.target), parser.table
    ends, columns = [parser.key(key) for key in keys], [table.require(key[-1]) for key in keys]
    note_rounded_ids(parser, (*mapping.source, *mapping.target))
    endless = np.all(blanks := list(map(blank, ends)), axis=0)
    remedy = "Fill them in, or delete the row if it is not data, such as a row of units."
    parser.faults += table.fault(columns[0], endless, "Both endpoints are blank.", remedy)
    remedy = "Such rows are kept, and share one outside counterparty."
    for column, is_blank in zip(columns, blanks, strict=True):
        parser.faults += table.fault(column, is_blank & ~endless, "The endpoint is blank.", remedy, is_error=False)
    coded = (pc.dictionary_encode(cells).combine_chunks() for cells in ends)
    return [
        pa.DictionaryArray.from_arrays(one.indices, prefixed(one.dictionary, prefix), safe=False)
        for one, prefix in zip(coded, prefixes, strict=True)
    ]


def own_end_of(mapping: EdgeMapping, prefixes: tuple[str, str]) -> str | None:
    """Of two types of party, the sources are the site's own, unless the mapping says otherwise."""
    return mapping.own_end or ("source" if any(prefixes) and not mapping.own else None)


def own_parties(
    parser: TableParser, mapping: EdgeMapping, ends: list[pa.DictionaryArray], prefixes: tuple[str, str]
) -> Cells:
    """The keys of the node table that a site lacks. If nothing says which parties are its own, all are."""
    found, own_end = [], own_end_of(mapping, prefixes)
    for name, key, end in zip(("source", "target"), (mapping.source, mapping.target), ends, strict=True):
        rows = turned_rows(parser) != (own_end == name) if own_end else np.ones(len(end), bool)
        rows &= at_banks(parser, key, mapping.own) if mapping.own else True
        found.append(end.dictionary if rows.all() else end.dictionary.take(pc.unique(end.indices.filter(rows))))
    keys = pc.unique(pa.chunked_array(found, pa.string()))
    if not len(keys := keys.filter(pc.not_equal(keys, ""))) and len(parser.table):
        problem = f"{NO_OWN_PARTY}, by `own` ({listed(mapping.own)}) and `own_end` in mapping.yaml."
        parser.faults.append(Fault(parser.table.path, problem, "Write `own` as this file writes it."))
    return pa.chunked_array([keys])


def turned_rows(parser: TableParser) -> np.ndarray:
    """Which rows of a statement had their ends exchanged. `own_end` names an end as the file has it."""
    stored = parser.table.stored
    return as_numpy(stored[TURNED]).astype(bool) if TURNED in stored else np.zeros(len(parser.table), bool)


def counting_end(mapping: EdgeMapping) -> int:
    """Of two sites that hold one transaction, the one at this end counts it. 0 is the source, and 1 the target."""
    only_targets_name_a_bank = bool(mapping.own) and len(mapping.source) < 2
    return int(mapping.own_end == "target" or only_targets_name_a_bank)


def banks_of_every_row(parser: TableParser, mapping: EdgeMapping) -> list[str]:
    """Of ids in parts: the first parts that are at one end or the other of every edge."""
    keys = [key for key in (mapping.source, mapping.target) if len(key) > 1]
    if len(keys) < 2:
        return []
    first = {bank for key in keys for bank in parser.key(key[:-1])[:1].to_pylist() if bank}
    return [bank for bank in sorted(first) if np.logical_or(*(at_banks(parser, key, (bank,)) for key in keys)).all()]


def at_banks(parser: TableParser, key: tuple[str, ...], banks: tuple[str, ...]) -> np.ndarray:
    if len(key) < 2:
        return np.zeros(len(parser.table), bool)
    spellings = [*banks, *(bank.lstrip("0") for bank in banks if parser.mapping.ignore_leading_zeros)]
    return as_numpy(pc.is_in(parser.key(key[:-1]), pa.array(spellings, pa.string()))).astype(bool)


def note_twins(parser: TableParser, mapping: EdgeMapping, nodes: Table, ends: list[np.ndarray]) -> None:
    """With no node table: the ids that are another but for what a spreadsheet adds or drops."""
    assert nodes.keys is not None
    ids = nodes.keys.combine_chunks()
    odd = np.flatnonzero(matches(ids, r"(^|:)['0].|\.0+($|:)"))
    bare = bare_ids(ids.take(odd))
    twins = odd[as_numpy(pc.and_(pc.is_in(bare, ids.filter(pc.is_in(ids, bare))), pc.not_equal(bare, ids.take(odd))))]
    for key, end in zip((mapping.source, mapping.target), ends, strict=True):
        problem = "An id that is another but for its leading zeros or decimal point: {}."
        parser.faults += key_fault(parser, key, np.isin(end, twins), problem, f"They count as two. {_IF_CHANGED}")


def note_outsiders(
    parser: TableParser, mapping: EdgeMapping, nodes: Table, ends: list[np.ndarray], *, two_types: bool
) -> None:
    """With a node table: the ends that it lacks. `ends` are rows of `nodes`."""
    assert nodes.keys is not None
    accounts, strangers = nodes.keys[: nodes.present], nodes.keys[nodes.present :][:_MOST_COMPARED]
    unknown, blanks = np.stack([end >= nodes.present for end in ends]), np.stack([end == NO_ROW for end in ends])
    lookalikes = nodes.present + np.flatnonzero(spelt_like(strangers, accounts) if len(strangers) else [])
    if (foreign := (unknown | blanks).all(axis=0) & unknown.any(axis=0)).any():
        problem = f"Neither endpoint is in the node table in {counted(int(foreign.sum()), 'row')}, as with {{}}."
        remedy = (
            f"Its ids are like {listed(accounts.sort()[:3].to_pylist())}. "
            "Check that both files write their ids the same way, and that the node table is complete."
        )
        nothing_joins = bool((unknown | blanks).all())
        parser.faults += key_fault(parser, mapping.source, foreign, problem, remedy, is_error=nothing_joins)
    if two_types:  # the node table lists one type of party, so those of the other are no surprise
        unknown[int(mapping.own_end != "target")] = False
    for key, end, is_unknown in zip((mapping.source, mapping.target), ends, unknown, strict=True):
        damaged = np.isin(end, lookalikes)
        problem = "Unknown endpoint that is an id but for its case, leading zeros or decimal point: {}."
        parser.faults += key_fault(parser, key, damaged, problem, f"It counts as an outsider. {_IF_CHANGED}")
        remedy = "It is kept as an unlabelled outside counterparty. If it is yours, add it to the node table."
        parser.faults += key_fault(parser, key, is_unknown & ~foreign & ~damaged, f"{UNKNOWN_ENDPOINT} {{}}.", remedy)
