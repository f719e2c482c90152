"""Trees in growth, as the one flat vector that the server sends. Each is a full binary tree, numbered from its root."""

from typing import TYPE_CHECKING, Any

import numpy as np

from fedatlas.models.forest import Forest

if TYPE_CHECKING:
    from fedatlas.tasks.base import Task

#: An input is cut into this many bins. A node whose threshold is the last bin sends every row to the left.
BINS = 256
_OF_A_TREE = ("features", "thresholds", "leaves")


class Boosting:
    """Its arrays are views of `values`. A leaf has a value for each of the last `logits` outputs. The rest are 0."""

    def __init__(
        self, task: "Task[Any]", inputs: int, classes: int, trees: int, depth: int, values: np.ndarray | None = None
    ) -> None:
        self.task, self.classes, self.depth, self.logits = (
            task,
            classes,
            depth,
            1 if task.is_binary(classes) else classes,
        )
        nodes = (trees, 2**depth - 1)
        shapes = [(2,), (self.logits,), (inputs, BINS - 1), nodes, nodes, (trees, 2**depth, self.logits)]
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes])
        self.values = np.zeros(ends[-1], np.float32) if values is None else values
        if self.values.shape != (ends[-1],):
            raise ValueError("the trees do not fit this job")
        parts = map(np.reshape, np.split(self.values, ends[:-1]), shapes)
        self._counts, self.baseline, self.edges, self.features, self.thresholds, self.leaves = parts

    @property
    def step(self) -> int:
        """How many sums have gone into it."""
        return int(self._counts[0])

    @property
    def finished(self) -> int:
        """The first so many trees have their leaves."""
        return int(self._counts[1])

    def advance(self, finished: int) -> None:
        self._counts[:] = self.step + 1, finished

    def take_back(self, steps: int, kept: int) -> None:
        """Go to an earlier round of a growth that began with `kept` trees and finishes one a round."""
        steps = max(steps, 0)
        self._counts[:] = self.step - steps, max(self.finished - steps, kept)

    def start_with(self, earlier: "Boosting") -> None:
        """Take over the bins and the trees of an earlier run. A tree that it did not finish has leaves of 0."""
        count = len(earlier.leaves)
        self.baseline[:], self.edges[:], self._counts[:] = earlier.baseline, earlier.edges, (0, count)
        for name in _OF_A_TREE:
            getattr(self, name)[:count] = getattr(earlier, name)

    def binned(self, inputs: np.ndarray) -> np.ndarray:
        """(inputs, rows)"""
        bins = np.empty(inputs.shape[::-1], np.uint8)
        for index, edges in enumerate(self.edges):
            bins[index] = np.searchsorted(edges, inputs[:, index])
        return bins

    def places(self, bins: np.ndarray, tree: int, level: int) -> np.ndarray:
        """Each row's node, counted from the left of its level."""
        features, rows = self.features[tree].astype(np.intp) * bins.shape[1], np.arange(bins.shape[1])
        nodes = np.zeros(len(rows), np.intp)
        for _ in range(level):
            nodes = 2 * nodes + 1 + (bins.take(features[nodes] + rows) > self.thresholds[tree][nodes])
        return nodes - (2**level - 1)

    def probabilities(self, margins: np.ndarray) -> np.ndarray:
        """The task's outputs, (rows, classes), from the sums of the rows' leaves, (rows, logits)."""
        return self.task.of_trees(np.pad(margins + self.baseline, ((0, 0), (self.classes - self.logits, 0))))

    def forest(self, columns: np.ndarray) -> Forest:
        """`columns` says where each of its inputs is among those that the forest will be given."""
        trees, size, inner = self.finished * self.logits, 2 ** (self.depth + 1) - 1, 2**self.depth - 1
        features = self.features[: self.finished].astype(np.intp)
        limits = np.pad(self.edges, ((0, 0), (0, 1)), constant_values=np.inf)
        thresholds = limits[features, self.thresholds[: self.finished].astype(np.intp)]
        leaves = self.leaves[: self.finished].transpose(0, 2, 1).reshape(trees, inner + 1)

        def with_leaves(of_nodes: np.ndarray) -> np.ndarray:
            return np.pad(np.repeat(of_nodes, self.logits, axis=0), ((0, 0), (0, inner + 1))).ravel()

        own, roots = np.arange(size)[:, None], size * np.arange(trees)
        children = np.where(own < inner, 2 * own + [1, 2], own)
        first = self.classes - self.logits
        return Forest(
            baseline=np.pad(self.baseline.astype(np.float64), (first, 0)),
            roots=roots,
            classes=np.tile(np.arange(first, self.classes), self.finished),
            features=with_leaves(columns[features]),
            thresholds=with_leaves(thresholds).astype(np.float64),
            children=(children + roots[:, None, None]).reshape(-1, 2),
            values=np.pad(leaves, ((0, 0), (inner, 0))).ravel().astype(np.float64),
        )


class BinnedRows:
    """A site's rows under the trees so far. It adds only the trees that are new since it last looked."""

    def __init__(self, inputs: np.ndarray, labels: np.ndarray) -> None:
        self.inputs, self.labels = inputs, labels
        self._seen: Boosting | None = None
        self._known = 0

    def follow(self, trees: Boosting) -> np.ndarray:
        """The task's outputs for each row."""
        seen = self._seen
        if seen is None or not np.array_equal(seen.edges, trees.edges):
            self.bins, seen = trees.binned(self.inputs), None
        known = self._known if seen and _start_alike(seen, trees, self._known) else 0
        if not known:
            self._margins = np.zeros((len(self.labels), trees.logits))
        for tree in range(known, trees.finished):
            self._margins += trees.leaves[tree][trees.places(self.bins, tree, trees.depth)]
        self._seen, self._known = trees, trees.finished
        return trees.probabilities(self._margins)

    def derivatives(self, trees: Boosting) -> np.ndarray:
        """(2, logits, rows): the first and second derivative of each row's loss."""
        both = trees.task.derivatives(self.follow(trees), self.labels)
        return np.stack([one.T[-trees.logits :] for one in both])


def _start_alike(earlier: Boosting, later: Boosting, count: int) -> bool:
    return count <= later.finished and all(
        np.array_equal(getattr(earlier, name)[:count], getattr(later, name)[:count]) for name in _OF_A_TREE
    )
