"""Everything a network reads from one graph, computed once and kept on the device."""

from functools import cached_property
from typing import Literal

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from fedatlas_core.data.graph import Graph, simple_adjacency
from models.features import NodeFeatures, scale
from models.sparse import SparseMatrix
from models.topology import degree_bands, structure_columns

#: symmetric: D^-1/2 (A + I) D^-1/2.  centroid: the same, with rows that sum to 1.  mean: D^-1 A.
Weighting = Literal["symmetric", "centroid", "mean"]


class GraphInputs:
    def __init__(
        self, graph: Graph, *, scaling: str, directed: bool, centre: np.ndarray | None, device: torch.device
    ) -> None:
        self.graph, self.directed, self.device = graph, directed, device
        self.features = NodeFeatures(scale(graph.features, scaling), centre, device)
        self._neighbours: dict[Weighting, list[SparseMatrix]] = {}

    @cached_property
    def adjacency(self) -> sparse.csr_array:
        """Undirected, whatever the graph."""
        return simple_adjacency(self.graph.edges, self.graph.num_nodes)

    def neighbours(self, weighting: Weighting) -> list[SparseMatrix]:
        """One averaging matrix, or for a directed graph one for incoming and one for outgoing edges."""
        if weighting not in self._neighbours:
            if self.directed:
                incoming = simple_adjacency(self.graph.edges, self.graph.num_nodes, symmetric=False)
                matrices = [incoming, incoming.T.tocsr()]
            else:
                matrices = [self.adjacency]
            self._neighbours[weighting] = [
                SparseMatrix.of(_normalise(matrix, weighting), self.device) for matrix in matrices
            ]
        return self._neighbours[weighting]

    @cached_property
    def undirected_mean(self) -> SparseMatrix:
        return SparseMatrix.of(_normalise(self.adjacency, "mean"), self.device)

    @cached_property
    def structure(self) -> Tensor:
        """Each node's structure columns, then the mean of its neighbours'."""
        own = torch.as_tensor(structure_columns(self.adjacency), device=self.device)
        return torch.cat([own, self.undirected_mean @ own], dim=1)

    @cached_property
    def bands(self) -> Tensor:
        return torch.as_tensor(degree_bands(self.adjacency), device=self.device)


def _normalise(adjacency: sparse.csr_array, weighting: Weighting) -> sparse.csr_array:
    if weighting != "mean":
        adjacency = adjacency + sparse.eye_array(adjacency.shape[0], dtype=np.float32, format="csr")
        left, right = (sparse.diags_array(adjacency.sum(axis=axis) ** -0.5) for axis in (1, 0))
        adjacency = left @ adjacency @ right
    if weighting != "symmetric":
        sums = adjacency.sum(axis=1)
        adjacency = sparse.diags_array(1 / np.where(sums > 0, sums, 1)) @ adjacency
    return sparse.csr_array(adjacency).sorted_indices()
