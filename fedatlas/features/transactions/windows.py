"""What a party did before each of its transfers.

A measure is of the event's own side: what a payer paid, and what a payee received. `opposite` is the other side.
"""

from functools import cached_property

import numpy as np

from fedatlas.features.transactions import scales
from fedatlas.features.transactions.lanes import Lanes, running
from fedatlas.features.transactions.transfers import Horizon, Transfers
from fedatlas.settings.across import Span

#: Amounts are summed as whole steps of the unit, since a sum of floats depends on what was added before.
_STEPS = 1 << 14
_MOST_UNITS = 1 << 26  # so that 8 million fit in a window's sum


class Windows:
    """Scaled inputs for each asked event of a block. The first `paid` events are payers'."""

    def __init__(
        self, transfers: Transfers, horizon: Horizon, lanes: Lanes, paid: int, passed: np.ndarray | None = None
    ) -> None:
        self._transfers, self._horizon = transfers, horizon
        self._lanes, self._paid, self._passed = lanes, paid, passed
        self._means: dict[Span, tuple[np.ndarray, np.ndarray]] = {}
        self._repeats: dict[Span, tuple[np.ndarray, np.ndarray]] = {}

    def count(self, span: Span, opposite: bool = False) -> np.ndarray:
        return scales.count(self._lanes.count(span, opposite=opposite))

    def since_last(self, opposite: bool = False) -> np.ndarray:
        return self._since_last(self._lanes, opposite)

    def mean_amount(self, span: Span) -> np.ndarray:
        return self._purses.answers(scales.amount(self._mean(span)[0]))

    def amount_ratio(self, span: Span) -> np.ndarray:
        mean, counted = self._mean(span)
        units, given = (values[self._purses.asked] for values in self._amounts)
        return self._purses.answers(np.where(given & (counted > 0), scales.ratio(units, mean), 0))

    def amount_trend(self, span: Span) -> np.ndarray:
        """The mean amount of this window to that of the long one."""
        mean, counted = self._mean(span)
        return self._purses.answers(np.where(counted > 0, scales.ratio(mean, self._mean("long")[0]), 0))

    def balance(self, span: Span) -> np.ndarray:
        """This side's total, with this amount, to the other side's: near 0 where all that comes in goes out."""
        own, other = (self._purses.total(self._money[0], span, opposite=flag) / _STEPS for flag in (False, True))
        return self._purses.answers(scales.ratio(own + self._amounts[0][self._purses.asked], other) / 2)

    def partners(self, span: Span, opposite: bool = False) -> np.ndarray:
        return scales.count(self.count_partners(span, opposite))

    def count_partners(self, span: Span, opposite: bool = False) -> np.ndarray:
        """The events, less the repeats within the window: those that have ended, but not those that began before it."""
        began, ended = self._repeated(span)
        start, stop = self._lanes.position(span, opposite), self._lanes.position("now", opposite)
        return stop - start - (ended[stop] - began[start])

    def new_partners(self, span: Span, opposite: bool = False) -> np.ndarray:
        """Transfers with a partner that had had none for the long window."""
        repeats = self._lanes.total(self._repeated("long")[1], span, opposite=opposite)
        return scales.count(self._lanes.count(span, opposite=opposite) - repeats)

    def gather_scatter(self) -> np.ndarray:
        """Many payers and many payees at once."""
        return np.minimum(self.partners("mid"), self.partners("mid", opposite=True))

    def passes(self, span: Span, opposite: bool = False) -> np.ndarray:
        """Transfers that passed on an amount which their payer had just received."""
        return scales.count(self._lanes.total(self._pass_sums, span, opposite=opposite))

    def frauds(self, span: Span) -> np.ndarray:
        return scales.count(self._known(span)[0])

    def fraud_share(self, span: Span) -> np.ndarray:
        return scales.share(*self._known(span))

    def last_known_fraud(self) -> np.ndarray:
        """The share of fraud at the latest time whose labels are known."""
        lanes, stop = self._lanes, self._lanes.position("known")
        is_tied = np.append(False, (lanes.lane[1:] == lanes.lane[:-1]) & (self._times[1:] == self._times[:-1]))
        first_of_its_time = np.maximum.accumulate(np.where(is_tied, 0, np.arange(len(is_tied))))
        start = np.where(lanes.count("known_long", "known") > 0, first_of_its_time[stop - 1], stop)
        return scales.share(self._fraud_sums[stop] - self._fraud_sums[start], stop - start)

    def pair_count(self, span: Span, opposite: bool = False) -> np.ndarray:
        return self._pairs.answers(scales.count(self._pairs.count(span, opposite=opposite)))

    def pair_since_last(self) -> np.ndarray:
        return self._pairs.answers(self._since_last(self._pairs, False))

    @cached_property
    def _pairs(self) -> Lanes:
        ends, rows = self._transfers.ends, self._lanes.rows
        return self._lanes.split(np.concatenate([ends[1][rows[: self._paid]], ends[0][rows[self._paid :]]]))

    @cached_property
    def _purses(self) -> Lanes:
        """A lane for each currency."""
        currencies = self._transfers.currencies
        return self._lanes if currencies is None else self._lanes.split(currencies[self._lanes.rows].astype(np.int64))

    @cached_property
    def _times(self) -> np.ndarray:
        return self._transfers.times[self._lanes.rows]

    @cached_property
    def _amounts(self) -> tuple[np.ndarray, np.ndarray]:
        """In units and without sign, in the order of the purses; and whether each was given."""
        amounts, unit = np.abs(self._transfers.amounts[self._purses.rows]), self._horizon.amount_unit
        given = ~np.isnan(amounts)
        return np.where(given, np.minimum(amounts, _MOST_UNITS * unit) / unit, 0), given

    @cached_property
    def _money(self) -> tuple[np.ndarray, np.ndarray]:
        units, given = self._amounts
        return running(np.rint(units * _STEPS).astype(np.int64)), running(given)

    @cached_property
    def _fraud_sums(self) -> np.ndarray:
        return running(self._transfers.frauds[self._lanes.rows])

    @cached_property
    def _pass_sums(self) -> np.ndarray:
        assert self._passed is not None
        return running(self._passed[self._lanes.rows])

    def _mean(self, span: Span) -> tuple[np.ndarray, np.ndarray]:
        """The mean amount, and of how many."""
        if span not in self._means:
            total, counted = (self._purses.total(sums, span) for sums in self._money)
            self._means[span] = total / (np.maximum(counted, 1) * _STEPS), counted
        return self._means[span]

    def _since_last(self, lanes: Lanes, opposite: bool) -> np.ndarray:
        times = self._times[lanes.order]
        passed = times[lanes.asked] - times[lanes.position("now", opposite) - 1]
        return scales.elapsed(passed / self._horizon.length("short"), lanes.count("long", opposite=opposite) > 0)

    def _repeated(self, span: Span) -> tuple[np.ndarray, np.ndarray]:
        """Running counts of the events that begin, and that end, two of one pair in a row within one window."""
        if span not in self._repeats:
            pairs, times = self._pairs, self._times[self._pairs.order]
            repeat = (pairs.lane[1:] == pairs.lane[:-1]) & (times[:-1] >= times[1:] - self._horizon.length(span))
            began, ended = np.append(repeat, False), np.append(False, repeat)
            self._repeats[span] = running(pairs.unsorted(began)), running(pairs.unsorted(ended))
        return self._repeats[span]

    def _known(self, span: Span) -> tuple[np.ndarray, np.ndarray]:
        """Confirmed frauds and known labels. An account's are of both its sides."""
        lanes, window = self._lanes, (f"known_{span}", "known")
        frauds, labels = lanes.total(self._fraud_sums, *window), lanes.count(*window)
        if self._horizon.one_kind:
            frauds += lanes.total(self._fraud_sums, *window, opposite=True)
            labels += lanes.count(*window, opposite=True)
        return frauds, labels
