"""A constant sparse matrix that multiplies dense tensors quickly, forwards and backwards."""

from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

_SUM = 0


class _Rows(NamedTuple):
    """CSR arrays on a device."""

    starts: Tensor
    columns: Tensor
    values: Tensor

    @classmethod
    def of(cls, matrix: sparse.csr_array, device: torch.device) -> Self:
        index_type = torch.int32 if matrix.nnz < 2**31 else torch.int64
        return cls(
            torch.as_tensor(matrix.indptr, dtype=index_type, device=device),
            torch.as_tensor(matrix.indices, dtype=index_type, device=device),
            torch.as_tensor(matrix.data, dtype=torch.float32, device=device),
        )

    def times(self, dense: Tensor) -> Tensor:
        # A weighted bag sum is a CSR product, and its CPU kernel is several times faster than torch.sparse's.
        arguments = (False, _SUM, False, self.values, True)  # the last says that `starts` holds the end too
        return torch.embedding_bag(dense.detach().contiguous(), self.columns, self.starts, *arguments)[0]


class SparseMatrix:
    """It goes to the device on first use, and its transpose only if a backward pass needs it."""

    def __init__(self, host: sparse.csr_array, device: torch.device) -> None:
        self.host, self.device = host, device

    @cached_property
    def rows(self) -> _Rows:
        return _Rows.of(self.host, self.device)

    @cached_property
    def transposed(self) -> _Rows:
        return _Rows.of(self.host.T.tocsr(), self.device)

    @cached_property
    def transposed_order(self) -> Tensor:
        """Where each entry of the transpose stands in `rows`."""
        numbered = sparse.csr_array((np.arange(self.host.nnz), self.host.indices, self.host.indptr), self.host.shape)
        return torch.as_tensor(numbered.T.tocsr().data, dtype=self.rows.columns.dtype, device=self.device)

    @property
    def values(self) -> Tensor:
        return self.rows.values

    def with_values(self, values: Tensor) -> "SparseMatrix":
        """For one product. Its `host` still has the old values."""
        other = type(self)(self.host, self.device)
        other.rows = _Rows(*self.rows[:2], values)
        other.transposed = _Rows(*self.transposed[:2], values.index_select(0, self.transposed_order))
        return other

    def __matmul__(self, dense: Tensor) -> Tensor:
        if dense.requires_grad and torch.is_grad_enabled():
            return _Product.apply(dense, self)
        return self.rows.times(dense)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, dense: Tensor, matrix: SparseMatrix) -> Tensor:
        context.matrix = matrix
        return matrix.rows.times(dense)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return context.matrix.transposed.times(gradient), None
