"""What each protected unit adds to a sum. Every learner hands these to the mechanism, which clips and noises them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

#: Two vectors of length 1 can be this far apart, so a changed unit can move a sum twice as far as a removed one.
ANY_DIRECTION = 2.0
#: Two vectors of length 1 with no negative entry are at most a right angle apart.
RIGHT_ANGLE = 2**0.5
#: A larger norm is taken for an overflow: its clipping factor would lose its precision in float32.
_MAX_NORM = 1e18


class Units(Protocol):
    def add_clipped(self, total: Tensor, bound: float) -> None:
        """Add each unit's contribution, cut to an L2 norm of `bound`. One that is not finite counts as 0."""


class UnitBatch(NamedTuple):
    """The contributions of some units. They need not be formed: their norms and their weighted sum are enough."""

    #: (units,) An upper bound on the L2 norm of each unit's contribution.
    norms: Tensor
    #: `add_to(total, factors)` adds each contribution times its factor. A factor of 0 adds 0, even to a NaN.
    add_to: Callable[[Tensor, Tensor], object]

    @classmethod
    def of_dense(cls, rows: Tensor) -> Self:
        """`rows` is (units, size)."""

        def add_to(total: Tensor, factors: Tensor) -> None:
            total += factors.to(rows.dtype) @ rows.nan_to_num(0, 0, 0)

        return cls(torch.linalg.vector_norm(rows, dim=1, dtype=torch.float64), add_to)

    def add_clipped(self, total: Tensor, bound: float) -> None:
        self.add_to(total, torch.where(self.norms < _MAX_NORM, (bound / self.norms).clamp_max_(1), 0).float())


@dataclass(frozen=True)
class Contributions:
    """Each unit is in one batch, and its contribution depends on no other unit's data."""

    #: For a stack of sites it is (sites, size), and each site's units add to its own row.
    size: int | tuple[int, ...]
    batches: Iterable[Units]
    #: How far apart two clipped contributions can be, in clip norms. It must not depend on the data.
    diameter: float = ANY_DIRECTION
    #: The coordinates that are released, if not all are. They must not depend on the data either.
    released: Tensor | None = None
    device: torch.device | None = None

    @classmethod
    def of_vector(cls, vector: Tensor) -> Self:
        """Take a vector as the only contribution, as under the unit `site`."""
        return cls(len(vector), [UnitBatch.of_dense(vector.double()[None])], device=vector.device)

    @classmethod
    def of_cells(
        cls, cells: np.ndarray, values: np.ndarray, size: int, owners: np.ndarray | None, diameter: float
    ) -> Self:
        """Example i adds `values[i]` to the distinct coordinates `cells[i]`. Both are (examples, entries).

        `owners` numbers the unit of each example. It is None if each example is a unit of its own.
        """
        count, entries = values.shape
        values = np.where(np.isfinite(values).all(axis=1, keepdims=True), values, 0).astype(np.float64, copy=False)
        rows = sparse.csr_array((values.ravel(), cells.ravel(), entries * np.arange(count + 1)), (count, size))
        squares = np.einsum("ij,ij->i", values, values)
        if owners is not None:
            rows = (
                sparse.csr_array((np.ones(count), (owners, np.arange(count))), (owners.max(initial=0) + 1, count))
                @ rows
            )
            squares = rows.power(2).sum(axis=1)

        def add_to(total: Tensor, factors: Tensor) -> None:
            total += torch.from_numpy(rows.T @ factors.double().numpy())

        return cls(size, [UnitBatch(torch.from_numpy(squares).sqrt(), add_to)], diameter)

    def clipped_sum(self, bound: float) -> Tensor:
        """Add up the contributions in float64, each cut to an L2 norm of `bound`."""
        total = torch.zeros(self.size, dtype=torch.float64, device=self.device)
        for batch in self.batches:
            batch.add_clipped(total, bound)
        return total if self.released is None else total[..., self.released]
