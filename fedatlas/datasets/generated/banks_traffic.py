"""The payments of a generated bank: everyday traffic, and rings that move money in a pattern."""

from collections.abc import Callable

import numpy as np

DAYS = 360
PAYMENT_TYPES = ("card", "transfer", "cash", "wire")

Pairs = tuple[np.ndarray, np.ndarray]


class Book:
    """Payments between `size` accounts and the `outsiders` that are numbered after them."""

    def __init__(self, rng: np.random.Generator, size: int, outsiders: int) -> None:
        self.rng, self.size, self.outsiders = rng, size, outsiders
        self._batches: list[tuple[np.ndarray, ...]] = []

    def outside(self, count: int) -> np.ndarray:
        return self.size + self.rng.integers(self.outsiders, size=count)

    def anyone(self, count: int) -> np.ndarray:
        return np.where(self.rng.random(count) < 0.6, self.outside(count), self.rng.integers(self.size, size=count))

    def add(self, pairs: Pairs, amounts: np.ndarray, days: np.ndarray, type_shares: np.ndarray, hour: float) -> None:
        count = len(amounts)
        moments = np.floor(np.clip(days, 0, DAYS - 1)) + self.rng.normal(hour, 4, count) % 24 / 24
        types = self.rng.choice(len(PAYMENT_TYPES), count, p=type_shares).astype(np.int32)
        self._batches.append((*pairs, np.round(np.maximum(amounts, 0.5), 2), moments, types))

    def payments(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Edges, amounts, days and types, in order of time."""
        payers, payees, amounts, days, types = map(np.concatenate, zip(*self._batches, strict=True))
        order = np.argsort(days, kind="stable")
        order = order[payers[order] != payees[order]]
        return np.stack([payers[order], payees[order]]), amounts[order], days[order], types[order]


def _retail(book: Book, payers: np.ndarray) -> Pairs:
    """A few shops take most payments."""
    appeal = book.rng.pareto(1.3, book.size) + 0.2
    return payers, book.rng.choice(book.size, len(payers), p=appeal / appeal.sum())


def _community(book: Book, payers: np.ndarray) -> Pairs:
    """People pay their neighbours."""
    street = book.rng.permutation(book.size)
    steps = book.rng.integers(1, 7, len(payers)) * book.rng.choice([-1, 1], len(payers))
    return payers, street[(np.argsort(street)[payers] + steps) % book.size]


def _payroll(book: Book, staff: np.ndarray) -> Pairs:
    """Employers pay their staff, who spend it at other firms."""
    firms = book.rng.choice(book.size, max(2, book.size // 25), replace=False)
    wage = book.rng.random(len(staff)) < 0.45
    employer = book.rng.choice(firms, book.size)[staff]
    return np.where(wage, employer, staff), np.where(wage, staff, book.rng.choice(firms, len(staff)))


def _fan_in(book: Book, ring: np.ndarray) -> Pairs:
    """Many payers feed mules, who pass it to one collector."""
    fed = np.repeat(ring[1:], 3)
    payers = [book.anyone(len(fed)), ring[1:], ring[:1]]
    return np.concatenate(payers), np.concatenate([fed, np.full(len(ring) - 1, ring[0]), book.outside(1)])


def _fan_out(book: Book, ring: np.ndarray) -> Pairs:
    payers, payees = _fan_in(book, ring)
    return payees[::-1], payers[::-1]


def _cycle(book: Book, ring: np.ndarray) -> Pairs:
    return np.tile(ring, 2), np.tile(np.roll(ring, -1), 2)


def _layering(book: Book, ring: np.ndarray) -> Pairs:
    """Money comes from outside, passes through every member in a new order each time, and leaves."""
    paths = np.stack([np.r_[book.outside(1), book.rng.permutation(ring), book.outside(1)] for _ in range(2)])
    return paths[:, :-1].ravel(), paths[:, 1:].ravel()


STRUCTURES: dict[str, Callable[[Book, np.ndarray], Pairs]] = {
    "retail": _retail,
    "community": _community,
    "payroll": _payroll,
}
PATTERNS: dict[str, Callable[[Book, np.ndarray], Pairs]] = {
    "fan-in": _fan_in,
    "cycle": _cycle,
    "fan-out": _fan_out,
    "layering": _layering,
}


def add_everyday_payments(book: Book, structure: str) -> None:
    rng = book.rng
    activity = rng.lognormal(0, 0.7, book.size)
    count = round(book.size * rng.uniform(6, 9))
    owners = rng.choice(book.size, count, p=activity / activity.sum())
    payers, payees = STRUCTURES[structure](book, owners)
    crossing, outside = rng.random(count), book.outside(count)
    outside_share = rng.uniform(0.2, 0.4)
    leaving, arriving = crossing < outside_share / 2, crossing > 1 - outside_share / 2
    payers = np.select([leaving, arriving], [owners, outside], payers)
    payees = np.select([leaving, arriving], [outside, owners], payees)
    wealth = rng.normal(rng.uniform(4.6, 5.1), 0.7, book.size)
    amounts = rng.lognormal(wealth[owners], 1.1)
    book.add((payers, payees), amounts, rng.uniform(0, DAYS, count), rng.dirichlet([20, 14, 4, 3]), hour=14)


def add_ring(book: Book, ring: np.ndarray, pattern: str, first_day: float, *, honest: bool) -> None:
    """Fraud tends to be quicker, larger, later in the day and more often in cash or by wire."""
    rng = book.rng
    pairs = PATTERNS[pattern](book, ring)
    count = len(pairs[0])
    duration = rng.uniform(10, 60) if honest else rng.uniform(2, 18)
    amounts = rng.lognormal(rng.normal(5.3 if honest else 6.4, 0.6), 0.4, count)
    days = first_day + np.sort(rng.uniform(0, duration, count))
    type_shares = np.array([0.15, 0.65, 0.1, 0.1] if honest else [0.05, 0.45, 0.25, 0.25])
    book.add(pairs, amounts, days, type_shares, hour=15 if honest else 19)
