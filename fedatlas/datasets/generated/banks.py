"""Generated banks: the default dataset, which needs no download."""

import io
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa
from pyarrow import csv

from fedatlas.data.graph import Place, SiteData
from fedatlas.datasets.preprocessor import Preprocessor
from fedatlas.datasets.site_data import build_site
from fedatlas.datasets.splits import SplitRule
from fedatlas.features.records import UNLABELLED, Records, Values
from fedatlas.io.dates import DAY
from fedatlas.schema.definition import Column, Edges, EdgeTime, Label, Schema
from fedatlas.schema.mapping import EdgeMapping, NodeMapping, SiteMapping
from fedatlas.settings.tables import BanksSettings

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


FIRST_DAY = 19_723  # 1 January 2024, in days from 1970
_FIRST_REVIEW = 180
#: Training gets the first sixth of the labels: a bank that has confirmed few cases is the one that federation is for.
_CUTOFFS = (FIRST_DAY + 210.0, FIRST_DAY + 255.0)

SCHEMA = Schema(
    label=Label(name="is_fraud", classes=("0", "1"), positive="1"),
    columns=(
        Column(name="opened", type="date", center=FIRST_DAY - 1200, spread=1100),
        Column(name="segment", type="category", values=("personal", "business", "student")),
        Column(name="holder_age", type="number", center=42, spread=15, missing_flag=True),
        Column(name="balance", type="number", scale="log", unit=100, center=3, spread=1.3),
        Column(name="opened_online", type="boolean"),
    ),
    edges=Edges(
        time=EdgeTime(type="date", window=7, as_of=str(np.datetime64(FIRST_DAY + DAYS, "D"))),
        columns=(
            Column(name="amount", type="number", role="relational", scale="log", unit=10, center=2.9, spread=1.3),
            Column(name="type", type="category", role="relational", values=PAYMENT_TYPES),
        ),
    ),
)
MAPPING = SiteMapping(
    nodes=NodeMapping(file="accounts.csv", id=("account",), label="is_fraud", label_time="reviewed"),
    edges=EdgeMapping(file="transactions.csv", source=("payer",), target=("payee",), time="time"),
)


def bank_name(index: int) -> str:
    return f"bank-{index + 1}"


def load_site(settings: BanksSettings, place: Place) -> SiteData:
    """A bank is exported on three days, one for each split, and a label describes the first export after its review.

    So all examples of a split have one time, at which their graph ends, and they may hear each other.
    """
    records = generate_bank(settings, place.seed, place.index)
    exported = np.array([*_CUTOFFS, FIRST_DAY + DAYS, np.nan])
    assert records.label_times is not None
    records = replace(records, label_times=exported[exported.searchsorted(records.label_times)])
    preprocessor = Preprocessor(agreed=SCHEMA, mapping=MAPPING)
    return build_site(
        bank_name(place.index), preprocessor, records, SplitRule(0.4, 0.2, place.seed, _CUTOFFS), settings
    )


def generate_bank(settings: BanksSettings, seed: int, index: int) -> Records:
    """A year of one bank. It does not depend on how many other banks there are."""
    rng = np.random.default_rng([seed, index])
    size = round(settings.accounts * np.exp(rng.uniform(np.log(0.6), np.log(1.6))))
    structure = list(STRUCTURES)[index % len(STRUCTURES)]
    favourite = list(PATTERNS)[index % len(PATTERNS)]
    book = Book(rng, size, outsiders=size // 4)
    add_everyday_payments(book, structure)

    labels = np.zeros(size, np.int64)
    reviewed = rng.integers(_FIRST_REVIEW, DAYS, size) + 1
    fraudsters = rng.permutation(size)[: max(3, round(size * settings.fraud_share * rng.uniform(0.75, 1.25)))]
    rings = np.array_split(fraudsters, max(1, len(fraudsters) // 5))
    # Evenly spaced, so that every period has fraud to learn from and to find.
    for ring, day in zip(rings, np.linspace(_FIRST_REVIEW, DAYS, len(rings) + 2)[1:-1], strict=True):
        pattern = favourite if rng.random() < 0.55 else rng.choice(list(PATTERNS))
        add_ring(book, ring, pattern, day - rng.uniform(20, 50), honest=False)
        labels[ring], reviewed[ring] = 1, round(day)
    # Savings clubs, shared flats and small traders move money in the same shapes.
    honest = np.flatnonzero(labels == 0)
    for _ in range(2 * len(rings)):
        pattern, day = rng.choice(list(PATTERNS)), rng.uniform(0, DAYS - 60)
        add_ring(book, rng.choice(honest, 5, replace=False), pattern, day, honest=True)

    values = _describe_accounts(rng, labels == 1)
    labels[rng.random(size) < 0.05] = UNLABELLED
    edges, amounts, days, types = book.payments()
    ids = [f"{number:07d}" for number in range(size)] + [f"EXT{number:07d}" for number in range(book.outsiders)]
    records = Records(
        ids=np.array(ids, object),
        num_accounts=size,
        values=values,
        labels=labels,
        label_times=np.where(labels == UNLABELLED, np.nan, FIRST_DAY + reviewed),
        edges=edges,
        edge_values={"amount": amounts, "type": types},
        edge_times=(FIRST_DAY * 86_400 + np.round(days * 1440) * 60) / 86_400,
        notes=(f"This is a generated {structure} bank, whose commonest fraud pattern is {favourite}.",),
    )
    return records.subset(np.ones(size, bool), np.ones(len(amounts), bool))


def _describe_accounts(rng: np.random.Generator, fraud: np.ndarray) -> dict[str, np.ndarray]:
    """Fraud leans to newer accounts of younger holders, but these columns alone find little of it."""
    size = len(fraud)
    segment = rng.choice(3, size, p=rng.dirichlet([28, 7, 5])).astype(np.int32)
    age = np.where(segment == 2, rng.normal(23, 3, size), rng.normal(rng.uniform(42, 50) - 6 * fraud, 14))
    return {
        "opened": FIRST_DAY - np.ceil(rng.exponential(np.where(fraud, 750, 1300))),
        "segment": segment,
        "holder_age": np.where(segment == 1, np.nan, np.round(np.clip(age, 18, 95))),
        "balance": np.round(rng.lognormal(rng.uniform(7.2, 7.8) + (segment == 1) - 0.3 * fraud, 1.2), 2),
        "opened_online": (rng.random(size) < rng.uniform(0.3, 0.5) + 0.2 * fraud).astype(float),
    }


def bank_files(bank: Records) -> dict[str, bytes]:
    """The content of each file, by its name."""
    nodes, edges = MAPPING.nodes, MAPPING.edges
    assert nodes and nodes.label and nodes.label_time and edges and edges.time
    assert bank.label_times is not None and bank.edge_times is not None
    accounts = {
        nodes.id[0]: pa.array(bank.ids[: bank.num_accounts]),
        **_written(SCHEMA.columns, bank.values),
        nodes.label: pa.array(bank.labels, mask=bank.labels == UNLABELLED),
        nodes.label_time: _dates(bank.label_times),
    }
    transactions = {
        edges.time: pa.array(np.round(bank.edge_times * DAY).astype("datetime64[s]")),
        edges.source[0]: pa.array(bank.ids[bank.edges[0]]),
        edges.target[0]: pa.array(bank.ids[bank.edges[1]]),
        **_written(SCHEMA.edges.columns, bank.edge_values),
    }
    return {nodes.file: as_csv(pa.table(accounts)), edges.file: as_csv(pa.table(transactions))}


def _written(columns: tuple[Column, ...], values: Values) -> dict[str, pa.Array]:
    def written(column: Column, cells: np.ndarray) -> pa.Array:
        if column.type == "category":
            return pa.array(column.values).take(cells)
        if column.type == "date":
            return _dates(cells)
        return pa.array(cells == 1 if column.type == "boolean" else cells, from_pandas=True)

    return {column.name: written(column, values[column.name]) for column in columns}


def _dates(days: np.ndarray) -> pa.Array:
    return pa.array(days, from_pandas=True).cast(pa.int32()).cast(pa.date32())


def as_csv(table: pa.Table) -> bytes:
    file = io.BytesIO()
    file.write(",".join(table.column_names).encode() + b"\n")
    csv.write_csv(table, file, csv.WriteOptions(include_header=False, quoting_style="none"))
    return file.getvalue()
