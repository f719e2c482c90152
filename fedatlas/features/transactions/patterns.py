"""Paths that lead up to a transfer between accounts: chains of one amount, cycles and scatter-gather.

From each account, only the latest `FAN` transfers of the middle window are followed, so a hub costs no more than any
other. Transfers of equal time are followed all or none, so that neither their order nor the numbering matters.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from fedatlas.features.phrases import EvidenceQuery, Phrase, percent, whole
from fedatlas.features.ranges import rows_in_ranges
from fedatlas.features.transactions import scales
from fedatlas.features.transactions.lanes import Book
from fedatlas.features.transactions.transfers import Horizon, Transfers

FAN = 8
LONGEST_CHAIN = 8
#: Two amounts are about the same if they differ by at most this share of the larger.
TOLERANCE = 0.12

_passing = partial(Phrase, "Passes on what the payer received", query=EvidenceQuery("in", "nearest"))
cycle_phrase = partial(Phrase, "Closes a cycle", read=scales.read_count, show=whole, query=EvidenceQuery("path"))
#: The inputs by name. Their evidence is in the middle window.
PATTERNS = {
    "payer_amount_gap": _passing("{} off the nearest $amount received", scales.read_gap, percent),
    "payer_chain_depth": _passing("{} hops so far", lambda value: 2 * value, whole),
    "chain_cycle": cycle_phrase("the amount is back after {} hops", read=lambda value: 2 * value or np.nan),
    "cycles_3": cycle_phrase("{} of 3 accounts"),
    "cycles_4": cycle_phrase("{} of 4 accounts"),
    "scatter_gather": Phrase(
        "Scatter and gather",
        "{} other payers of the payee were paid from the same source",
        scales.read_count,
        whole,
        EvidenceQuery("in", "partners", 1),
    ),
}

#: For each way: the end of a transfer that it starts from, and the side of that party's transfers that it follows.
WAYS = ((0, 1), (1, 1), (1, 0))
NO_SOURCE, _SEVERAL = -1, -2  # in place of the row whose amount a transfer passes on

_CHUNK = 1 << 12
_PAYER_IN, _PAYEE_IN, _PAYEE_OUT = range(3)


class _Steps(NamedTuple):
    """Transfers that were reached: the index that each was reached from, its row, and the party at its far end."""

    origin: np.ndarray
    row: np.ndarray
    party: np.ndarray

    def where(self, chosen: np.ndarray) -> "_Steps":
        index = np.flatnonzero(chosen)
        return _Steps(self.origin[index], self.row[index], self.party[index])


class Trails(Protocol):
    """Transfers in any order, and the ways that lead on from each."""

    @property
    def transfers(self) -> Transfers: ...

    @property
    def horizon(self) -> Horizon: ...

    def followed(self, rows: np.ndarray, way: int) -> tuple[np.ndarray, np.ndarray]:
        """How many transfers each row leads to, and (2, all of them): their rows and far parties, in order of time."""


class BookTrails:
    def __init__(self, book: Book) -> None:
        self.transfers, self.horizon = book.transfers, book.horizon
        rows = [book.rows(side) for side in (0, 1)]
        #: Row and far party, side by side, of the events of each side.
        self._events = [np.stack([rows[side], book.transfers.ends[1 - side][rows[side]]], axis=1) for side in (0, 1)]
        self._ranges = _followed_ranges(book)

    def followed(self, rows: np.ndarray, way: int) -> tuple[np.ndarray, np.ndarray]:
        first, stop = self._ranges[way].take(rows, axis=0).T
        return stop - first, self._events[WAYS[way][1]].take(rows_in_ranges(first, stop), axis=0).T


class Patterns:
    def __init__(self, trails: Trails, sources: np.ndarray) -> None:
        """`sources` gets, for each row that is described or matched, the row whose amount it passes on."""
        self._trails, self._transfers, self._source = trails, trails.transfers, sources

    def columns(self, rows: np.ndarray) -> list[np.ndarray]:
        """`PATTERNS`. All earlier rows must have their source, or be among these."""
        inflows = self._follow(rows, _PAYER_IN)
        gap = self._match(rows, inflows)
        counts = [*self._cycles(rows, inflows), self._scatter_gather(rows, inflows)]
        chains = [hops / 2 for hops in self._chains(rows)]
        return [scales.gap(gap), *chains, *map(scales.count, counts)]

    def match(self, rows: np.ndarray) -> None:
        self._match(rows, self._follow(rows, _PAYER_IN))

    def _follow(self, rows: np.ndarray, way: int) -> _Steps:
        """In order of origin and time. What an account pays itself leads nowhere."""
        sizes, events = self._trails.followed(rows, way)
        steps = _Steps(np.repeat(np.arange(len(rows)), sizes), *events)
        return steps.where(steps.party != self._transfers.ends[WAYS[way][0]][rows][steps.origin])

    def _match(self, rows: np.ndarray, inflows: _Steps) -> np.ndarray:
        """How far each amount is from the nearest that its payer received. The latest such inflow is its source."""
        amounts, currencies, times = self._transfers.amounts, self._transfers.currencies, self._transfers.times
        paid, received = amounts[rows][inflows.origin], amounts[inflows.row]
        alike = (paid > 0) & (received > 0) & np.isfinite(paid) & np.isfinite(received)
        if currencies is not None:
            alike &= currencies[rows][inflows.origin] == currencies[inflows.row]
        inflows, paid, received = inflows.where(alike), paid[alike], received[alike]
        gaps = np.abs(paid - received) / np.maximum(paid, received)
        least = np.ones(len(rows))
        np.minimum.at(least, inflows.origin, gaps)
        origin, row, _ = inflows.where((gaps == least[inflows.origin]) & (gaps <= TOLERANCE))
        latest = np.diff(origin, append=-1) != 0
        tied = (np.diff(origin, prepend=-1) == 0) & (np.diff(times[row], prepend=np.nan) == 0)
        self._source[rows] = NO_SOURCE
        self._source[rows[origin[latest]]] = np.where(tied, _SEVERAL, row)[latest]
        return least

    def _chains(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The hops that this amount has made, and the length of the cycle if it now returns to one who paid it."""
        payers, payees = self._transfers.ends
        depth, cycle = np.zeros((2, len(rows)), np.int64)
        origin, row = np.arange(len(rows)), rows
        for hop in range(1, LONGEST_CHAIN + 1):
            row = self._source[row]
            depth[origin[row != NO_SOURCE]] = hop
            origin, row = origin[row >= 0], row[row >= 0]
            cycle[origin[(payers[row] == payees[rows[origin]]) & (cycle[origin] == 0)]] = hop + 1
        return depth, cycle

    def _cycles(self, rows: np.ndarray, inflows: _Steps) -> tuple[np.ndarray, np.ndarray]:
        """Paths of one and of two transfers to the payer, from an account that the payee had paid before they began."""
        payers, payees = self._transfers.ends[:, rows]
        outflows = self._follow(rows, _PAYEE_OUT)
        outflows = outflows.where((outflows.party != payers[outflows.origin]) & (payers != payees)[outflows.origin])
        possible = np.bincount(outflows.origin, minlength=len(rows)) > 0
        last = inflows.where(possible[inflows.origin] & (inflows.party != payees[inflows.origin]))
        before = self._follow(last.row, _PAYER_IN)
        before = before._replace(origin=last.origin[before.origin])
        paid, times = _Parties(outflows, len(rows)), self._transfers.times

        def closed(steps: _Steps) -> np.ndarray:
            found, opening = paid.find(steps)
            in_order = times[opening] < times[steps.row[found]]
            return np.bincount(steps.origin[found[in_order]], minlength=len(rows))

        return closed(last), closed(before)

    def _scatter_gather(self, rows: np.ndarray, inflows: _Steps) -> np.ndarray:
        """The payee's other payers who had been paid by one of those who paid this payer."""
        payers, payees = self._transfers.ends[:, rows]
        sources = inflows.where((inflows.party != payees[inflows.origin]) & (payers != payees)[inflows.origin])
        possible = np.flatnonzero(np.bincount(sources.origin))
        others = self._follow(rows[possible], _PAYEE_IN)
        others = others._replace(origin=possible[others.origin])
        others = others.where(others.party != payers[others.origin])
        fed = self._follow(others.row, _PAYER_IN)
        found, _ = _Parties(sources, len(rows)).find(fed._replace(origin=others.origin[fed.origin]))
        other, times = fed.origin[found], self._transfers.times
        other = other[times[fed.row[found]] >= times[rows[others.origin[other]]] - self._trails.horizon.length("mid")]
        keys = np.sort(_keys(others.origin[other], others.party[other]))
        return np.bincount(keys[np.diff(keys, prepend=-1) != 0] >> 32, minlength=len(rows))


def chunks(count: int) -> Iterator[np.ndarray]:
    """The rows up to `count`, as many at a time as `Patterns` works best on."""
    return (np.arange(start, min(start + _CHUNK, count)) for start in range(0, count, _CHUNK))


def followed_range(times: np.ndarray, now: float, horizon: Horizon) -> slice:
    """Of one lane's times. `_followed_ranges` is the same for all of a log at once."""
    start, stop = times.searchsorted((now - horizon.length("mid"), now)).tolist()
    return slice(times.searchsorted(times[stop - FAN - 1], "right") if stop - start > FAN else start, stop)


class _Parties:
    """For each origin, the set of parties that its steps reached."""

    def __init__(self, steps: _Steps, origins: int) -> None:
        keys = _keys(steps.origin, steps.party)
        order = np.argsort(keys, kind="stable")
        self._keys, self._rows = np.append(keys[order], np.iinfo(np.int64).max), steps.row[order]
        self._sieve = np.zeros(origins << 6, bool)  # most searches find nothing, and this spares them
        self._sieve[steps.origin << 6 | steps.party & 63] = True

    def find(self, steps: _Steps) -> tuple[np.ndarray, np.ndarray]:
        """The steps whose party is in their origin's set, and the earliest row that put it there."""
        index = np.flatnonzero(self._sieve[steps.origin << 6 | steps.party & 63])
        keys = _keys(steps.origin[index], steps.party[index])
        position = np.searchsorted(self._keys, keys)
        found = self._keys[position] == keys
        return index[found], self._rows[position[found]]


def _keys(origin: np.ndarray, party: np.ndarray) -> np.ndarray:
    return origin << 32 | party


def _followed_ranges(book: Book) -> np.ndarray:
    """For each way and row, the range of events to follow: (3, n, 2)."""
    ranges = np.empty((3, len(book.transfers), 2), np.int32)
    for lanes, paid, received in book.blocks():
        size = paid.stop - paid.start
        now = lanes.position("now")
        next_time = np.cumsum(np.bincount(now, minlength=len(now)))  # the first event after those tied with each
        for way, events, opposite, offset in (
            (_PAYER_IN, slice(size), True, received.start - size),
            (_PAYEE_IN, slice(size, None), False, received.start - size),
            (_PAYEE_OUT, slice(size, None), True, paid.start),
        ):
            start, stop = (lanes.position(bound, opposite)[events] for bound in ("mid", "now"))
            start = np.where(stop - start > FAN, next_time[np.maximum(stop - FAN - 1, 0)], start)
            ranges[way, lanes.rows[events]] = np.stack([start, stop], axis=1) + offset
    return ranges
