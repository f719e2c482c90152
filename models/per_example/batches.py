"""Batches in which no example can touch another: each has rows of its own, and no edge joins two examples' rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from fedatlas.data.graph import Features, Graph
from fedatlas.models.features import Scaled, on_host, scale
from fedatlas.models.inputs import GraphInputs, Pool, Weighting
from fedatlas.models.per_example.rows import FeatureRows
from fedatlas.models.pyg.inputs import PygInputs
from fedatlas.models.sparse import CPU, SparseMatrix, on_device

#: Up to so many units are summed in float32, and more in float64, so that rounding stays far below one clip norm.
MAX_ROWS = 8192
#: Of the rows in a batch of neighbourhoods, at most about half are padding.
_SIZE_RATIO = 2
_SMALL_BATCH_ROWS = 512
#: Each width takes a pass of its own, which costs a GPU more than padding does. So there they are 16, 64, 256, ...
_LEAST_WIDTH_ON_A_GPU = 16
#: Further rows of one entity are left out, so that it cannot make a batch too large to hold.
MOST_ENTITY_ROWS = 1000
_MOST_ENTITY_VALUES = 2**24


@dataclass(frozen=True)
class Batch:
    #: What the network reads in place of `GraphInputs`.
    inputs: Any
    #: Each example's place in its split, and the row that holds its logits.
    examples: Tensor
    roots: Tensor
    #: If several examples are clipped together: (units, examples of each), with 0 for padding.
    members: Tensor | None = None

    @property
    def units(self) -> int:
        """How many gradients are clipped. Each has as many of the rows, one after the other."""
        return len(self.roots if self.members is None else self.members)

    def by_unit(self, losses: Tensor) -> Tensor:
        return losses if self.members is None else (losses.view(self.members.shape) * self.members).sum(dim=1)


def finite_scaled(features: Features, scaling: str, device: torch.device = CPU) -> Scaled:
    """A NaN would spread from its row to the whole sum, even with a weight of zero."""
    with np.errstate(all="ignore"):
        scaled = scale(features, scaling, device)
    if isinstance(scaled, Tensor):
        return scaled.nan_to_num(0, 0, 0)
    values = np.nan_to_num(scaled.data, posinf=0, neginf=0)
    return sparse.csr_array((values, scaled.indices, scaled.indptr), scaled.shape)


def _rows_of(scaled: Scaled, chosen: np.ndarray) -> Scaled:
    return scaled.index_select(0, on_device(chosen, scaled.device)) if isinstance(scaled, Tensor) else scaled[chosen]


class Batches:
    """Gives batches of any chosen examples. Those of all the examples are kept, if they are small enough."""

    def __init__(self, count: int, build: Callable[[np.ndarray], Iterator[Batch]], *, keep: bool = True) -> None:
        self.count, self._built, self._keep = count, build, keep

    def of(self, chosen: np.ndarray | None = None) -> Iterator[Batch]:
        if chosen is None and self._keep:
            return iter(self._all)
        return self._built(np.arange(self.count) if chosen is None else chosen)

    @cached_property
    def _all(self) -> list[Batch]:
        return list(self._built(np.arange(self.count)))


class _SelfLoops:
    def __matmul__(self, rows: Tensor) -> Tensor:
        return rows


@dataclass(frozen=True)
class _IsolatedInputs:
    features: FeatureRows
    parts: int

    def neighbours(self, weighting: Weighting, depth: int = 0) -> list[_SelfLoops]:
        return [_SelfLoops()] * self.parts

    @property
    def pyg(self) -> PygInputs:
        return PygInputs.isolated(self.features.dense())


def isolated(scaled: Scaled, parts: int, device: torch.device, most: int = MAX_ROWS) -> Batches:
    """Each example is one row, and its only neighbour is itself. No edge is ever given to this function."""

    def build(chosen: np.ndarray) -> Iterator[Batch]:
        for part in in_parts(chosen, most):
            inputs = _IsolatedInputs(FeatureRows(_rows_of(scaled, part), len(part), device), parts)
            yield _batch(inputs, device, part, np.arange(len(part)))

    return Batches(scaled.shape[0], build)


def by_entity(
    scaled: Scaled, entities: np.ndarray, parts: int, device: torch.device, most: int, stacks_on: torch.device | None
) -> Batches:
    """As `isolated`, but one entity's rows are clipped together. A step chooses entities, and not rows.

    `entities` numbers each row's from 0, and a batch has at most `most` of them.
    """
    sizes, in_order = np.bincount(entities), np.argsort(entities, kind="stable")
    starts, sizes = np.cumsum(sizes) - sizes, sizes.clip(max=MOST_ENTITY_ROWS)
    widths = _widths(sizes, stacks_on)

    def build(chosen: np.ndarray) -> Iterator[Batch]:
        for alike in _alike_in_size(chosen, widths):
            places = np.arange(widths[alike[0]])
            for part in in_parts(alike, min(most, _MOST_ENTITY_VALUES // (len(places) * scaled.shape[1]))):
                filled = places < sizes[part, None]
                rows = in_order[starts[part, None] + places * filled].ravel()
                inputs = _IsolatedInputs(FeatureRows(_rows_of(scaled, rows), len(part), device), parts)
                yield _batch(inputs, device, rows, np.arange(len(rows)), filled.astype(np.float32))

    return Batches(len(sizes), build)


def whole_graphs(graphs: Graph, scaled: Scaled, *, directed: bool, device: torch.device) -> Batches:
    """Each example is one of many small graphs, padded with lone nodes that its pooling leaves out."""
    graphs, all_sizes = replace(graphs, features=on_host(scaled)), graphs.sizes
    assert all_sizes is not None

    def build(chosen: np.ndarray) -> Iterator[Batch]:
        for part in _alike_in_size(chosen, all_sizes):
            members, sizes = graphs.members(part), all_sizes[part]
            filled = np.arange(sizes.max()) < sizes[:, None]
            rows, copied = np.flatnonzero(filled), np.cumsum(filled) - 1
            padded = Graph(members.features[copied], rows[members.edges])
            inputs: Any = GraphInputs(padded, scaling="none", directed=directed, centre=None, device=device)
            inputs.features = FeatureRows(scale(padded.features, "none"), len(part), device)
            inputs.pool = Pool.of(sizes, rows, filled.size, device)
            yield _batch(inputs, device, part, np.arange(len(part)))

    return Batches(len(all_sizes), build)


def in_parts(chosen: np.ndarray, most: int) -> Iterator[np.ndarray]:
    most = max(most, 1)
    return (chosen[start : start + most] for start in range(0, len(chosen), most))


def _batch(inputs: Any, device: torch.device, *arrays: np.ndarray) -> Batch:
    return Batch(inputs, *(torch.as_tensor(one, device=device) for one in arrays))


def _widths(sizes: np.ndarray, stacks_on: torch.device | None) -> np.ndarray:
    """The rows that each unit gets. Batches stack only if theirs are equal, so then they are rounded up."""
    if stacks_on is None:
        return sizes
    bits, least = (2, _LEAST_WIDTH_ON_A_GPU) if stacks_on.type == "cuda" else (1, 1)
    return 2 ** (bits * np.ceil(np.log2(sizes.clip(least)) / bits)).astype(np.int64)


def _alike_in_size(chosen: np.ndarray, all_sizes: np.ndarray) -> Iterator[np.ndarray]:
    chosen = chosen[np.argsort(-all_sizes[chosen], kind="stable")]
    while len(chosen):
        sizes = all_sizes[chosen[:MAX_ROWS]]
        alike = max(np.count_nonzero(sizes * _SIZE_RATIO >= sizes[0]), _SMALL_BATCH_ROWS // sizes[0])
        part, chosen = np.split(chosen, [max(1, min(alike, MAX_ROWS // sizes[0]))])
        yield part


class Neighbourhoods(Batches):
    """Each example has its own copy of every node within `hops` of it, with the whole graph's edge weights."""

    #: Past this many feature values, batches are built again for each step and not kept.
    KEPT_VALUES = 30_000_000

    def __init__(
        self, whole: GraphInputs, scaled: Scaled, nodes: np.ndarray, hops: int, stacks_on: torch.device | None
    ) -> None:
        self.whole, self.scaled, self.nodes, self._hops = whole, scaled, nodes, hops
        self._step = sparse.csr_array(whole.adjacency.host + sparse.eye_array(whole.graph.num_nodes), dtype=bool)
        sizes = [np.diff(self.fields(part)[1].indptr) for part in in_parts(nodes, _SMALL_BATCH_ROWS)]
        self._sizes = _widths(np.concatenate([np.empty(0, np.int64), *sizes]), stacks_on)
        values = scaled.numel() if isinstance(scaled, Tensor) else scaled.nnz
        values_per_row = values / max(scaled.shape[0], 1) + self._sizes.mean(dtype=float) if len(nodes) else 0
        super().__init__(len(nodes), self._build, keep=self._sizes.sum() * values_per_row <= self.KEPT_VALUES)

    def fields(self, roots: np.ndarray) -> tuple[sparse.csr_array, sparse.csr_array]:
        """For each root, the nodes whose neighbours it needs, and all the nodes that it needs."""
        shape = (len(roots), self._step.shape[0])
        inner = outer = sparse.csr_array((np.ones(len(roots), bool), (np.arange(len(roots)), roots)), shape)
        for _ in range(self._hops):
            inner, outer = outer, outer @ self._step
        return inner.sorted_indices(), outer.sorted_indices()

    def _build(self, chosen: np.ndarray) -> Iterator[Batch]:
        for part in _alike_in_size(chosen, self._sizes):
            inputs = _CopiedInputs(self, self.nodes[part], self._sizes[part[0]])
            yield _batch(inputs, self.whole.device, part, inputs.roots)


class _CopiedInputs:
    def __init__(self, source: Neighbourhoods, roots: np.ndarray, width: int) -> None:
        self._whole = source.whole
        inner, outer = source.fields(roots)
        self._num_nodes = outer.shape[1]
        owners, nodes = (index.astype(np.int64) for index in outer.tocoo().coords)
        self._keys = owners * self._num_nodes + nodes
        self._rows = owners * width + np.arange(len(nodes)) - outer.indptr[owners]
        # The padding repeats the root. It has no edges, so its gradient is zero.
        self._copied = np.repeat(roots, width)
        self._copied[self._rows] = nodes
        self._inner = inner.tocoo().coords
        self._neighbours: dict[Weighting, list[SparseMatrix]] = {}
        self.roots = self._row_of(np.arange(len(roots)), roots)
        self.features = FeatureRows(_rows_of(source.scaled, self._copied), len(roots), self._whole.device)

    def neighbours(self, weighting: Weighting, depth: int = 0) -> list[SparseMatrix]:
        if weighting not in self._neighbours:
            self._neighbours[weighting] = list(map(self._copy_of, self._whole.neighbours(weighting)))
        return self._neighbours[weighting]

    @cached_property
    def undirected_mean(self) -> SparseMatrix:
        return self._copy_of(self._whole.undirected_mean)

    @cached_property
    def structure(self) -> Tensor:
        return self._whole.structure[self._copied]

    @cached_property
    def bands(self) -> Tensor:
        return self._whole.bands[self._copied]

    def _row_of(self, owners: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        return self._rows[np.searchsorted(self._keys, owners.astype(np.int64) * self._num_nodes + nodes)]

    def _copy_of(self, matrix: SparseMatrix) -> SparseMatrix:
        owners, nodes = self._inner
        needed = matrix.host[nodes].tocoo()
        positions = self._row_of(owners, nodes)[needed.row], self._row_of(owners[needed.row], needed.col)
        return SparseMatrix(sparse.csr_array((needed.data, positions), (len(self._copied),) * 2), self._whole.device)
