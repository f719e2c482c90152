"""The inputs that count back from the history's end, which nearly every new transaction moves."""

from collections.abc import Sequence

import numpy as np

from fedatlas.features.inputs import empty_summaries, input_names, summary_input
from fedatlas.features.summaries import OLDEST_AGE, age_summaries, ages_at, end_of_sorted
from fedatlas.schema.definition import Schema
from fedatlas.serving.history import Growing, History
from fedatlas.serving.lists import Lists


class Clock:
    """The history's times in order, each as many times as it is `seen`."""

    def __init__(self, seen: int) -> None:
        self._times, self._seen = Growing(np.empty(0)), seen

    def add(self, times: np.ndarray) -> None:
        times = times[~np.isnan(times)].repeat(self._seen)
        first = self._times.values.searchsorted(times.min(initial=np.inf), "right")
        self._times.extend(times)
        self._times.values[first:].sort(kind="stable")  # it merges runs that are in order

    def end(self) -> float:
        return end_of_sorted(self._times.values)


class Ageing:
    """The five summaries of ages on one side of every party. They are brought up to date when they are read.

    Those of the last and the first edge follow from two times. The other three stay as they are while all of a party's
    edges lie before the end, unless its burst is in doubt. Only then are its edges read again.
    """

    def __init__(self, schema: Schema, history: History, side: str, rows: Sequence[Lists]) -> None:
        """`rows` lists each party's edges of this side. An undirected graph has a list for each end."""
        assert schema.edges.time
        self._schema, self._time, self._history, self._rows = schema, schema.edges.time, history, rows
        summaries, width = list(empty_summaries(schema)), len(input_names(schema))
        place = [summary.name for summary in summaries].index(f"{side} time since last")
        self._summaries, self._column = summaries[place : place + 5], width - 1 - len(summaries) + place
        self._last, self._first = Growing(np.empty(0)), Growing(np.empty(0))
        self._is_settled = Growing(np.empty(0, bool))

    def forget(self, parties: np.ndarray) -> None:
        """Mark the summaries of these parties as out of date. The parties are new, or have new edges."""
        for known in (self._last, self._first, self._is_settled):
            known.pad(len(self._history.ids))
        self._is_settled.values[parties] = False

    def settle(self, features: np.ndarray, parties: np.ndarray, now: float) -> None:
        """Update the span, deviation and burst of these parties. `features` has a row for every party."""
        last, first, is_settled = self._last.values, self._first.values, self._is_settled.values
        earliest = now - OLDEST_AGE / 2 * self._time.window
        parties = parties[~is_settled.take(parties) | (last.take(parties) > now) | (first.take(parties) < earliest)]
        nodes = np.concatenate([np.arange(len(parties)).repeat(rows.lengths(parties)) for rows in self._rows])
        times = np.asarray(self._history.times).take(np.concatenate([rows.of(parties) for rows in self._rows]))
        nodes, times = nodes[known := ~np.isnan(times)], times[known]
        for extremes, pick in ((last, np.fmax), (first, np.fmin)):
            extremes[parties] = np.nan
            pick.at(extremes, parties.take(nodes), times)
        values, in_doubt = age_summaries(self._time, nodes, ages_at(now, times, self._time), len(parties))
        is_settled[parties] = ~(in_doubt | (first[parties] < earliest))
        for at in range(2, 5):
            features[parties, self._column + at] = summary_input(self._schema, self._summaries[at], values[at])

    def fill(self, rows: np.ndarray, parties: np.ndarray, now: float) -> None:
        """Write the ages of the last and the first edge. `rows` has a row for each of these parties."""
        for at, times in enumerate((self._last, self._first)):
            ages = ages_at(now, times.values.take(parties), self._time)
            rows[:, self._column + at] = summary_input(self._schema, self._summaries[at], np.log1p(ages))
