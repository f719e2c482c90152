"""A fitted linear model, as plain arrays."""

from dataclasses import dataclass

import numpy as np

from fedatlas.data.graph import Features

#: A product in float64 copies its rows.
_ROWS_AT_ONCE = 65_536


@dataclass(frozen=True, eq=False)
class Linear:
    """It reads each example's own row. The task's `of_trees` turns its logits into outputs."""

    weights: np.ndarray  # (inputs, outputs)
    intercepts: np.ndarray  # (outputs,)
    #: (inputs, outputs): what is added to each weight where its input is below zero, if the model has knots.
    bends: np.ndarray | None = None

    def logits(self, rows: Features) -> np.ndarray:
        """(rows, outputs), in float64."""
        starts = range(0, max(rows.shape[0], 1), _ROWS_AT_ONCE)
        return np.concatenate([self._sums(rows[start : start + _ROWS_AT_ONCE]) for start in starts]) + self.intercepts

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: array for name, array in vars(self).items() if array is not None}

    def then(self, other: "Linear") -> "Linear":
        """The model that passes this one's logits through another, which has no knots."""
        bends = None if self.bends is None else self.bends @ other.weights
        return Linear(self.weights @ other.weights, self.intercepts @ other.weights + other.intercepts, bends)

    def _sums(self, rows: Features) -> np.ndarray:
        sums = rows @ self.weights.astype(np.float64)
        return np.asarray(sums if self.bends is None else sums + (rows * (rows < 0)) @ self.bends.astype(np.float64))
