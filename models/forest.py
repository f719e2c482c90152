"""Boosted trees as plain arrays, and the neighbour aggregates that they read."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse, special

from fedatlas.data.arrays import dense
from fedatlas.data.graph import Features, Graph, simple_adjacency
from fedatlas.settings.dataset import DataSpec

#: A level's nodes times its rows, so that it stays in the processor's cache.
_VALUES_AT_ONCE, _FEWEST_ROWS = 2**19, 256
_MOST_LEAVES = 256
_NODES_AT_ONCE = 65_536


@dataclass(frozen=True, eq=False)
class Forest:
    """The nodes of all trees lie end to end. A leaf is its own child, and a tree has at most 256."""

    baseline: np.ndarray  # a logit for each class
    roots: np.ndarray  # a node for each tree
    classes: np.ndarray  # for each tree, the class whose logit it adds to
    features: np.ndarray
    thresholds: np.ndarray
    children: np.ndarray  # (nodes, 2): at or below the threshold, then above it
    values: np.ndarray

    def only(self, trees: slice) -> Self:
        return replace(self, roots=self.roots[trees], classes=self.classes[trees])

    def probabilities(self, *blocks: np.ndarray) -> np.ndarray:
        return np.asarray(special.softmax(self.logits(*blocks), axis=1))

    def logits(self, *blocks: np.ndarray) -> np.ndarray:
        """The inputs are these blocks of columns, side by side."""
        (levels, used, leaves), logits = self._plan, np.tile(self.baseline[:, None], len(blocks[0]))
        firsts = np.arange(0, leaves.size, _MOST_LEAVES)[:, None]
        ends = np.cumsum([block.shape[1] for block in blocks])
        of_blocks = np.split(used, used.searchsorted(ends[:-1]))
        read = [(block, own - end + block.shape[1]) for block, own, end in zip(blocks, of_blocks, ends, strict=True)]
        step = max(_VALUES_AT_ONCE // max([1, len(used), *(len(level.numbers) for level in levels)]), _FEWEST_ROWS)
        for start in range(0, logits.shape[1], step):
            columns = np.vstack([block[start : start + step].T[own] for block, own in read], dtype=np.float32)
            reached = _leaf_numbers(levels, columns)
            logits[:, start : start + step] += self._adding @ leaves.take(reached + firsts)
        return logits.T

    @cached_property
    def _adding(self) -> sparse.csr_array:
        """(classes, trees). Unlike a NumPy sum, it adds in the same order for one row as for many."""
        return sparse.csr_array(self.classes == np.arange(len(self.baseline))[:, None], dtype=np.float64)

    @cached_property
    def _plan(self) -> tuple[list["_Level"], np.ndarray, np.ndarray]:
        """The levels from the roots down, the inputs that they read, and each tree's values by its leaves' numbers."""
        # A child comes after its parent, so no file can make this loop.
        is_inner = self.children.min(axis=1) > np.arange(len(self.children))
        # The inputs are float32. The largest such number up to a threshold parts them as the threshold does.
        limits = self.thresholds.astype(np.float32)
        limits = np.where(limits > self.thresholds, np.nextafter(limits, -np.inf), limits)
        used, levels, nodes = np.unique(self.features[is_inner]), [], self.roots
        trees, leaves = np.arange(len(nodes)), np.zeros((len(nodes), _MOST_LEAVES))
        counts = np.zeros(len(nodes), np.intp)
        while 0 < len(nodes) <= leaves.size:
            inner, ended = np.flatnonzero(is_inner[nodes]), np.flatnonzero(~is_inner[nodes])
            owners, splits, numbers = trees[ended], nodes[inner], np.zeros((len(nodes), 1), np.uint8)
            numbers[ended, 0] = places = counts[owners] + np.arange(len(owners)) - owners.searchsorted(owners)
            leaves[owners, places] = self.values[nodes[ended]]
            counts += np.bincount(owners, minlength=len(counts))
            levels.append(_Level(numbers, inner, used.searchsorted(self.features[splits]), limits[splits, None]))
            nodes, trees = self.children[splits].ravel(), trees[inner].repeat(2)
        return levels, used, leaves


class _Level(NamedTuple):
    """The nodes of all trees at one depth. The next level has the two children of each inner one, in order."""

    #: A column with each leaf's number in its tree.
    numbers: np.ndarray
    inner: np.ndarray
    inputs: np.ndarray
    limits: np.ndarray


def _leaf_numbers(levels: list[_Level], columns: np.ndarray) -> np.ndarray:
    """(trees, rows). Every split is tried on every row: with bytes, that beats following each row."""
    reached = np.empty((0, columns.shape[1]), np.uint8)
    for numbers, inner, inputs, limits in reversed(levels):
        below, above = reached[::2], reached[1::2]
        reached = numbers.repeat(columns.shape[1], axis=1)
        reached[inner] = below + (columns.take(inputs, axis=0) > limits).view(np.uint8) * (above - below)
    return reached


def tree_inputs(graph: Graph, nodes: np.ndarray, spec: DataSpec) -> np.ndarray:
    if spec.has_edges and graph.sizes is None:
        return neighbour_aggregates(graph, nodes, directed=spec.directed)
    return dense(own_inputs(graph, nodes))


def own_inputs(graph: Graph, nodes: np.ndarray) -> Features:
    """One row for each example, with nothing of its neighbours."""
    if graph.sizes is not None:
        return pooled_inputs(graph)[nodes]
    every_row = len(nodes) == graph.num_nodes and (np.diff(nodes) == 1).all()
    return graph.features if every_row else graph.features[nodes]


def pooled_inputs(graphs: Graph) -> np.ndarray:
    """For each small graph: its size, its nodes' total, mean and greatest inputs, and what neighbours share."""
    sizes, own = np.asarray(graphs.sizes)[:, None], dense(graphs.features)
    if not len(sizes):
        return np.empty((0, 1 + 4 * own.shape[1]), np.float32)
    starts, alike = np.cumsum(sizes) - sizes[:, 0], own * (simple_adjacency(graphs.edges, len(own)) @ own)
    totals, most, pairs = np.add.reduceat(own, starts), np.maximum.reduceat(own, starts), np.add.reduceat(alike, starts)
    return np.hstack([sizes, totals, totals / sizes, most, pairs], dtype=np.float32)


def input_count(spec: DataSpec) -> int:
    return spec.num_features * (3 + spec.directed if spec.has_edges else 1)


def neighbour_aggregates(graph: Graph, nodes: np.ndarray, *, directed: bool) -> np.ndarray:
    """Each node's inputs, their mean over its neighbours (payers and payees apart), and their mean two hops out."""
    width = graph.features.shape[1]
    aggregates = np.zeros((len(nodes), width * (3 + directed)), np.float32)
    for start, (weights, values) in zip(itertools.count(0, width), _sources(graph, directed=directed)):
        for first in range(0, len(nodes), _NODES_AT_ONCE):
            rows = slice(first, first + _NODES_AT_ONCE)
            block = values[nodes[rows]] if weights is None else weights[nodes[rows]] @ values
            aggregates[rows, start : start + width] = dense(block)
    return aggregates


def _sources(graph: Graph, *, directed: bool) -> Iterator[tuple[sparse.csr_array | None, Features]]:
    """Each block's averaging matrix and what it averages, built in turn to spare a large graph's memory."""
    yield None, graph.features
    if not graph.edges.size:
        return
    if directed:
        for edges in (graph.edges, graph.edges[::-1]):
            yield _averaging(simple_adjacency(edges, graph.num_nodes, symmetric=False)), graph.features
    around = _averaging(simple_adjacency(graph.edges, graph.num_nodes, symmetric=not graph.one_way))
    if not directed:
        yield around, graph.features
    yield around, around @ graph.features


def _averaging(adjacency: sparse.csr_array) -> sparse.csr_array:
    counts = np.diff(adjacency.indptr)
    adjacency.data /= np.repeat(counts, counts)
    return adjacency
