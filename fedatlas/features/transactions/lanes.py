"""Each party's transfers in order of time, so that a window is a range and its total a difference of running sums.

A transfer is two events: the payer's (side 0) and the payee's (side 1). A lane holds the events of one party and side.
A bound never falls between rows of equal time, so the order of ties cannot matter.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise

import numpy as np

from fedatlas.features.transactions.transfers import SPANS, Horizon, Transfers

#: The rows that bound a transfer's windows: the first of its time, the first of each window, and the same for labels.
BOUNDS = ("now", *SPANS, "known", *(f"known_{span}" for span in SPANS))
_BLOCK = 1 << 15  # events worked on at once: few enough to stay in the cache
_ROW_BITS = 31  # a key is side, lane, row
_ROW = (1 << _ROW_BITS) - 1
_SIDE = 1 << 62


class Lanes:
    """Events in order of side, lane and time. `order` is where each came from in its block."""

    #: The events that have bounds, and so get a position, a count and a total.
    asked: np.ndarray | slice = slice(None)

    def __init__(self, keys: np.ndarray, bounds: np.ndarray, order: np.ndarray | slice = slice(None)) -> None:
        self._keys, self._bounds, self.order = keys, bounds, order
        self.lane = keys & ~_ROW
        self.rows = keys & _ROW
        self._positions: dict[tuple[str, bool], np.ndarray] = {}

    def split(self, by: np.ndarray) -> "Lanes":
        """A block's lanes, each cut by a whole number of every event, such as its partner."""
        _, lane = np.unique(self.lane & ~_SIDE | by - by.min(), return_inverse=True)
        keys = self._keys & (_SIDE | _ROW) | lane << _ROW_BITS
        return self._sorted(keys, np.argsort(keys))

    def _sorted(self, keys: np.ndarray, order: np.ndarray) -> "Lanes":
        return Lanes(keys[order], self._bounds.take(order, axis=0), order)

    def position(self, bound: str, opposite: bool = False) -> np.ndarray:
        """Where each event's bound falls in its lane, or in that of the same party's other side."""
        if (bound, opposite) not in self._positions:
            lane = self.lane[self.asked] ^ _SIDE if opposite else self.lane[self.asked]
            self._positions[bound, opposite] = self._keys.searchsorted(lane | self._bounds[:, BOUNDS.index(bound)])
        return self._positions[bound, opposite]

    def count(self, start: str, stop: str = "now", opposite: bool = False) -> np.ndarray:
        return self.position(stop, opposite) - self.position(start, opposite)

    def total(self, sums: np.ndarray, start: str, stop: str = "now", opposite: bool = False) -> np.ndarray:
        return sums[self.position(stop, opposite)] - sums[self.position(start, opposite)]

    def unsorted(self, values: np.ndarray) -> np.ndarray:
        result = np.empty_like(values)
        result[self.order] = values
        return result

    def answers(self, values: np.ndarray) -> np.ndarray:
        """Values of the asked events, in the order that they had before a split."""
        return self.unsorted(values)


class FewLanes(Lanes):
    """Lanes in which only a few events are asked about, so that the others cost little."""

    def __init__(
        self, keys: np.ndarray, bounds: np.ndarray, asked: np.ndarray, order: np.ndarray | slice = slice(None)
    ) -> None:
        super().__init__(keys, bounds, order)
        self.asked = asked

    @classmethod
    def of(cls, sides: np.ndarray, parties: np.ndarray, rows: np.ndarray, *asked: np.ndarray) -> "FewLanes":
        """Of events in order. `asked` is their bounds and their positions."""
        return cls(sides * _SIDE | parties.astype(np.int64) << _ROW_BITS | rows, *asked)

    def _sorted(self, keys: np.ndarray, order: np.ndarray) -> "FewLanes":
        in_order = keys[order]
        return FewLanes(in_order, self._bounds, in_order.searchsorted(keys[self.asked]), order)

    def answers(self, values: np.ndarray) -> np.ndarray:
        return values


def running(values: np.ndarray) -> np.ndarray:
    """Sums of whole numbers. A difference of two is exact even past an overflow, whatever other lanes hold."""
    sums = np.zeros(len(values) + 1, np.int64)
    np.cumsum(values, out=sums[1:])
    return sums


class Book:
    """A log by party. `keys[side]` holds party and row, in that order. Rows of equal time may come in any order."""

    def __init__(self, transfers: Transfers, horizon: Horizon) -> None:
        if not np.isfinite(transfers.times).all() or (transfers.times[1:] < transfers.times[:-1]).any():
            raise ValueError("Transfers must have finite times, in order.")
        self.transfers, self.horizon = transfers, horizon
        self.keys = transfers.ends.astype(np.int64, order="C")
        self.keys <<= _ROW_BITS
        self.keys |= np.arange(len(transfers))
        self.keys.sort(axis=1)

    def rows(self, side: int) -> np.ndarray:
        return (self.keys[side] & _ROW).astype(np.int32)

    @cached_property
    def bounds(self) -> np.ndarray:
        """A row's `BOUNDS` lie side by side, to be fetched in one read."""
        times = self.transfers.times
        known_from = times + self.horizon.label_delay
        bounds = np.empty((len(times), len(BOUNDS)), np.int32)
        for start in range(0, len(times), _BLOCK):
            bounds[start : start + _BLOCK] = bounds_at(times[start : start + _BLOCK], times, known_from, self.horizon)
        return bounds

    def blocks(self) -> Iterator[tuple[Lanes, slice, slice]]:
        """The lanes of some whole parties at a time, and where they are in the keys of each side."""
        parties = np.unique(self.keys[:, :: max(1, _BLOCK // 2)] & ~_ROW)
        cuts = [[*np.searchsorted(keys, parties).tolist(), len(keys)] for keys in self.keys]
        for paid, received in zip(pairwise(cuts[0]), pairwise(cuts[1]), strict=True):
            keys = np.concatenate([self.keys[0, slice(*paid)], self.keys[1, slice(*received)] | _SIDE])
            yield Lanes(keys, self.bounds.take(keys & _ROW, axis=0)), slice(*paid), slice(*received)


def bounds_at(asked: np.ndarray, times: np.ndarray, known_from: np.ndarray, horizon: Horizon) -> np.ndarray:
    """`BOUNDS` for each of the `asked` times. All three are sorted."""
    lengths = [horizon.length(span) for span in SPANS]
    now = _search(times, asked)
    known = np.minimum(_search(known_from, np.nextafter(asked, np.inf)), now)
    windows = [_search(times, asked - length) for length in lengths]
    known_windows = [np.minimum(_search(known_from, asked - length), known) for length in lengths]
    return np.stack([now, *windows, known, *known_windows], axis=1)


def _search(values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """`searchsorted` for sorted `wanted`, at a cost that does not grow with `values`."""
    first, last = np.searchsorted(values, wanted[[0, -1]])
    return first + np.searchsorted(values[first:last], wanted)
