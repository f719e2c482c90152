"""The feature rows of a batch, with what clipping needs of them computed once."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fedatlas.models.features import Scaled, lengths
from fedatlas.models.per_example.stand_ins import StandIn
from fedatlas.models.rng import StepRng
from fedatlas.models.sparse import SparseMatrix
from fedatlas.models.stacks import stacked_matrix


class FeatureRows:
    """It takes the place of `NodeFeatures`. The rows come in tiles of one width, each of one unit."""

    def __init__(self, scaled: Scaled, tiles: int, device: torch.device) -> None:
        self._scaled, self.tiles, self._device = scaled, tiles, device
        #: Rows of one kind can be stacked.
        self.kind = isinstance(scaled, Tensor), scaled.shape[0] // tiles
        self.shape = scaled.shape
        self._matrix = self.dense() if isinstance(scaled, Tensor) else SparseMatrix(scaled, device)
        self.lengths = lengths(scaled).to(device)
        self.norms = self.lengths.float()[:, None]

    def averaged(self, neighbours: list[SparseMatrix], *, root: bool) -> None:
        """Clipping must see the rows themselves."""

    def project(self, weight: Tensor | StandIn, rng: StepRng | None = None, rate: float = 0.0) -> Tensor:
        return weight.times(self) if isinstance(weight, StandIn) else self @ weight

    def __matmul__(self, weight: Tensor) -> Tensor:
        return self._matrix @ weight

    def transposed_times(self, other: Tensor) -> Tensor:
        if isinstance(self._matrix, Tensor):
            return product(self._matrix.mT, other)
        return self._matrix.transposed.times(other.flatten(0, -2)).view(*other.shape[:-2], -1, other.shape[-1])

    def dense(self) -> Tensor:
        rows = self._scaled if isinstance(self._scaled, Tensor) else torch.from_numpy(self._scaled.toarray())
        return rows.to(self._device, torch.float32)

    @cached_property
    def gram(self) -> Tensor:
        return gram(self.dense(), self.tiles)


class StackedRows(FeatureRows):
    """The rows of many sites' batches, which are on the host. A site with fewer tiles is padded with zeros."""

    def __init__(self, parts: Sequence[FeatureRows], device: torch.device) -> None:
        self._parts, self._device = parts, device
        self.tiles, self.shape = len(parts) * max(one.tiles for one in parts), parts[0].shape
        self.lengths = pad_sequence([one.lengths for one in parts], batch_first=True).to(device)
        self.norms = self.lengths.float()[..., None]
        self._matrix = stacked_matrix([one._matrix for one in parts], device)

    def dense(self) -> Tensor:
        if isinstance(self._matrix, Tensor):
            return self._matrix
        return pad_sequence([one.dense() for one in self._parts], batch_first=True).to(self._device)


def gram(rows: Tensor, tiles: int) -> Tensor:
    """(tiles, rows of each, rows of each): the inner products of each tile's rows, in float64."""
    grouped = rows.double().view(tiles, -1, rows.shape[-1])
    return product(grouped, grouped.mT)


def product(left: Tensor, right: Tensor) -> Tensor:
    """On CUDA, torch gives a batched product of inner size 1 to Triton, which needs a C compiler."""
    left = left.to(right.dtype)
    return left * right if left.shape[-1] == 1 else left @ right
