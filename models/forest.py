"""Boosted trees as plain arrays, and the neighbour aggregates that they read."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse, special

from fedatlas.data.arrays import dense
from fedatlas.data.graph import Features, Graph, simple_adjacency
from fedatlas.settings.dataset import DataSpec

_ROWS_AT_ONCE = 32_768
_FEW_ROWS = 128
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
        logits = np.tile(self.baseline[:, None], len(blocks[0]))
        if logits.shape[1] <= _FEW_ROWS:
            np.add.at(logits, self.classes, self.values[self._leaves(np.hstack(blocks).astype(np.float32))])
            return logits.T
        columns = [column for block in blocks for column in block.T]
        for start in range(0, logits.shape[1], _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            read = cache(lambda feature, rows=rows: np.ascontiguousarray(columns[feature][rows], np.float32))
            for root, label in zip(self.roots.tolist(), self.classes.tolist(), strict=True):
                leaves: list[int] = []
                reached = _leaf_numbers(root, self._splits, read, leaves)
                logits[label, rows] += self.values[leaves].take(reached)
        return logits.T

    def _leaves(self, inputs: np.ndarray) -> np.ndarray:
        """(trees, rows). A few rows go down all trees at once, which spares a step for each node."""
        nodes, rows = np.repeat(self.roots[:, None], len(inputs), axis=1), np.arange(len(inputs))
        while (inner := self._is_inner[nodes]).any():
            above = inputs[rows, self.features[nodes] * inner] > self.thresholds[nodes]
            nodes = np.where(inner, self.children[nodes, above.view(np.uint8)], nodes)
        return nodes

    @cached_property
    def _splits(self) -> list[Any]:
        # The inputs are float32. The largest such number up to a threshold parts them as the threshold does.
        limits = self.thresholds.astype(np.float32)
        limits = np.where(limits > self.thresholds, np.nextafter(limits, -np.inf), limits)
        return list(zip(self.features.tolist(), limits, self.children.tolist(), strict=True))

    @cached_property
    def _is_inner(self) -> np.ndarray:
        return self.children.min(axis=1) > np.arange(len(self.children))


def _leaf_numbers(node: int, splits: list[Any], read: Callable[[int], np.ndarray], leaves: list[int]) -> Any:
    """Each row's place in `leaves`. Every split is tried on every row: with bytes, that beats following each row."""
    feature, limit, (left, right) = splits[node]
    if min(left, right) <= node:  # a child comes after its parent, so no file can make this loop
        leaves.append(node)
        return np.uint8(len(leaves) - 1)
    below, above = _leaf_numbers(left, splits, read, leaves), _leaf_numbers(right, splits, read, leaves)
    return below + (read(feature) > limit).view(np.uint8) * (above - below)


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
    aggregates = np.empty((len(nodes), width * (3 + directed)), np.float32)
    for start, (weights, values) in zip(itertools.count(0, width), _sources(graph, directed=directed)):
        for first in range(0, len(nodes), _NODES_AT_ONCE):
            rows = slice(first, first + _NODES_AT_ONCE)
            block = values[nodes[rows]] if weights is None else weights[nodes[rows]] @ values
            aggregates[rows, start : start + width] = dense(block)
    return aggregates


def _sources(graph: Graph, *, directed: bool) -> Iterator[tuple[sparse.csr_array | None, Features]]:
    """Each block's averaging matrix and what it averages, built in turn to spare a large graph's memory."""
    yield None, graph.features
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
