"""Amounts on real tables: what joint trees score, and how many held-out amounts lie in their intervals."""

import csv
import statistics
from functools import partial
from pathlib import Path

import numpy as np

import fedatlas
from benchmarks.protocol import journal_of, parser_for, print_table, spread

#: Each column of the eICU demo's stays that is written at discharge would give the length of the stay away.
AT_DISCHARGE = (
    *("died", "dischargeweight", "hospitaldischargeyear"),
    *(
        f"{place}discharge{what}"
        for place in ("hospital", "unit")
        for what in ("time24", "offset", "location", "status")
    ),
)
JOBS = {
    "Default": (),
    "`model=trees`": ("model=trees",),
    "With masks, ε = 8 for a patient": ("model=trees", "privacy=dp", "privacy.aggregation=secure"),
}


def measure(root: Path, job: tuple[str, ...], seed: int, scratch: Path) -> dict[str, float]:
    tables = {name: root / "eICUDemo" / f"{name}.csv.gz" for name in ("patient", "apacheapsvar", "admissiondx")}
    site = fedatlas.Site(
        tables=tables, label="patient.icu_days", task="regression", as_of=1440, ignore=list(AT_DISCHARGE)
    )
    run = fedatlas.run(*job, "sites=4", data=[site], seed=seed, output=scratch / "run", report=False, quiet=True)
    held, widths = [], []
    for folder in (run.folder / "sites").iterdir():
        scores = fedatlas.load(folder).predict(tables=tables).columns()
        ends = dict(zip(scores["id"], zip(scores["low"], scores["high"], strict=True), strict=True))
        with (folder / "predictions.csv").open() as file:
            for row in csv.DictReader(file):
                low, high = ends[row["id"]]
                held.append(low <= float(row["label"]) <= high)
                widths.append(high - low)
    means = {
        name: statistics.mean(getattr(one, name) for one in run.results.sites) for name in ("test", "chosen", "alone")
    }
    return means | {"held": float(np.mean(held)), "width": float(np.median(widths)), "rows": len(held)}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    journal, rows = journal_of(arguments), []
    for name, job in JOBS.items():
        labels = {seed: " ".join(["icu days", *job, f"seed={seed}"]) for seed in range(arguments.seeds)}
        runs = [
            journal.kept(label, label, [journal.data_root / "eICUDemo"], partial(measure, journal.data_root, job, seed))
            for seed, label in labels.items()
        ]
        forms = {"test": ".3f", "chosen": ".3f", "alone": ".3f", "held": ".1%", "width": ".1f", "rows": ".0f"}
        rows.append([name, *(spread([run[key] for run in runs], form) for key, form in forms.items())])
    header = ["Run", "Shared", "Kept", "Best local", "In the interval", "Median width, days", "Test rows"]
    print_table("Days in intensive care: R², and the kept model's 90% intervals", header, rows)


if __name__ == "__main__":
    main()
