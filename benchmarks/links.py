"""Recommendation, hospital knowledge graphs, and graphs that change."""

import csv
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import fedatlas
from benchmarks.journal import Journal
from benchmarks.protocol import journal_of, parser_for, print_table, spread
from fedatlas.client_app.link_metrics import MATCHES_FILE
from fedatlas.datasets.links.triples import HIDDEN
from fedatlas.report.tables import mean_measure, mean_score
from fedatlas.storage.results import Results

METHODS = ("fedstar", "fedavg", "local")
QUIET = ("compare_alone=false", "report=false")
GO_ON = ("rounds=20", "dataset.recent=1")
#: One round, in which nothing moves.
FROZEN = ("rounds=1", "strategy.server_lr=1e-12", "strategy.drift_tolerance=1e12")


def cells(runs: Sequence[Results], model: str, metrics: Sequence[str]) -> list[str]:
    return [spread([mean_measure(run, model, metric) or 0 for run in runs], ".3f") for metric in metrics]


def compare(journal: Journal, experiment: str, metrics: Sequence[str], seeds: int, *, by_site: bool = False) -> None:
    runs = {method: journal.over_seeds([f"experiment={experiment}", f"strategy={method}"], seeds) for method in METHODS}
    models = [(f"`{one}`", runs[one], "alone" if one == "local" else "shared") for one in METHODS]
    models.append(("Popularity", runs["local"], "popularity"))
    for index, site in enumerate(runs["local"][0].sites if by_site else [None]):
        own = slice(index, index + 1) if site else slice(None)
        rows = [
            [label, *cells([run.model_copy(update={"sites": run.sites[own]}) for run in some], model, metrics)]
            for label, some, model in models
        ]
        print_table(f"{experiment}, {site.name if site else 'mean over sites'}, {seeds} seed(s)", ["", *metrics], rows)


def kept(journal: Journal, seeds: int) -> None:
    """Each model that a platform may keep, and the one that it does."""
    runs = journal.over_seeds(["experiment=recommend_catalogue", "compare_alone=true"], seeds)
    rows = [[f"`{model}`", *cells(runs, model, ["ndcg_at_10"])] for model in runs[0].sites[0].measures]
    for label, key in (("The best alone", "alone"), ("Kept", "chosen")):
        rows.append([label, spread([mean_score(run, key) or 0 for run in runs], ".3f")])
    print_table(f"MovieLens over three platforms, {seeds} seed(s)", ["", "NDCG@10"], rows)


def matching(data_root: Path, seeds: int) -> None:
    rows = []
    for experiment, count in (("hospitals_umls", seeds), ("hospitals_hetionet", 1)):
        hits = defaultdict(list)
        for seed in range(count):
            with tempfile.TemporaryDirectory() as scratch:
                job = (*QUIET, f"experiment={experiment}", "dataset.hide_names=0.2", f"seed={seed}")
                run = fedatlas.run(*job, data_root=data_root, output=Path(scratch, "run"), quiet=True)
                files = run.folder.glob(f"sites/*/{MATCHES_FILE}")
                matches = [row for file in files for row in csv.DictReader(file.read_text().splitlines())]
            found = [int(row["rank"]) for row in matches if row["local"] == HIDDEN + row["agreed"]]
            for top in (1, 5):
                hits[top].append(sum(rank <= top for rank in found) / sum(row["rank"] == "1" for row in matches))
        rows.append([experiment, count, *(spread(one, ".3f") for one in hits.values())])
    print_table("A fifth of the names hidden at each site", ["", "Seeds", "Hits@1", "Hits@5"], rows)


def changing(data_root: Path, seeds: int) -> None:
    results: dict[str, list[Results]] = defaultdict(list)
    for seed in range(seeds):
        with tempfile.TemporaryDirectory() as scratch:
            start = (*QUIET, "experiment=changing_graphs", f"seed={seed}", f"data_root={data_root}")
            first = fedatlas.run(*start, output=Path(scratch, "first"), quiet=True).folder
            latest: dict[str, Path] = defaultdict(lambda: first)  # noqa: B023
            for window in range(7, 11):
                jobs = {
                    "Extended": (f"extend={latest['Extended']}", *GO_ON),
                    "With no memory bank": (f"extend={latest['With no memory bank']}", *GO_ON, "strategy.memory=0"),
                    "Frozen": (f"extend={first}", *FROZEN),
                    "From scratch": start,
                    "From scratch, as briefly": (*start, *GO_ON),
                }
                for label, job in jobs.items():
                    output = Path(scratch, f"{label} {window}")
                    run = fedatlas.run(*job, f"dataset.window={window}", output=output, quiet=True)
                    results[label].append(run.results)
                    latest[label] = run.folder

    def row(label: str, runs: list[Results], model: str) -> list[str]:
        metrics = ("mrr", "hits_at_10")
        return [
            label,
            *(f"{100 * statistics.mean(mean_measure(run, model, one) or 0 for run in runs):.1f}" for one in metrics),
        ]

    def passes(runs: list[Results]) -> float:
        return sum(site.details["passes"] for run in runs for site in run.sites)

    whole = passes(results["From scratch"])
    rows = [[*row(label, runs, "shared"), f"{passes(runs) / whole:.2f}"] for label, runs in results.items()]
    rows += [[*row(name.title(), results["Frozen"], name), ""] for name in ("repeats", "popularity")]
    print_table(
        f"Windows 7 to 10, {seeds} seed(s)", ["", "MRR, %", "Hits@10, %", "Passes, of those from scratch"], rows
    )
    recalls = sum("memory bank" in note for run in results["Extended"] for note in run.notes)
    drifts = sum("drifted" in note for run in results["Extended"] for note in run.notes)
    print(f"\nA site drifted {drifts} time(s), and got a group from the memory bank {recalls} time(s).")


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("parts", nargs="*", default=["recommend", "kept", "hospitals", "matching", "changing"])
    parser.add_argument("--seeds", type=int, default=3, help="Hetionet and the changing graphs get one")
    arguments = parser.parse_args()
    journal, seeds = journal_of(arguments), arguments.seeds
    if "recommend" in arguments.parts:
        metrics = ("hit_at_10", "recall_at_10", "ndcg_at_10")
        compare(journal, "recommend_catalogue", metrics, seeds)
        compare(journal, "recommend_platforms", metrics, seeds, by_site=True)
    if "kept" in arguments.parts:
        kept(journal, seeds)
    if "hospitals" in arguments.parts:
        compare(journal, "hospitals_umls", ("mrr", "hits_at_10"), seeds)
        compare(journal, "hospitals_hetionet", ("mrr", "hits_at_10"), 1)
    if "matching" in arguments.parts:
        matching(arguments.data_root, seeds)
    if "changing" in arguments.parts:
        changing(arguments.data_root, 1)


if __name__ == "__main__":
    main()
