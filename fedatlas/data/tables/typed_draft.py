"""What a draft says of a typed graph: its types, each one's own columns, its public codes and its relations."""

import shlex
from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from fedatlas.data.labels import is_labelled
from fedatlas.data.tables.cells import blank, distinct
from fedatlas.data.tables.code_lists import codes_of
from fedatlas.data.tables.column_draft import widely_held
from fedatlas.data.tables.faults import listed, quoted
from fedatlas.data.tables.limits import MAX_FEATURES
from fedatlas.data.tables.parsing import TableParser
from fedatlas.data.tables.records import Records
from fedatlas.data.tables.schema import NODE_TYPE, RELATION, Column, NodeType
from fedatlas.data.tables.site_tables import SiteTables
from fedatlas.errors import ConfigError, DataError, suggest
from fedatlas.schema.graph_people import People, labelled_rows
from fedatlas.schema.options import InitOptions
from fedatlas.schema.people import FEWEST_PEOPLE

_RARE = f"fewer than {FEWEST_PEOPLE} people have it, so its name stays out of the public schema"


def draft_types(tables: SiteTables, asked: InitOptions, people: People) -> tuple[tuple[NodeType, ...], dict[str, str]]:
    """The types, and those that are left out, with the reason. A name that the user typed is public."""
    if not (tables.nodes and asked.has_node_types):
        return (), {}
    names, cells = _values(tables.nodes, NODE_TYPE), tables.nodes.table.columns[NODE_TYPE]
    for name in sorted(asked.code_lists.keys() - names):
        raise ConfigError(f"--codes: no node is of the type {quoted(name)}. {suggest(name, names)}")
    codes = {name: codes_of(tables.nodes, name, file, people) for name, file in asked.code_lists.items()}
    if (count := sum(map(len, codes.values()))) > MAX_FEATURES:
        raise DataError(f"--codes gives {count:,} codes, and the limit is {MAX_FEATURES:,}. Group them, or list fewer.")
    rare, remedy = set[str](), f"If the types are a public list, add --public {shlex.quote(asked.node_type or '')}"
    if asked.node_type and not asked.is_public(asked.node_type):
        rare = set(names) - codes.keys() - set(widely_held(names, cells, people.of_nodes))
        rare -= set(widely_held(names, cells.take(people.holdings[0]), people.holdings[1]))
    labelled = set(distinct(cells.filter(labelled_rows(tables)))[0] if tables.label_section == "nodes" else names)
    if lost := sorted(rare & labelled):
        raise DataError(f"The type {listed(lost)} has labels, but {_RARE}. {remedy}.")
    types = tuple(NodeType(name=name, codes=codes.get(name, ())) for name in names if name not in rare)
    return types, {f"type {name}": f"{_RARE}. Its nodes keep their edges. {remedy}" for name in sorted(rare)}


def draft_relations(
    parser: TableParser, asked: InitOptions, people: People, types: Collection[str]
) -> tuple[tuple[str, ...], dict[str, str]]:
    """The relations, and those that are left out, with the reason."""
    if RELATION not in parser.table.columns:
        return (), {}
    names, column = _values(parser, RELATION), asked.edge_type
    if asked.edge_tables or (column and asked.is_public(column)):
        return names, {}
    if not column:  # each is named after the types at its ends, so it tells no more than they do
        pairs = {f"{source}-{target}" for source in types for target in types}
        return tuple(name for name in names if name in pairs), {}
    common = widely_held(names, parser.table.columns[RELATION], people.of_edges)
    reason = (
        f"{_RARE}. Its edges are counted, and carry no message. "
        f"If the relations are a public list, add --public {shlex.quote(column)}"
    )
    return tuple(common), {f"relation {name}": reason for name in names if name not in common}


def columns_by_type(
    parser: TableParser,
    name: str,
    types: Collection[str],
    people: np.ndarray,
    draft: Callable[[TableParser, str, np.ndarray], Column | str],
) -> dict[str, Column | str]:
    """One column of the file, for each type that has values in it: the entry, or the reason to leave it out."""
    table, drafts = parser.table, dict[str, Column | str]()
    for kind in types:
        rows = parser.rows_of(kind)
        if blank(cells := table.columns[name].filter(rows)).all():
            continue
        path = table.file_at(np.flatnonzero(rows))[0]
        own = replace(table, path=path, columns={name: cells}, lines=table.lines[rows], warnings=(), parts={})
        found = draft(view := TableParser(own, parser.mapping, parser.zone), name, people[rows])
        parser.faults += view.faults
        typed = f"{kind}.{name}"
        drafts[typed] = found if isinstance(found, str) else found.model_copy(update={"name": typed, "of": kind})
    return drafts or {name: "it is empty in every type that the schema lists"}


def kind_column(name: str, values: tuple[str, ...]) -> tuple[Column, ...]:
    """The types of a table's rows as a category, if it has types."""
    if not values:
        return ()
    return (Column(name=name, type="category", role="relational" if name == RELATION else "own", values=values),)


def with_scored(types: tuple[NodeType, ...], records: Records) -> tuple[NodeType, ...]:
    labelled = set(records.values[NODE_TYPE][is_labelled(records.labels)].tolist()) if types else set()
    return tuple(kind.model_copy(update={"scored": place in labelled}) for place, kind in enumerate(types))


def _values(parser: TableParser, column: str) -> tuple[str, ...]:
    return tuple(sorted(filter(None, distinct(parser.table.columns[column])[0])))
