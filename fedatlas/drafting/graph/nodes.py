"""What a draft says of a graph's nodes: whose each is, and in a typed graph the types, public codes and relations."""

import shlex
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from fedatlas.data.labels import is_labelled
from fedatlas.datasets.loading import parse_examples
from fedatlas.datasets.tables import SiteTables
from fedatlas.drafting.draft import Draft
from fedatlas.errors import ConfigError, DataError, suggest
from fedatlas.features.records import Records
from fedatlas.io.cells import blank, distinct
from fedatlas.io.faults import listed, quoted
from fedatlas.io.limits import MAX_FEATURES
from fedatlas.io.spelling import fold, loosely, words
from fedatlas.io.table import find_name
from fedatlas.schema import names
from fedatlas.schema.columns import widely_held
from fedatlas.schema.definition import NODE_TYPE, RELATION, Column, Edges, Label, NodeType, Schema
from fedatlas.schema.mapping import NodeMapping
from fedatlas.schema.names import Wanted
from fedatlas.schema.parser import TableParser
from fedatlas.schema.plain import read_plain
from fedatlas.schema.public import FEWEST_PEOPLE, count_people
from fedatlas.targets.base import label_columns

_UNKNOWN = np.iinfo(np.int32).max
_MOST_HOPS = 4
#: A column of people has at most so many rows for each, and at most so many different values for each row.
_MOST_ROWS_A_PERSON, _REPEATED = 200, 0.99
_RARE = f"fewer than {FEWEST_PEOPLE} people have it, so its name stays out of the public schema"


class People(NamedTuple):
    """A number for each person. A person is an entity, a whole graph, an edge's own party, or else a node."""

    #: For each row of the node table, and of the edge table.
    of_nodes: np.ndarray
    of_edges: np.ndarray
    #: For each of the site's own nodes, in the order of `Records`.
    of_accounts: np.ndarray
    #: Pairs of a node's row and a person. A node that is nobody's own, such as a drug, has those linked to it.
    holdings: np.ndarray

    def of_labels(self, tables: SiteTables) -> tuple[np.ndarray, np.ndarray]:
        """The rows of the table with the label that are in use, and whose each is."""
        people = self.of_edges if tables.label_section == "edges" else self.of_nodes
        rows = tables.label_rows if tables.labels else np.arange(len(people))
        return rows[rows >= 0], people[rows >= 0]


def find_people(tables: SiteTables, edges: Edges, code_types: Collection[str]) -> People:
    """`edges` need only say what kind of party is at each end."""
    records, rows = _bare_records(tables, edges)
    people, is_person = np.arange(len(records.ids), dtype=np.int32), np.zeros(len(records.ids), bool)
    accounts = slice(records.num_accounts)
    is_person[accounts] = True
    if tables.nodes and NODE_TYPE in tables.nodes.table.columns:
        names, types = distinct(tables.nodes.table.columns[NODE_TYPE])
        is_person[accounts] = ~np.isin(names, list(code_types))[types[rows]]
        if records.entities is None and tables.label_section == "nodes":
            is_person[accounts] &= np.isin(types[rows], types[labelled_rows(tables)])
    if tables.nodes and tables.mapping.graph:
        people[accounts] = distinct(tables.nodes.key((tables.mapping.graph,)))[1][rows]
    if records.entities is not None:
        is_person[accounts] &= records.entities != ""
        _, first, positions = np.unique(records.entities, return_index=True, return_inverse=True)
        people[accounts] = np.where(is_person[accounts], first[positions], people[accounts])
        people = _with_nearest_person(people, is_person, records.edges)

    # An edge is its source's, unless only its target is a person of this site.
    source, target = records.edges
    of_edges = people[np.where(is_person[target] & ~is_person[source], target, source)]
    held = [np.stack([rows, people[accounts]])[:, is_person[accounts]]]
    for node, other in ((source, target), (target, source)):
        is_link = (node < records.num_accounts) & ~is_person[node]
        if records.entities is None and is_person.any():
            is_link &= is_person[other]
        held.append(np.stack([rows[node[is_link]], people[other[is_link]]]))
    return People(people[accounts][np.argsort(rows)], of_edges, people[accounts], np.concatenate(held, axis=1))


def unnamed_person(tables: SiteTables) -> str | None:
    """A column that names a person and repeats, as `patient_id` does in a table of visits.

    It is looked for only in an untyped table of nodes with no edges. With edges, an entity changes what a node reads.
    """
    file = tables.mapping.nodes
    if not (file and tables.nodes) or file.entity or file.is_typed or tables.mapping.edges:
        return None
    nodes, counts = tables.nodes.table, {}
    key = list(map(nodes.find, file.id))
    for name in (name for name in nodes.columns if [name] != key):
        is_an_id = names.column_rank(name) == 0 and (names.is_id(name) or len(words(name)) == 1)
        if is_an_id or names.identifies_a_person(name):
            cells = nodes.columns[name].filter(~blank(nodes.columns[name]))
            count, fewest = len(pc.unique(cells)), max(FEWEST_PEOPLE, len(nodes) / _MOST_ROWS_A_PERSON)
            # A blank id is a fault to mend, but many people have no email.
            if len(cells) >= len(nodes) * (0.5 if is_an_id else 1) and fewest <= count <= _REPEATED * len(cells):
                counts[name] = count
    return min(counts, key=counts.__getitem__, default=None)


def labelled_rows(tables: SiteTables) -> np.ndarray:
    """Which rows of the node table have something written for their label."""
    assert tables.labelled
    if tables.labels:
        return tables.label_rows >= 0
    columns = tables.labelled.table.columns
    return np.any([~blank(columns[name]) for name in label_columns(tables.labelled)], axis=0)


def _bare_records(tables: SiteTables, edges: Edges) -> tuple[Records, np.ndarray]:
    """The nodes, entities and edges with no columns. Their faults are noted later, when the draft reads them."""
    nodes = tables.mapping.nodes
    is_typed = bool(nodes and nodes.is_typed)
    schema = Schema(
        label=Label(name="(label)", task="regression"),
        columns=(Column(name=NODE_TYPE, type="category", values=("any",)),) if is_typed else (),
        types=(NodeType(name="any"),) if is_typed else (),
        edges=edges,
        entity=bool(nodes and nodes.entity),
    )
    return parse_examples(tables.afresh(), schema, labelled=False).records()


def _with_nearest_person(people: np.ndarray, is_person: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """A node with no entity counts as one of those linked to it, so that one patient's many notes count once."""
    found = np.where(is_person, people, _UNKNOWN)
    for _ in range(_MOST_HOPS):
        before = found.copy()
        for node, other in (edges, edges[::-1]):
            is_open = before[node] == _UNKNOWN
            np.minimum.at(found, node[is_open], before[other[is_open]])
    return np.where(found == _UNKNOWN, people, found)


def draft_types(draft: Draft, people: People) -> tuple[NodeType, ...]:
    """A type that few people have is left out. A name that the user typed is public."""
    tables, asked = draft.open(), draft.asked
    if not (tables.nodes and asked.has_node_types):
        return ()
    names, cells = _values(tables.nodes, NODE_TYPE), tables.nodes.table.columns[NODE_TYPE]
    for name in sorted(asked.code_lists.keys() - names):
        raise ConfigError(f"--codes: no node is of the type {quoted(name)}. {suggest(name, names)}")
    codes = {name: _codes_of(tables.nodes, name, file, people) for name, file in asked.code_lists.items()}
    if (count := sum(map(len, codes.values()))) > MAX_FEATURES:
        raise DataError(f"--codes gives {count:,} codes, and the limit is {MAX_FEATURES:,}. Group them, or list fewer.")
    rare, remedy = set[str](), f"If the types are a public list, add --public {shlex.quote(asked.node_type or '')}"
    if asked.node_type and ("nodes", tables.nodes.table.find(asked.node_type)) not in draft.public:
        rare = set(names) - codes.keys() - set(widely_held(names, cells, people.of_nodes))
        rare -= set(widely_held(names, cells.take(people.holdings[0]), people.holdings[1]))
    labelled = set(distinct(cells.filter(labelled_rows(tables)))[0] if tables.label_section == "nodes" else names)
    if lost := sorted(rare & labelled):
        raise DataError(f"The type {listed(lost)} has labels, but {_RARE}. {remedy}.")
    draft.left_out |= {f"type {name}": f"{_RARE}. Its nodes keep their edges. {remedy}" for name in sorted(rare)}
    return tuple(NodeType(name=name, codes=codes.get(name, ())) for name in names if name not in rare)


def draft_relations(draft: Draft, people: People, types: Collection[str]) -> tuple[str, ...]:
    parser, asked = draft.open().parsers["edges"], draft.asked
    if RELATION not in parser.table.columns:
        return ()
    names, column = _values(parser, RELATION), asked.edge_type
    if asked.edge_tables or (column and ("edges", parser.table.find(column)) in draft.public):
        return names
    if not column:  # each is named after the types at its ends, so it tells no more than they do
        pairs = {f"{source}-{target}" for source in types for target in types}
        return tuple(name for name in names if name in pairs)
    common = widely_held(names, parser.table.columns[RELATION], people.of_edges)
    reason = (
        f"{_RARE}. Its edges are counted, and carry no message. "
        f"If the relations are a public list, add --public {shlex.quote(column)}"
    )
    draft.left_out |= {f"relation {name}": reason for name in names if name not in common}
    return tuple(common)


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
        file = table.parts.get(find_name(kind, list(table.parts)) or "", table)  # it says how its numbers are written
        own = replace(file, columns={name: cells}, lines=table.lines[rows], warnings=(), parts={})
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


def _codes_of(nodes: TableParser, kind: str, public_list: Path | None, people: People) -> tuple[str, ...]:
    """The whole public list. Without one, only the codes that many people link to."""
    mapping = nodes.mapping
    assert isinstance(mapping, NodeMapping)
    rows = nodes.rows_of(kind)
    ids = [one.removeprefix(f"{kind}:") for one in nodes.key(mapping.id).filter(rows).to_pylist()]
    if public_list:
        codes = _read_list(public_list, nodes, mapping, kind)
        if not codes & set(ids):
            raise DataError(
                f"--codes: {public_list} lists {listed(sorted(codes), 3)}, and none of this site's ids of the type "
                f"{quoted(kind)}, such as {listed(ids[:3])}. Name the list's column like the ids', or put it first."
            )
        return tuple(sorted(codes))
    counts = count_people(people.holdings[0], people.holdings[1], len(rows))[rows]
    if not (common := {ids[place] for place in np.flatnonzero(counts >= FEWEST_PEOPLE)} - {""}):
        raise DataError(
            f"--codes {kind}: none of its ids is linked to {FEWEST_PEOPLE} people, and a rarer one could name a person "
            f"in the public schema. Give the public list, as in --codes {shlex.quote(f'{kind}=FILE')}."
        )
    return tuple(sorted(common))


def _read_list(path: Path, nodes: TableParser, mapping: NodeMapping, kind: str) -> set[str]:
    if not mapping.tables and path.resolve() == nodes.table.path.resolve():
        raise ConfigError(f"--codes: {path} is this site's own node table. Name the public list of {quoted(kind)}.")
    column = next((part.id for name, part in mapping.tables.items() if fold(name) == kind), mapping.id[0])
    plain = read_plain(path, [Wanted(name := loosely(column), (loosely(kind), "code", "id"))])
    return set(distinct(TableParser(plain.table, mapping).key((plain.names[name],)))[0]) - {""}
