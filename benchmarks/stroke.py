"""Linear and survival models on the larger hospitals of the International Stroke Trial, beside statsmodels."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import fedatlas
from benchmarks.across import quietly
from benchmarks.journal import Journal
from benchmarks.protocol import journal_of, parser_for, print_table, spread

FEWEST_PATIENTS = 50
#: By task: the label's columns, and the options that name them.
LABELS = {
    "outcome": (["dead_or_dependent"], "--label dead_or_dependent"),
    "survival": (["event", "days"], "--task survival --label event --duration days"),
}
FIGURES = {"test": "Shared", "chosen": "Kept", "alone": "Best alone"}


def patients(root: Path, task: str) -> pd.DataFrame:
    """With what was known at randomisation."""
    table = pd.read_csv(root / "IST/patients.csv.gz", dtype={"dead_or_dependent": "Int64", "days": "Int64"})
    table = table[table.groupby("HOSPNUM").dead_or_dependent.transform("count") >= FEWEST_PATIENTS]
    label = LABELS[task][0]
    return table[["id", "HOSPNUM", *table.loc[:, "RDELAY":"RXHEP"], *label]].dropna(subset=label)


def run_on(table: pd.DataFrame, task: str, scratch: Path, job: Sequence[str], seed: int) -> Any:
    table.to_csv(file := scratch / "patients.csv", index=False)
    site = scratch / "site"
    quietly("init", "--nodes", file, "--id", "id", *LABELS[task][1].split(), "--ignore", "HOSPNUM", "--out", site)
    dataset = {"name": "tables", "sites": [str(site)], "owner": "HOSPNUM", "metric": "roc_auc"}
    job = [f"sites={table.HOSPNUM.nunique()}", *job]
    return fedatlas.run(*job, dataset=dataset, seed=seed, output=scratch / "run", report=False, quiet=True)


def scores(journal: Journal, task: str, job: Sequence[str], seed: int) -> dict[str, float]:
    """Plain means over the hospitals whose test rows give a score."""

    def measure(scratch: Path) -> dict[str, float]:
        sites = run_on(patients(journal.data_root, task), task, scratch, job, seed).results.sites
        found = {name: [getattr(site, key) for site in sites] for key, name in FIGURES.items()}
        return {name: float(pd.Series(own, dtype=float).mean()) for name, own in found.items() if any(own)}

    label = " ".join([task, *job, f"seed={seed}"])
    return dict(journal.kept(label, label, [journal.data_root / "IST"], measure))


def against_statsmodels(root: Path, scratch: Path) -> list[float]:
    """The largest differences of Cox's coefficients, and of their errors, under masks and on all rows."""
    from statsmodels.duration.hazard_regression import PHReg  # type: ignore[import-untyped]

    table = patients(root, "survival")
    job = ["model=linear", "privacy.aggregation=secure", "compare_alone=false"]
    run = run_on(table, "survival", scratch, [*job, "dataset.train_share=0.9999999", "dataset.val_share=0"], 0)
    ours = pd.read_csv(next(run.folder.glob("sites/*/coefficients.csv")))
    cells, values = table.fillna("missing"), ours.change.str.split().str[0].replace("yes", "Y")
    inputs = [
        cells[name] if value == "per" else cells[name] == value for name, value in zip(ours.column, values, strict=True)
    ]
    # The pilot phase recorded neither RATRIAL nor RASP3, so the table has no row for the effect of either's blank.
    inputs.append(table.RATRIAL.isna())
    cox = PHReg(table.days + 1, np.array(inputs, float).T, table.event, strata=table.HOSPNUM, ties="efron").fit()
    return [len(ours), np.abs(cox.params[:-1] - ours.coefficient).max(), np.abs(cox.bse[:-1] - ours.std_error).max()]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("overrides", nargs="*", help="of the run, such as model=linear privacy=dp")
    parser.add_argument("--task", choices=LABELS, default="outcome")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--cox", action="store_true", help="compare the coefficients with those of statsmodels")
    arguments = parser.parse_args()
    journal = journal_of(arguments)
    if arguments.cox:
        data = [journal.data_root / "IST"]
        count, *gaps = journal.kept("cox", "cox", data, lambda scratch: against_statsmodels(journal.data_root, scratch))
        header = ["Coefficients", "Largest difference", "Of their errors"]
        print_table("Cox regression against statsmodels", header, [[count, *(f"{gap:.1e}" for gap in gaps)]])
        return
    runs = [scores(journal, arguments.task, arguments.overrides, seed) for seed in range(arguments.seeds)]
    lines = [[figure, spread([run[figure] for run in runs], ".4f")] for figure in runs[0]]
    print_table(f"IST, {arguments.task}: over {arguments.seeds} seeds", ["Model", "Mean of the hospitals"], lines)


if __name__ == "__main__":
    main()
