"""Trees for differential privacy, after Maddock et al. (2022): random splits on public bins, and Newton leaves.

No split depends on the data, so a row is in one sum for each tree, where a histogram would put it in dozens.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from fedatlas.models.trees.boosting import BINS, BinnedRows, Boosting
from fedatlas.models.trees.grower import Grower
from fedatlas.models.trees.settings import TREES_A_ROUND, TreesSettings
from fedatlas.privacy.contributions import ANY_DIRECTION, RIGHT_ANGLE, Contributions

if TYPE_CHECKING:
    from fedatlas.tasks.base import Task

#: A leaf is held back by this many standard deviations of its noise.
_CAUTION = 2.0
#: The inputs are scaled to lie around 0 and within this, and the bins are finest around 0.
_REACH, _FINEST = 6.0, 0.5


class RandomGrower(Grower):
    """The mechanism cuts what one unit adds to a round's sums to 1, in L2 norm."""

    def __init__(
        self,
        settings: TreesSettings,
        task: "Task[Any]",
        inputs: int,
        classes: int,
        rounds: int,
        seed: int,
        noise: float,
        *,
        by_row: bool = True,
    ) -> None:
        """`noise` is the standard deviation of a group's sums at a sensitivity of 1. `by_row`: a unit is one row."""
        super().__init__(settings, task, inputs, classes, rounds, seed)
        self._bound = TREES_A_ROUND**0.5 * task.derivative_bound(classes)
        self._diameter = RIGHT_ANGLE if task.is_binary(classes) and by_row else ANY_DIRECTION
        self._l2 = settings.l2 + _CAUTION * noise * self._diameter * self._bound

    def trees(self, values: np.ndarray | None = None) -> Boosting:
        """No split may make some rows fail, which would tell of those rows.

        So new splits follow from the seed, and those of an earlier run are held to the inputs that there are.
        """
        kept, shape = self.settings.kept_trees, self.settings.forest_shape(self.rounds, private=True)
        trees = Boosting(self.task, self.inputs, self.classes, *shape, values)
        rng = self.random("splits", kept) if kept else self.random("splits")
        reach, new = np.arcsinh(_REACH / _FINEST), trees.features[kept:].shape
        trees.edges[:] = _FINEST * np.sinh(np.linspace(-reach, reach, BINS + 1)[1:-1])
        trees.features[:kept] = np.nan_to_num(trees.features[:kept]).clip(0, self.inputs - 1)
        trees.features[kept:] = rng.integers(self.inputs, size=new)
        trees.thresholds[kept:] = rng.triangular(0, BINS / 2, BINS - 1, new).astype(int)
        return trees

    def size(self, trees: Boosting) -> int:
        if self.is_opening(trees):
            return self.task.tally_size(self.classes)
        return len(self._growing(trees)) * 2 * trees.logits * 2**trees.depth

    def contributions(self, trees: Boosting, rows: BinnedRows, owners: np.ndarray | None) -> Contributions:
        """What each unit adds to the next sums. `owners` numbers the unit of each row, unless each row is one."""
        count, size = len(rows.labels), self.size(trees)
        if self.is_opening(trees):
            return Contributions.of_cells(*self.task.tally(rows.labels, self.classes), size, owners, RIGHT_ANGLE)
        derivatives = rows.derivatives(trees) * np.array([1, self.task.stretch])[:, None, None] / self._bound
        if self._diameter == RIGHT_ANGLE:
            assert owners is None
            derivatives *= two_class_weights(rows.follow(trees)[:, 1], self.task.stretch)
        growing, leaves, width = self._growing(trees), 2**trees.depth, 2 * trees.logits
        # The sums are laid out as (tree, derivative, logit, leaf).
        cells = np.empty((count, len(growing), width), np.int32)
        for index, tree in enumerate(growing):
            places = trees.places(rows.bins, tree, trees.depth)
            cells[:, index] = places[:, None] + leaves * (width * index + np.arange(width))
        values = np.tile(derivatives.reshape(width, count).T, len(growing))
        return Contributions.of_cells(cells.reshape(values.shape), values, size, owners, self._diameter)

    def grow(self, trees: Boosting, sums: np.ndarray) -> None:
        growing = self._growing(trees)
        if self.is_opening(trees):
            trees.baseline[:] = self.task.baseline(sums)[-trees.logits :]
        else:
            first, second = self._bound * sums.reshape(-1, 2, trees.logits, 2**trees.depth).transpose(1, 0, 3, 2)
            trees.leaves[growing.start : growing.stop] = self.leaf_values(first, second / self.task.stretch, self._l2)
        trees.advance(growing.stop)

    def _growing(self, trees: Boosting) -> range:
        count = 0 if self.is_opening(trees) else TREES_A_ROUND
        return range(trees.finished, min(trees.finished + count, len(trees.leaves)))


def two_class_weights(chances: np.ndarray, stretch: float) -> np.ndarray:
    """Row weights under which no two rows' contributions are more than √2 apart, where 2 is the general bound.

    In one tree a row adds (p - y, 3p(1 - p)) to one leaf, which is at most 1 long. Two rows in different leaves, or
    with one label, have no negative inner product, so they are at most √2 apart. That leaves a negative row a and a
    positive row b in one leaf, for which |a - b|² ≤ |a|² + 1 + 2a₁. This is the largest weight up to 1 that keeps
    |a|² + 2a₁ ≤ 1. It is 1 up to p = 0.27, and it is the same for both labels, so it biases no leaf.
    """
    squared_length = chances**2 + (stretch * chances * (1 - chances)) ** 2
    return np.asarray(1 / np.maximum(chances + np.sqrt(chances**2 + squared_length), 1))
