"""Boosted trees as plain arrays, and the neighbour aggregates that they read."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse, special

from fedatlas_core.data.graph import Graph, simple_adjacency
from fedatlas_core.data.storage import dense

_ROWS_AT_ONCE = 2048


@dataclass(frozen=True, eq=False)
class Forest:
    """The nodes of all trees lie end to end. A leaf is its own child."""

    baseline: np.ndarray  # a logit for each class
    roots: np.ndarray  # a node for each tree
    classes: np.ndarray  # for each tree, the class whose logit it adds to
    features: np.ndarray
    thresholds: np.ndarray
    children: np.ndarray  # (nodes, 2): at or below the threshold, then above it
    values: np.ndarray

    def only(self, trees: slice) -> Self:
        return replace(self, roots=self.roots[trees], classes=self.classes[trees])

    def probabilities(self, inputs: np.ndarray) -> np.ndarray:
        return np.asarray(special.softmax(self.logits(inputs), axis=1))

    def logits(self, inputs: np.ndarray) -> np.ndarray:
        logits = np.tile(self.baseline, (len(inputs), 1))
        for start in range(0, len(inputs), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            values = self.values[self._leaves(inputs[rows])]
            for label in np.unique(self.classes):
                logits[rows, label] += values[:, self.classes == label].sum(axis=1)
        return logits

    def _leaves(self, inputs: np.ndarray) -> np.ndarray:
        nodes = np.tile(self.roots, (len(inputs), 1))
        for _ in self.values:  # no path is longer, whatever a file holds
            above = np.take_along_axis(inputs, self.features[nodes], axis=1) > self.thresholds[nodes]
            nodes, before = self.children[nodes, above.astype(np.intp)], nodes
            if np.array_equal(nodes, before):
                break
        return nodes


def neighbour_aggregates(graph: Graph, nodes: np.ndarray, *, directed: bool) -> np.ndarray:
    """Each node's inputs, their mean over its neighbours (payers and payees apart), and their mean two hops out."""
    around = _averaging(simple_adjacency(graph.edges, graph.num_nodes))
    sides = [around]
    if directed:
        incoming = simple_adjacency(graph.edges, graph.num_nodes, symmetric=False)
        sides = [_averaging(incoming), _averaging(incoming.T.tocsr())]
    features = graph.features
    blocks = [features[nodes], *(side[nodes] @ features for side in sides), around[nodes] @ (around @ features)]
    return np.hstack([dense(block) for block in blocks], dtype=np.float32)


def _averaging(adjacency: sparse.csr_array) -> sparse.csr_array:
    counts = np.diff(adjacency.indptr)
    adjacency.data /= np.repeat(counts, counts)
    return adjacency
