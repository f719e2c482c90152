"""Hazards that are constant within each interval of a grid of times. `data.labels` describes the labels."""

from typing import TypeVar

import numpy as np
from torch import Tensor

#: With all logits at zero, the hazards add up to this over the grid.
USUAL_HAZARD = 0.3

Array = TypeVar("Array", np.ndarray, Tensor)


def intervals(labels: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """For each row and each interval: 1 if its event fell there, and the share of the interval that it was at risk."""
    return intervals_from(labels.astype(np.float64), np.arange(count))


def intervals_from(labels: Array, starts: Array) -> tuple[Array, Array]:
    """As `intervals`, for arrays or tensors. An event at time 0 comes a little later, since no hazard gives it."""
    elapsed = (-labels[:, 1:]).clip(1e-3) - starts
    return labels[:, :1] * ((elapsed > 0) & (elapsed <= 1)), elapsed.clip(0, 1)


def hazards_of(logits: np.ndarray) -> np.ndarray:
    return np.asarray(np.exp(logits.clip(max=50)) * (USUAL_HAZARD / logits.shape[-1]))


def logits_of(hazards: np.ndarray) -> np.ndarray:
    return np.asarray(np.log(hazards * (hazards.shape[-1] / USUAL_HAZARD)))


def baseline_for(log_ratios: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """The logits to which the rows' log hazard ratios are added: Breslow's estimate, on a grid of `count` times.

    Half an event in each interval draws it towards a constant hazard.
    """
    events, exposures = intervals(labels, count)
    middle = log_ratios.mean() if len(labels) else 0.0
    observed, expected = events.sum(axis=0), np.exp((log_ratios - middle).clip(max=50)) @ exposures
    rate = (observed.sum() + 0.5) / (expected.sum() + 0.5 * count / USUAL_HAZARD)
    return np.asarray(logits_of((observed + 0.5) / (expected + 0.5 / rate)) - middle)


def poisson_targets(baseline: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The targets and weights with which Poisson regression fits the rows' hazard ratios to this baseline."""
    events, exposures = intervals(labels, len(baseline))
    expected = exposures @ hazards_of(baseline)
    return events.sum(axis=1) / expected, expected
