"""The feature rows of a batch, with what clipping needs of them computed once."""

from functools import cached_property

import torch
from torch import Tensor

from fedatlas.models.features import Scaled, lengths
from fedatlas.models.per_example.stand_ins import StandIn
from fedatlas.models.rng import StepRng
from fedatlas.models.sparse import SparseMatrix


class FeatureRows:
    """It takes the place of `NodeFeatures`. The rows come example by example, the same number for each."""

    def __init__(self, scaled: Scaled, examples: int, device: torch.device) -> None:
        self._scaled, self._examples, self._device = scaled, examples, device
        self._matrix = self.dense() if isinstance(scaled, Tensor) else SparseMatrix(scaled, device)
        self.lengths = lengths(scaled).to(device)
        self.norms = self.lengths.float()[:, None]

    @property
    def shape(self) -> tuple[int, int]:
        return self._scaled.shape[0], self._scaled.shape[1]

    def averaged(self, neighbours: list[SparseMatrix], *, root: bool) -> None:
        """Clipping must see the rows themselves."""

    def project(self, weight: Tensor | StandIn, rng: StepRng | None = None, rate: float = 0.0) -> Tensor:
        return weight.times(self) if isinstance(weight, StandIn) else self @ weight

    def __matmul__(self, weight: Tensor) -> Tensor:
        return self._matrix @ weight

    def transposed_times(self, other: Tensor) -> Tensor:
        return self._matrix.T @ other if isinstance(self._matrix, Tensor) else self._matrix.transposed.times(other)

    def dense(self) -> Tensor:
        rows = self._scaled if isinstance(self._scaled, Tensor) else torch.from_numpy(self._scaled.toarray())
        return rows.to(self._device, torch.float32)

    @cached_property
    def gram(self) -> Tensor:
        return gram(self.dense(), self._examples)


def gram(rows: Tensor, examples: int) -> Tensor:
    """(examples, rows of each, rows of each): the inner products of each example's rows, in float64."""
    grouped = rows.double().view(examples, -1, rows.shape[1])
    # On CUDA, torch gives a product of inner size 1 to Triton, which needs a C compiler.
    return grouped * grouped.mT if rows.shape[1] == 1 else grouped @ grouped.mT
