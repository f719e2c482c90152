"""One graph cut into sites, with the edges between sites dropped."""

from dataclasses import dataclass, replace

import numpy as np

from fedatlas.data.graph import Graph, Place, SiteData
from fedatlas.datasets.partition import induced_edges
from fedatlas.datasets.splits import TRAIN, UNUSED, make_splits
from fedatlas.settings.dataset import DataSpec


@dataclass(frozen=True)
class Cut:
    """`sites` has the site of each node, or small graph. `labels` and `parts` are of the first, which are examples."""

    graph: Graph
    spec: DataSpec
    labels: np.ndarray
    parts: np.ndarray
    sites: np.ndarray

    def site(self, place: Place) -> SiteData:
        mine = self.sites == place.index
        examples = mine[: len(self.labels)]
        splits = make_splits(subgraph(self.graph, mine), self.labels[examples], self.parts[examples])
        return SiteData(place.default_name, self.spec, *splits)

    def pooled(self, place: Place) -> SiteData:
        """The uncut graph. The first site holds every training label; each site is scored on its own nodes."""
        owner = np.where(self.parts == TRAIN, 0, self.sites[: len(self.labels)])
        train, val, test = make_splits(self.graph, self.labels, np.where(owner == place.index, self.parts, UNUSED))
        return replace(self.site(place), train=train, val=val, test=test)


def subgraph(graph: Graph, keep: np.ndarray) -> Graph:
    """`keep` is a mask of the nodes, or of the small graphs if it is made of those."""
    if graph.sizes is not None:
        return graph.members(np.flatnonzero(keep))
    inside = keep[graph.edges].all(axis=0)
    return Graph(
        graph.features[np.flatnonzero(keep)],
        induced_edges(graph.edges, keep),
        edge_attr=None if graph.edge_attr is None else graph.edge_attr[inside],
        edge_weight=None if graph.edge_weight is None else graph.edge_weight[inside],
        relations=graph.relations and graph.relations._replace(of_edges=graph.relations.of_edges[inside]),
    )
