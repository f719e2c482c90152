"""Node features on a device: scaled row by row, optionally centred, and sparse if they came sparse."""

import copy
from typing import Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from fedatlas.data.graph import Features
from fedatlas.models.rng import StepRng
from fedatlas.models.sparse import SparseMatrix

#: With `scaling=auto`, this many columns or more are taken for a bag of words or an embedding.
WIDE_COLUMNS = 100


def scale(features: Features, scaling: str) -> Features:
    """Nothing is fitted, so every site does the same. But for `ranks`, each row is scaled on its own."""
    if scaling == "ranks":
        return _ranks(features if isinstance(features, np.ndarray) else features.toarray())
    if scaling == "auto":
        scaling = "unit_rows" if features.shape[1] >= WIDE_COLUMNS else "signed_log"
    if scaling == "none":
        return features
    scaled = features.copy()
    values = scaled if isinstance(scaled, np.ndarray) else scaled.data
    if scaling == "signed_log":
        np.log1p(np.abs(values, out=values), out=values)
        np.copysign(values, features if isinstance(features, np.ndarray) else features.data, out=values)
        return scaled
    norms = np.sqrt(squared_lengths(scaled))
    norms[norms == 0] = 1
    values /= norms[:, None] if isinstance(scaled, np.ndarray) else np.repeat(norms, np.diff(scaled.indptr))
    return scaled


def _ranks(features: np.ndarray) -> np.ndarray:
    """Each value's place in its column, with mean 0 and, without ties, variance 1."""
    from scipy.stats import rankdata

    return np.asarray(12**0.5 * ((rankdata(features, axis=0) - 0.5) / len(features) - 0.5), np.float32)


def mean_row(features: Features, scaling: str) -> np.ndarray:
    """The mean of the scaled rows: a site's part in `model.centre`."""
    return (scale(features, scaling).sum(axis=0, dtype=np.float64) / features.shape[0]).astype(np.float32)


def squared_lengths(features: Features) -> np.ndarray:
    if isinstance(features, np.ndarray):
        return np.einsum("ij,ij->i", features, features, dtype=np.float64)
    return features.astype(np.float64).power(2).sum(axis=1)


class NodeFeatures:
    def __init__(self, features: Features, centre: np.ndarray | None, device: torch.device) -> None:
        self._matrix: SparseMatrix | Tensor
        self._centre: Tensor | None = None
        self._copies: Tensor | None = None
        if isinstance(features, sparse.csr_array):
            self._matrix = SparseMatrix(features, device)
            squared_norms = squared_lengths(features)
            if centre is not None:  # (X - c) W = X W - c W, and X stays sparse
                self._centre = torch.tensor(centre, dtype=torch.float32, device=device)
                wide_centre = centre.astype(np.float64)
                squared_norms += wide_centre @ wide_centre - 2 * (features @ wide_centre)
        else:
            features = features if centre is None else features - centre
            self._matrix = torch.as_tensor(features, dtype=torch.float32, device=device)
            squared_norms = squared_lengths(features)
        self.norms = torch.tensor(np.sqrt(squared_norms.clip(0))[:, None], dtype=torch.float32, device=device)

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
        part.norms = self.norms.index_select(0, numbers)
        if isinstance(self._matrix, Tensor):
            part._matrix = self._matrix.index_select(0, numbers)
        else:
            distinct, copies = np.unique(chosen, return_inverse=True)
            part._matrix = SparseMatrix(self._matrix.host[distinct], device)
            part._copies = torch.as_tensor(copies, device=device)
        return part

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
