"""Proportional hazards: Cox's model with exact sums, and one on the public grid of times under privacy."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fedatlas.models.hazard_grid import baseline_for, hazards_of, intervals
from fedatlas.models.linear.families import Derivatives, Family, Rows, grouping
from fedatlas.models.linear.member import Linear


class GridHazards(Family):
    """Each interval has an intercept, and all have the same slopes.

    In Cox's model one person changes the sums of everyone who was at risk with them. Here each adds only their own.
    """

    ratio = "hazard_ratio"
    usual_curvature = 0.4

    @property
    def blocks(self) -> int:
        return 1

    @cached_property
    def tie(self) -> np.ndarray:
        return np.ones((1, self.outputs))

    def outcomes(self, classes: Sequence[Any], label: str) -> list[str]:
        return [label]

    def derivatives(self, logits: np.ndarray, labels: np.ndarray) -> Iterator[Derivatives]:
        events, exposures = intervals(labels, self.outputs)
        expected = exposures * hazards_of(logits)
        yield Derivatives(expected - events, expected[:, :, None] * np.eye(self.outputs))

    def bounds(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cumulative = hazards_of(logits).sum(axis=1)
        return np.hypot(1, cumulative), cumulative


class Cox(GridHazards):
    """Stratified by site, with Efron's rule for tied times. Each site keeps its own baseline hazard.

    The one intercept cancels out. Its curvature counts the events, as it nearly does in the other families.
    """

    @cached_property
    def tie(self) -> np.ndarray:
        return np.ones((1, 1))

    def model(self, parameters: np.ndarray, centre: np.ndarray) -> Linear:
        return Linear(np.tile(parameters[0, 1:, None].astype(np.float64), self.outputs), np.zeros(self.outputs))

    def at_site(self, model: Linear, rows: Rows) -> Linear:
        return Linear(model.weights, baseline_for(model.logits(rows.inputs)[:, 0], rows.labels, self.outputs))

    def sums(self, point: np.ndarray, sites: Sequence[Rows]) -> Iterator[tuple[np.ndarray, ...]]:
        """A row's terms depend on who is at risk with it at its own site, so the sites are taken one by one."""
        yield tuple(map(np.array, zip(*(self._site_sums(point, rows) for rows in sites), strict=True)))

    def _site_sums(self, point: np.ndarray, rows: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        inputs, had_event = rows.inputs.astype(np.float64), rows.labels[:, 0] == 1
        scores = inputs @ point[0, 1:]
        risks = np.exp((scores - scores.max(initial=-np.inf)).clip(-200))
        # The times are numbered from the latest, so a running sum over them is a sum over those still at risk.
        times = np.unique(rows.labels[:, 1], return_inverse=True)[1]
        by_time, weighted = grouping(times), risks[:, None] * np.column_stack([np.ones(len(risks)), inputs])
        at = np.sort(times[had_event])
        tied = np.bincount(at, minlength=by_time.shape[0])
        # For each event: the share of those tied with it that count as gone, and the mean of those at risk.
        gone = (np.arange(len(at)) - np.searchsorted(at, at)) / tied[at]
        totals = (by_time @ weighted).cumsum(axis=0)[at] - gone[:, None] * (by_time.multiply(had_event) @ weighted)[at]
        means = totals / totals[:, :1]

        def over_events(values: np.ndarray) -> np.ndarray:
            """(times, columns): the sum of `values`, which has a row for each event, at each time."""
            return np.asarray(grouping(at, len(tied)) @ values)

        def expected(values: np.ndarray) -> np.ndarray:
            """For each row: the sum, over the events, of `values` times the chance that the event was this row's."""
            steps = values / totals[:, :1]
            so_far = over_events(steps)[::-1].cumsum(axis=0)[::-1]
            return np.asarray(
                risks[:, None] * (so_far[times] - had_event[:, None] * over_events(gone[:, None] * steps)[times])
            )

        counts, means = expected(means[:, :1])[:, 0], means[:, 1:]
        hessian = np.pad((inputs.T * counts) @ inputs - means.T @ means, (1, 0))
        hessian[0, 0] = len(at)
        variance = hessian
        if rows.owners is not None:
            own_means = had_event[:, None] * (over_events(means) / tied.clip(1)[:, None])[times]
            of_people = grouping(rows.owners) @ ((counts - had_event)[:, None] * inputs - expected(means) + own_means)
            variance = np.pad(of_people.T @ of_people, (1, 0))
            variance[0, 0] = len(at)
        return np.concatenate([[0], (counts - had_event) @ inputs]), hessian, variance
