"""Node and edge tables that hold many graphs, told apart by a column of the node table."""

from pathlib import Path

import numpy as np

from fedatlas.data.graph import Graph, grouped
from fedatlas.data.labels import are_classes, with_unlabelled
from fedatlas.datasets.loading import parse_checked
from fedatlas.datasets.opening import open_tables
from fedatlas.datasets.tables import SiteTables
from fedatlas.errors import DataError
from fedatlas.features.inputs import build_graph
from fedatlas.features.records import UNLABELLED, Records
from fedatlas.io.cells import as_numpy, blank
from fedatlas.io.faults import Fault, listed, raise_errors
from fedatlas.schema.definition import Schema
from fedatlas.schema.mapping import SiteMapping


def read_graphs(
    folder: Path, schema: Schema, mapping: SiteMapping, *, labelled: bool, row_by_row: bool = False
) -> tuple[Graph, np.ndarray]:
    """The graphs side by side, and each one's label. Any of a graph's rows may hold its label."""
    if mapping.graph is None:
        raise DataError(f"{folder} is one graph. For many, name their column with `fedatlas init --graph`.")
    if schema.is_typed or schema.entity:
        raise DataError("Whole graphs take no types, relations or entity: as plain columns, they serve as well.")
    if schema.edges.time:  # an edge's age counts from the site's latest edges, so one graph would change the others
        raise DataError("Whole graphs are not placed in time: remove `edges.time` from the schema.")
    tables = open_tables(folder, mapping, row_by_row=row_by_row)
    records, rows = parse_checked(folder, tables, schema, labelled=labelled, row_by_row=row_by_row).records()
    raise_errors(graph_faults(tables, records, rows))
    owners = _owners(tables, rows)
    return grouped(build_graph(schema, records).with_dense_features(), owners), _labels(records, owners)


def graph_faults(tables: SiteTables, records: Records, rows: np.ndarray) -> list[Fault]:
    assert tables.nodes
    table, owners = tables.nodes.table, _owners(tables, rows)
    column = table.require(str(tables.mapping.graph))
    faults = table.fault(column, blank(table.columns[column]), "The graph is blank.", "Fill it in.")
    disagree = np.zeros(len(rows), bool)
    own, of_graph = records.labels, _labels(records, owners, by_node=True)
    disagree[rows] = (own != UNLABELLED) & (own != of_graph) if are_classes(own) else (own < of_graph).any(axis=1)
    faults += table.fault(column, disagree, "The rows of graph {} differ in their label.", "Give a graph one label.")
    if tables.edges and tables.mapping.edges:
        edges, source = tables.edges.table, tables.edges.table.require(tables.mapping.edges.source[-1])
        if len(strangers := records.ids[records.num_accounts :]):
            return [*faults, Fault(edges.path, f"No graph has the nodes {listed(strangers)}.", "Add their rows.")]
        across = owners[records.edges[0]] != owners[records.edges[1]]
        faults += edges.fault(source, across, "The edge from {} joins two graphs.", "Delete or correct it.")
    return faults


def _owners(tables: SiteTables, rows: np.ndarray) -> np.ndarray:
    assert tables.nodes
    return as_numpy(tables.nodes.key((str(tables.mapping.graph),)))[rows]


def _labels(records: Records, owners: np.ndarray, *, by_node: bool = False) -> np.ndarray:
    names, numbers = np.unique(owners, return_inverse=True)
    labels = with_unlabelled(records.labels[:0], len(names))
    np.fmax.at(labels, numbers, records.labels)
    return labels[numbers] if by_node else labels
