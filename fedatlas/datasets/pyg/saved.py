"""PyG `Data` objects as sites. For Ray's workers they pass through files."""

import json
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

from fedatlas.data.arrays import graph_from_arrays, graph_to_arrays
from fedatlas.data.graph import Graph, Place, SiteData
from fedatlas.data.labels import strata, with_unlabelled
from fedatlas.datasets.partition import PartitionedGraph, partition
from fedatlas.datasets.pyg.data import (
    as_array,
    as_one_graph,
    have_a_label_each,
    members_of,
    read_graph,
    read_parts,
    read_small_graphs,
)
from fedatlas.datasets.pyg.edge_use import EdgeInputs, plan_edge_use
from fedatlas.datasets.pyg.hetero_data import HeteroLayout, flattened, is_hetero, own_columns
from fedatlas.datasets.pyg.labels import Given, count_labels, read_all_labels
from fedatlas.datasets.sources import side_by_side
from fedatlas.datasets.splits import make_splits, random_parts
from fedatlas.errors import DataError
from fedatlas.seeds import derive_seed
from fedatlas.settings.dataset import DataSpec, Target
from fedatlas.settings.graph_datasets import SavedSettings
from fedatlas.settings.pyg import PygLabelSettings

Read = TypeVar("Read")
#: In a site's folder, it holds many small graphs with a label each.
SMALL_GRAPHS_FILE = "graphs.npz"
#: By the file that each stands in for: the arrays and texts of the sites of runs in this process.
_held: dict[Path, tuple[dict[str, np.ndarray], dict[str, str]]] = {}


def save_sites(
    graphs: Mapping[str, Any],
    settings: SavedSettings,
    reads: EdgeInputs,
    target: Target = "classification",
    *,
    is_private: bool = False,
    held_for: ExitStack | None = None,
) -> tuple[str, ...]:
    """Check each site's graph, write it, and say what is left out. Sites with as many columns get the same classes.

    With `held_for` nothing is written, and this process reads the caller's own arrays until that stack closes.
    """
    graphs = {name: _at(name, _one_graph, data, settings.mask_column) for name, data in graphs.items()}
    sites, given, layout = {}, {}, _layout(graphs, settings)
    for name, data in graphs.items():
        flat = _at(name, flattened, data, layout, settings.mask_column) if layout else None
        sites[name], labelled = (flat.site, flat.store) if flat else (_at(name, read_graph, data), data)
        count, y = len(flat.ids) if flat else data.num_nodes, None if labelled.y is None else as_array(labelled.y)
        given[name] = Given(y, count, _at(name, read_parts, labelled, count, settings.mask_column))
    labels, amount, notes = read_all_labels(given, settings, target, is_private=is_private)
    parts = {name: one.parts for name, one in given.items()}
    preprocessing: dict[str, Any] = {"hetero": layout.model_dump()} if layout else {}
    preprocessing |= {"label": amount.model_dump()} if amount else {}
    widths, classes = {name: site.graph.features.shape[1] for name, site in sites.items()}, dict[int, int]()
    for name, width in widths.items():
        found = max(classes.get(width, 2), int(labels[name].max()) + 1) if target == "classification" else 0
        classes[width] = found and (settings.num_classes or found)
    outputs = {name: classes[width] or labels[name].shape[1] for name, width in widths.items()}
    use = plan_edge_use(sites, next(iter(outputs.values())), reads, settings.directed)
    for index, (name, site) in enumerate(sites.items()):
        spec = DataSpec(
            num_features=widths[name],
            num_classes=outputs[name],
            directed=use.directed,
            num_own_features=own_columns(layout) if layout else None,
            weighted=use.weighted,
            edge_shape=use.edge_shape,
            target=target,
            relations=len(layout.relations) if layout else 0,
        )
        arrays = graph_to_arrays(use.applied_to(site.graph)) | {"labels": labels[name], "parts": parts[name]}
        texts = {"name": name, "spec": spec.model_dump_json(), "preprocessing": json.dumps(preprocessing)}
        ordered = {key: np.asarray(one, order="C") for key, one in arrays.items() if one is not None}
        if held_for is None:
            save_file(ordered, settings.file_of(index), texts)
        else:
            _held[file := settings.file_of(index).resolve()] = ordered, texts
            held_for.callback(_held.pop, file)
    return (*notes, *use.notes)


def _layout(graphs: Mapping[str, Any], settings: SavedSettings) -> HeteroLayout | None:
    if not any(typed := list(map(is_hetero, graphs.values()))):
        if settings.codes:
            raise DataError("dataset.codes names types of node, and only a HeteroData has those.")
        return None
    if not all(typed):
        raise DataError("data mixes HeteroData with other graphs. Give one kind.")
    try:
        return HeteroLayout.of(graphs.values(), settings.codes)
    except ValueError as error:
        raise DataError(f"Among the sites' graphs, {error}") from None


def are_small_graphs(sites: Mapping[str, Any]) -> bool:
    """Whether each site has many graphs with a label each."""
    kinds = {bool((graphs := members_of(data)) and have_a_label_each(graphs)) for data in sites.values()}
    if len(kinds) > 1:
        raise DataError("Some sites have graphs with a label each, and others have labels on nodes. Give one kind.")
    return kinds.pop()


def save_small_graphs(
    sites: Mapping[str, Any], folder: Path, settings: PygLabelSettings, target: Target, *, is_private: bool
) -> None:
    """Check each site's graphs, and write them to a folder of the site's name."""
    read = {name: _at(name, read_small_graphs, members_of(data)) for name, data in sites.items()}
    given = {name: Given(y, graph.num_examples) for name, (graph, y, _) in read.items()}
    labels, amount, notes = read_all_labels(given, settings, target, is_private=is_private)
    outputs = max(int(one.max()) + 1 if one.ndim == 1 else one.shape[1] for one in labels.values())
    outputs = settings.num_classes or max(outputs, 1 if amount else 2)
    recipe = {"kind": "tu", "pyg": True} | ({"label": amount.model_dump()} if amount else {})
    for name, (graph, _, unread) in read.items():
        spec = DataSpec(num_features=graph.features.shape[1], num_classes=outputs, level="graph", target=target)
        left_out = [f"These attributes are left out: {', '.join(unread)}."] if unread else []
        about = {"spec": spec.model_dump(), "recipe": recipe, "notes": [*notes, *left_out]}
        arrays: dict[str, Any] = graph_to_arrays(graph) | {"sizes": graph.sizes, "labels": labels[name]}
        (folder / name).mkdir()
        np.savez(folder / name / SMALL_GRAPHS_FILE, allow_pickle=False, about=json.dumps(about), **arrays)


def load_small_graphs(folder: Path) -> tuple[Graph, np.ndarray, DataSpec, dict[str, Any], tuple[str, ...]]:
    """The graphs, their labels, their spec, what a model keeps of them, and what the run says of them."""
    with np.load(folder / SMALL_GRAPHS_FILE) as arrays:
        about, sizes = json.loads(str(arrays["about"])), arrays["sizes"]
        graph = replace(graph_from_arrays(arrays), ids=np.arange(len(sizes)), sizes=sizes)
        return graph, arrays["labels"], DataSpec.checked(about["spec"]), about["recipe"], tuple(about["notes"])


def small_graphs_to_score(data: Any, spec: DataSpec) -> Graph:
    try:
        graph = read_small_graphs(members_of(data) or [data])[0]
    except ValueError as error:
        raise DataError(f"Cannot score these graphs: {error}") from None
    if (width := graph.features.shape[1]) != spec.num_features:
        raise DataError(f"The model reads {spec.num_features} columns of x, and these graphs have {width}.")
    return graph


def _one_graph(data: Any, mask_column: int | None) -> Any:
    return data if (graphs := members_of(data)) is None else as_one_graph(graphs, mask_column)


def _at(site: str, read: Callable[..., Read], *given: Any) -> Read:
    try:
        return read(*given)
    except ValueError as error:
        raise DataError(f"Site '{site}': {error}") from None


def load_site(settings: SavedSettings, place: Place) -> SiteData:
    return _loaded(settings, place, PartitionedGraph.site)


def load_pooled(settings: SavedSettings, place: Place) -> SiteData:
    return (
        _loaded(settings, place, PartitionedGraph.pooled)
        if settings.count < place.count
        else side_by_side(settings, place)
    )


def _loaded(settings: SavedSettings, place: Place, part_of: Callable[[PartitionedGraph, Place], SiteData]) -> SiteData:
    """A site's own graph, or its part of the one graph that all sites are cut from."""
    is_cut = settings.count < place.count
    path = settings.file_of(index := 0 if is_cut else place.index)
    if (copy := place.disk(path).resolve()) not in _held and not copy.is_file():
        raise DataError(f"{path} is gone: graphs given to `fedatlas.run` are kept only for that call.")
    arrays, texts = _mapped(copy)
    graph, spec, name = graph_from_arrays(arrays), DataSpec.model_validate_json(texts["spec"]), texts["name"]
    parts, labels, preprocessing = arrays.get("parts"), arrays["labels"], json.loads(texts["preprocessing"])
    if parts is None:
        parts = random_parts(len(labels), settings.split, derive_seed(place.seed, "split", index))
    if is_cut:
        site = part_of(
            PartitionedGraph(graph, spec, labels, parts, _sites_of_nodes(settings, copy, place.count, place.seed)),
            place,
        )
    else:
        site = SiteData(name, spec, *make_splits(graph, labels, parts))
    is_classes = spec.target == "classification"
    notes = () if spec.target == "regression" else (count_labels(labels, is_classes=is_classes),)
    return replace(site, preprocessing=preprocessing, notes=notes)


def _mapped(file: Path) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """The arrays and the texts. Read for torch, the file is mapped into memory and not copied."""
    if file in _held:
        return _held[file]
    with safe_open(file, "pt") as opened:
        return {key: opened.get_tensor(key).numpy() for key in opened.keys()}, opened.metadata()  # noqa: SIM118


@lru_cache(maxsize=1)
def _sites_of_nodes(settings: SavedSettings, file: Path, count: int, seed: int) -> np.ndarray:
    arrays, _ = _mapped(file)
    graph, classes = graph_from_arrays(arrays), strata(arrays["labels"])
    classes = with_unlabelled(classes, graph.num_nodes - len(classes))
    return partition(settings.partition, graph.edges, classes, count, seed, settings.concentration)
