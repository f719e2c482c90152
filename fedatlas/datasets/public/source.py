"""A public graph cut into sites, with the cut edges dropped."""

from functools import lru_cache
from pathlib import Path

import numpy as np
from scipy.sparse.csgraph import connected_components

from fedatlas.data.graph import Place, SiteData, simple_adjacency
from fedatlas.datasets.partition import PartitionedGraph, partition, subgraph
from fedatlas.datasets.public.public_files import raw_files, read_graph, stamp
from fedatlas.datasets.splits import random_parts
from fedatlas.errors import DataError
from fedatlas.seeds import derive_seed
from fedatlas.settings.dataset import DataSpec
from fedatlas.settings.graph_datasets import PublicSettings


def load_site(settings: PublicSettings, place: Place) -> SiteData:
    return _cut_for(settings, place).site(place)


def load_pooled(settings: PublicSettings, place: Place) -> SiteData:
    return _cut_for(settings, place).pooled(place)


def _cut_for(settings: PublicSettings, place: Place) -> PartitionedGraph:
    files = raw_files(settings, place.data_root)
    return _cut(settings, tuple(files), stamp(files), place.count, place.seed)


@lru_cache(maxsize=1)
def _cut(settings: PublicSettings, files: tuple[Path, ...], _stamp: str, count: int, seed: int) -> PartitionedGraph:
    graph, labels = read_graph(settings, list(files))
    spec = DataSpec(num_features=graph.features.shape[1], num_classes=int(labels.max()) + 1)
    if settings.label_groups > spec.num_classes:
        raise DataError(f"dataset.label_groups={settings.label_groups}, but there are only {spec.num_classes} classes.")
    if settings.largest_component:
        _, components = connected_components(simple_adjacency(graph.edges, graph.num_nodes), directed=False)
        largest = components == np.bincount(components).argmax()
        graph, labels = subgraph(graph, largest), labels[largest]
    sites = partition(settings.partition, graph.edges, labels, count, seed, settings.concentration)
    labels = (labels + sites % settings.label_groups) % spec.num_classes
    parts = random_parts(graph.num_nodes, settings.split, derive_seed(seed, "split"))
    return PartitionedGraph(graph, spec, labels, parts, sites)
