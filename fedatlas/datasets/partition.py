"""Cutting one graph into sites, with the edges between sites dropped."""

import heapq
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from fedatlas.data.graph import Graph, Place, SiteData, simple_adjacency
from fedatlas.datasets.splits import TRAIN, UNUSED, make_splits
from fedatlas.errors import DataError
from fedatlas.settings.dataset import DataSpec, Partition


def partition(
    method: Partition, edges: np.ndarray, labels: np.ndarray, count: int, seed: int, concentration: float = 0.5
) -> np.ndarray:
    """The site of each node. `labels` has one entry a node, -1 where unknown. No site is left empty."""
    num_nodes = len(labels)
    if count > num_nodes:
        raise DataError(f"Cannot cut {num_nodes} nodes into {count} sites: lower `sites`.")
    if count == 1:
        return np.zeros(num_nodes, np.int64)
    rng = np.random.default_rng([seed, count])
    if method == "metis":
        sites = _metis(simple_adjacency(edges, num_nodes), count, seed)
    elif method == "louvain":
        sites = _louvain(simple_adjacency(edges, num_nodes), count, seed)
    elif method == "label_skew":
        sites = _label_skew(labels, count, concentration, rng)
    else:
        sites = rng.permutation(num_nodes) % count
    return _fill_empty_sites(sites, count)


def induced_edges(edges: np.ndarray, keep: np.ndarray) -> np.ndarray:
    """The edges with both ends in the boolean mask `keep`, renumbered to its kept nodes."""
    return (np.cumsum(keep) - 1)[edges[:, keep[edges].all(axis=0)]]


def _metis(adjacency: sparse.csr_array, count: int, seed: int) -> np.ndarray:
    try:
        import pymetis
    except ImportError:  # it has no wheel for Linux on arm64, so those images lack it
        raise DataError(
            "dataset.partition=metis needs pymetis: install it, or use dataset.partition=louvain."
        ) from None

    graph = pymetis.CSRAdjacency(adjacency.indptr, adjacency.indices)
    # METIS takes a 32-bit seed, and gives 0 and 1 the same stream.
    options = pymetis.Options(seed=seed % (2**31 - 2) + 1)
    return np.array(pymetis.part_graph(count, adjacency=graph, options=options)[1], np.int64)


def _louvain(adjacency: sparse.csr_array, count: int, seed: int) -> np.ndarray:
    """Communities, cut down to at most one site's share, go largest first to the emptiest site."""
    import networkx

    num_nodes = adjacency.shape[0]
    share = -(-num_nodes // count)
    communities = networkx.community.louvain_communities(networkx.from_scipy_sparse_array(adjacency), seed=seed)
    pieces = [
        members[start : start + share]
        for members in map(sorted, communities)
        for start in range(0, len(members), share)
    ]
    sites = np.empty(num_nodes, np.int64)
    loads = [(0, site) for site in range(count)]
    for piece in sorted(pieces, key=lambda members: (-len(members), members[0])):
        load, site = heapq.heappop(loads)
        sites[piece] = site
        heapq.heappush(loads, (load + len(piece), site))
    return sites


def _label_skew(labels: np.ndarray, count: int, concentration: float, rng: np.random.Generator) -> np.ndarray:
    sites = np.empty(len(labels), np.int64)
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        sites[members] = rng.choice(count, len(members), p=rng.dirichlet(np.full(count, concentration)))
    return sites


def _fill_empty_sites(sites: np.ndarray, count: int) -> np.ndarray:
    sizes = np.bincount(sites, minlength=count)
    for empty in np.flatnonzero(sizes == 0):
        donor = sizes.argmax()
        moved = np.flatnonzero(sites == donor)[sizes[donor] // 2 :]
        sites[moved] = empty
        sizes[empty], sizes[donor] = len(moved), sizes[donor] - len(moved)
    return sites


@dataclass(frozen=True)
class PartitionedGraph:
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
