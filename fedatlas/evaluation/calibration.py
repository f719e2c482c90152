"""The calibration slope and intercept of a model on held-out rows."""

from typing import Any

import numpy as np
from scipy.special import expit

from fedatlas.protocol.evidence import Z95
from fedatlas.report.site_verdict import Figure
from fedatlas.tasks.base import Task
from fedatlas.tasks.calibration import log_odds, scores_and_hits

SLOPE, INTERCEPT = "calibration_slope", "calibration_intercept"
_NEWTON_STEPS = 50


def calibration(
    task: Task[Any], outputs: np.ndarray, labels: np.ndarray, calibrated: np.ndarray | None = None
) -> dict[str, Figure]:
    """The slope of the labels on the stated log-odds or amounts, and the intercept when that slope is held at 1.

    A slope below 1 means that the model is too sure, and an intercept above 0 that it states too little.
    """
    target = task.settings.target
    if target == "regression":
        stated, seen = outputs[:, 0], labels[:, 0]
    elif target == "multilabel":
        stated, seen = log_odds(outputs[~np.isnan(labels)]), labels[~np.isnan(labels)]
    elif target == "classification":
        chances, seen = scores_and_hits(outputs, labels)
        stated = log_odds(chances if calibrated is None else calibrated)
    else:
        return {}
    ones = np.ones((len(seen), 1))
    fits = {
        SLOPE: _last_coefficient(np.column_stack([ones, stated]), 0 * stated, seen, is_linear=target == "regression"),
        INTERCEPT: _last_coefficient(ones, stated, seen, is_linear=target == "regression"),
    }
    return {name: figure for name, figure in fits.items() if figure}


def _last_coefficient(inputs: np.ndarray, offset: np.ndarray, seen: np.ndarray, *, is_linear: bool) -> Figure | None:
    """Of a linear or logistic regression, with a Wald interval. None if the rows do not determine it."""
    weights = np.zeros(inputs.shape[1])
    for _ in range(_NEWTON_STEPS):
        fitted = inputs @ weights + offset if is_linear else expit(inputs @ weights + offset)
        information = inputs.T @ (inputs if is_linear else inputs * (fitted * (1 - fitted))[:, None])
        if np.linalg.cond(information) > 1e12:
            return None
        step = np.linalg.solve(information, inputs.T @ (seen - fitted))
        weights += step / max(1, np.abs(step).max())
        if np.abs(step).max() < 1e-8:
            scale = ((seen - fitted) ** 2).sum() / max(len(seen) - len(weights), 1) if is_linear else 1
            margin = Z95 * (scale * np.linalg.inv(information)[-1, -1]) ** 0.5
            return Figure(float(weights[-1]), float(weights[-1] - margin), float(weights[-1] + margin))
    return None
