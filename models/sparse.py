"""A constant sparse matrix on a device. It multiplies dense tensors quickly, forwards and backwards.

Where entries must be put in order, a CPU takes SciPy's kernels, which are several times as fast as a sort. A GPU sorts.
"""

from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from fedatlas.data.graph import adjacency_of

CPU = torch.device("cpu")
_SUM = 0
#: A GPU gives each row to one thread, so in a matrix of `_MANY_ENTRIES` a hub's row is summed in pieces of this length.
_PIECE, _MANY_ENTRIES = 1024, 2**20


def on_device(values: np.ndarray, device: torch.device) -> Tensor:
    """On a CPU it shares the array's memory, if torch can."""
    return torch.as_tensor(np.require(values, requirements=["C", "W"]), device=device)


class SparseMatrix:
    """In CSR form. One that is made on the host goes to the device on first use, and the other way round."""

    def __init__(self, host: sparse.csr_array, device: torch.device) -> None:
        self.host, self.shape, self.device = host, host.shape, device

    @classmethod
    def of_rows(cls, rows: "Rows", width: int) -> Self:
        matrix = cls.__new__(cls)
        matrix.rows, matrix.shape, matrix.device = rows, (len(rows.starts) - 1, width), rows.values.device
        return matrix

    @classmethod
    def of_edges(
        cls, edges: np.ndarray, count: int, weights: np.ndarray | None, device: torch.device, *, symmetric: bool
    ) -> "SparseMatrix":
        """The adjacency matrix, as `adjacency_of` defines it."""
        if device.type == "cpu":
            return cls(adjacency_of(edges, count, weights, symmetric=symmetric), device)
        source, target = on_device(edges, device).long()
        keys = (target * count + source)[source != target]
        if weights is None:
            keys = torch.cat([keys, (source * count + target)[source != target]]) if symmetric else keys
            keys = keys.unique()
            return _of_keys(keys, torch.ones(len(keys), device=device), (count, count))
        keys, values = _merged(keys, on_device(weights, device).float()[source != target], "sum")
        if symmetric:
            keys, values = _merged(torch.cat([keys, keys % count * count + keys // count]), values.repeat(2), "max")
        return _of_keys(keys[values != 0], values[values != 0], (count, count))

    @cached_property
    def host(self) -> sparse.csr_array:
        return sparse.csr_array(tuple(one.cpu().numpy() for one in reversed(self.rows)), self.shape)

    @cached_property
    def rows(self) -> "Rows":
        index_type = _index_type(self.host.nnz)
        return Rows(
            torch.as_tensor(self.host.indptr, dtype=index_type, device=self.device),
            torch.as_tensor(self.host.indices, dtype=index_type, device=self.device),
            torch.as_tensor(self.host.data, dtype=torch.float32, device=self.device),
        )

    @property
    def values(self) -> Tensor:
        return self.rows.values

    def lengths(self) -> Tensor:
        """How many entries each row has."""
        return self.rows.starts.diff()

    def owners(self) -> Tensor:
        """The row of each entry."""
        return torch.repeat_interleave(self.lengths(), output_size=len(self.values))

    def row_sums(self, values: Tensor | None = None) -> Tensor:
        """`values` take the place of the matrix's own."""
        values = self.values if values is None else values
        return torch.segment_reduce(values, "sum", offsets=self.rows.starts, unsafe=True)

    def scaled(self, left: Tensor, right: Tensor | None = None) -> "SparseMatrix":
        """With a factor for each row, and one for each column. It shares this matrix's indices."""
        values = left.index_select(0, self.owners()).mul_(self.values)
        values = values if right is None else values.mul_(right.index_select(0, self.rows.columns))
        return SparseMatrix.of_rows(self.rows._replace(values=values), self.shape[1])

    def where(self, kept: Tensor) -> "SparseMatrix":
        """With only the entries that `kept` marks."""
        starts, columns, values = self.rows
        places = kept.nonzero().flatten()
        starts = torch.searchsorted(places, starts.long()).to(starts.dtype)
        rows = Rows(starts, columns.index_select(0, places), values.index_select(0, places))
        return SparseMatrix.of_rows(rows, self.shape[1])

    def between(self, first: int, end: int) -> "SparseMatrix":
        """The rows from `first` up to `end`."""
        if end - first == self.shape[0]:
            return self
        starts, columns, values = self.rows
        entries = slice(int(starts[first]), int(starts[end]))
        rows = Rows(starts[first : end + 1] - entries.start, columns[entries], values[entries])
        return SparseMatrix.of_rows(rows, self.shape[1])

    def with_loops(self) -> "SparseMatrix":
        """A + I."""
        count = self.shape[0]
        if self.device.type == "cpu":
            return SparseMatrix(self.host + sparse.eye_array(count, dtype=np.float32, format="csr"), self.device)
        keys = torch.cat([self._keys(), (count + 1) * torch.arange(count, device=self.device)])
        return _of_keys(*_merged(keys, torch.cat([self.values, self.values.new_ones(count)]), "sum"), self.shape)

    def product(self, other: "SparseMatrix") -> "SparseMatrix":
        """A GPU holds every path of two steps at once, so give it a block of rows."""
        if self.device.type == "cpu":
            return SparseMatrix(self.host @ other.host, self.device)
        middles = self.rows.columns
        counts = other.lengths()[middles].long()
        first = torch.repeat_interleave(counts)
        second = (other.rows.starts[middles] + counts - counts.cumsum(0))[first]
        second += torch.arange(len(first), device=self.device)
        keys = (self.owners().long() * other.shape[1])[first] + other.rows.columns[second]
        values = self.values[first] * other.values[second]
        return _of_keys(*_merged(keys, values, "sum"), (self.shape[0], other.shape[1]))

    def multiply(self, other: "SparseMatrix") -> "SparseMatrix":
        """Entry by entry. On a GPU, the columns of each of this matrix's rows must be in order."""
        if self.device.type == "cpu":
            return SparseMatrix(self.host.multiply(other.host), self.device)
        if not len(self.values):
            return self
        keys, wanted = self._keys(), other._keys()
        places = torch.searchsorted(keys, wanted).clamp_max_(len(keys) - 1)
        products = other.rows._replace(values=other.values * self.values[places])
        return SparseMatrix.of_rows(products, self.shape[1]).where(keys[places] == wanted)

    @cached_property
    def transposed(self) -> "SparseMatrix":
        if self.device.type == "cpu":
            return SparseMatrix(self.host.T.tocsr(), self.device)
        starts, columns, values = self.rows
        columns, order = columns.sort(stable=True)
        firsts = torch.arange(self.shape[1] + 1, dtype=columns.dtype, device=self.device)
        rows = Rows(torch.searchsorted(columns, firsts).to(starts.dtype), self.owners()[order], values[order])
        return SparseMatrix.of_rows(rows, self.shape[0])

    @cached_property
    def _transposed_order(self) -> Tensor:
        """Where each entry of the transpose stands in `rows`."""
        if self.device.type != "cpu":
            return self.rows.columns.argsort(stable=True)
        numbered = sparse.csr_array((np.arange(self.host.nnz), self.host.indices, self.host.indptr), self.shape)
        return torch.as_tensor(numbered.T.tocsr().data, dtype=self.rows.columns.dtype)

    def with_values(self, values: Tensor) -> Self:
        """For one product and its backward pass, so the transpose is not worked out again."""
        other = self.of_rows(self.rows._replace(values=values), self.shape[1])
        transposed = self.transposed.rows._replace(values=values.index_select(0, self._transposed_order))
        other.transposed = SparseMatrix.of_rows(transposed, self.shape[0])
        return other

    def times(self, dense: Tensor) -> Tensor:
        """The product with a dense matrix, outside autograd."""
        for step in self._steps:
            dense = step.times(dense)
        return dense

    def __matmul__(self, dense: Tensor) -> Tensor:
        if dense.requires_grad and torch.is_grad_enabled():
            return _Product.apply(dense, self)
        return self.times(dense)

    @cached_property
    def _steps(self) -> tuple["Rows", ...]:
        """Matrices whose product is this one."""
        starts, entries = self.rows.starts, len(self.values)
        if self.device.type == "cpu" or entries < _MANY_ENTRIES:
            return (self.rows,)
        cuts = torch.arange(0, entries, _PIECE, dtype=starts.dtype, device=self.device)
        pieces = torch.arange(self.shape[0] + len(cuts), dtype=starts.dtype, device=self.device)
        first_pieces = pieces[: len(starts)] + (starts + _PIECE - 1) // _PIECE
        in_pieces = self.rows._replace(starts=torch.cat([starts, cuts]).sort().values)
        return in_pieces, Rows(first_pieces, pieces, self.values.new_ones(len(pieces)))

    def _keys(self) -> Tensor:
        return self.owners().long().mul_(self.shape[1]).add_(self.rows.columns)


class Rows(NamedTuple):
    """CSR arrays on a device."""

    starts: Tensor
    columns: Tensor
    values: Tensor

    def times(self, dense: Tensor) -> Tensor:
        # A weighted bag sum is a CSR product, and its CPU kernel is several times faster than torch.sparse's.
        arguments = (False, _SUM, False, self.values, True)  # the last says that `starts` holds the end too
        return torch.embedding_bag(dense.detach().contiguous(), self.columns, self.starts, *arguments)[0]


def _index_type(entries: int) -> torch.dtype:
    return torch.int32 if entries < 2**31 - _PIECE else torch.int64


def _merged(keys: Tensor, values: Tensor, reduce: str) -> tuple[Tensor, Tensor]:
    """Each key once and in order, with the "sum" or "max" of its values. A key is row × width + column."""
    keys, order = keys.sort(stable=True)
    keys, counts = keys.unique_consecutive(return_counts=True)
    # With a second dimension each key gets one thread of a GPU, and not a whole block of them.
    return keys, torch.segment_reduce(values[order, None], reduce, lengths=counts, unsafe=True).flatten()


def _of_keys(keys: Tensor, values: Tensor, shape: tuple[int, int]) -> SparseMatrix:
    index_type, (height, width) = _index_type(len(keys)), shape
    starts = torch.searchsorted(keys, width * torch.arange(height + 1, device=keys.device))
    return SparseMatrix.of_rows(Rows(starts.to(index_type), (keys % width).to(index_type), values), width)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, dense: Tensor, matrix: SparseMatrix) -> Tensor:
        context.matrix = matrix
        return matrix.times(dense)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return context.matrix.transposed.times(gradient), None
