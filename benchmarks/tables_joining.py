"""Does joining help? Public fraud-like tables, each cut into five sites, under the default `dataset=tables`."""

import csv
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import fedatlas
from benchmarks.journal import Journal, require
from benchmarks.protocol import journal_of, parser_for
from fedatlas.data.tables.loading import load_records, read_folder
from fedatlas.data.tables.recipe import Rehearsal
from fedatlas.data.tables.rehearsal import owners_of
from fedatlas.report.site_verdict import TREES_READING, VERDICT_FILE, Contender, Verdict
from fedatlas.schema.init import init_site
from fedatlas.schema.options import InitOptions
from fedatlas.server_app.compose import compose_settings

SITES = 5
MODELS = [name for name in Contender if name not in (Contender.LINEAR, Contender.TWO_LAYER, *TREES_READING)]


def _plain(folder: str, label: str) -> InitOptions:
    nodes, edges = Path(folder, "nodes.csv"), Path(folder, "edges.csv")
    return InitOptions(nodes=nodes, id=("id",), label=(label,), edges=edges, source=("source",), target=("target",))


FILES = {
    "AMLSim": InitOptions(
        nodes=Path("AMLSim/nodes.csv"),
        id=("nodeid",),
        label=("isFraud",),
        edges=Path("AMLSim/transactions.csv"),
        source=("sourceNodeId",),
        target=("targetNodeId",),
        edge_time="time",
        ignore=("fraudStep",),
    ),
    "tolokers": _plain("tolokers/csv", "banned"),
    # Two columns seem to leak the label.
    "AmazonFraud": _plain("AmazonFraud", "is_fraud").changed(
        edges=Path("AmazonFraud/edges.csv.gz"), ignore=("f19", "f20")
    ),
    "GermanCredit": _plain("GermanCredit", "GoodCustomer").changed(positive="-1"),
    "AmazonBooks": _plain("AmazonBooks", "is_outlier"),
}


class Case(NamedTuple):
    data: str
    train_share: float
    val_share: float
    partition: str = "random"
    #: The labels of all sites but the first are shuffled, and only the first is scored.
    shuffled: bool = False
    seeds: int = 5

    def __str__(self) -> str:
        labels = f"{self.train_share:.0%} / {self.val_share:.0%}"
        return f"{self.data}, {self.partition}, {labels}" + ", others shuffled" * self.shuffled

    def files(self, data_root: Path) -> list[Path]:
        return [data_root / str(FILES[self.data].nodes), data_root / str(FILES[self.data].edges)]


CASES = [
    Case("AMLSim", 0.02, 0.02),
    Case("AMLSim", 0.2, 0.4),
    Case("GermanCredit", 0.6, 0.2, seeds=1),
    Case("AmazonBooks", 0.6, 0.2, seeds=1),
    Case("tolokers", 0.02, 0.02),
    Case("AMLSim", 0.02, 0.02, shuffled=True, seeds=2),
    Case("tolokers", 0.2, 0.4),
]


def run_case(case: Case, seed: int, data_root: Path, scratch: Path) -> list[dict[str, Any]]:
    (nodes, edges), site = case.files(data_root), scratch / "site"
    files = FILES[case.data].changed(nodes=nodes, edges=edges)
    init_site(files, site)
    if case.shuffled:
        init_site(files.changed(nodes=_shuffle_others(files, site, seed)), site, overwrite=True)
    shares = {"train_share": case.train_share, "val_share": case.val_share}
    dataset = {"name": "tables", "sites": [str(site)], "partition": case.partition, **shares}
    run = fedatlas.run(dataset=dataset, sites=SITES, seed=seed, report=False, output=scratch / "run", quiet=True)
    verdicts = [Verdict.model_validate_json(file.read_bytes()) for file in sorted(run.folder.rglob(VERDICT_FILE))]
    return [
        {
            "outcome": verdict.outcome,
            "kept": verdict.chosen,
            "chosen": verdict.models[verdict.chosen].test,
            "baseline": verdict.gain and verdict.models[verdict.gain.local].test,
            **{name: scores.test for name, scores in verdict.models.items()},
        }
        for verdict in verdicts[: 1 if case.shuffled else None]
    ]


def kept_case(journal: Journal, case: Case, seed: int) -> list[dict[str, Any]]:
    settings = [case, seed, compose_settings(["dataset=tables"]).model_dump_json()]
    measure = partial(run_case, case, seed, journal.data_root)
    return journal.kept(f"{case}, seed {seed}", settings, case.files(journal.data_root), measure)


def _shuffle_others(files: InitOptions, site: Path, seed: int) -> Path:
    records = load_records(site, *read_folder(site))
    first = set(records.ids[owners_of(records, Rehearsal(partition="random", parts=SITES, seed=seed)) == 0])
    rows = list(csv.DictReader(Path(str(files.nodes)).read_text().splitlines()))
    others, label = [row for row in rows if row[files.id[0]] not in first], files.label[0]
    for row, value in zip(others, np.random.default_rng(seed).permutation([row[label] for row in others]), strict=True):
        row[label] = value
    with (site / "nodes.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return site / "nodes.csv"


def table_row(case: Case, runs: list[list[dict[str, Any]]]) -> str:
    """Means over sites and seeds. The lead is over the model that each site would keep without joining."""
    by_seed = {
        name: np.array([np.mean([site[name] for site in sites if site[name] is not None]) for sites in runs])
        for name in (*MODELS, "chosen", "baseline")
    }
    leads = by_seed["chosen"] - by_seed["baseline"]
    error = f" ± {leads.std(ddof=1) / len(leads) ** 0.5:.3f}" if len(leads) > 1 else ""
    outcomes = Counter(site["outcome"] for sites in runs for site in sites)
    cells = [str(case), *(f"{scores.mean():.3f}" for scores in by_seed.values()), f"{leads.mean():+.3f}{error}"]
    return f"| {' | '.join(cells)} | {outcomes['gain']} of {outcomes.total()} | {outcomes['too_few']} |"


def main() -> None:
    journal = journal_of(parser_for(__doc__).parse_args())
    require(sorted({file for case in CASES for file in case.files(journal.data_root)}))
    header = ["Case", *MODELS, "chosen", "baseline", "Lead", "Gain found", "Too few"]
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for case in CASES:
        print(table_row(case, [kept_case(journal, case, seed) for seed in range(case.seeds)]), flush=True)


if __name__ == "__main__":
    main()
