"""What a way of growing trees must say: the size of a round's sums, and what the server makes of them."""

from abc import abstractmethod
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from fedatlas.models.solver import Solver
from fedatlas.models.trees.boosting import Boosting
from fedatlas.models.trees.settings import TreesSettings
from fedatlas.seeds import derive_seed

if TYPE_CHECKING:
    from fedatlas.tasks.base import Task

#: A Newton step on a leaf of rare positives can be in the hundreds.
LARGEST_STEP = 4.0


class Grower(Solver):
    def __init__(
        self, settings: TreesSettings, task: "Task[Any]", inputs: int, classes: int, rounds: int, seed: int
    ) -> None:
        self.settings, self.task, self.inputs, self.classes = settings, task, inputs, classes
        self.rounds, self._seed = rounds, seed

    def is_opening(self, trees: Boosting) -> bool:
        """Whether the next sums describe the labels. A run that extends another needs no such round."""
        return trees.step < self.settings.opening_rounds

    def start(self) -> np.ndarray:
        return self.trees().values

    def restart(self, values: np.ndarray) -> np.ndarray:
        trees, kept = self.trees(), self.settings.kept_trees
        if kept:
            trees.start_with(Boosting(self.task, self.inputs, self.classes, kept, trees.depth, values))
        return trees.values

    def sums_size(self, values: np.ndarray) -> int:
        return self.size(self.trees(values))

    def take(self, values: np.ndarray, sums: np.ndarray, weight: float) -> None:
        self.grow(self.trees(values), sums)

    def adjustable(self, values: np.ndarray) -> np.ndarray:
        return self.trees(values).baseline

    def parameters(self, values: np.ndarray) -> dict[str, np.ndarray]:
        return asdict(self.trees(values).forest(np.arange(self.inputs)))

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


def tally(cells: np.ndarray, count: int, derivatives: np.ndarray) -> np.ndarray:
    """(2, logits, count): the sum of the derivatives in each cell. `cells` has one or more rows of each row's cell."""
    flat = [np.broadcast_to(one, cells.shape).ravel() for pair in derivatives for one in pair]
    return np.array([np.bincount(cells.ravel(), one, count) for one in flat]).reshape(2, -1, count)
