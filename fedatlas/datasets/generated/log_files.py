"""A generated log as files, in the layout of IBM's AML data."""

import numpy as np
import pyarrow as pa
from pyarrow import compute

from fedatlas.datasets.generated.banks_files import as_csv
from fedatlas.datasets.generated.log import CURRENCIES, DAYS, MINUTES_A_DAY, PATTERNS, GeneratedLog
from fedatlas.datasets.generated.log_traffic import FORMATS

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
