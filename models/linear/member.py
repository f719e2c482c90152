"""A fitted linear model, as plain arrays."""

from dataclasses import dataclass

import numpy as np

from fedatlas.data.graph import Features


@dataclass(frozen=True, eq=False)
class Linear:
    """It reads each example's own row. The task's `of_trees` turns its logits into outputs."""

    weights: np.ndarray  # (inputs, outputs)
    intercepts: np.ndarray  # (outputs,)

    def logits(self, rows: Features) -> np.ndarray:
        """(rows, outputs), in float64."""
        return np.asarray(rows @ self.weights.astype(np.float64) + self.intercepts)
