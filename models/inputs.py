"""Everything a network reads from one graph, computed once and kept on the device."""

import copy
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from fedatlas.data.graph import Graph
from fedatlas.models.features import NodeFeatures, scale
from fedatlas.models.pyg.inputs import Edges, PygInputs
from fedatlas.models.sparse import CPU, Rows, SparseMatrix, on_device
from fedatlas.models.topology import NUM_BANDS, bands_of, degree_columns, small_graph_columns, structure_columns
from fedatlas.settings.dataset import DataSpec
from fedatlas.settings.model import ModelSettings, Weighting


class GraphInputs:
    def __init__(
        self,
        graph: Graph,
        *,
        scaling: str,
        directed: bool,
        centre: np.ndarray | None = None,
        device: torch.device = CPU,
    ) -> None:
        self.graph, self.directed, self.device = graph, directed or graph.one_way, device
        self.features = NodeFeatures(scale(graph.features, scaling, device), centre, device)
        self._neighbours: dict[Weighting, list[SparseMatrix]] = {}

    @classmethod
    def for_model(
        cls, model: ModelSettings, spec: DataSpec, graph: Graph, centre: np.ndarray | None, device: torch.device = CPU
    ) -> Self:
        graph = graph.with_linked_rows() if model.reads_linked_rows(spec) else graph
        return cls(graph, scaling=model.scaling, directed=spec.directed, centre=centre, device=device)

    def refilled(self, graph: Graph, *, scaling: str, centre: np.ndarray | None) -> Self:
        """For the same edges with other features. What has been worked out from the edges is kept."""
        inputs = copy.copy(self)
        scaled = scale(graph.features, scaling, self.device)
        inputs.graph, inputs.features = graph, NodeFeatures(scaled, centre, self.device)
        vars(inputs).pop("pyg", None)
        return inputs

    @cached_property
    def adjacency(self) -> SparseMatrix:
        """Unweighted, and undirected unless the graph is one-way."""
        return self._adjacency_of(self.graph.edges, self.graph.num_nodes, symmetric=not self.graph.one_way)

    @property
    def shape(self) -> SparseMatrix:
        """The adjacency of the site's graph. For transactions that is the graph of their parties."""
        if parties := self.graph.parties:
            return self._adjacency_of(parties.ends, int(parties.ends.max(initial=0)) + 1)
        return self._adjacency_of(self.graph.edges, self.graph.num_nodes) if self.graph.one_way else self.adjacency

    def neighbours(self, weighting: Weighting, depth: int = 0) -> list[SparseMatrix]:
        """For each relation, an averaging matrix, or one for each direction. A whole graph's serve every depth."""
        if weighting == "symmetric" and self.graph.relations:  # it would all but silence a code that many hold
            weighting = "mean"
        if weighting not in self._neighbours:
            self._neighbours[weighting] = [one for part in self._incoming() for one in self._averages(part, weighting)]
        return self._neighbours[weighting]

    def _averages(self, incoming: SparseMatrix, weighting: Weighting) -> list[SparseMatrix]:
        if self.graph.one_way:
            return [_one_way(incoming, weighting)]
        if not self.directed:
            return [_normalise(incoming, incoming, weighting)]
        outgoing = incoming.transposed
        return [_normalise(incoming, outgoing, weighting), _normalise(outgoing, incoming, weighting)]

    def _incoming(self) -> list[SparseMatrix]:
        graph, weights, relations = self.graph, self.graph.edge_weight, self.graph.relations
        if not (self.directed or relations) and weights is None:
            return [self.adjacency]
        parts: list[Any] = [relations.of_edges == one for one in range(relations.agreed)] if relations else [...]
        return [
            self._adjacency_of(
                graph.edges[:, part],
                graph.num_nodes,
                None if weights is None else weights[part],
                symmetric=not self.directed,
            )
            for part in parts
        ]

    def _adjacency_of(
        self, edges: np.ndarray, count: int, weights: np.ndarray | None = None, *, symmetric: bool = True
    ) -> SparseMatrix:
        return SparseMatrix.of_edges(edges, count, weights, self.device, symmetric=symmetric)

    @cached_property
    def pyg(self) -> PygInputs:
        return PygInputs.of(self.features.dense(), Edges.of(self.graph, directed=self.directed), self.graph.sizes)

    @cached_property
    def undirected_mean(self) -> SparseMatrix:
        return _mean(self.adjacency)

    @cached_property
    def structure(self) -> Tensor:
        """Each node's structure columns, then the mean of its neighbours'."""
        if parties := self.graph.parties:  # the payer's, then the payee's
            return torch.hstack(list(map(degree_columns, on_device(parties.partners, self.device))))
        if self.graph.sizes is not None:
            own = small_graph_columns(self.adjacency, self.graph.sizes)
        else:
            own = degree_columns(self.adjacency.lengths()) if self.graph.one_way else structure_columns(self.adjacency)
        return torch.cat([own, self.undirected_mean @ own], dim=1)

    @cached_property
    def bands(self) -> Tensor:
        parties = self.graph.parties
        return bands_of(on_device(parties.partners[0], self.device) if parties else self.adjacency.lengths())

    @cached_property
    def band_members(self) -> SparseMatrix:
        return band_members(self.bands)

    @cached_property
    def pool(self) -> "Pool":
        assert self.graph.sizes is not None
        return Pool.of(self.graph.sizes, np.arange(self.graph.num_nodes), self.graph.num_nodes, self.device)


class Pool(NamedTuple):
    """Of many small graphs: the matrix that averages each one's nodes, and a column of their counts."""

    mean: SparseMatrix
    sizes: Tensor
    #: In a stack of sites: columns with 1 for each node, and each graph, that is not padding.
    real_nodes: Tensor | None = None
    real_graphs: Tensor | None = None

    @classmethod
    def of(cls, sizes: np.ndarray, rows: np.ndarray, num_rows: int, device: torch.device) -> "Pool":
        """`rows` holds the nodes' rows, graph by graph."""
        counts = sizes.clip(1)  # a graph of no nodes is padding
        mean = sparse.csr_array((np.repeat(1 / counts, sizes), rows, np.cumsum([0, *sizes])), (len(sizes), num_rows))
        return cls(SparseMatrix(mean, device), torch.tensor(counts[:, None], dtype=torch.float32, device=device))


def band_members(bands: Tensor) -> SparseMatrix:
    """(bands, nodes), with a 1 where the node's degree is in the band."""
    bands, nodes = bands.sort(stable=True)
    starts = torch.searchsorted(bands, torch.arange(NUM_BANDS + 1, device=bands.device))
    return SparseMatrix.of_rows(Rows(starts, nodes, torch.ones(len(nodes), device=bands.device)), len(nodes))


def _one_way(incoming: SparseMatrix, weighting: Weighting) -> SparseMatrix:
    """A mean in place of D^-1/2 A D^-1/2, which would tell a node how many others hear its neighbour."""
    if weighting == "sum":
        return incoming
    return _mean(incoming.with_loops() if weighting == "centroid" else incoming)  # a centroid needs at least one point


def _normalise(adjacency: SparseMatrix, transposed: SparseMatrix, weighting: Weighting) -> SparseMatrix:
    if weighting in ("symmetric", "centroid"):
        factors = {one: (one.row_sums() + 1).rsqrt() for one in {adjacency, transposed}}
        adjacency = adjacency.with_loops().scaled(factors[adjacency], factors[transposed])
    return _mean(adjacency) if weighting in ("mean", "centroid") else adjacency


def _mean(adjacency: SparseMatrix) -> SparseMatrix:
    sums = adjacency.row_sums()
    return adjacency.scaled(1 / sums.where(sums > 0, 1))
