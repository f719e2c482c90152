"""The feature rows of a batch, with what clipping needs of them computed once."""

from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from fedatlas.data.arrays import dense
from fedatlas.data.graph import Features
from fedatlas.models.features import squared_lengths
from fedatlas.models.per_example.stand_ins import StandIn
from fedatlas.models.rng import StepRng
from fedatlas.models.sparse import SparseMatrix


class FeatureRows:
    """It takes the place of `NodeFeatures`. The rows come example by example, the same number for each."""

    def __init__(self, scaled: Features, examples: int, device: torch.device) -> None:
        self._scaled, self._examples, self._device = scaled, examples, device
        self._matrix = SparseMatrix(scaled, device) if isinstance(scaled, sparse.csr_array) else self.dense()
        self.lengths = torch.as_tensor(np.sqrt(squared_lengths(scaled)), device=device)
        self.norms = self.lengths.float()[:, None]

    @property
    def shape(self) -> tuple[int, int]:
        return self._scaled.shape

    def project(self, weight: Tensor | StandIn, rng: StepRng | None = None, rate: float = 0.0) -> Tensor:
        return weight.times(self) if isinstance(weight, StandIn) else self @ weight

    def __matmul__(self, weight: Tensor) -> Tensor:
        return self._matrix @ weight

    def transposed_times(self, other: Tensor) -> Tensor:
        return self._matrix.T @ other if isinstance(self._matrix, Tensor) else self._matrix.transposed.times(other)

    def dense(self) -> Tensor:
        return torch.as_tensor(dense(self._scaled), dtype=torch.float32, device=self._device)

    @cached_property
    def gram(self) -> Tensor:
        return gram(self.dense(), self._examples)


def gram(rows: Tensor, examples: int) -> Tensor:
    """(examples, rows of each, rows of each): the inner products of each example's rows, in float64."""
    grouped = rows.double().view(examples, -1, rows.shape[1])
    # On CUDA, torch gives a product of inner size 1 to Triton, which needs a C compiler.
    return grouped * grouped.mT if rows.shape[1] == 1 else grouped @ grouped.mT
