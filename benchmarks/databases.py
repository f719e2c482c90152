"""Two real databases from their raw tables, by region, beside scikit-learn. With --scale, a large generated one."""

import json
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import fedatlas
from benchmarks.across import quietly
from benchmarks.journal import Journal
from benchmarks.protocol import journal_of, parser_for, print_table, spread
from benchmarks.speed.memory import peak_gb, run_python
from fedatlas.data.arrays import dense
from fedatlas.data.graph import Place, SiteData, Split
from fedatlas.datasets.sources import load_site
from fedatlas.settings.tables import TablesSettings

#: By folder: the column that gives the sites, and the options of `fedatlas init`.
DATABASES = {
    "Berka": ("district.region", "--label loan.default --as-of loan.date --ignore loan.status --ignore order"),
    "eICUDemo": ("patient.region", "--label patient.died --as-of 1440"),
}
FIGURES = {"test": "Shared", "chosen": "Kept", "alone": "Alone"}
PEERS = ("Logistic, alone", "Logistic, pooled", "Boosted, alone", "Boosted, pooled")


def peer_scores(sites: Sequence[SiteData]) -> list[float]:
    """scikit-learn on the same inputs and splits. A site whose training labels are all alike scores 0.5 alone."""

    def rows(*splits: Split) -> tuple[np.ndarray, np.ndarray]:
        inputs = [dense(split.graph.features[split.nodes]) for split in splits]
        return np.vstack(inputs), np.concatenate([split.labels for split in splits])

    def score(model: Any, test: Split) -> float:
        return float(roc_auc_score(test.labels, model.predict_proba(rows(test)[0])[:, 1]))

    scores, tested = [], [site for site in sites if np.ptp(site.test.labels)]
    boosted = HistGradientBoostingClassifier(
        max_depth=3, max_iter=60, min_samples_leaf=5, max_features=0.3, max_bins=32, random_state=0
    )
    for model in (LogisticRegression(C=0.03, max_iter=500), boosted):
        alone = [score(model.fit(*rows(one.train)), one.test) if np.ptp(one.train.labels) else 0.5 for one in tested]
        model.fit(*rows(*(site.train for site in sites)))
        scores += [float(np.mean(alone)), float(np.mean([score(model, site.test) for site in tested]))]
    return scores


def measured(journal: Journal, name: str, site: Path, job: Sequence[str], seed: int) -> dict[str, float]:
    """Plain means over the regions whose test rows have both classes."""
    owner, options = DATABASES[name]

    def measure(scratch: Path) -> dict[str, float]:
        if not site.exists():
            quietly("init", "--tables", journal.data_root / name, *options.split(), "--out", site)
        dataset = {"name": "tables", "sites": [str(site)], "owner": owner, "metric": "roc_auc"}
        sites = fedatlas.run(*job, dataset=dataset, seed=seed, output=scratch, report=False, quiet=True).results.sites
        if not job:
            settings = TablesSettings(sites=(str(site),), owner=(owner,))
            data = [load_site(settings, Place(index, len(sites), seed, scratch)) for index in range(len(sites))]
        found = {} if job else dict(zip(PEERS, peer_scores(data), strict=True))
        for key, figure in FIGURES.items():
            if scores := [score for one in sites if (score := getattr(one, key)) is not None]:
                found[figure] = float(np.mean(scores))
        return found

    label = " ".join([name, *job, f"seed={seed}"])
    return dict(journal.kept(label, [label, options], [journal.data_root / name], measure))


def write_generated(folder: Path, rows: int) -> None:
    """A label for each customer at one time, and 100 payments a customer, each with a time, two numbers and a code."""
    rng, count = np.random.default_rng(0), rows // 100

    def times(size: int) -> np.ndarray:
        return np.datetime64("2022-01-01", "s") + rng.integers(700 * 86_400, size=size)

    customers = {"customer_id": np.arange(count), "asked": times(count), "left": rng.integers(2, size=count)}
    payments = {"customer_id": rng.integers(count, size=rows), "time": times(rows)}
    payments |= {"amount": rng.lognormal(3, 1, rows).round(2), "balance": rng.normal(900, 500, rows).round(2)}
    payments["kind"] = pa.array(list("abcdefgh")).take(rng.integers(8, size=rows))
    csv.write_csv(pa.table(customers), folder / "customer.csv")
    csv.write_csv(pa.table(payments), folder / "payment.csv")


def costs(step: str, folder: Path, rows: int) -> dict[str, float]:
    """Of one step, in this process."""
    started = time.process_time()
    if step == "write":
        write_generated(folder, rows)
    elif step == "init":
        quietly("init", "--tables", folder, "--label", "left", "--as-of", "asked", "--out", folder / "site")
    else:
        load_site(TablesSettings(sites=(str(folder / "site"),)), Place(0, 1, 0, folder))
    return {"seconds": time.process_time() - started, "peak": peak_gb()}


def scale(rows: int) -> None:
    found = {}
    for size in (rows // 10, rows):
        with tempfile.TemporaryDirectory() as folder:
            for step in ("write", "init", "inputs"):
                found[step, size] = json.loads(run_python(["-m", "benchmarks.databases", "--step", step, folder, size]))
    lines = []
    for step in ("init", "inputs"):
        small, large = found[step, rows // 10], found[step, rows]
        seconds = [f"{one:.1f}" for one in (small["seconds"], large["seconds"], large["seconds"] / small["seconds"])]
        lines.append([step, f"{large['peak']:.1f}", *seconds])
    print_table(
        "Generated payments", ["", "Peak, GB", f"{rows // 10:,} rows, CPU s", f"{rows:,}, CPU s", "Ratio"], lines
    )


def main() -> None:
    if sys.argv[1:2] == ["--step"]:
        print(json.dumps(costs(sys.argv[2], Path(sys.argv[3]), int(sys.argv[4]))))
        return
    parser = parser_for(__doc__)
    parser.add_argument("overrides", nargs="*", help="of the run, such as privacy=dp")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--only", choices=DATABASES)
    parser.add_argument("--scale", type=int, nargs="?", const=10_000_000, metavar="ROWS")
    arguments = parser.parse_args()
    if arguments.scale:
        scale(arguments.scale)
        return
    journal = journal_of(arguments)
    with tempfile.TemporaryDirectory() as scratch:
        for name in [arguments.only] if arguments.only else DATABASES:
            runs = [
                measured(journal, name, Path(scratch, name), arguments.overrides, seed)
                for seed in range(arguments.seeds)
            ]
            lines = [[figure, spread([run[figure] for run in runs], ".3f")] for figure in runs[0]]
            print_table(f"{name}: test ROC AUC over {arguments.seeds} seeds", ["Model", "Mean of the regions"], lines)


if __name__ == "__main__":
    main()
