"""The seam for models that the server fits from sums, with no network: joint trees and linear models."""

from abc import ABC, abstractmethod

import numpy as np


class Solver(ABC):
    """It holds no model. `values` is one group's model, as the flat float32 vector that the server sends."""

    @abstractmethod
    def start(self) -> np.ndarray:
        """The values of round 1."""

    @abstractmethod
    def restart(self, values: np.ndarray) -> np.ndarray:
        """The values of round 1 in a run that extends the one that ended with `values`."""

    @abstractmethod
    def sums_size(self, values: np.ndarray) -> int:
        """How many sums a site sends for these values."""

    @abstractmethod
    def take(self, values: np.ndarray, sums: np.ndarray, weight: float) -> None:
        """Update `values` in place, from the sums over a group's sites, whose weights add up to `weight`."""

    @abstractmethod
    def adjustable(self, values: np.ndarray) -> np.ndarray:
        """A view of the values that may be moved a little with no harm."""

    @abstractmethod
    def parameters(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """The fitted model as named arrays, for the run's shared model file."""
