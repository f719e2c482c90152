"""Greedy trees from summed histograms.

A level of a tree needs an exchange, so the trees are staggered: each round starts one, deepens those in growth, and
finishes one. A tree's upper splits rest on gradients that are a few rounds old, and its leaves on fresh ones.
"""

import numpy as np

from fedatlas.data.labels import strata
from fedatlas.models.trees.boosting import BINS, BinnedRows, Boosting
from fedatlas.models.trees.grower import Grower, tally

#: A tree looks at half the inputs, within these limits.
_FEWEST_COLUMNS, _MOST_COLUMNS = 8, 40
#: A tree merges this many bins into one. Each tree merges them differently, so that the forest keeps their detail.
_MERGED = 8
_SLOTS = BINS // _MERGED + 1
#: The first round counts values on a fixed scale, logarithmic from the first of these to the second, to find the bins.
_SMALLEST, _LARGEST = 1e-3, 1e9
_SKETCH_CELLS, _SKETCH_LEVELS = 2**18, (256, 4096)
#: A round takes at least about so many of a site's rows, and this share of them.
_FEWEST_ROWS, _ROW_SHARE = 8192, 0.125


class HistogramGrower(Grower):
    def trees(self, values: np.ndarray | None = None) -> Boosting:
        shape = self.settings.forest_shape(self.rounds, private=False)
        trees = Boosting(self.task, self.inputs, self.classes, *shape, values)
        if values is None:
            trees.baseline[:] = 1  # of no effect, but a masked retry needs a value that it can nudge
        return trees

    def size(self, trees: Boosting) -> int:
        if self.is_opening(trees):
            return self.task.tally_size(self.classes) + self.inputs * (len(self._scale()) + 1)
        return sum(2 * trees.logits * 2**level * self._width * _SLOTS for _, level in self._growing(trees))

    def sums(self, trees: Boosting, rows: BinnedRows) -> np.ndarray:
        if self.is_opening(trees):
            return self._sketch(rows)
        derivatives = rows.derivatives(trees)
        # Rows that the trees already get right are drawn seldom, and then count for those that were not.
        errors = np.abs(derivatives).max(axis=0).sum(axis=0) + 1e-12
        wanted = max(_FEWEST_ROWS, _ROW_SHARE * len(errors))
        chances = np.minimum(errors * wanted / errors.sum() + (len(errors) <= wanted), 1)
        drawn = np.flatnonzero(self.random("rows", trees.step).random(len(errors)) < chances)
        bins, derivatives = rows.bins.take(drawn, axis=1), derivatives[:, :, drawn] / chances[drawn]
        parts = [np.empty(0)]
        for tree, level in self._growing(trees):
            columns, shifts = self._view(tree)
            slots = (bins[columns] + shifts[:, None]) // _MERGED + _SLOTS * np.arange(self._width)[:, None]
            cells = slots + self._width * _SLOTS * trees.places(bins, tree, level)
            parts.append(tally(cells, 2**level * self._width * _SLOTS, derivatives).ravel())
        return np.concatenate(parts)

    def grow(self, trees: Boosting, sums: np.ndarray) -> None:
        finished = trees.finished
        if self.is_opening(trees):
            self._place_bins(trees, sums)
        for tree, level in self._growing(trees):
            own, sums = np.split(sums, [2 * trees.logits * 2**level * self._width * _SLOTS])
            left, right = self._split(trees, tree, level, own.reshape(2, trees.logits, 2**level, self._width, _SLOTS))
            if level == trees.depth - 1:
                first, second = np.stack([left, right], axis=-1).reshape(2, trees.logits, -1)
                trees.leaves[tree], finished = self.leaf_values(first, second, self.settings.l2).T, tree + 1
        trees.advance(finished)

    def _split(self, trees: Boosting, tree: int, level: int, histograms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Split each node of the level where it gains most. Gives the sums to the left and to the right."""
        left = histograms.cumsum(axis=-1)
        right = left[..., -1:] - left
        left, right = (side.reshape(2, trees.logits, 2**level, -1) for side in (left, right))
        merits = sum((side[0] ** 2 / (side[1].clip(0) + self.settings.l2)).sum(axis=0) for side in (left, right))
        best, nodes = np.argmax(merits, axis=1), np.arange(2**level)
        (column, slot), (columns, shifts) = np.divmod(best, _SLOTS), self._view(tree)
        trees.features[tree, 2**level - 1 + nodes] = columns[column]
        trees.thresholds[tree, 2**level - 1 + nodes] = np.minimum((slot + 1) * _MERGED - 1 - shifts[column], BINS - 1)
        return left[:, :, nodes, best], right[:, :, nodes, best]

    def _growing(self, trees: Boosting) -> list[tuple[int, int]]:
        """Each tree in growth, and the level that is split next."""
        kept = self.settings.kept_trees
        levels = ((kept + trees.step - self.settings.opening_rounds - level, level) for level in range(trees.depth))
        return [(tree, level) for tree, level in levels if kept <= tree < len(trees.leaves)]

    @property
    def _width(self) -> int:
        return min(self.inputs, max(_FEWEST_COLUMNS, min(self.inputs // 2, _MOST_COLUMNS)))

    def _view(self, tree: int) -> tuple[np.ndarray, np.ndarray]:
        """The inputs that a tree looks at, and by how much it shifts the bins of each before it merges them."""
        rng = self.random("view", tree)
        return rng.permutation(self.inputs)[: self._width], rng.integers(_MERGED, size=self._width)

    def _scale(self) -> np.ndarray:
        reach, levels = np.arcsinh(_LARGEST / _SMALLEST), int(np.clip(_SKETCH_CELLS // self.inputs, *_SKETCH_LEVELS))
        return (_SMALLEST * np.sinh(np.linspace(-reach, reach, levels - 1))).astype(np.float32)

    def _sketch(self, rows: BinnedRows) -> np.ndarray:
        """Each class weighs the same, so that the values of a rare one get their share of the bins."""
        classes, scale = strata(rows.labels), self._scale()
        cells, values = self.task.tally(rows.labels, self.classes)
        totals = np.bincount(cells.ravel(), values.ravel(), self.task.tally_size(self.classes))
        weights = len(classes) / np.bincount(classes)[classes]
        sketches = [np.bincount(np.searchsorted(scale, column), weights, len(scale) + 1) for column in rows.inputs.T]
        return np.concatenate([totals, *sketches])

    def _place_bins(self, trees: Boosting, sums: np.ndarray) -> None:
        totals, sketches = np.split(sums, [self.task.tally_size(self.classes)])
        trees.baseline[:] = self.task.baseline(totals)[-trees.logits :]
        scale, shares = self._scale(), np.arange(1, BINS) / BINS
        for edges, sketch in zip(trees.edges, sketches.reshape(self.inputs, -1).clip(0), strict=True):
            reached = sketch.cumsum()
            edges[:] = scale[np.searchsorted(reached, shares * reached[-1]).clip(max=len(scale) - 1)]
