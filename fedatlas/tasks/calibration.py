"""How far an output can be trusted, fitted on validation data: a probability for a score, an interval for an amount."""

import math
from typing import Self

import numpy as np
from pydantic import Field
from scipy import special

from fedatlas.settings.base import StrictModel

BINS = 10
#: The share of true amounts, in per cent, that an interval is meant to hold.
COVERAGE = 90
_LEAST = 1e-12
#: Both slopes are drawn towards 1, which decides only when there are a handful of positives.
_PULL = 0.5
_LEAST_SLOPE = 0.01
_RARE_FOR_HALF = 40
#: The factor on the hazards is drawn towards 1, as if so many more events had been expected and seen.
_PRIOR_EVENTS = 10


class Calibration(StrictModel):
    """Beta calibration (Kull et al. 2017), which never reverses the order of two scores.

    logit(probability) = low log(score) - high log(1 - score) + shift.
    """

    low: float = Field(gt=0)
    high: float = Field(gt=0)
    shift: float

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        scores = np.clip(scores, _LEAST, 1 - _LEAST)
        return np.asarray(special.expit(self.low * np.log(scores) - self.high * np.log1p(-scores) + self.shift))

    def shrunk(self, rare: float) -> "Calibration":
        """For scores that are about right already: nearer to no change, the fewer `rare` labels it was fitted on."""
        share = rare / (rare + _RARE_FOR_HALF)
        return Calibration(low=1 + share * (self.low - 1), high=1 + share * (self.high - 1), shift=share * self.shift)

    @classmethod
    def fitted(cls, scores: np.ndarray, hits: np.ndarray) -> Self | None:
        """None unless there are both hits and misses."""
        from scipy.optimize import minimize

        found, missed = int(hits.sum()), int((~hits).sum())
        if not (found and missed):
            return None
        # Platt's targets, which keep the fit finite when the scores part the classes.
        targets = np.where(hits, (found + 1) / (found + 2), 1 / (missed + 2))
        levels, level_of, counts = np.unique(log_odds(scores).round(2), return_inverse=True, return_counts=True)
        terms, wanted, slopes = _terms(levels), np.bincount(level_of, targets), np.array([1.0, 1.0, 0.0])

        def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
            logits, away = terms @ weights, slopes * (weights - 1)
            value = counts @ np.logaddexp(0, logits) - wanted @ logits + _PULL * away @ away / 2
            return value, terms.T @ (counts * special.expit(logits) - wanted) + _PULL * away

        bounds = [(_LEAST_SLOPE, None), (_LEAST_SLOPE, None), (None, None)]
        low, high, shift = minimize(loss, slopes, jac=True, method="L-BFGS-B", bounds=bounds).x.tolist()
        return cls(low=low, high=high, shift=shift)


class LabelCalibrations(StrictModel):
    labels: tuple[Calibration, ...]

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        return np.column_stack([fit(column) for fit, column in zip(self.labels, scores.T, strict=True)])

    def shrunk(self, rare: float) -> "LabelCalibrations":
        return LabelCalibrations(labels=[one.shrunk(rare / len(self.labels)) for one in self.labels])

    @classmethod
    def fitted(cls, scores: np.ndarray, labels: np.ndarray) -> Self | None:
        """Both are (rows, labels). A label that has no yes, or no no, gets the calibration of all labels together."""
        known = ~np.isnan(labels)
        if not (pooled := Calibration.fitted(scores[known], labels[known] == 1)):
            return None
        columns = zip(scores.T, labels.T, known.T, strict=True)
        return cls(labels=[Calibration.fitted(own[rows], label[rows] == 1) or pooled for own, label, rows in columns])


class Interval(StrictModel):
    """A split conformal interval: the prediction, give or take `half_width`, on the scale that the model fits."""

    half_width: float = Field(ge=0)

    @classmethod
    def fitted(cls, errors: np.ndarray) -> Self | None:
        """None if there are too few errors to reach the coverage."""
        rank = math.ceil((len(errors) + 1) * COVERAGE / 100)
        return cls(half_width=np.sort(np.abs(errors))[rank - 1]) if rank <= len(errors) else None


class HazardFactor(StrictModel):
    """Multiplies every hazard, so that as many events are expected as were seen."""

    factor: float = Field(gt=0)

    def __call__(self, risks: np.ndarray) -> np.ndarray:
        return np.asarray(-np.expm1(self.factor * np.log1p(-risks.clip(0, 1 - _LEAST))))

    @classmethod
    def fitted(cls, observed: float, expected: float) -> Self | None:
        """None without events."""
        return cls(factor=(observed + _PRIOR_EVENTS) / (expected + _PRIOR_EVENTS)) if observed else None


Fit = Calibration | LabelCalibrations | Interval | HazardFactor


class Bin(StrictModel):
    rows: int
    stated: float
    observed: float


def scores_and_hits(probabilities: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What is calibrated: being positive, or of more than two classes, being the predicted one."""
    if probabilities.shape[1] == 2:
        return probabilities[:, 1], labels == 1
    picked = probabilities.argmax(axis=1)
    return probabilities[np.arange(len(picked)), picked], picked == labels


def reliability(stated: np.ndarray, hits: np.ndarray) -> list[Bin]:
    """Those of ten equally wide bins that hold a row."""
    bins = np.minimum((stated * BINS).astype(np.int64), BINS - 1)
    totals = zip(np.bincount(bins).tolist(), np.bincount(bins, stated), np.bincount(bins, hits), strict=True)
    return [Bin(rows=rows, stated=said / rows, observed=seen / rows) for rows, said, seen in totals if rows]


def calibration_error(bins: list[Bin]) -> float:
    return sum(one.rows * abs(one.stated - one.observed) for one in bins) / sum(one.rows for one in bins)


def log_odds(scores: np.ndarray) -> np.ndarray:
    return np.asarray(special.logit(np.clip(scores, _LEAST, 1 - _LEAST)))


def _terms(odds: np.ndarray) -> np.ndarray:
    return np.column_stack([-np.logaddexp(0, -odds), np.logaddexp(0, odds), np.ones(len(odds))])
