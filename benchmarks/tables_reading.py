"""Time and memory to read a large bank's CSV files, train on them and score them; and the same for a tenth.

    python -m benchmarks.tables_reading

Each step runs in a process of its own, so that its peak memory is its own.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

_BATCH = 500_000
_YEAR = 365 * 86_400
_START = np.datetime64("2024-01-01T00:00:00")
_INIT = (
    "init --nodes accounts.csv --edges transactions.csv --id account --label is_fraud --label-time reviewed "
    "--source payer --target payee --edge-time time --out site"
)
_LOAD = """
from pathlib import Path
from fedatlas.data.graph import Place
from fedatlas.datasets.source import load_site
from fedatlas.settings.tables import TablesSettings
load_site(TablesSettings(sites=("site",)), Place(0, 1, 0, Path()))
"""
_WRITE = "from benchmarks.tables_reading import *; write_bank(Path(sys.argv[1]), int(sys.argv[2]))"
STEPS = {
    "init": ["-m", "fedatlas", *_INIT.split()],
    "check": ["-m", "fedatlas", "check", "site"],
    "load": ["-c", _LOAD],
    "run": ["-m", "fedatlas", "run", "dataset=tables", "dataset.sites=[site]", "sites=1", "rounds=5", "output=run"],
    "predict": ["-m", "fedatlas", "predict", "run/sites/site", "site", "--out", "scores.csv"],
}


def write_bank(folder: Path, accounts: int) -> None:
    """Generated: ten transactions an account, a fifth of them with outsiders, and 1% into one hub."""
    rng = np.random.default_rng(0)
    ids = pa.array([f"{number:012X}" for number in rng.choice(16**12, accounts * 5 // 4, replace=False)])
    nodes = {
        "account": ids[:accounts],
        "opened": (_START - rng.integers(10 * _YEAR, size=accounts)).astype("datetime64[D]"),
        "segment": pa.array(["personal", "business", "student"]).take(rng.integers(3, size=accounts)),
        "balance": rng.lognormal(7, 1.2, accounts).round(2),
        "holder_age": rng.integers(18, 90, accounts),
        "is_fraud": (rng.random(accounts) < 0.005).astype(int),
        "reviewed": (_START + rng.integers(_YEAR, size=accounts)).astype("datetime64[D]"),
    }
    csv.write_csv(pa.table(nodes), folder / "accounts.csv")
    with (folder / "transactions.csv").open("wb") as file:
        for start in range(0, 10 * accounts, _BATCH):
            count = min(_BATCH, 10 * accounts - start)
            payees = np.where(rng.random(count) < 0.01, 0, rng.integers(len(ids), size=count))
            edges = {
                "time": _START + rng.integers(_YEAR, size=count),
                "payer": ids.take(rng.integers(accounts, size=count)),
                "payee": ids.take(payees),
                "amount": rng.lognormal(5, 1.3, count).round(2),
                "type": pa.array(["card", "transfer", "cash", "wire"]).take(rng.integers(4, size=count)),
            }
            csv.write_csv(pa.table(edges), file, csv.WriteOptions(include_header=start == 0))


def measure(arguments: list[str], folder: Path) -> tuple[float, float]:
    """CPU seconds, and peak memory in GB."""
    process = subprocess.Popen([sys.executable, *arguments], cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"{arguments} failed with status {process.returncode}.")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--accounts", type=int, default=1_000_000)
    arguments = parser.parse_args()
    print("| Step | Accounts | Transactions | CPU seconds | Peak, GB |\n|---|---|---|---|---|")
    for accounts in (arguments.accounts // 10, arguments.accounts):
        with tempfile.TemporaryDirectory() as folder:
            # Not in this process: a child's peak memory starts from its parent's.
            measure(["-c", _WRITE, folder, str(accounts)], Path(__file__).parents[1])
            for step, command in STEPS.items():
                seconds, peak = measure(command, Path(folder))
                print(f"| {step} | {accounts:,} | {10 * accounts:,} | {seconds:.1f} | {peak:.2f} |", flush=True)


if __name__ == "__main__":
    main()
