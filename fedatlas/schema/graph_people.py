"""Whose each node and edge is, for the rule that a draft holds only what many people share."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from fedatlas.datasets.loading import parse_examples
from fedatlas.datasets.tables import SiteTables
from fedatlas.features.records import Records
from fedatlas.io.cells import blank, distinct
from fedatlas.schema.definition import NODE_TYPE, Column, Edges, Label, NodeType, Schema
from fedatlas.targets.base import label_columns

_UNKNOWN = np.iinfo(np.int32).max
_MOST_HOPS = 4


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
