"""Aggregates over ranges of sorted rows.

A range's result follows from the values inside it alone. Running totals would be simpler, but their rounding would let
a later row, or another person's wild value, change the last digits of an example's inputs.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np


def fold_ranges(
    combine: np.ufunc, values: np.ndarray, starts: np.ndarray, ends: np.ndarray, empty: float
) -> np.ndarray:
    """Combine `values[start:end]` for each range, in O((rows + ranges) log(longest range)) however they overlap.

    At step k, `values[i]` holds the result for the 2^k rows from i, and each range whose length has bit k takes it.
    """
    results, starts, lengths = np.full(len(starts), empty), starts.copy(), ends - starts
    spare = np.empty((2, len(values)), values.dtype)  # fresh memory for each step would cost as much as the step
    for step in range(int(lengths.max(initial=0)).bit_length()):
        if step:
            half = 1 << (step - 1)
            values = combine(values[:-half], values[half:], out=spare[step % 2, : len(values) - half])
        takers = np.flatnonzero(lengths & (1 << step))
        results[takers] = combine(results[takers], values[starts[takers]])
        starts[takers] += 1 << step
    return results


def rows_in_ranges(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Every position of every range, one range after the other."""
    lengths = ends - starts
    return np.arange(lengths.sum()) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)


def count_within(positions: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """How many of the sorted `positions` lie in each range."""
    if len(ends) < (size := int(ends.max(initial=0)) + 1) / 8:
        return positions.searchsorted(ends) - positions.searchsorted(starts)
    before = np.bincount(positions + 1, minlength=size).cumsum()  # quicker than a search for each of many ranges
    return before[ends] - before[starts]


class Timeline:
    """A table's rows, sorted by the row that they link to and then by the time from which they are known."""

    def __init__(self, parents: np.ndarray, known_from: np.ndarray) -> None:
        rows = np.flatnonzero((parents >= 0) & (known_from < np.inf))
        times, width = known_from[rows], len(rows) + 1
        order = np.argsort(times)
        self._times = times[order]
        # A stable sort is slow. So each key ends with a position, which a plain sort carries along.
        ties = np.concatenate([[0], np.cumsum(self._times[1:] > self._times[:-1])])
        rows = rows[np.sort(ties * width + order) % width]
        self._keys = np.sort(parents[rows].astype(np.int64) * width + np.arange(len(rows)))
        self.rows = rows[self._keys % width]

    def starts(self, parents: np.ndarray) -> np.ndarray:
        """The position in `rows` of each parent's first row."""
        return np.searchsorted(self._keys, parents.astype(np.int64) * (len(self._times) + 1))

    def ends(self, parents: np.ndarray, times: np.ndarray) -> np.ndarray:
        """The position in `rows` after each parent's last row that is known at its time."""
        ranks = np.searchsorted(self._times, times, "right")
        return np.searchsorted(self._keys, parents.astype(np.int64) * (len(self._times) + 1) + ranks)


@dataclass(frozen=True, eq=False)
class Ranges:
    """For each pair of an example and a parent row, the range of that parent's rows which the example may read."""

    #: The table's rows, in the order in which the ranges count them.
    rows: np.ndarray
    #: Each range's example, in rising order, and the number of examples.
    examples: np.ndarray
    count: int
    firsts: np.ndarray
    ends: np.ndarray
    #: From the length of a window to where each range starts within it.
    since: Callable[[float], np.ndarray]
    _starts: dict[float, np.ndarray] = field(default_factory=dict)
    _sizes: dict[float | None, np.ndarray] = field(default_factory=dict)

    def starts(self, window: float | None) -> np.ndarray:
        if window is not None and window not in self._starts:
            self._starts[window] = self.since(window)
        return self.firsts if window is None else self._starts[window]

    def sizes(self, window: float | None) -> np.ndarray:
        """The number of rows that each example reads."""
        if window not in self._sizes:
            self._sizes[window] = self.total(self.ends - self.starts(window))
        return self._sizes[window]

    def latest(self, most: int) -> tuple[np.ndarray, np.ndarray]:
        """Each example with each of its last `most` rows."""
        lengths = (self.ends - self.firsts).clip(max=most)
        examples, rows = self.examples.repeat(lengths), self.rows[rows_in_ranges(self.ends - lengths, self.ends)]
        kept = np.searchsorted(examples, examples, "right") - np.arange(len(examples)) <= most
        return examples[kept], rows[kept]

    def total(self, of_pairs: np.ndarray) -> np.ndarray:
        return np.bincount(self.examples, of_pairs, self.count).astype(float)

    def extreme(self, pick: np.ufunc, of_pairs: np.ndarray) -> np.ndarray:
        results = np.full(self.count, np.nan)
        pick.at(results, self.examples, of_pairs)
        return results
