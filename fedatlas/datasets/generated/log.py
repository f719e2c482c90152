"""A generated consortium's log, with laundering within banks and across them."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute

from fedatlas.datasets.generated.banks import as_csv
from fedatlas.errors import ConfigError
from fedatlas.features.transactions.transfers import Transfers

FORMATS = ("ACH", "Wire", "Cheque", "Cash", "Credit Card", "Reinvestment")
#: Shares of the formats. All transfers between people have the same, laundering or not.
_PERSONAL = (0.55, 0.15, 0.12, 0.13, 0.05, 0)
_SHOP = (0.05, 0, 0.02, 0.23, 0.7, 0)
_BUSINESS = (0.65, 0.15, 0.2, 0, 0, 0)
_OWN_ACCOUNT = (0, 0, 0, 0, 0, 1)
#: Of schemes, honest or not. The others take each account from anywhere.
_WITHIN_ONE_BANK = 0.3


class Payments(NamedTuple):
    payers: np.ndarray
    payees: np.ndarray
    days: np.ndarray
    dollars: np.ndarray
    formats: np.ndarray


@dataclass(frozen=True)
class Scheme:
    """Each account of a layer splits what it holds, less a fee, among those of the next."""

    layers: Callable[[int], tuple[int, ...]]  # their widths, for a size
    sizes: range
    dollars: float  # the median transfer
    spread: float  # of its logarithm
    pace: float  # the median days that a layer takes
    returns: bool = False  # the last layer is the first again


LAUNDERING = {
    "fan-in": Scheme(lambda size: (size, 1), range(4, 13), 1800, 0.8, 2.5),
    "fan-out": Scheme(lambda size: (1, size), range(4, 13), 1800, 0.8, 2.5),
    "cycle": Scheme(lambda size: (1,) * (size + 1), range(3, 9), 1800, 0.8, 0.8, returns=True),
    "scatter-gather": Scheme(lambda size: (1, size, 1), range(3, 9), 1800, 0.8, 1.5),
    "gather-scatter": Scheme(lambda size: (size, 1, size), range(3, 9), 1800, 0.8, 1.5),
    "stack": Scheme(lambda size: (1 + size % 2,) * (size // 2), range(8, 13), 1800, 0.8, 0.8),
}
#: Honest people move like sums in like shapes. Each comes with its share of the log.
HONEST = {
    "private sale": (0.045, Scheme(lambda size: (1, 1), range(1), 1300, 1.1, 1)),
    "passed on": (0.016, Scheme(lambda size: (1, 1, 1), range(1), 1000, 1.1, 1.5)),
    "loan repaid": (0.004, Scheme(lambda size: (1, 1, 1), range(1), 700, 1.1, 6, returns=True)),
    "collection": (0.012, Scheme(lambda size: (size, 1, 1), range(3, 13), 200, 1.2, 4)),
    "payout": (0.008, Scheme(lambda size: (1, 1, size), range(2, 9), 400, 1.2, 3)),
}


class Town:
    """People, numbered first and bank by bank, then firms. `bank_of` covers both."""

    def __init__(self, rng: np.random.Generator, people: int, banks: int, days: int) -> None:
        self.rng, self.people, self.days = rng, people, days
        self.firms = max(10, people // 16)
        sizes = rng.uniform(0.6, 1.6, banks)
        self._bank_starts = np.round(np.append(0, np.cumsum(sizes)) / sizes.sum() * people).astype(np.int64)
        homes = np.repeat(np.arange(banks), np.diff(self._bank_starts))
        self.bank_of = np.append(homes, rng.choice(banks, self.firms, p=sizes / sizes.sum()))
        self._wealth = rng.normal(0, 0.45, people)
        activity = rng.lognormal(0, 0.6, people)
        self._activity = activity / activity.sum()

    def regular_payments(self) -> list[Payments]:
        rng, everyone = self.rng, np.arange(self.people)
        monthly, fortnightly = np.array_split(everyone[rng.random(self.people) < 0.7], 2)
        tenants = everyone[rng.random(self.people) < 0.4]
        landlords = rng.choice(self.people, max(1, self.people // 15), replace=False)
        rents = self._dollars(950, 0.25, tenants)
        return [
            self._every(30, self._firms(len(monthly)), monthly, self._dollars(3000, 0.2, monthly), 0.01),
            self._every(14, self._firms(len(fortnightly)), fortnightly, self._dollars(1400, 0.2, fortnightly), 0.05),
            self._every(30, tenants, rng.choice(landlords, len(tenants)), rents, 0),
            self._every(30, everyone, self._firms(self.people), self._dollars(90, 0.6, everyone), 0.15),
        ]

    def purchases(self, count: int) -> Payments:
        """Mostly at one of a person's three usual shops."""
        payers = self._spenders(count)
        usual = self._firms(3 * self.people)[3 * payers + self.rng.integers(3, size=count)]
        shops = np.where(self.rng.random(count) < 0.7, usual, self._firms(count))
        return self._at_any_time(payers, shops, self._dollars(35, 1.1, payers), _SHOP)

    def among_friends(self, count: int) -> Payments:
        payers, street = self._spenders(count), self.rng.permutation(self.people)
        friends = street[(np.argsort(street)[payers] + self.rng.choice([-3, -2, -1, 1, 2, 3], count)) % self.people]
        return self._at_any_time(payers, friends, self._dollars(60, 1.2, payers), _PERSONAL)

    def invoices(self, count: int) -> Payments:
        """Each firm has six suppliers."""
        payers = self._firms(count)
        suppliers = self._firms(6 * self.firms)[6 * (payers - self.people) + self.rng.integers(6, size=count)]
        return self._at_any_time(payers, suppliers, self.rng.lognormal(np.log(3500), 1.3, count), _BUSINESS)

    def reinvestments(self, count: int) -> Payments:
        owners = self._spenders(count)
        return self._at_any_time(owners, owners, self._dollars(800, 1.3, owners), _OWN_ACCOUNT)

    def schemes(self, scheme: Scheme, transfers: float) -> list[tuple[Payments, np.ndarray]]:
        """About that many transfers, as (schemes, transfers of one) for each size; and which schemes span banks."""
        shapes = [scheme.layers(size) for size in scheme.sizes]
        mean = np.mean([sum(one * two for one, two in pairwise(layers)) for layers in shapes])
        counts = self.rng.multinomial(max(1, round(transfers / mean)), np.full(len(shapes), 1 / len(shapes)))
        return [self._run(scheme, layers, count) for layers, count in zip(shapes, counts, strict=True) if count]

    def _run(self, scheme: Scheme, layers: tuple[int, ...], count: int) -> tuple[Payments, np.ndarray]:
        rng = self.rng
        members = self._recruit(count, sum(layers))
        if scheme.returns:
            members[:, -1] = members[:, 0]
        pace = rng.lognormal(np.log(scheme.pace), 0.5, (count, 1, 1))
        # Some have begun before the log and some end after it, so that all its days are alike.
        start = rng.uniform(0, self.days + pace * (len(layers) - 1)) - pace * (len(layers) - 1)
        widest = max(one * two for one, two in pairwise(layers))
        total = widest * rng.lognormal(np.log(scheme.dollars), scheme.spread, (count, 1))
        held = total * rng.dirichlet(np.full(layers[0], 8), count)
        stages = []
        for stage, (payers, payees) in enumerate(pairwise(np.split(members, np.cumsum(layers)[:-1], axis=1))):
            dollars = held[:, :, None] * rng.dirichlet(np.full(payees.shape[1], 8), held.shape)
            held = dollars.sum(axis=1) * rng.uniform(0.93, 1, payees.shape)
            days = start + pace * (stage + rng.random(dollars.shape))
            columns = np.broadcast_arrays(payers[:, :, None], payees[:, None], days, dollars)
            stages.append([column.reshape(count, -1) for column in columns])
        payers, payees, days, dollars = map(np.hstack, zip(*stages, strict=True))
        spans_banks = np.ptp(self.bank_of[members], axis=1) > 0
        return Payments(payers, payees, days, dollars, self._formats(_PERSONAL, days.shape)), spans_banks

    def _recruit(self, count: int, size: int) -> np.ndarray:
        """Different people for each scheme. They go on with their everyday payments."""
        bank = self.bank_of[self.rng.integers(self.people, size=count)]
        local = self.rng.random(count) < _WITHIN_ONE_BANK
        first = np.where(local, self._bank_starts[bank], 0)[:, None]
        room = np.where(local, np.diff(self._bank_starts)[bank], self.people)[:, None]
        # Sorted draws with repeats, each moved up by its rank, are a draw without repeats.
        distinct = np.sort(self.rng.integers(room - size + 1, size=(count, size)), axis=1) + np.arange(size)
        return self.rng.permuted(first + distinct, axis=1)

    def _spenders(self, count: int) -> np.ndarray:
        return np.repeat(np.arange(self.people), self.rng.multinomial(count, self._activity))

    def _firms(self, count: int) -> np.ndarray:
        """By Zipf's law, so that the largest are hubs however large the town."""
        return self.people + (((self.firms + 3) / 3) ** self.rng.random(count) * 3 - 3).astype(np.int64)

    def _dollars(self, median: float, spread: float, people: np.ndarray) -> np.ndarray:
        return self.rng.lognormal(np.log(median) + self._wealth[people], spread)

    def _formats(self, shares: tuple[float, ...], shape: tuple[int, ...]) -> np.ndarray:
        return self.rng.choice(len(FORMATS), shape, p=shares).astype(np.int8)

    def _at_any_time(
        self, payers: np.ndarray, payees: np.ndarray, dollars: np.ndarray, shares: tuple[float, ...]
    ) -> Payments:
        days = self.rng.uniform(0, self.days, len(payers))
        return Payments(payers, payees, days, dollars, self._formats(shares, payers.shape))

    def _every(
        self, period: int, payers: np.ndarray, payees: np.ndarray, dollars: np.ndarray, drift: float
    ) -> Payments:
        """A firm pays all its staff on one day."""
        phase = self.rng.integers(period, size=len(self.bank_of))[payers, None]
        days = phase + np.arange(0, self.days, period)
        days = days + self.rng.random(days.shape)
        dollars = dollars[:, None] * self.rng.lognormal(0, drift, days.shape)
        formats = self._formats(_BUSINESS, (len(payers), 1))
        return Payments(*np.broadcast_arrays(payers[:, None], payees[:, None], days, dollars, formats))


DAYS = 56
MINUTES_A_DAY = 1440
TRANSACTIONS = 150_000
PATTERNS = tuple(LAUNDERING)
#: Dollars for one unit, and the share of accounts that are held in it.
CURRENCIES = {"US Dollar": (1.0, 0.8), "Euro": (1.1, 0.12), "UK Pound": (1.27, 0.05), "Yen": (0.007, 0.03)}

_LAUNDERING_SHARE = 0.01
_TRANSACTIONS_A_PERSON = 20
_LEAST_A_BANK = 1000  # so that the smallest bank has people enough for the largest scheme
_MOST = 20_000_000
#: The share of a day's payments that have been made by each of these hours.
_HOURS, _MADE = (0, 6, 9, 18, 22, 24), (0, 0.04, 0.16, 0.76, 0.96, 1)


@dataclass(frozen=True, eq=False)
class GeneratedLog:
    """Transfers in order of time, and the accounts that they name."""

    ends: np.ndarray  # (2, n): payer and payee
    minutes: np.ndarray  # from the start of the log
    dollars: np.ndarray
    formats: np.ndarray  # an index into `FORMATS`
    schemes: np.ndarray  # the laundering scheme that a transfer is part of, or -1
    scheme_patterns: np.ndarray  # an index into `PATTERNS`
    scheme_spans_banks: np.ndarray
    account_banks: np.ndarray
    account_currencies: np.ndarray  # an index into `CURRENCIES`

    @property
    def laundering(self) -> np.ndarray:
        return self.schemes >= 0

    def transfers(self) -> Transfers:
        """In days and dollars."""
        days = self.minutes / MINUTES_A_DAY
        return Transfers(self.ends, days, self.dollars, None, self.laundering, len(self.account_banks))


def generate_log(banks: int = 5, transactions: int = TRANSACTIONS, seed: int = 0) -> GeneratedLog:
    """Eight weeks, of which about 1% is laundering."""
    if transactions > _MOST:
        raise ConfigError(f"A generated log has at most {_MOST} transactions, not {transactions}.")
    if transactions < _LEAST_A_BANK * banks:
        raise ConfigError(
            f"A generated log needs {_LEAST_A_BANK} transactions for each bank, which is {_LEAST_A_BANK * banks} "
            f"for {banks}, not {transactions}. Ask for more transactions or fewer banks."
        )
    rng = np.random.default_rng(seed)
    town = Town(rng, transactions // _TRANSACTIONS_A_PERSON, banks, DAYS)
    laundering, schemes, patterns, spans_banks = _launder(town, transactions * _LAUNDERING_SHARE)
    honest = _honest_payments(town, transactions - len(schemes))
    payers, payees, days, dollars, formats = map(np.concatenate, zip(laundering, *honest, strict=True))

    fraction = np.interp(days % 1, _MADE, _HOURS) / 24
    minutes = np.minimum((np.floor(days) + fraction) * MINUTES_A_DAY, DAYS * MINUTES_A_DAY - 1).astype(np.int32)
    # Neither an account's number nor the order within a minute may tell what a transfer is.
    order = np.argsort(minutes + rng.random(transactions))
    numbers = rng.permutation(len(town.bank_of)).astype(np.int32)
    return GeneratedLog(
        ends=np.stack([numbers[payers][order], numbers[payees][order]]),
        minutes=minutes[order],
        dollars=np.maximum(dollars[order], 0.5).round(2),
        formats=formats[order],
        schemes=np.append(schemes, np.full(transactions - len(schemes), -1)).astype(np.int32)[order],
        scheme_patterns=patterns,
        scheme_spans_banks=spans_banks,
        account_banks=town.bank_of[np.argsort(numbers)],
        account_currencies=rng.choice(len(CURRENCIES), len(numbers), p=[share for _, share in CURRENCIES.values()]),
    )


def _launder(town: Town, transfers: float) -> tuple[Payments, np.ndarray, np.ndarray, np.ndarray]:
    """The transfers and the scheme of each; then each scheme's pattern, and whether it spans banks."""
    batches, lengths, patterns, spans_banks = [], [], [], []
    for pattern, scheme in enumerate(LAUNDERING.values()):
        for payments, spans in town.schemes(scheme, transfers / len(LAUNDERING)):
            batches.append(_in_the_log(payments))
            lengths.append(_is_in_the_log(payments).sum(axis=1))
            patterns.append(np.full(len(spans), pattern))
            spans_banks.append(spans)
    length = np.concatenate(lengths)
    payments = Payments(*map(np.concatenate, zip(*batches, strict=True)))
    return payments, np.repeat(np.arange(len(length)), length), np.concatenate(patterns), np.concatenate(spans_banks)


def _honest_payments(town: Town, count: int) -> list[Payments]:
    batches = [
        *town.regular_payments(),
        town.among_friends(round(0.15 * count)),
        town.invoices(round(0.05 * count)),
        town.reinvestments(round(0.01 * count)),
        *(payments for share, scheme in HONEST.values() for payments, _ in town.schemes(scheme, share * count)),
    ]
    batches = [_in_the_log(payments) for payments in batches]
    return [*batches, town.purchases(count - sum(len(payments.days) for payments in batches))]


def _is_in_the_log(payments: Payments) -> np.ndarray:
    return (payments.days >= 0) & (payments.days < DAYS)


def _in_the_log(payments: Payments) -> Payments:
    kept = _is_in_the_log(payments)
    return Payments(*(column[kept] for column in payments))


LOG_FILE, RATES_FILE, PATTERNS_FILE = FILES = "transactions.csv", "rates.csv", "patterns.csv"

_START = np.datetime64("2024-01-01T00:00", "s")
_RATES = np.array([rate for rate, _ in CURRENCIES.values()])


def log_files(log: GeneratedLog) -> dict[str, bytes]:
    """The content of each file, by its name."""
    rates = pa.table({"currency": list(CURRENCIES), "rate": _RATES})
    return {LOG_FILE: as_csv(log_table(log)), RATES_FILE: as_csv(rates), PATTERNS_FILE: as_csv(patterns_table(log))}


def log_table(log: GeneratedLog) -> pa.Table:
    """Two of its columns are named Account. Each end's amount is in its own account's currency."""
    moments = compute.strftime(pa.array(_START + 60 * np.arange(DAYS * MINUTES_A_DAY)), "%Y/%m/%d %H:%M")
    banks = pa.array([f"{bank + 1:03d}" for bank in range(log.account_banks.max() + 1)])
    accounts = pa.array([f"8{number:07X}0" for number in range(len(log.account_banks))])
    payers, payees = log.ends
    paid_in, received_in = log.account_currencies[log.ends]
    columns = [
        ("Timestamp", _coded(log.minutes, moments)),
        ("From Bank", _coded(log.account_banks[payers], banks)),
        ("Account", _coded(payers, accounts)),
        ("To Bank", _coded(log.account_banks[payees], banks)),
        ("Account", _coded(payees, accounts)),
        ("Amount Received", _with_cents(log.dollars / _RATES[received_in])),
        ("Receiving Currency", _coded(received_in, pa.array(CURRENCIES))),
        ("Amount Paid", _with_cents(log.dollars / _RATES[paid_in])),
        ("Payment Currency", _coded(paid_in, pa.array(CURRENCIES))),
        ("Payment Format", _coded(log.formats, pa.array(FORMATS))),
        ("Is Laundering", pa.array(log.laundering.astype(np.int8))),
    ]
    return pa.table([cells for _, cells in columns], [name for name, _ in columns])


def patterns_table(log: GeneratedLog) -> pa.Table:
    """A row for each laundering transfer. `row` counts from 1, at the log's first transaction."""
    rows = np.flatnonzero(log.laundering)
    schemes = log.schemes[rows]
    return pa.table(
        {
            "row": rows + 1,
            "scheme": schemes + 1,
            "pattern": _coded(log.scheme_patterns[schemes], pa.array(PATTERNS)),
            "spans_banks": log.scheme_spans_banks[schemes].astype(np.int8),
        }
    )


def _coded(codes: np.ndarray, texts: pa.Array) -> pa.Array:
    return pa.DictionaryArray.from_arrays(codes.astype(np.int32, copy=False), texts)


def _with_cents(amounts: np.ndarray) -> pa.Array:
    cents = pa.array(np.rint(amounts * 100).astype(np.int64))
    return cents.cast(pa.decimal128(19, 0)).view(pa.decimal128(19, 2))
