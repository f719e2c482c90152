"""A constant sparse matrix that multiplies dense tensors quickly, forwards and backwards."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

_SUM = 0


@dataclass(frozen=True)
class _Rows:
    """CSR arrays."""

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


@dataclass(frozen=True)
class SparseMatrix:
    rows: _Rows
    transposed: _Rows
    #: Where each entry of the transpose stands in `rows`.
    transposed_order: Tensor

    @classmethod
    def of(cls, matrix: sparse.csr_array, device: torch.device) -> Self:
        numbered = sparse.csr_array((np.arange(matrix.nnz), matrix.indices, matrix.indptr), matrix.shape).T.tocsr()
        order = numbered.data
        numbered.data = matrix.data[order]
        rows = _Rows.of(matrix, device)
        return cls(rows, _Rows.of(numbered, device), torch.as_tensor(order, dtype=rows.columns.dtype, device=device))

    @property
    def values(self) -> Tensor:
        return self.rows.values

    def with_values(self, values: Tensor) -> Self:
        return replace(
            self,
            rows=replace(self.rows, values=values),
            transposed=replace(self.transposed, values=values.index_select(0, self.transposed_order)),
        )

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
