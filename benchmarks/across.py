"""What a bank gains from joint trees, from totals for counterparties, and from what other banks tell it."""

import csv
import statistics
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import fedatlas
from benchmarks.journal import Journal
from benchmarks.protocol import journal_of, parser_for, print_table, spread
from fedatlas.cli import main as command
from fedatlas.report.tables import gains, mean_score

NOISED_SUMS = ("across.sums=true", "privacy=dp", "privacy.unit=transaction", "privacy.epsilon=8")
CARD_FILE, TOLOKERS = Path("CardHandbook/transactions.csv.gz"), Path("tolokers/csv")
CARD_OPTIONS = [
    *("--source", "CUSTOMER_ID", "--target", "TERMINAL_ID", "--edge-time", "TX_DATETIME", "--label", "TX_FRAUD"),
    *("--predict", "edges", "--label-delay", "7d", "--source-type", "customer", "--target-type", "terminal"),
]
IBM_OPTIONS = [
    *("--source", "From Bank", "--source", "Account", "--target", "To Bank", "--target", "Account"),
    *("--edge-time", "Timestamp", "--label", "Is Laundering", "--predict", "edges", "--label-delay", "7d"),
]


class Case(NamedTuple):
    data: str
    #: How the data is cut, and what else the rows of one table share. Pooled data is one site, and is not cut.
    cut: tuple[str, ...]
    common: tuple[str, ...]
    ways: dict[str, tuple[str, ...]]


def _card(banks: int) -> Case:
    ways = {"joint": (), "exact sums": ("across.sums=true",), "sums at ε = 8": NOISED_SUMS}
    ways |= {
        "own noise left on": (*NOISED_SUMS, "across.denoise=false"),
        "random trees": (*NOISED_SUMS, "across.denoise=false", "model=trees"),
    }
    return Case("CardHandbook", ("dataset.owner=CUSTOMER_ID", f"sites={banks}"), (), ways)


def _tolokers(train: float, val: float) -> Case:
    ways = {"joint": (), "scores": ("across.edges=scores",), "summaries": ("across.edges=summaries",)}
    return Case(
        "tolokers", ("sites=5",), ("model=trees", f"dataset.train_share={train}", f"dataset.val_share={val}"), ways
    )


CASES = {
    "card-5": _card(5),
    "card-20": _card(20),
    "tolokers-2": _tolokers(0.02, 0.02),
    "tolokers-20": _tolokers(0.2, 0.4),
    "generated": Case(
        "generated",
        ("dataset.owner=From Bank",),
        (),
        {"joint": (), "exact sums": ("across.sums=true",), "both": ("across.sums=true", "across.edges=summaries")},
    ),
}


def enrolled(data: str, data_root: Path, scratch: Path, seed: int = 0, size: int | None = None) -> Path:
    if data == "CardHandbook":
        options = ["--edges", data_root / CARD_FILE, *CARD_OPTIONS]
    elif data == "tolokers":
        options = ["--nodes", data_root / TOLOKERS / "nodes.csv", "--edges", data_root / TOLOKERS / "edges.csv"]
        options += ["--id", "id", "--label", "banned", "--source", "source", "--target", "target"]
    else:
        quietly(
            "generate", "--log", "--out", scratch / "log", "--seed", seed, *(("--transactions", size) if size else ())
        )
        options = ["--edges", scratch / "log/transactions.csv", "--rates", scratch / "log/rates.csv", *IBM_OPTIONS]
    quietly("init", *options, "--out", scratch / "bank")
    return scratch / "bank"


def quietly(*arguments: object) -> None:
    with redirect_stdout(sys.stderr):
        if command(list(map(str, arguments))):
            raise SystemExit(f"fedatlas {arguments[0]} failed.")


def measured(journal: Journal, data: str, overrides: Sequence[str], seed: int) -> dict[str, Any]:
    def measure(scratch: Path) -> dict[str, Any]:
        dataset = {"name": "tables", "sites": [str(enrolled(data, journal.data_root, scratch, seed))]}
        run = fedatlas.run(*overrides, seed=seed, dataset=dataset, output=scratch / "run", report=False, quiet=True)
        figures = {name: mean_score(run.results, name) for name in ("test", "chosen", "alone")}
        found = {"found": _found_across_banks(scratch)} if data == "generated" else {}
        return {**figures, **found, "worst": min(gains(run.results).values())}

    files = {"CardHandbook": [CARD_FILE], "tolokers": [TOLOKERS]}.get(data, [])
    label = " ".join([data, *overrides, f"seed={seed}"])
    return dict(journal.kept(label, label, [journal.data_root / file for file in files], measure))


def _found_across_banks(scratch: Path) -> float:
    """Of the test transfers of patterns that span banks, the share that a site's top 1% of scores holds."""
    with (scratch / "log/patterns.csv").open() as file:
        spanning = [int(row["row"]) for row in csv.DictReader(file) if row["spans_banks"] == "1"]
    hits = []
    for path in scratch.glob("run/sites/*/predictions.csv"):
        rows, scores = np.loadtxt(path, delimiter=",", skiprows=1, usecols=(0, 2), unpack=True)
        hits += (scores >= np.quantile(scores, 0.99))[np.isin(rows, spanning)].tolist()
    return float(np.mean(hits))


def table_row(way: str, runs: Sequence[dict[str, Any]]) -> list[object]:
    shared, alone, found = (statistics.mean(run.get(key) or 0 for run in runs) for key in ("test", "alone", "found"))
    kept = spread([run["chosen"] for run in runs], ".3f")
    if way == "pooled":
        return [way, len(runs), "", kept, "", "", "", f"{found:.0%}" * bool(found)]
    gain, worst = spread([run["chosen"] - run["alone"] for run in runs], "+.3f"), min(run["worst"] for run in runs)
    return [way, len(runs), f"{shared:.3f}", kept, f"{alone:.3f}", gain, f"{worst:+.3f}", f"{found:.0%}" * bool(found)]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=f"of {', '.join(CASES)}")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--without", nargs="+", default=[], metavar="WAY", help="rows to leave out")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - CASES.keys():
        parser.error(f"unknown case {', '.join(sorted(unknown))}: choose from {', '.join(CASES)}")
    journal, seeds = journal_of(arguments), range(arguments.seeds)
    for name in arguments.cases:
        data, cut, common, ways = CASES[name]
        runs = {way: (*cut, *common, *own) for way, own in ways.items()} | {"pooled": ("sites=1", *common)}
        runs = {way: own for way, own in runs.items() if way not in arguments.without}
        rows = [table_row(way, [measured(journal, data, own, seed) for seed in seeds]) for way, own in runs.items()]
        print_table(name, ["Way", "Runs", "Shared", "Kept", "Alone", "Gain", "Worst site", "Found across banks"], rows)


if __name__ == "__main__":
    main()
