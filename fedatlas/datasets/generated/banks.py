"""Generated banks: the default dataset, which needs no download."""

import numpy as np

from fedatlas.data.graph import Place, SiteData
from fedatlas.datasets.generated import banks_traffic as traffic
from fedatlas.datasets.preprocessor import Preprocessor
from fedatlas.datasets.site_data import build_site
from fedatlas.datasets.splits import SplitRule
from fedatlas.features.records import UNLABELLED, Records
from fedatlas.schema.definition import Column, Edges, EdgeTime, Label, Schema
from fedatlas.schema.mapping import EdgeMapping, NodeMapping, SiteMapping
from fedatlas.settings.tables import BanksSettings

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
        time=EdgeTime(type="date", window=7, as_of=str(np.datetime64(FIRST_DAY + traffic.DAYS, "D"))),
        columns=(
            Column(name="amount", type="number", role="relational", scale="log", unit=10, center=2.9, spread=1.3),
            Column(name="type", type="category", role="relational", values=traffic.PAYMENT_TYPES),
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
    records = generate_bank(settings, place.seed, place.index)
    preprocessor = Preprocessor(agreed=SCHEMA, mapping=MAPPING)
    return build_site(
        bank_name(place.index), preprocessor, records, SplitRule(0.4, 0.2, place.seed, _CUTOFFS), settings
    )


def generate_bank(settings: BanksSettings, seed: int, index: int) -> Records:
    """A year of one bank. It does not depend on how many other banks there are."""
    rng = np.random.default_rng([seed, index])
    size = round(settings.accounts * np.exp(rng.uniform(np.log(0.6), np.log(1.6))))
    structure = list(traffic.STRUCTURES)[index % len(traffic.STRUCTURES)]
    favourite = list(traffic.PATTERNS)[index % len(traffic.PATTERNS)]
    book = traffic.Book(rng, size, outsiders=size // 4)
    traffic.add_everyday_payments(book, structure)

    labels = np.zeros(size, np.int64)
    reviewed = rng.integers(_FIRST_REVIEW, traffic.DAYS, size) + 1
    fraudsters = rng.permutation(size)[: max(3, round(size * settings.fraud_share * rng.uniform(0.75, 1.25)))]
    rings = np.array_split(fraudsters, max(1, len(fraudsters) // 5))
    # Evenly spaced, so that every period has fraud to learn from and to find.
    for ring, day in zip(rings, np.linspace(_FIRST_REVIEW, traffic.DAYS, len(rings) + 2)[1:-1], strict=True):
        pattern = favourite if rng.random() < 0.55 else rng.choice(list(traffic.PATTERNS))
        traffic.add_ring(book, ring, pattern, day - rng.uniform(20, 50), honest=False)
        labels[ring], reviewed[ring] = 1, round(day)
    # Savings clubs, shared flats and small traders move money in the same shapes.
    honest = np.flatnonzero(labels == 0)
    for _ in range(2 * len(rings)):
        pattern, day = rng.choice(list(traffic.PATTERNS)), rng.uniform(0, traffic.DAYS - 60)
        traffic.add_ring(book, rng.choice(honest, 5, replace=False), pattern, day, honest=True)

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
