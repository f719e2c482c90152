"""The inputs of a network, for a wired graph."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from fedatlas.inference.changes import Versions
from fedatlas.inference.stars import Stars
from fedatlas.inference.wiring import Wired
from fedatlas.models.ensemble import Gnn
from fedatlas.models.euclidean import EuclideanGNN
from fedatlas.models.features import NodeFeatures, Scaled, scale
from fedatlas.models.lorentz import LorentzGNN
from fedatlas.models.perceptron import Perceptron
from fedatlas.models.sparse import CPU, Rows, SparseMatrix
from fedatlas.models.structure import WithStructure
from fedatlas.models.topology import walk_columns
from fedatlas.settings.model import Weighting

#: A wired graph keeps its products anyway, and reasons are much quicker if the first layer averages before it projects.
_MOST_AVERAGED = 2**25


def graph_layers(gnn: Gnn) -> int | None:
    """Return how many layers pass messages, or None for a PyG module or a plug-in, which may read any node."""
    network = gnn.network.task if isinstance(gnn.network, WithStructure) else gnn.network
    if type(network) not in (EuclideanGNN, LorentzGNN, Perceptron):
        return None
    return gnn.settings.layers if gnn.settings.passes_messages and gnn.settings.neighbours else 0


def structure_of(degrees: np.ndarray, returns: np.ndarray, mean: sparse.csr_array) -> Tensor:
    """Compute `GraphInputs.structure` for the rows of `mean`, which averages their neighbours."""
    near, far = mean.shape
    own = walk_columns(torch.from_numpy(degrees[:far]), torch.as_tensor(returns)[:far])
    return torch.hstack([own[:near], SparseMatrix(mean, CPU) @ own])


class _Matrix:
    """It takes the place of a `SparseMatrix`, and leaves each product to a method of the wired graph."""

    def __init__(self, host: sparse.csr_array, hear: Callable[..., np.ndarray]) -> None:
        self.shape, self._matrix, self._hear = host.shape, SparseMatrix(host, CPU), hear

    def __matmul__(self, dense: Tensor) -> Tensor:
        return torch.from_numpy(self._hear(self._matrix.host, dense.numpy(), lambda: (self._matrix @ dense).numpy()))


class _VariedFeatures(NodeFeatures):
    """It holds variants and gives a first layer's output for versions, multiplying only the columns that changed."""

    def __init__(self, variants: Scaled, centre: np.ndarray | None, versions: Versions) -> None:
        super().__init__(variants, centre, CPU)
        self._versions, self._changes = versions, dict[Tensor, Rows]()

    @cached_property
    def norms(self) -> Tensor:
        squares = self.dense().square()
        return self.affine(squares.new_zeros(()), squares, squares.new_ones(squares.shape[1], 1)).clamp_min_(0).sqrt_()

    def project(self, weight: Tensor, rng: object = None, rate: float = 0.0) -> Tensor:
        return self.affine(weight.new_zeros(()), self.dense(), weight)

    def affine(self, bias: Tensor, rows: Tensor, weight: Tensor) -> Tensor:
        variants = rows.view(-1, len(self._versions.variants), rows.shape[1])
        if rows not in self._changes:
            self._changes[rows] = self._changes_in(variants.numpy())
        outputs = self._changes[rows].times(weight).view(len(variants), -1, weight.shape[1])
        return outputs.add_(torch.addmm(bias, variants[:, 0], weight)[:, None]).flatten(0, 1)

    def _changes_in(self, rows: np.ndarray) -> Rows:
        """Return a sparse matrix of what each version adds to its row."""
        versions, variants, columns = self._versions.cells(rows.shape[2])
        counts = np.tile(np.bincount(versions, minlength=len(self._versions.changes)), len(rows))
        values = (rows - rows[:, :1]).reshape(len(rows), -1).take(variants * rows.shape[2] + columns, axis=1)
        arrays = np.cumsum(np.append(0, counts), dtype=np.int32), np.tile(columns.astype(np.int32), len(rows)), values
        return Rows(*(torch.from_numpy(one.ravel()) for one in arrays))


class WiredInputs:
    """It takes the place of `GraphInputs`."""

    def __init__(self, graph: Wired, gnn: Gnn) -> None:
        self._graph, self._hops = graph, graph_layers(gnn) or 0
        self._matrices: dict[tuple[Weighting, int], list[_Matrix]] = {}
        rows, scaling = graph.within(self._hops), gnn.settings.scaling
        if isinstance(graph, Stars) and scaling in ("none", "signed_log"):  # any other mixes the columns of a row
            self.features: NodeFeatures = _VariedFeatures(scale(rows, scaling), gnn.centre, graph.versions)
        else:
            rows = graph.versions.of(rows) if isinstance(graph, Stars) else rows
            self.features = NodeFeatures(scale(rows, scaling), gnn.centre, CPU)
        self.features.most_averaged = _MOST_AVERAGED

    @cached_property
    def undirected_mean(self) -> _Matrix:
        return _Matrix(self._graph.wiring.two_hops[1], self._graph.hear_fixed)

    @cached_property
    def structure(self) -> Tensor:
        return torch.from_numpy(self._graph.fixed(self._graph.wiring.structure.numpy()))

    def neighbours(self, weighting: Weighting, depth: int = 0) -> list[_Matrix]:
        if (key := (weighting, depth)) not in self._matrices:
            matrices = self._graph.wiring.matrices(weighting, self._hops - depth) if depth < self._hops else []
            self._matrices[key] = [_Matrix(matrix, self._graph.hear) for matrix in matrices]
        return self._matrices[key]
