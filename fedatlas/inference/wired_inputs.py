"""What a network reads of a wired graph."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from fedatlas.models.ensemble import Gnn
from fedatlas.models.euclidean import EuclideanGNN
from fedatlas.models.features import NodeFeatures, scale
from fedatlas.models.lorentz import LorentzGNN
from fedatlas.models.perceptron import Perceptron
from fedatlas.models.sparse import CPU, SparseMatrix
from fedatlas.models.structure import WithStructure
from fedatlas.models.topology import walk_columns
from fedatlas.settings.model import Weighting

if TYPE_CHECKING:
    from fedatlas.inference.wiring import Hear, Wired


def graph_layers(gnn: Gnn) -> int | None:
    """None for a PyG module or a plug-in, which may read any node."""
    network = gnn.network.task if isinstance(gnn.network, WithStructure) else gnn.network
    if type(network) not in (EuclideanGNN, LorentzGNN, Perceptron):
        return None
    return gnn.settings.layers if gnn.settings.passes_messages and gnn.settings.neighbours else 0


def structure_of(degrees: np.ndarray, returns: np.ndarray, mean: sparse.csr_array) -> Tensor:
    """`GraphInputs.structure` for the rows of `mean`, which averages their neighbours."""
    near, far = mean.shape
    own = walk_columns(torch.from_numpy(degrees[:far]), torch.as_tensor(returns)[:far])
    return torch.hstack([own[:near], SparseMatrix(mean, CPU) @ own])


class _Matrix:
    """It takes the place of a `SparseMatrix`, and leaves each product to `hear`."""

    def __init__(self, host: sparse.csr_array, hear: "Hear") -> None:
        self.shape, self._matrix, self._hear = host.shape, SparseMatrix(host, CPU), hear

    def __matmul__(self, dense: Tensor) -> Tensor:
        return torch.from_numpy(self._hear(self._matrix.host, dense.numpy(), lambda: (self._matrix @ dense).numpy()))


class WiredInputs:
    """It takes the place of `GraphInputs`."""

    def __init__(self, graph: "Wired", gnn: Gnn) -> None:
        self._graph, self._hops = graph, graph_layers(gnn) or 0
        self.features = NodeFeatures(scale(graph.within(self._hops), gnn.settings.scaling), gnn.centre, CPU)
        self._matrices: dict[tuple[Weighting, int], list[_Matrix]] = {}

    @cached_property
    def undirected_mean(self) -> _Matrix:
        return _Matrix(self._graph.wiring.two_hops[1], self._graph.hear)

    @cached_property
    def structure(self) -> Tensor:
        structure, origins = self._graph.wiring.structure, self._graph.origins
        return structure if origins is None else structure.index_select(0, torch.from_numpy(origins))

    def neighbours(self, weighting: Weighting, depth: int = 0) -> list[_Matrix]:
        if (key := (weighting, depth)) not in self._matrices:
            matrices = self._graph.wiring.matrices(weighting, self._hops - depth) if depth < self._hops else []
            self._matrices[key] = [_Matrix(matrix, self._graph.hear) for matrix in matrices]
        return self._matrices[key]
