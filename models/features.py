"""Node features on a device: scaled row by row, optionally centred, and sparse if they came sparse."""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from fedatlas.data.graph import Features
from fedatlas.models.rng import StepRng
from fedatlas.models.sparse import CPU, SparseMatrix, on_device

#: With `scaling=auto`, this many columns or more are taken for a bag of words or an embedding.
WIDE_COLUMNS = 100
#: Lengths are summed in float64, so many rows at a time.
_ROWS_AT_ONCE = 4096

#: The neighbours' averages of a whole graph are kept if they have up to so many columns, and so many values.
_AVERAGED_COLUMNS, _AVERAGED_VALUES = 256, 2**23

#: Dense rows are on a device. Sparse ones go there when they are multiplied.
Scaled: TypeAlias = Tensor | sparse.csr_array


def scale(features: Features, scaling: str, device: torch.device = CPU) -> Scaled:
    """Nothing is fitted, so every site does the same. But for `ranks`, each row is scaled on its own."""
    if scaling == "ranks":
        return on_device(_ranks(features if isinstance(features, np.ndarray) else features.toarray()), device)
    if scaling == "auto":
        scaling = "unit_rows" if features.shape[1] >= WIDE_COLUMNS else "signed_log"
    if isinstance(features, np.ndarray):
        rows = on_device(features, device)
        return _scaled(rows, scaling, lambda: lengths(rows)[:, None])
    counts = torch.from_numpy(np.diff(features.indptr))
    values = _scaled(on_device(features.data, CPU), scaling, lambda: lengths(features).repeat_interleave(counts))
    return sparse.csr_array((values.numpy(), features.indices, features.indptr), features.shape)


def _scaled(values: Tensor, scaling: str, row_lengths: Callable[[], Tensor]) -> Tensor:
    """`row_lengths` gives the length of each value's row."""
    if scaling == "signed_log":
        return values.abs().log1p_().copysign_(values)
    if scaling == "unit_rows":
        norms = row_lengths().to(values.dtype)
        return values / norms.masked_fill_(norms == 0, 1)
    return values


def _ranks(features: np.ndarray) -> np.ndarray:
    """Each value's place in its column, with mean 0 and, without ties, variance 1."""
    from scipy.stats import rankdata

    return np.asarray(12**0.5 * ((rankdata(features, axis=0) - 0.5) / len(features) - 0.5), np.float32)


def mean_row(features: Features, scaling: str) -> np.ndarray:
    """The mean of the scaled rows: a site's part in `model.centre`."""
    return (on_host(scale(features, scaling)).sum(axis=0, dtype=np.float64) / features.shape[0]).astype(np.float32)


def on_host(rows: Scaled) -> Features:
    return rows.cpu().numpy() if isinstance(rows, Tensor) else rows


def lengths(rows: Scaled) -> Tensor:
    """In float64, where the rows are."""
    if isinstance(rows, Tensor):
        return torch.cat([torch.linalg.vector_norm(one.double(), dim=1) for one in rows.split(_ROWS_AT_ONCE)])
    return torch.from_numpy(np.sqrt(rows.astype(np.float64).power(2).sum(axis=1)))


def affine(bias: Tensor, rows: Tensor, weight: Tensor, **factors: Any) -> Tensor:
    return (torch.addmm if rows.dim() == 2 else torch.baddbmm)(bias, rows, weight, **factors)


class NodeFeatures:
    #: The last result of `averaged`, with its arguments.
    _averaged: tuple[object, Tensor] | None = None
    most_averaged = _AVERAGED_VALUES

    def __init__(self, features: Scaled, centre: np.ndarray | None, device: torch.device) -> None:
        self._matrix: SparseMatrix | Tensor
        self._centre = None if centre is None else torch.tensor(centre, dtype=torch.float32, device=device)
        self._copies: Tensor | None = None
        if isinstance(features, Tensor):
            self._matrix = features.float() if self._centre is None else features.float() - self._centre
            self._centre = None
        else:
            self._matrix, norms = SparseMatrix(features, device), lengths(features)
            if centre is not None:  # (X - c) W = X W - c W, and X stays sparse
                wide = centre.astype(np.float64)
                norms = (norms.square() + torch.from_numpy(wide @ wide - 2 * (features @ wide))).clamp_min(0).sqrt()
            self.norms = norms[:, None].to(device, torch.float32)

    @cached_property
    def norms(self) -> Tensor:
        """Few networks read them, so those of dense rows are left until then."""
        return lengths(self.dense())[:, None].float()

    @property
    def kind(self) -> tuple[bool, bool]:
        """Features of one kind can be stacked."""
        return isinstance(self._matrix, Tensor), self._centre is None

    @property
    def entries(self) -> int:
        return self._matrix.numel() if isinstance(self._matrix, Tensor) else self._matrix.host.nnz

    def dense(self) -> Tensor:
        if isinstance(self._matrix, Tensor):
            return self._matrix
        rows = torch.as_tensor(self._matrix.host.toarray(), dtype=torch.float32, device=self.norms.device)
        rows = rows if self._centre is None else rows.sub_(self._centre)
        return rows if self._copies is None else rows.index_select(0, self._copies)

    def rows(self, chosen: np.ndarray) -> Self:
        """`chosen` may repeat. A sparse row is dear to multiply, so it is projected once and then copied."""
        part, device = copy.copy(self), self.norms.device
        numbers = torch.as_tensor(chosen, device=device)
        part.norms, part._averaged = self.norms.index_select(0, numbers), None
        if isinstance(self._matrix, Tensor):
            part._matrix = self._matrix.index_select(0, numbers)
        else:
            distinct, copies = np.unique(chosen, return_inverse=True)
            part._matrix = SparseMatrix(self._matrix.host[distinct], device)
            part._copies = torch.as_tensor(copies, device=device)
        return part

    def averaged(self, neighbours: list[SparseMatrix], *, root: bool) -> Tensor | None:
        """[A₁ X, A₂ X, ..., X], where that is quicker for a first layer than each A (X W). Otherwise None.

        It is quicker if it can be kept from step to step, or if the matrices have far fewer rows than X.
        """
        rows, key = self._matrix, (*neighbours, root)
        if self._averaged and self._averaged[0] == key:
            return self._averaged[1]
        if not (neighbours and isinstance(rows, Tensor)):
            return None
        count, of_count = neighbours[0].shape
        width = (len(neighbours) + root) * rows.shape[-1]
        if 2 * count > of_count and (width > _AVERAGED_COLUMNS or count * width > self.most_averaged):
            return None
        parts = [matrix @ rows for matrix in neighbours]
        self._averaged = key, torch.cat([*parts, *([rows[: len(parts[0])]] if root else [])], dim=-1)
        return self._averaged[1]

    def affine(self, bias: Tensor, rows: Tensor, weight: Tensor) -> Tensor:
        """Apply a first layer to what `averaged` gave."""
        return affine(bias, rows, weight)

    def project(self, weight: Tensor, rng: StepRng | None = None, rate: float = 0.0) -> Tensor:
        """X W, with dropout on X."""
        matrix = self._matrix
        if rng and rate:
            matrix = (
                rng.dropout(matrix, rate)
                if isinstance(matrix, Tensor)
                else matrix.with_values(rng.dropout(matrix.values, rate))
            )
        projected = matrix @ weight
        projected = projected if self._centre is None else projected.add_(-self._centre @ weight)
        return projected if self._copies is None else projected.index_select(0, self._copies)
