"""Generated exports in which each positive has one known cause, and is otherwise like any other row."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

_START = np.datetime64("2024-01-01T00:00")
_SHARED_OPTIONS = ("--label", "fraud", "--source", "payer", "--target", "payee", "--edge-time", "time")
#: A planted cause marks fraud and nothing else, as a leak does, so its column needs --keep.
ACCOUNT_OPTIONS = ("--id", "account", *_SHARED_OPTIONS, "--keep", "balance", "--keep", "segment")
LOG_OPTIONS = (*_SHARED_OPTIONS, "--predict", "edges", "--label-delay", "2d", "--keep", "channel")

#: For each cause, the factor that names it.
ACCOUNT_CAUSES = {
    "a high balance": "balance",
    "a rare segment": "segment",
    "large payments": "amount of outgoing transactions",
    "many payers": "Number of incoming transactions",
    "payments at night": "Time of day of outgoing transactions",
    "a listed payee": "Counterparties",
}
LOG_CAUSES = {
    "a large amount": "amount",
    "a rare channel": "channel",
    "at night": "Time of day",
    "a payee with frauds": "Payee's known frauds",
    "money passed on": "Passes on what the payer received",
}


class Planted(NamedTuple):
    files: dict[str, Any]
    #: By the id that `fedatlas predict` gives.
    causes: dict[str, str]
    #: For the causes that have one: the counterparty, or the row of the transaction, that a reason should name.
    culprits: dict[str, str]


def planted_accounts(folder: Path, accounts: int, seed: int, first_day: int = 0, share: float = 0.02) -> Planted:
    """Half a year. Each cause has `share` of the accounts."""
    rng, ids = np.random.default_rng(seed), np.array([f"A{number:05d}" for number in range(accounts)])
    groups = rng.permutation(accounts)[: 7 * round(share * accounts)].reshape(7, -1)
    rich, offshore, large, collectors, nightly, customers, listed = groups
    balance, segment = rng.lognormal(7, 0.6, accounts), rng.choice(["personal", "business"], accounts, p=[0.7, 0.3])
    balance[rich] *= 40
    segment[offshore] = "offshore"

    others = np.setdiff1d(np.arange(accounts), listed)
    payers = np.concatenate(
        [np.repeat(np.arange(accounts), rng.integers(3, 8, accounts)), rng.choice(others, 20 * len(rich))]
    )
    payees = rng.choice(others, len(payers))
    payees[-20 * len(rich) :] = np.repeat(collectors, 20)
    payees[np.searchsorted(payers[: -20 * len(rich)], customers)] = listed
    amounts = rng.lognormal(4, 0.7, len(payers)) * np.where(np.isin(payers, large), 30, 1)
    hours = np.where(np.isin(payers, nightly), rng.normal(2, 1, len(payers)), rng.normal(14, 2.5, len(payers)))
    times = _times(first_day + rng.integers(180, size=len(payers)) + hours % 24 / 24)

    causes = {ids[one]: cause for cause, group in zip(ACCOUNT_CAUSES, groups, strict=False) for one in group}
    on_list, fraud = np.where(np.isin(np.arange(accounts), listed), "yes", "no"), np.isin(ids, list(causes)).astype(int)
    nodes = {"account": ids, "balance": balance.round(2), "segment": segment, "listed": on_list, "fraud": fraud}
    nodes["age"] = rng.integers(18, 90, accounts)
    edges = {"time": times, "payer": ids[payers], "payee": ids[payees], "amount": amounts.round(2)}
    edges["channel"] = rng.choice(["card", "wire"], len(payers))
    files = {"nodes": _written(folder / "accounts.csv", nodes), "edges": _written(folder / "payments.csv", edges)}
    return Planted(files, causes, dict(zip(ids[customers], ids[listed], strict=True)))


def planted_log(folder: Path, count: int, seed: int, first_day: int = 0, share: float = 0.01) -> Planted:
    """Sixty days. Each cause has about `share` of the transfers."""
    rng, accounts = np.random.default_rng(seed), count // 10
    payers, payees = rng.integers(accounts, size=(2, count))
    days, hours = rng.integers(60, size=count), rng.uniform(7, 22, count)
    amounts, channel = rng.lognormal(4, 1, count), rng.choice(["card", "wire"], count).astype(object)
    groups = rng.permutation(count)[: 6 * round(share * count)].reshape(6, -1)
    large, rare, nightly, to_mules, passed, received = groups
    amounts[large], channel[rare], hours[nightly] = (
        100 * rng.lognormal(4.5, 0.3, len(large)),
        "voucher",
        rng.uniform(1, 4, len(nightly)),
    )
    mules = rng.choice(accounts, max(2, round(share * accounts)), replace=False)
    honest = np.setdiff1d(np.arange(accounts), mules)
    payees = np.where(np.isin(payees, mules), rng.choice(honest, count), payees)
    payees[to_mules] = rng.choice(mules, len(to_mules))
    payers[passed], days[passed], hours[passed] = payees[received], days[received], hours[received] + 0.5
    amounts[passed] = amounts[received]

    fraud = np.isin(np.arange(count), groups[:-1]).astype(int)
    names = np.array([f"A{number:05d}" for number in range(accounts)])
    edges = {"time": _times(first_day + days + hours / 24), "payer": names[payers], "payee": names[payees]}
    edges |= {"amount": amounts.round(2), "channel": channel, "fraud": fraud}
    causes = {str(row + 1): cause for cause, group in zip(LOG_CAUSES, groups, strict=False) for row in group}
    culprits = {str(row + 1): str(source + 1) for row, source in zip(passed, received, strict=True)}
    return Planted({"edges": _written(folder / "transfers.csv", edges)}, causes, culprits)


def _times(days: np.ndarray) -> list[str]:
    return [str(time).replace("T", " ") for time in _START + (days * 1440).astype(np.int64)]


def _written(path: Path, columns: Mapping[str, np.ndarray | Sequence[object]]) -> Path:
    rows: Iterable[Iterable[object]] = zip(*columns.values(), strict=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([columns, *rows])
    return path
