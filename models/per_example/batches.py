"""Batches in which no example can touch another: each has rows of its own, and no edge joins two examples' rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from fedatlas.data.graph import Features, Graph
from fedatlas.features.ranges import rows_in_ranges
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
#: The rows of a tile, in a stack on a GPU.
TILE = 16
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
    #: Unless each tile has one example that counts: (tiles, examples of each), with 0 for padding.
    members: Tensor | None = None
    #: How many tiles of rows each unit has, one after the other. None if each has one.
    spans: Tensor | None = None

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

    def build(chosen: np.ndarray) -> Iterator[Batch]:
        for tiles in _tiled(chosen, sizes, stacks_on, most, _MOST_ENTITY_VALUES // scaled.shape[1]):
            own = starts[tiles.units]
            rows = in_order[rows_in_ranges(own, own + sizes[tiles.units])][tiles.copied]
            inputs = _IsolatedInputs(FeatureRows(_rows_of(scaled, rows), len(tiles.filled), device), parts)
            yield _batch(inputs, device, rows, np.arange(len(rows)), tiles.filled.astype(np.float32), tiles.spans)

    return Batches(len(sizes), build)


def whole_graphs(
    graphs: Graph, scaled: Scaled, *, directed: bool, device: torch.device, stacks_on: torch.device | None = None
) -> Batches:
    """Each example is one of many small graphs. It is pooled into the row of its first tile, without the padding."""
    graphs, all_sizes = replace(graphs, features=on_host(scaled)), graphs.sizes
    assert all_sizes is not None

    def build(chosen: np.ndarray) -> Iterator[Batch]:
        for tiles in _tiled(chosen, all_sizes, stacks_on):
            members, rows = graphs.members(tiles.units), np.flatnonzero(tiles.filled)
            padded = Graph(members.features[tiles.copied], rows[members.edges])
            inputs: Any = GraphInputs(padded, scaling="none", directed=directed, centre=None, device=device)
            inputs.features = FeatureRows(scale(padded.features, "none"), len(tiles.filled), device)
            sizes = np.zeros(len(tiles.filled), np.int64)
            sizes[tiles.firsts] = all_sizes[tiles.units]
            inputs.pool = Pool.of(sizes, rows, tiles.filled.size, device)
            yield tiles.batch(inputs, device, tiles.firsts)

    return Batches(len(all_sizes), build)


def in_parts(chosen: np.ndarray, most: int) -> Iterator[np.ndarray]:
    most = max(most, 1)
    return (chosen[start : start + most] for start in range(0, len(chosen), most))


def _batch(inputs: Any, device: torch.device, *arrays: np.ndarray | None) -> Batch:
    tensors: list[Any] = [one if one is None else torch.as_tensor(one, device=device) for one in arrays]
    return Batch(inputs, *tensors)


class _Tiles(NamedTuple):
    """The rows of a batch's units, in tiles of one width. No tile has rows of two units."""

    units: np.ndarray
    #: (tiles, width): which rows are not padding.
    filled: np.ndarray
    #: Each unit's first tile, and how many it has if that can be more than one.
    firsts: np.ndarray
    spans: np.ndarray | None

    @property
    def copied(self) -> np.ndarray:
        """Each row's place among the units' own rows, end to end. The padding repeats its unit's last."""
        return np.cumsum(self.filled) - 1

    def batch(self, inputs: Any, device: torch.device, roots: np.ndarray) -> Batch:
        """For units of one example each. A loss may use a weight, so each tile gets a root, and the first counts."""
        if self.spans is None:
            return _batch(inputs, device, self.units, roots)
        members = np.zeros((len(self.filled), 1), np.float32)
        members[self.firsts] = 1
        return _batch(inputs, device, self.units.repeat(self.spans), roots.repeat(self.spans), members, self.spans)


def _tiled(
    chosen: np.ndarray,
    all_sizes: np.ndarray,
    stacks_on: torch.device | None,
    most: int = MAX_ROWS,
    rows: int = MAX_ROWS,
) -> Iterator[_Tiles]:
    """Yield batches of up to `most` units and so many `rows`, the largest units first.

    On a CPU a tile is a unit, so a batch has units of like size. Batches stack only if their widths are equal, so then
    those are powers of two. On a GPU another pass costs more than arithmetic, so all of a stack's tiles have one width.
    """
    chosen, rows = chosen[np.argsort(-all_sizes[chosen], kind="stable")], min(rows, MAX_ROWS)
    is_cut = stacks_on is not None and stacks_on.type == "cuda"
    while len(chosen):
        sizes = all_sizes[chosen[:most]].clip(1)
        widths = sizes if stacks_on is None else 2 ** np.ceil(np.log2(sizes)).astype(np.int64)
        width = TILE if is_cut else widths[0]
        alike = len(sizes) if is_cut else max((widths * _SIZE_RATIO >= width).sum(), _SMALL_BATCH_ROWS // width)
        spans = -(-sizes[:alike] // width)
        spans = spans[: max(1, (width * spans.cumsum() <= rows).sum())]
        (units, chosen), firsts = np.split(chosen, [len(spans)]), spans.cumsum() - spans
        ends = np.repeat(width * firsts + all_sizes[units], spans)[:, None]
        yield _Tiles(units, np.arange(width * spans.sum()).reshape(-1, width) < ends, firsts, spans if is_cut else None)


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
        self._sizes, self._stacks_on = np.concatenate([np.empty(0, np.int64), *sizes]), stacks_on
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
        for tiles in _tiled(chosen, self._sizes, self._stacks_on):
            inputs = _CopiedInputs(self, self.nodes[tiles.units], tiles)
            yield tiles.batch(inputs, self.whole.device, inputs.roots)


class _CopiedInputs:
    def __init__(self, source: Neighbourhoods, roots: np.ndarray, tiles: _Tiles) -> None:
        self._whole = source.whole
        inner, outer = source.fields(roots)
        self._num_nodes = outer.shape[1]
        owners, nodes = (index.astype(np.int64) for index in outer.tocoo().coords)
        self._keys = owners * self._num_nodes + nodes
        # The padding has no edges, so its gradient is zero.
        self._rows, self._copied = np.flatnonzero(tiles.filled), nodes[tiles.copied]
        self._inner = inner.tocoo().coords
        self._neighbours: dict[Weighting, list[SparseMatrix]] = {}
        self.roots = self._row_of(np.arange(len(roots)), roots)
        self.features = FeatureRows(_rows_of(source.scaled, self._copied), len(tiles.filled), self._whole.device)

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
