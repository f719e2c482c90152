"""Trees for differential privacy, after Maddock et al. (2022): random splits on public bins, and Newton leaves.

No split depends on the data, so a row is in one sum for each tree, where a histogram would put it in dozens.
"""

import numpy as np

from fedatlas.models.trees.boosting import BINS, BinnedRows, Boosting
from fedatlas.models.trees.grower import Grower
from fedatlas.models.trees.settings import TreesSettings
from fedatlas.privacy.contributions import ANY_DIRECTION, RIGHT_ANGLE, Contributions

TREES_A_ROUND = 4
#: The second derivative is sent this many times as large. A row's pair is then still no longer than its first alone.
_STRETCH = 3.0
#: A leaf is held back by this many standard deviations of its noise.
_CAUTION = 2.0
#: The inputs are scaled to lie around 0 and within this, and the bins are finest around 0.
_REACH, _FINEST = 6.0, 0.5


class RandomGrower(Grower):
    """One row adds at most 1 to a round's sums, in L2 norm."""

    def __init__(
        self,
        settings: TreesSettings,
        inputs: int,
        classes: int,
        rounds: int,
        seed: int,
        noise: float,
        *,
        by_row: bool = True,
    ) -> None:
        """`noise` is the standard deviation of a group's sums at a sensitivity of 1. `by_row`: a unit is one row."""
        super().__init__(settings, inputs, classes, rounds, seed)
        # With more than two classes, the row's own class and the one that it is mistaken for can each be off by 1.
        self._bound = (TREES_A_ROUND * (1 if classes == 2 else 2)) ** 0.5
        self._diameter = RIGHT_ANGLE if classes == 2 and by_row else ANY_DIRECTION
        self._l2 = settings.l2 + _CAUTION * noise * self._diameter * self._bound

    def trees(self, values: np.ndarray | None = None) -> Boosting:
        """The splits are never the server's word: one that made some rows fail would tell of those rows."""
        trees = Boosting(self.inputs, self.classes, TREES_A_ROUND * (self.rounds - 1), self.settings.max_depth, values)
        rng, reach = self.random("splits"), np.arcsinh(_REACH / _FINEST)
        trees.edges[:] = _FINEST * np.sinh(np.linspace(-reach, reach, BINS + 1)[1:-1])
        trees.features[:] = rng.integers(self.inputs, size=trees.features.shape)
        trees.thresholds[:] = rng.triangular(0, BINS / 2, BINS - 1, trees.thresholds.shape).astype(int)
        return trees

    def size(self, trees: Boosting) -> int:
        return len(self._growing(trees)) * 2 * trees.logits * 2**trees.depth if trees.step else self.classes

    def contributions(self, trees: Boosting, rows: BinnedRows, owners: np.ndarray | None) -> Contributions:
        """What each unit adds to the next sums. `owners` numbers the unit of each row, unless each row is one."""
        count, size = len(rows.labels), self.size(trees)
        if trees.step == 0:
            return Contributions.of_cells(rows.labels[:, None], np.ones((count, 1)), size, owners, RIGHT_ANGLE)
        derivatives = rows.derivatives(trees) * np.array([1, _STRETCH])[:, None, None] / self._bound
        if self._diameter == RIGHT_ANGLE:
            assert owners is None
            derivatives *= two_class_weights(rows.follow(trees)[:, 0])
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
        if trees.step == 0:
            self.start_from(trees, sums)
        else:
            first, second = self._bound * sums.reshape(-1, 2, trees.logits, 2**trees.depth).transpose(1, 0, 3, 2)
            trees.leaves[growing.start : growing.stop] = self.leaf_values(first, second / _STRETCH, self._l2)
        trees.advance(growing.stop)

    def _growing(self, trees: Boosting) -> range:
        return range(trees.finished, min(trees.finished + TREES_A_ROUND * bool(trees.step), len(trees.leaves)))


def two_class_weights(chances: np.ndarray) -> np.ndarray:
    """Row weights under which no two rows' contributions are more than √2 apart, where 2 is the general bound.

    In one tree a row adds (p - y, 3p(1 - p)) to one leaf, which is at most 1 long. Two rows in different leaves, or
    with one label, have no negative inner product, so they are at most √2 apart. That leaves a negative row a and a
    positive row b in one leaf, for which |a - b|² ≤ |a|² + 1 + 2a₁. This is the largest weight up to 1 that keeps
    |a|² + 2a₁ ≤ 1. It is 1 up to p = 0.27, and it is the same for both labels, so it biases no leaf.
    """
    squared_length = chances**2 + (_STRETCH * chances * (1 - chances)) ** 2
    return np.asarray(1 / np.maximum(chances + np.sqrt(chances**2 + squared_length), 1))
