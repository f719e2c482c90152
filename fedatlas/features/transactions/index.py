"""A log that grows, and the inputs of a few of its rows.

It finds the transfers that can bear on those rows, and hands them to the code that describes a whole log.
"""

from typing import Any

import numpy as np

from fedatlas.features.transactions.history import clipped, history_names, window_columns
from fedatlas.features.transactions.lanes import Book, FewLanes, bounds_at
from fedatlas.features.transactions.patterns import (
    NO_SOURCE,
    PATTERNS,
    WAYS,
    BookTrails,
    Patterns,
    chunks,
    followed_range,
)
from fedatlas.features.transactions.transfers import Horizon, Transfers
from fedatlas.features.transactions.windows import Windows


class Index:
    """Of some rows of `transfers`, which may be in any order of time."""

    def __init__(self, transfers: Transfers, rows: np.ndarray, horizon: Horizon) -> None:
        self.transfers, self.horizon, self._names = transfers, horizon, history_names(horizon)
        rows = rows[np.argsort(transfers.times[rows], kind="stable")].astype(np.int32)
        book = Book(transfers.taken(rows), horizon)
        self._rows = [rows[book.rows(side)] for side in (0, 1)]
        self._times = [transfers.times[of_side] for of_side in self._rows]
        counts = (np.bincount(end, minlength=transfers.num_parties) for end in book.transfers.ends)
        self._starts = [np.append(0, np.cumsum(of_side)) for of_side in counts]
        #: By side and party: the lanes that have had a row added.
        self._changed: dict[tuple[int, int], tuple[np.ndarray, np.ndarray]] = {}
        self._sources = np.full(len(transfers), NO_SOURCE, np.int32)
        if horizon.one_kind:
            sources = np.empty(len(rows), np.int32)
            patterns = Patterns(BookTrails(book), sources)
            for chunk in chunks(len(rows)):
                patterns.match(chunk)
            self._sources[rows] = np.where(sources >= 0, rows[sources.clip(0)], sources)

    def add(self, transfers: Transfers, rows: np.ndarray) -> None:
        """`transfers` takes the place of the earlier ones, and begins with them."""
        self.transfers, stale = transfers, [rows]
        if len(self._sources) < len(transfers):
            self._sources = np.pad(self._sources, (0, len(transfers) // 4 + len(transfers) - len(self._sources)))
        for row, payer, payee, now in zip(rows, *transfers.ends[:, rows].tolist(), transfers.times[rows], strict=True):
            for side, party in enumerate((payer, payee)):
                lane, times = self.lane(side, party)
                at = times.searchsorted(now, "right")
                self._changed[side, party] = _inserted(lane, at, row), _inserted(times, at, now)
            # What the payee has paid since may pass on this amount, or no longer reach back to another.
            stale.append(self.between(0, payee, now, _beyond(now, self.horizon.length("mid"))))
        if self.horizon.one_kind and len(rows):
            Patterns(self, self._sources).match(np.unique(np.concatenate(stale)))

    def lane(self, side: int, party: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows that a party paid (side 0) or was paid, and their times, in order of time."""
        if (side, party) in self._changed:
            return self._changed[side, party]
        starts = self._starts[side]
        part = slice(starts[party], starts[party + 1]) if party + 1 < len(starts) else slice(0)
        return self._rows[side][part], self._times[side][part]

    def rows_of(self, side: int, party: int) -> np.ndarray:
        return self.lane(side, party)[0]

    def between(self, side: int, party: int, first: float, last: float) -> np.ndarray:
        rows, times = self.lane(side, party)
        return rows[times.searchsorted(first) : times.searchsorted(last, "right")]

    def followed(self, rows: np.ndarray, way: int) -> tuple[np.ndarray, np.ndarray]:
        (end, side), transfers, found = WAYS[way], self.transfers, []
        for party, now in zip(transfers.ends[end, rows].tolist(), transfers.times[rows].tolist(), strict=True):
            lane, times = self.lane(side, party)
            found.append(lane[followed_range(times, now, self.horizon)])
        reached = np.concatenate([np.empty(0, np.int32), *found])
        return np.array(list(map(len, found)), np.intp), np.stack([reached, transfers.ends[1 - side, reached]])

    def describe(self, rows: np.ndarray, out: np.ndarray) -> np.ndarray:
        """For these rows: fill `out` as `write_history` does, and give what `partner_counts` does."""
        windows = self._windows(rows)
        columns = {name: values for name, _, values in window_columns(windows, self.horizon, len(rows))}
        if self.horizon.one_kind:
            columns |= zip(PATTERNS, Patterns(self, self._sources).columns(rows), strict=True)
        out[:] = clipped(np.array([columns[name] for name in self._names])).T
        return windows.count_partners("long").reshape(2, -1).astype(np.int32)

    def _windows(self, rows: np.ndarray) -> Windows:
        """Of both lanes of each of the rows' parties, as far back as any of that party's rows can see."""
        horizon, times = self.horizon, self.transfers.times[rows]
        parties, of_ends = np.unique(self.transfers.ends[:, rows].ravel(), return_inverse=True)
        first, last = np.full(len(parties), np.inf), np.full(len(parties), -np.inf)
        np.minimum.at(first, of_ends, np.tile(_beyond(times, -horizon.reach), 2))
        np.maximum.at(last, of_ends, np.tile(times, 2))
        spans = list(zip(parties.tolist(), first.tolist(), last.tolist(), strict=True))
        lanes = [self.between(side, *span) for side in (0, 1) for span in spans]
        events, lane_of = np.concatenate(lanes), np.repeat(np.arange(len(lanes)), list(map(len, lanes)))
        order = np.argsort(self.transfers.times[events], kind="stable")
        near, numbers = self.transfers.taken(events[order]), np.empty_like(order)
        numbers[order] = np.arange(len(order))
        # A row is asked about twice: in its payer's lane of side 0, and in its payee's of side 1.
        keys, wanted = (
            lane_of << 32 | events,
            (of_ends + np.repeat([0, len(parties)], len(rows))) << 32 | np.tile(rows, 2),
        )
        by_key = np.argsort(keys)
        asked = by_key[keys.searchsorted(wanted, sorter=by_key)]
        moments, of_rows = np.unique(times, return_inverse=True)
        bounds = bounds_at(moments, near.times, near.times + horizon.label_delay, horizon)[np.tile(of_rows, 2)]
        sides, owners = np.divmod(lane_of, len(parties))
        few = FewLanes.of(sides, parties[owners], numbers, bounds, asked)
        return Windows(near, horizon, few, len(sides) - int(sides.sum()), self._sources[events[order]] != NO_SOURCE)


def _beyond(time: Any, length: float) -> Any:
    """A little further than `time + length`, however a sum that is to be compared with it was rounded."""
    return time + length + np.copysign((abs(time) + abs(length)) * 1e-12, length)


def _inserted(values: np.ndarray, at: int, value: float) -> np.ndarray:
    return np.concatenate([values[:at], np.array([value], values.dtype), values[at:]])
