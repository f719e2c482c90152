"""Everything a network reads from one graph, computed once and kept on the device."""

import copy
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from fedatlas.data.graph import Graph, adjacency_of, simple_adjacency
from fedatlas.models.features import NodeFeatures, scale
from fedatlas.models.pyg.inputs import Edges, PygInputs
from fedatlas.models.sparse import SparseMatrix
from fedatlas.models.topology import (
    NUM_BANDS,
    bands_of,
    degree_bands,
    degree_columns,
    degrees,
    small_graph_columns,
    structure_columns,
)
from fedatlas.settings.dataset import DataSpec
from fedatlas.settings.model import ModelSettings, Weighting

CPU = torch.device("cpu")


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
        self.features = NodeFeatures(scale(graph.features, scaling), centre, device)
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
        inputs.graph, inputs.features = graph, NodeFeatures(scale(graph.features, scaling), centre, self.device)
        vars(inputs).pop("pyg", None)
        return inputs

    @cached_property
    def adjacency(self) -> sparse.csr_array:
        """Unweighted, and undirected unless the graph is one-way."""
        return simple_adjacency(self.graph.edges, self.graph.num_nodes, symmetric=not self.graph.one_way)

    @property
    def shape(self) -> sparse.csr_array:
        """The adjacency of the site's graph. For transactions that is the graph of their parties."""
        if parties := self.graph.parties:
            return simple_adjacency(parties.ends, int(parties.ends.max(initial=0)) + 1)
        return simple_adjacency(self.graph.edges, self.graph.num_nodes) if self.graph.one_way else self.adjacency

    def neighbours(self, weighting: Weighting, depth: int = 0) -> list[SparseMatrix]:
        """For each relation, an averaging matrix, or one for each direction. A whole graph's serve every depth."""
        if weighting == "symmetric" and self.graph.relations:  # it would all but silence a code that many hold
            weighting = "mean"
        if weighting not in self._neighbours and self.graph.one_way:
            self._neighbours[weighting] = [
                SparseMatrix(_one_way(one, weighting), self.device) for one in self._incoming()
            ]
        if weighting not in self._neighbours:
            self._neighbours[weighting] = [
                SparseMatrix(_normalise(matrix, weighting), self.device)
                for incoming in self._incoming()
                for matrix in ([incoming, incoming.T.tocsr()] if self.directed else [incoming])
            ]
        return self._neighbours[weighting]

    def _incoming(self) -> list[sparse.csr_array]:
        graph, weights, relations = self.graph, self.graph.edge_weight, self.graph.relations
        if not (self.directed or relations) and weights is None:
            return [self.adjacency]
        parts: list[Any] = [relations.of_edges == one for one in range(relations.agreed)] if relations else [...]
        return [
            adjacency_of(
                graph.edges[:, part],
                graph.num_nodes,
                None if weights is None else weights[part],
                symmetric=not self.directed,
            )
            for part in parts
        ]

    @cached_property
    def pyg(self) -> PygInputs:
        return PygInputs.of(self.features.dense(), Edges.of(self.graph, directed=self.directed), self.graph.sizes)

    @cached_property
    def undirected_mean(self) -> SparseMatrix:
        return SparseMatrix(_normalise(self.adjacency, "mean"), self.device)

    @cached_property
    def structure(self) -> Tensor:
        """Each node's structure columns, then the mean of its neighbours'."""
        sizes = self.graph.sizes
        if parties := self.graph.parties:  # the payer's, then the payee's
            return torch.as_tensor(np.hstack(list(map(degree_columns, parties.partners))), device=self.device)
        if sizes is not None:
            columns = small_graph_columns(self.adjacency, sizes)
        else:
            columns = (
                degree_columns(degrees(self.adjacency)) if self.graph.one_way else structure_columns(self.adjacency)
            )
        own = torch.as_tensor(columns, device=self.device)
        return torch.cat([own, self.undirected_mean @ own], dim=1)

    @cached_property
    def bands(self) -> Tensor:
        return torch.as_tensor(self._bands, device=self.device)

    @cached_property
    def band_members(self) -> SparseMatrix:
        """(bands, nodes), with a 1 where the node's degree is in the band."""
        return SparseMatrix(self.band_members_among(slice(None)), self.device)

    def band_members_among(self, nodes: np.ndarray | slice) -> sparse.csr_array:
        bands = self._bands[nodes]
        ones = np.ones(len(bands), np.float32)
        return sparse.csr_array((ones, (bands, np.arange(len(bands)))), (NUM_BANDS, len(bands)))

    @cached_property
    def _bands(self) -> np.ndarray:
        parties = self.graph.parties
        return bands_of(parties.partners[0]) if parties else degree_bands(self.adjacency)

    @cached_property
    def pool(self) -> "Pool":
        assert self.graph.sizes is not None
        return Pool.of(self.graph.sizes, np.arange(self.graph.num_nodes), self.graph.num_nodes, self.device)


class Pool(NamedTuple):
    """Of many small graphs: the matrix that averages each one's nodes, and a column of their counts."""

    mean: SparseMatrix
    sizes: Tensor

    @classmethod
    def of(cls, sizes: np.ndarray, rows: np.ndarray, num_rows: int, device: torch.device) -> "Pool":
        """`rows` holds the nodes' rows, graph by graph."""
        mean = sparse.csr_array((np.repeat(1 / sizes, sizes), rows, np.cumsum([0, *sizes])), (len(sizes), num_rows))
        return cls(SparseMatrix(mean, device), torch.tensor(sizes[:, None], dtype=torch.float32, device=device))


def _one_way(incoming: sparse.csr_array, weighting: Weighting) -> sparse.csr_array:
    """A mean in place of D^-1/2 A D^-1/2, which would tell a node how many others hear its neighbour."""
    if weighting == "centroid":  # a centroid needs at least one point
        incoming = incoming + sparse.eye_array(incoming.shape[0], dtype=np.float32, format="csr")
    return _normalise(incoming, "sum" if weighting == "sum" else "mean")


def _normalise(adjacency: sparse.csr_array, weighting: Weighting) -> sparse.csr_array:
    """Without self-loops it shares the adjacency's indices."""
    values = adjacency.data
    if weighting in ("symmetric", "centroid"):
        adjacency = adjacency + sparse.eye_array(adjacency.shape[0], dtype=np.float32, format="csr")
        left, right = (adjacency.sum(axis=axis) ** -0.5 for axis in (1, 0))
        values = adjacency.data
        values *= np.repeat(left, np.diff(adjacency.indptr))
        values *= right[adjacency.indices]
    if weighting in ("mean", "centroid"):
        sums = adjacency.sum(axis=1)
        values = values * np.repeat(1 / np.where(sums > 0, sums, 1), np.diff(adjacency.indptr))
    return sparse.csr_array((values, adjacency.indices, adjacency.indptr), adjacency.shape)
