"""A typed graph's files as one node table and one edge table, in which each id says its type."""

import shlex
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedatlas.errors import DataError
from fedatlas.io.cells import Cells, as_numpy, blank, cells_of, distinct, is_text, joined
from fedatlas.io.faults import Fault, listed, quoted
from fedatlas.io.limits import MAX_TYPES
from fedatlas.io.spelling import fold, loosely, words
from fedatlas.io.table import RawTable, find_name
from fedatlas.schema.definition import NODE_TYPE, RELATION
from fedatlas.schema.mapping import ANY_RELATION, EdgeMapping, FileMapping, NodeMapping, SiteMapping
from fedatlas.schema.parser import TableParser

#: By type, the ids of its nodes.
Ids = Mapping[str, Cells]


def stacked(parts: Mapping[str, RawTable], keys: Mapping[str, Mapping[str, str]], kind: str) -> RawTable:
    """Columns of one name become one. `keys` has, for each part, what to copy to the stack's id columns."""
    own: dict[str, dict[str, Cells]] = {}
    names: list[str] = []
    for name, part in parts.items():
        own[name] = {find_name(column, names) or column: cells for column, cells in part.stored.items()}
        own[name] |= {key: part.columns[part.require(column)] for key, column in keys[name].items()}
        own[name][kind] = _repeated(name, len(part))
        names = list(dict.fromkeys([*names, *own[name]]))

    def whole(column: str) -> Cells:
        """It keeps its stored type if all the parts that have it agree on one."""
        first = next(one[column] for one in own.values() if column in one)
        empty = pa.scalar("" if is_text(first) else None, first.type)
        pieces = (own[name].get(column) or pa.chunked_array([pa.repeat(empty, len(parts[name]))]) for name in parts)
        return joined([chunk for piece in pieces for chunk in piece.chunks])

    columns = {column: whole(column) for column in names}
    return replace(
        # The one whose numbers are most open to doubt stands for them all.
        max(parts.values(), key=lambda part: (part.separator is not None, part.separator != ",")),
        columns=columns,
        lines=np.concatenate([part.lines for part in parts.values()]),
        warnings=tuple(warning for part in parts.values() for warning in part.warnings),
        notes=(),
        parts=parts,
    )


def with_types(tables: Mapping[str, RawTable], mapping: SiteMapping) -> dict[str, RawTable]:
    typed, ids = dict(tables), dict[str, Cells]()
    if mapping.nodes and mapping.nodes.is_typed:
        nodes, column = tables["nodes"], tables["nodes"].require(mapping.nodes.id[0])
        types, own = _node_types(nodes, mapping.nodes), _ids(nodes, column, mapping.nodes)
        untyped = nodes.fault(column, blank(types), "The type of {} is blank.", "Fill it in.")
        typed["nodes"] = nodes.changed({column: _prefixed(types, own), NODE_TYPE: types}, untyped)
        ids = _by_type(own, types)
    if mapping.edges and mapping.is_typed:
        typed["edges"] = _typed_edges(tables["edges"], mapping.edges, ids)
    if ids and (labels := mapping.labels) and mapping.nodes:
        typed["labels"] = _typed_labels(tables["labels"], labels, ids, mapping.nodes.type_column)
    return typed


def evident_ends(tables: Mapping[str, RawTable], mapping: SiteMapping) -> dict[str, tuple[str, str]]:
    """Where an id is of several types: the relations whose ends can be of one type only, by column name or by ids."""
    nodes, edges = mapping.nodes, mapping.edges
    if not (nodes and nodes.is_typed and edges) or ANY_RELATION in edges.ends:
        return {}
    own = _ids(tables["nodes"], tables["nodes"].require(nodes.id[0]), nodes)
    ids, table = _by_type(own, _node_types(tables["nodes"], nodes)), tables["edges"]
    if sum(len(pc.unique(some)) for some in ids.values()) == len(pc.unique(own)):
        return {}
    id_columns = {fold(kind): loosely(part.id) for kind, part in nodes.tables.items()}

    def type_at(cells: Cells, column: str) -> str | None:
        found = {kind: as_numpy(pc.is_in(cells, some.combine_chunks())) for kind, some in ids.items()}
        known = np.any(list(found.values()), axis=0)
        named = [kind for kind, name in id_columns.items() if name == loosely(column)]
        spelt = [kind for kind in ids if kind in words(column)]
        whole = [kind for kind, rows in found.items() if (rows == known).all()]
        return next((kinds[0] for kinds in (named, spelt, whole) if len(kinds) == 1), None)

    relations, evident = _relations(table, edges), {}
    for relation in [ANY_RELATION] if relations is None else distinct(relations)[0]:
        rows = np.ones(len(table), bool) if relations is None else as_numpy(pc.equal(relations, relation))
        part = edges.tables.get(find_name(relation, list(edges.tables)) or "")
        names = (part.source, part.target) if part else (edges.source[0], edges.target[0])
        source, target = (
            type_at(_ids(table, table.require(key[0]), edges).filter(rows), name)
            for key, name in zip((edges.source, edges.target), names, strict=True)
        )
        if source and target:
            evident[relation] = source, target
    return evident


def _typed_edges(table: RawTable, mapping: EdgeMapping, ids: Ids) -> RawTable:
    relations, columns, faults = _relations(table, mapping), dict[str, Cells](), list[Fault]()
    for kind in {fold(kind) for pair in mapping.ends.values() for kind in pair} - ids.keys():
        faults.append(Fault(table.path, f"No node is of the type {quoted(kind)}.", "See --ends.", is_error=False))
    stated, types = {fold(relation): pair for relation, pair in mapping.ends.items()}, []
    names, positions = distinct(relations if relations is not None else _repeated(ANY_RELATION, len(table)))
    for side, key in enumerate((mapping.source, mapping.target) if ids else ()):
        column = table.require(key[0])
        own, pairs = _ids(table, column, mapping), (stated.get(name, stated.get(ANY_RELATION)) for name in names)
        pinned = cells_of([fold(pair[side]) if pair else "" for pair in pairs]).take(pa.array(positions))
        found, is_open = _types_of(own, ids)
        if (is_open := is_open & blank(pinned)).any():
            option = shlex.quote(f"{names[positions[is_open.argmax()]]}=TYPE:TYPE")
            remedy = f"Name the types at the two ends with --ends {option}, or under `ends` in mapping.yaml."
            faults += table.fault(column, is_open, "Nodes of several types have the id {}.", remedy, needs_option=True)
        types.append(pc.if_else(blank(pinned), found, pinned))
        columns[column] = _prefixed(types[-1], own)
    if relations is not None and mapping.type_column:
        remedy = "Such an edge is counted, and carries no message. Fill it in."
        column = table.require(mapping.type_column)
        faults += table.fault(column, blank(relations), "The relation is blank.", remedy, is_error=False)
    if relations is None:
        relations = pc.if_else(blank(types[0]) | blank(types[1]), "", pc.binary_join_element_wise(*types, "-"))
    return table.changed(columns | {RELATION: relations}, faults)


def _typed_labels(table: RawTable, mapping: NodeMapping, ids: Ids, type_column: str | None) -> RawTable:
    column = table.require(mapping.id[0])
    own = _ids(table, column, mapping)
    if stated := table.find(type_column or NODE_TYPE):
        return table.changed({column: _prefixed(_folded(table.columns[stated], {}), own)}, [])
    found, is_open = _types_of(own, ids)
    remedy = "Put the labels in the table of their own type."
    faults = table.fault(column, is_open, "Nodes of several types have the id {}.", remedy, needs_option=True)
    return table.changed({column: _prefixed(found, own)}, faults)


def _node_types(table: RawTable, mapping: NodeMapping) -> Cells:
    types = _folded(table.columns[table.require(mapping.type_column or NODE_TYPE)], mapping.codes.get(NODE_TYPE, {}))
    return _few(types, table, "types of node", "--node-type")


def _relations(table: RawTable, mapping: EdgeMapping) -> Cells | None:
    if not (mapping.type_column or mapping.tables):
        return None
    column = table.require(mapping.type_column or RELATION)
    return _few(_folded(table.columns[column], mapping.codes.get(RELATION, {})), table, "relations", "--edge-type")


def _few(kinds: Cells, table: RawTable, what: str, option: str) -> Cells:
    if len(found := pc.unique(kinds)) > MAX_TYPES:
        raise DataError(
            f"{table.path} has {len(found):,} {what}, such as {listed(found[:3].to_pylist())}, and the limit is "
            f"{MAX_TYPES}. Check {option}."
        )
    return kinds


def _types_of(cells: Cells, ids: Ids) -> tuple[Cells, np.ndarray]:
    """Each id's type, blank if it has none, and whether it has several."""
    kinds, counts = np.full(len(cells), len(ids)), np.zeros(len(cells), np.int8)
    for number, some in enumerate(ids.values()):
        found = as_numpy(pc.is_in(cells, some.combine_chunks())).astype(bool)
        kinds[found] = number
        counts += found
    return cells_of([*ids, ""]).take(pa.array(kinds)), counts > 1


def _by_type(ids: Cells, types: Cells) -> dict[str, Cells]:
    return {kind: ids.filter(pc.equal(types, kind)) for kind in sorted(distinct(types)[0]) if kind}


def _ids(table: RawTable, column: str, mapping: FileMapping) -> Cells:
    return TableParser(table, mapping).key((column,))


def _folded(cells: Cells, codes: Mapping[str, str]) -> Cells:
    (texts, positions), agreed = distinct(cells), {fold(own): fold(name) for own, name in codes.items()}
    return cells_of([agreed.get(fold(text), fold(text)) for text in texts]).take(pa.array(positions))


def _prefixed(types: Cells, ids: Cells) -> Cells:
    return pc.if_else(blank(types) | blank(ids), ids, pc.binary_join_element_wise(types, ids, ":"))


def _repeated(text: str, count: int) -> Cells:
    return pa.chunked_array([pa.repeat(text, count)], pa.string())
