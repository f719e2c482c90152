"""`dataset=tu`: many small graphs with a label each, from a TU folder, from tables or from PyG."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from fedatlas.data.graph import Graph, Place, SiteData, Split, grouped
from fedatlas.data.labels import are_classes, is_labelled, strata, with_unlabelled
from fedatlas.datasets.layouts import class_numbers, declared_layout, undeclared
from fedatlas.datasets.loading import parse_checked
from fedatlas.datasets.opening import folder_stamps, open_tables, read_folder, read_mapping
from fedatlas.datasets.origin import origin_of, stamps, visible_files
from fedatlas.datasets.preprocessor import label_of
from fedatlas.datasets.pyg.saved import SMALL_GRAPHS_FILE, load_small_graphs, small_graphs_to_score
from fedatlas.datasets.site_data import with_label_counts
from fedatlas.datasets.splits import TEST, TRAIN, VAL, content_id, hashed_parts, stratified_parts
from fedatlas.datasets.tables import SiteTables
from fedatlas.datasets.tu_files import TuFolder
from fedatlas.errors import DataError
from fedatlas.features.inputs import build_graph, spec_of
from fedatlas.features.records import UNLABELLED, Records
from fedatlas.io.cells import as_numpy, blank
from fedatlas.io.faults import Fault, listed, raise_errors
from fedatlas.io.limits import MAX_CATEGORIES
from fedatlas.schema.definition import Schema
from fedatlas.schema.mapping import MAPPING_FILE, SiteMapping
from fedatlas.seeds import derive_seed
from fedatlas.settings.dataset import DataSpec
from fedatlas.settings.task_datasets import GraphSetSettings
from fedatlas.targets import target_of
from fedatlas.targets.amounts import scale_notes


@dataclass(frozen=True)
class _GraphSet:
    graphs: Graph
    labels: np.ndarray
    spec: DataSpec
    preprocessing: dict[str, Any]
    notes: tuple[str, ...] = ()
    label_counts: str = ""


def load_site(settings: GraphSetSettings, place: Place) -> SiteData:
    origin = origin_of(settings, place)
    is_of_tables = (origin.path / MAPPING_FILE).is_file()
    state = folder_stamps(origin.path) if is_of_tables else stamps(*visible_files(origin.path))
    whole = _read(origin.path, settings, state)
    own = np.flatnonzero((origin.owners(len(whole.labels), "graphs") == origin.part) & is_labelled(whole.labels))
    seed = place.seed if place.is_secret else derive_seed(place.seed, "split")  # which has only 32 bits
    if settings.stratified:
        parts = stratified_parts(strata(whole.labels[own]), settings.split, seed)
    else:
        rows = np.split(whole.graphs.features, np.cumsum(np.asarray(whole.graphs.sizes))[:-1])
        parts = hashed_parts((content_id(rows[index]) for index in own), settings.split, seed)
    chosen = [own[parts == part] for part in (TRAIN, VAL, TEST)]
    train, val, test = (Split(whole.graphs.members(one), np.arange(len(one)), whole.labels[one]) for one in chosen)
    notes = scale_notes(label_of(whole.preprocessing))
    data = SiteData(origin.name, whole.spec, train, val, test, whole.preprocessing, notes, site_notes=whole.notes)
    return with_label_counts(data, whole.label_counts, settings)


def read_new(preprocessing: Mapping[str, Any], spec: DataSpec, path: Any) -> Graph:
    """A model that was trained on PyG graphs takes such graphs in place of a path."""
    if preprocessing.get("pyg"):
        return small_graphs_to_score(path, spec)
    if "agreed" in preprocessing:
        return read_graphs(path, Schema.checked(preprocessing["agreed"]), read_mapping(path), labelled=False)[0]
    return TuFolder(path).graph(preprocessing)


@lru_cache(maxsize=1)
def _read(folder: Path, settings: GraphSetSettings, _stamps: object) -> _GraphSet:
    if (folder / SMALL_GRAPHS_FILE).is_file():
        return _GraphSet(*load_small_graphs(folder))
    if (folder / MAPPING_FILE).is_file():
        schema, mapping = read_folder(folder)
        spec = spec_of(schema).model_copy(update={"level": "graph", "num_own_features": None})
        recipe = {"kind": "tu", "classes": list(schema.label.outcomes), "agreed": schema.model_dump(mode="json")}
        graphs, labels = read_graphs(folder, schema, mapping, labelled=True, row_by_row=settings.row_by_row)
        return _GraphSet(graphs, labels, spec, recipe, label_counts=target_of(schema.label).counts(labels))
    files = TuFolder(folder, row_by_row=settings.row_by_row)
    layout = declared_layout(settings, folder, ("classes", "node_labels") if files.has("node_labels") else ("classes",))
    found, labels = np.unique(files.labels(), return_inverse=True)
    classes: list[Any] = list(layout.classes or found.tolist())
    if not 2 <= len(classes) <= MAX_CATEGORIES:
        raise DataError(f"{folder} has {len(classes):,} classes of graph, and needs 2 to {MAX_CATEGORIES:,}.")
    recipe = {"kind": "tu", "classes": classes, **files.recipe(settings.attributes, layout.node_labels)}
    graphs = files.graph(recipe)
    spec = DataSpec(num_features=graphs.features.shape[1], num_classes=len(classes), level="graph")
    labels = class_numbers(labels, found.tolist(), classes)
    notes = undeclared(int((labels < 0).sum()), "graphs") + undeclared(files.labels_outside(recipe), "node labels")
    return _GraphSet(graphs, labels, spec, recipe, notes)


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
