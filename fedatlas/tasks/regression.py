"""An amount for each node or graph. Outputs and labels are on the standardised scale that the schema states."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fedatlas.report.site_scores import Scores
from fedatlas.schema.definition import Label
from fedatlas.settings.task import RegressionSettings
from fedatlas.targets.amounts import as_amounts, as_written
from fedatlas.tasks import metrics
from fedatlas.tasks.base import Task
from fedatlas.tasks.calibration import COVERAGE, Bin, Interval

if TYPE_CHECKING:
    from torch import Tensor


#: In standard deviations. A larger error costs in proportion, so that one mistyped amount cannot steer the fit.
_SQUARED_UP_TO = 3.0
#: Private trees size their noise for an error of this many standard deviations. A worse row counts for less.
_PRIVATE_REACH = 1.0
#: A resample counts as having at least this share of the rows' variance. One of a handful may have next to none, and
#: its R² in the thousands would swamp every other site's error in the pooled gain.
_LEAST_SPREAD = 0.25


@dataclass(frozen=True, eq=False, kw_only=True)
class Amounts(Scores):
    """`predictions` and `scores` are in the label's own units. `probabilities` is the model's one output."""

    label: Label

    def shifted(self, change: float) -> np.ndarray:
        """The amounts, had the model's output been so much higher."""
        amounts = as_amounts(self.label, self.probabilities[:, 0] + change)
        return amounts if self.label.least is None else amounts.clip(self.label.least)

    @property
    def scores(self) -> np.ndarray:
        return self.shifted(0)

    @property
    def predictions(self) -> np.ndarray:
        return self.scores

    def columns(self) -> dict[str, np.ndarray]:
        return {"id": self.ids, "prediction": self.predictions, **self.extra}

    def label_columns(self, labels: np.ndarray) -> dict[str, np.ndarray]:
        return {"label": as_written(self.label, labels[:, 0])}

    def captions(self) -> list[str]:
        if "low" not in self.extra:
            return [f"Predicted {amount:,.6g}" for amount in self.scores]
        rows = zip(self.scores, self.extra["low"], self.extra["high"], strict=True)
        return [
            "Predicted {:,.6g} · {}% interval {:,.6g} to {:,.6g}".format(one, COVERAGE, *ends) for one, *ends in rows
        ]


class Regression(Task[RegressionSettings]):
    stretch = 0.5
    goal = "estimates each {example}'s '{name}'"
    weight_scale = "the prediction, in standard deviations on the scale that the model fits"
    calibrated_columns = "`low` and `high`"
    scarce = "amounts"

    def losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        from torch.nn import functional

        return functional.huber_loss(logits, labels, reduction="none", delta=_SQUARED_UP_TO)[:, 0]

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits

    def of_trees(self, logits: np.ndarray) -> np.ndarray:
        return logits

    def derivatives(self, outputs: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (outputs - labels).clip(-_SQUARED_UP_TO, _SQUARED_UP_TO), np.ones_like(outputs)

    def derivative_bound(self, classes: int) -> float:
        return float(np.hypot(_PRIVATE_REACH, self.stretch))

    def tally_size(self, classes: int) -> int:
        return 2

    def tally(self, labels: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray]:
        """A row is shared between the two ends of the scale, so the totals give the mean."""
        high = (labels.astype(np.float64) / _SQUARED_UP_TO + 1).clip(0, 2) / 2
        return np.tile([0, 1], (len(labels), 1)), np.hstack([1 - high, high])

    def baseline(self, totals: np.ndarray) -> np.ndarray:
        low, high = totals.clip(0.5)
        return np.array([_SQUARED_UP_TO * (high - low) / (high + low)])

    def score(self, probabilities: np.ndarray, labels: np.ndarray) -> float | None:
        if not len(labels) or not np.ptp(labels):
            return None
        return float(self.weighted_score(probabilities, labels)(np.ones((len(labels), 1)))[0])

    def roc_auc(self, outputs: np.ndarray, labels: np.ndarray) -> None:
        return None

    def calibrate(self, outputs: np.ndarray, labels: np.ndarray) -> Interval | None:
        return Interval.fitted((outputs - labels)[:, 0])

    def reliability(self, outputs: np.ndarray, labels: np.ndarray, fit: Interval | None) -> list[Bin]:
        """One bin, of how many amounts lie in their intervals."""
        if not (fit and len(labels)):
            return []
        held = np.abs(outputs - labels) <= fit.half_width
        return [Bin(rows=len(labels), stated=COVERAGE / 100, observed=held.mean())]

    def scores(
        self, ids: np.ndarray, outputs: np.ndarray, classes: tuple[Any, ...], label: Label | None, fit: Any = None
    ) -> Scores:
        assert label
        amounts = Amounts(ids, outputs, classes, label=label)
        ends = {"low": amounts.shifted(-fit.half_width), "high": amounts.shifted(fit.half_width)} if fit else {}
        return replace(amounts, extra=ends | self.columns(outputs))

    def strength(self, outputs: np.ndarray) -> np.ndarray:
        return outputs

    def steady_merits(self, probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.asarray(-((probabilities - labels) ** 2).sum(axis=1))

    def shifted(self, outputs: np.ndarray, shift: np.ndarray) -> np.ndarray:
        return np.asarray(outputs + shift)

    def weighted_score(self, probabilities: np.ndarray, labels: np.ndarray) -> metrics.WeightedScore:
        amounts = labels[:, 0].astype(np.float64)
        errors, centred = (probabilities[:, 0] - amounts) ** 2, amounts - amounts.mean()

        def r2(weights: np.ndarray) -> np.ndarray:
            spread = centred**2 @ weights - (centred @ weights) ** 2 / weights.sum(axis=0)
            return np.asarray(1 - errors @ weights / spread.clip(_LEAST_SPREAD * (centred @ centred)))

        return r2
