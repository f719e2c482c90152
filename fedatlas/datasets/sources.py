"""Loading one site of any kind of dataset."""

import importlib
from dataclasses import replace

import numpy as np
from scipy import sparse

from fedatlas.data.arrays import compact
from fedatlas.data.graph import Graph, LinkedRows, Place, SiteData, Split
from fedatlas.errors import DataError
from fedatlas.settings.dataset import DatasetSettings


def load_site(settings: DatasetSettings, place: Place) -> SiteData:
    return importlib.import_module(settings.source).load_site(settings, place)


def load_pooled(settings: DatasetSettings, place: Place) -> SiteData:
    """The site with all data in one place: the first site trains on everything, and the others on nothing."""
    source = importlib.import_module(settings.source)
    if hasattr(source, "load_pooled"):
        return source.load_pooled(settings, place)
    return side_by_side(settings, place)


def side_by_side(settings: DatasetSettings, place: Place) -> SiteData:
    own = load_site(settings, place)
    if place.index:
        return replace(own, train=Split(own.train.graph, own.train.nodes[:0], own.train.labels[:0]))
    others = [load_site(settings, replace(place, index=index)) for index in range(1, place.count)]
    if any(site.spec != own.spec for site in others):
        raise DataError("Sites with different columns or classes cannot be pooled.")
    return replace(own, train=_joined([site.train for site in (own, *others)]))


def _joined(splits: list[Split]) -> Split:
    graphs = [split.graph for split in splits]

    def joined(name: str) -> np.ndarray | None:
        return None if getattr(graphs[0], name) is None else np.concatenate([getattr(one, name) for one in graphs])

    typed = [graph.relations for graph in graphs if graph.relations]
    starts = np.cumsum([0, *(graph.num_nodes for graph in graphs[:-1])])
    rows = [graph.features for graph in graphs]
    all_dense = all(isinstance(one, np.ndarray) for one in rows)
    features = np.vstack(rows) if all_dense else compact(sparse.vstack(list(map(sparse.csr_array, rows)), format="csr"))
    graph = Graph(
        features,
        np.hstack([graph.edges + start for graph, start in zip(graphs, starts, strict=True)]),
        sizes=joined("sizes"),
        edge_attr=joined("edge_attr"),
        edge_weight=joined("edge_weight"),
        relations=typed[0]._replace(of_edges=np.concatenate([one.of_edges for one in typed])) if typed else None,
        one_way=graphs[0].one_way,
        linked=LinkedRows.joined(linked) if (linked := [one.linked for one in graphs if one.linked]) else None,
    )
    firsts = np.cumsum([0, *(graph.num_examples for graph in graphs[:-1])])
    nodes = np.concatenate([split.nodes + first for split, first in zip(splits, firsts, strict=True)])
    return Split(graph, nodes, np.concatenate([split.labels for split in splits]))
