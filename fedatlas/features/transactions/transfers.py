"""A log as plain arrays, and how far back its inputs look."""

from dataclasses import dataclass

import numpy as np

from fedatlas.settings.across import Span, window_length

SPANS: tuple[Span, ...] = ("short", "mid", "long")


@dataclass(frozen=True, eq=False)
class Transfers:
    ends: np.ndarray  # (2, n) int32: payer and payee, numbered below `num_parties`
    times: np.ndarray  # float64, in days or steps
    amounts: np.ndarray  # float64, NaN if missing
    currencies: np.ndarray | None  # small ints; amounts of different currencies are never added or compared
    frauds: np.ndarray  # bool; known only from `times + label_delay` on
    num_parties: int

    def __len__(self) -> int:
        return len(self.times)

    def taken(self, rows: np.ndarray) -> "Transfers":
        currencies = None if self.currencies is None else self.currencies[rows]
        ends = np.stack([end[rows] for end in self.ends])
        return Transfers(ends, self.times[rows], self.amounts[rows], currencies, self.frauds[rows], self.num_parties)


@dataclass(frozen=True)
class Horizon:
    window: float
    label_delay: float
    one_kind: bool  # both ends are accounts, unlike a customer and a terminal
    amount_unit: float  # a public scale, for log(1 + amount / unit)
    dated: bool = True  # times are days, and not steps

    def length(self, span: Span) -> float:
        return window_length(self.window, span)

    @property
    def reach(self) -> float:
        """How far back a party's own transfers can count. A partner is new if the long window before it was empty."""
        return self.length("long") + max(self.length("mid"), self.label_delay)
