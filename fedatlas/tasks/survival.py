"""The time until an event, which some examples were not followed long enough to see.

A model gives the log of the hazard in each interval of the schema's public grid of times, within which the hazard is
constant. Its outputs are the risks of the event by the end of each interval.
"""

import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from fedatlas.errors import ConfigError
from fedatlas.models.hazard_grid import USUAL_HAZARD, hazards_of, intervals, intervals_from, logits_of
from fedatlas.report.site_scores import Scores
from fedatlas.schema.definition import Label
from fedatlas.settings.task import SurvivalSettings
from fedatlas.targets.survival import events_and_times, positions_of
from fedatlas.tasks import metrics
from fedatlas.tasks.base import Task
from fedatlas.tasks.calibration import BINS, Bin, HazardFactor
from fedatlas.tasks.concordance import concordance

#: Above this log-hazard a network's loss goes on in a straight line, so that one wild row cannot overflow it.
_STEEPEST = 3.0
#: A network's logits gain this many times their mean, so that what holds at all times is learnt first.
_SHARED_PART = 2.0
_LEAST = 1e-12


@dataclass(frozen=True, eq=False, kw_only=True)
class Risks(Scores):
    """`probabilities` has the risk by each time of the grid. `scores` is the risk by the horizon."""

    label: Label
    horizon: float

    @property
    def scores(self) -> np.ndarray:
        return risks_by(self.probabilities, float(positions_of(self.label, np.array(self.horizon))))

    @property
    def predictions(self) -> np.ndarray:
        """The best estimate of the risk by the horizon."""
        return self.scores if self.calibrated is None else self.calibrated

    def columns(self) -> dict[str, np.ndarray]:
        first = {"id": self.ids, "prediction": self.predictions, "score": self.scores}
        return first | {"horizon": np.full(len(self), self.horizon), **self.extra}

    def label_columns(self, labels: np.ndarray) -> dict[str, np.ndarray]:
        events, times = events_and_times(self.label, labels)
        cells = np.array(["0", "1", ""], object)[np.nan_to_num(events, nan=2).astype(np.intp)]
        return {"label": cells, "duration": times}

    def captions(self) -> list[str]:
        return [f"Risk {risk:.1%} by {self.label.duration} = {self.horizon:g}" for risk in self.predictions]


class Survival(Task[SurvivalSettings]):
    goal = "estimates each {example}'s risk of '{name}' over time"
    weight_scale = "the log of the cumulative hazard"
    calibrated_columns = "calibrated `prediction`"
    scarce = "events"
    #: The time that scores are for, and the output that reasons are for. By default they are the last of the grid.
    _horizon: float | None = None
    _explained = -1

    def at_horizon(self, horizon: float, label: Label | None) -> Self:
        assert label
        if not 0 < horizon <= label.grid[-1]:
            raise ConfigError(f"--horizon {horizon:g}: the model knows the times above 0 and up to {label.grid[-1]:g}.")
        task = copy.copy(self)
        task._horizon, task._explained = horizon, int(np.searchsorted(label.grid, horizon))
        return task

    def losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        log_hazards = _network_log_hazards(logits)
        events, exposures = intervals_from(labels, torch.arange(logits.shape[1], device=logits.device))
        hazards = log_hazards.clamp_max(_STEEPEST).exp() * (1 + (log_hazards - _STEEPEST).relu())
        return (exposures * hazards - events * log_hazards).sum(dim=1)

    def probabilities(self, logits: Tensor) -> Tensor:
        return -torch.expm1(-_network_log_hazards(logits).exp().cumsum(dim=1))

    def of_trees(self, logits: np.ndarray) -> np.ndarray:
        return np.asarray(-np.expm1(-hazards_of(logits).cumsum(axis=1)))

    def derivatives(self, outputs: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        events, exposures = intervals(labels, outputs.shape[1])
        expected = exposures * _hazards_behind(outputs)
        return expected - events, expected

    def derivative_bound(self, classes: int) -> float:
        return 1.0

    def tally_size(self, classes: int) -> int:
        return 2 * classes

    def tally(self, labels: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray]:
        """The events in each interval, and then the time at risk in each."""
        events, exposures = intervals(labels, classes)
        values = np.hstack([events, exposures / classes**0.5]) / 2**0.5
        return np.tile(np.arange(2 * classes), (len(labels), 1)), values

    def baseline(self, totals: np.ndarray) -> np.ndarray:
        events, exposures = totals.clip(0.5).reshape(2, -1)
        return logits_of(events / (exposures * len(events) ** 0.5))

    def score(self, probabilities: np.ndarray, labels: np.ndarray) -> float | None:
        found = self.weighted_score(probabilities, labels)(np.ones((len(labels), 1)))[0]
        return float(found) if (labels[:, 0] == 1).any() and np.ptp(labels, axis=0).any() else None

    def weighted_score(self, probabilities: np.ndarray, labels: np.ndarray) -> metrics.WeightedScore:
        """The examples are ranked by their mean risk over the grid."""
        return concordance(probabilities.mean(axis=1), labels[:, 0] == 1, -labels[:, 1])

    def roc_auc(self, outputs: np.ndarray, labels: np.ndarray) -> None:
        return None

    def calibrate(self, outputs: np.ndarray, labels: np.ndarray) -> HazardFactor | None:
        first, expected = self.derivatives(outputs, labels)
        return HazardFactor.fitted(round((expected - first).sum()), expected.sum())

    def reliability(self, outputs: np.ndarray, labels: np.ndarray, fit: HazardFactor | None) -> list[Bin]:
        """The stated risks by the grid's last time, against the Kaplan-Meier estimate of the rows that have them."""
        stated = fit(outputs[:, -1]) if fit else outputs[:, -1]
        bins = np.minimum((stated * BINS).astype(np.int64), BINS - 1)
        return [
            Bin(rows=int(rows.sum()), stated=stated[rows].mean(), observed=_observed(labels[rows], outputs.shape[1]))
            for rows in (bins == one for one in np.unique(bins))
        ]

    def scores(
        self, ids: np.ndarray, outputs: np.ndarray, classes: tuple[Any, ...], label: Label | None, fit: Any = None
    ) -> Scores:
        assert label
        each = {
            f"risk_{name}": risks for name, risks in zip(classes, (fit(outputs) if fit else outputs).T, strict=True)
        }
        risks = Risks(ids, outputs, classes, extra=each, label=label, horizon=self._horizon or label.grid[-1])
        return replace(risks, calibrated=fit(risks.scores)) if fit else risks

    def explained(self, outputs: np.ndarray) -> np.ndarray:
        return np.full(len(outputs), self._explained % outputs.shape[1])

    def strength(self, outputs: np.ndarray) -> np.ndarray:
        return np.asarray(np.log(_cumulative(outputs).clip(_LEAST)))

    def steady_merits(self, probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The log-likelihood."""
        events, exposures = intervals(labels, probabilities.shape[1])
        hazards = _hazards_behind(probabilities)
        return np.asarray((events * np.log(hazards.clip(_LEAST)) - exposures * hazards).sum(axis=1))

    def shifted(self, outputs: np.ndarray, shift: np.ndarray) -> np.ndarray:
        return np.asarray(-np.expm1(-(_hazards_behind(outputs) * np.exp(shift)).cumsum(axis=1)))


def risks_by(outputs: np.ndarray, position: float) -> np.ndarray:
    """The risks by a time, which is given as its position on the grid."""
    if position == outputs.shape[1]:
        return outputs[:, -1]
    exposures = (position - np.arange(outputs.shape[1])).clip(0, 1)
    return np.asarray(-np.expm1(-_hazards_behind(outputs) @ exposures))


def _network_log_hazards(logits: Tensor) -> Tensor:
    return logits + _SHARED_PART * logits.mean(dim=1, keepdim=True) + float(np.log(USUAL_HAZARD / logits.shape[1]))


def _cumulative(risks: np.ndarray) -> np.ndarray:
    return np.asarray(-np.log1p(-risks.clip(0, 1 - _LEAST)))


def _hazards_behind(outputs: np.ndarray) -> np.ndarray:
    return np.diff(_cumulative(outputs), axis=1, prepend=0).clip(0)


def _observed(labels: np.ndarray, count: int) -> float:
    """The Kaplan-Meier estimate of the risk by the end of so many intervals."""
    positions = np.sort(-labels[:, 1])
    times, events = np.unique(-labels[(labels[:, 0] == 1) & (-labels[:, 1] <= count), 1], return_counts=True)
    return float(1 - np.prod(1 - events / (len(positions) - np.searchsorted(positions, times))))
