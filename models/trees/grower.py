"""What a way of growing trees must say: the size of a round's sums, and what the server makes of them."""

from abc import ABC, abstractmethod

import numpy as np

from fedatlas.models.trees.boosting import Boosting
from fedatlas.models.trees.settings import TreesSettings
from fedatlas.seeds import derive_seed

#: A Newton step on a leaf of rare positives can be in the hundreds.
LARGEST_STEP = 4.0


class Grower(ABC):
    def __init__(self, settings: TreesSettings, inputs: int, classes: int, rounds: int, seed: int) -> None:
        self.settings, self.inputs, self.classes, self.rounds, self._seed = settings, inputs, classes, rounds, seed

    @abstractmethod
    def trees(self, values: np.ndarray | None = None) -> Boosting:
        """A view of `values`, or else the start."""

    @abstractmethod
    def size(self, trees: Boosting) -> int:
        """Of the next sums."""

    @abstractmethod
    def grow(self, trees: Boosting, sums: np.ndarray) -> None:
        """From the sums over a group's sites."""

    def random(self, *purpose: str | int) -> np.random.Generator:
        """The same at the server and at every site."""
        return np.random.default_rng(derive_seed(self._seed, "trees", *purpose))

    def leaf_values(self, first: np.ndarray, second: np.ndarray, l2: float) -> np.ndarray:
        return self.settings.learning_rate * np.clip(-first / (second.clip(0) + l2), -LARGEST_STEP, LARGEST_STEP)

    @staticmethod
    def start_from(trees: Boosting, class_counts: np.ndarray) -> None:
        logs = np.log(class_counts.clip(0.5))
        trees.baseline[:] = (logs - logs[0])[-trees.logits :]


def tally(cells: np.ndarray, count: int, derivatives: np.ndarray) -> np.ndarray:
    """(2, logits, count): the sum of the derivatives in each cell. `cells` has one or more rows of each row's cell."""
    flat = [np.broadcast_to(one, cells.shape).ravel() for pair in derivatives for one in pair]
    return np.array([np.bincount(cells.ravel(), one, count) for one in flat]).reshape(2, -1, count)
