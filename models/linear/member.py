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

    def logits(self, rows: Features) -> np.ndarray:
        """(rows, outputs), in float64."""
        weights, starts = self.weights.astype(np.float64), range(0, max(rows.shape[0], 1), _ROWS_AT_ONCE)
        return np.concatenate([rows[start : start + _ROWS_AT_ONCE] @ weights for start in starts]) + self.intercepts
