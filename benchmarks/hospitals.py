"""Typed graphs, amounts, several labels, and privacy for a person, each beside training alone and pooled data."""

import csv
import statistics
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import fedatlas
from benchmarks.journal import Journal
from benchmarks.protocol import journal_of, parser_for, print_table, spread
from benchmarks.reworded import write_reworded
from fedatlas.client_app.link_metrics import MATCHES_FILE
from fedatlas.datasets.generated.hospitals import PATIENTS, hospital_files

ENDS: dict[str, Any] = {"id": "id", "source": "source", "target": "target"}
FEW_LABELS = ("dataset.train_share=0.02", "dataset.val_share=0.02")
POOLED = ("sites=1", "strategy=fedadam", "compare_alone=false")
Sites = Callable[[Path, Path, int], list[fedatlas.Site]]
Figures = dict[str, float]


def _table(folder: Path, stem: str) -> Path:
    return next(folder.glob(f"{stem}.csv*"))


def acm(root: Path, scratch: Path, seed: int) -> list[fedatlas.Site]:
    tables = (_table(root / "ACM", stem) for stem in ("nodes", "edges"))
    return [fedatlas.Site(*tables, **ENDS, node_type="kind", edge_type="relation", label="area")]


def wikitraffic(root: Path, scratch: Path, seed: int) -> list[fedatlas.Site]:
    tables = (
        [_table(root / "WikiTraffic" / name, stem) for stem in ("nodes", "edges")] for name in ("chameleon", "squirrel")
    )
    return [fedatlas.Site(nodes, edges, **ENDS, label="traffic", task="regression") for nodes, edges in tables]


def _molecules(folder: Path, **label: Any) -> list[fedatlas.Site]:
    nodes, edges, graphs = (_table(folder, stem) for stem in ("nodes", "edges", "graphs"))
    return [
        fedatlas.Site(nodes, edges, **ENDS, graph="graph", labels=graphs, directed=False, public="element", **label)
    ]


def esol(root: Path, scratch: Path, seed: int) -> list[fedatlas.Site]:
    return _molecules(root / "ESOL", label="log_solubility", task="regression")


def tox21(root: Path, scratch: Path, seed: int) -> list[fedatlas.Site]:
    with (root / "Tox21" / "graphs.csv").open() as file:
        return _molecules(root / "Tox21", label=[name for name in next(csv.reader(file)) if name[:3] in ("NR-", "SR-")])


def omop(root: Path, scratch: Path, seed: int, patients: int = PATIENTS) -> list[fedatlas.Site]:
    sites = []
    for index in range(3):
        (folder := scratch / str(index)).mkdir()
        for name, content in hospital_files(patients, seed, index).items():
            (folder / name).write_bytes(content)
        nodes = {"patient": "person", "visit": "visit_occurrence", "concept": "concept"}
        edges = {"of": "visit_occurrence", "diagnosis": "condition_occurrence", "drug": "drug_exposure"}
        site = fedatlas.Site(
            {kind: folder / f"{stem}.csv" for kind, stem in nodes.items()},
            {kind: folder / f"{stem}.csv" for kind, stem in edges.items()},
            id={kind: f"{stem}_id" for kind, stem in nodes.items()},
            source="visit_occurrence_id",
            target={"of": "person_id", "diagnosis": "condition_concept_id", "drug": "drug_concept_id"},
            label="readmitted",
            entity="person_id",
            codes={"concept": folder / "concept.csv"},
        )
        sites.append(site)
    return sites


def small_omop(root: Path, scratch: Path, seed: int) -> list[fedatlas.Site]:
    return omop(root, scratch, seed, PATIENTS // 4)


def measured(
    journal: Journal, sites: Sites | None, folders: Sequence[str], job: Sequence[str], seeds: int
) -> list[Figures]:
    """For each seed, the plain mean over the sites of each model's test score."""

    def measure(scratch: Path, seed: int) -> Figures:
        data = sites and sites(journal.data_root, scratch, seed)
        placed: dict[str, Any] = {"data_root": journal.data_root, "output": scratch / "run"}
        run = fedatlas.run(*job, data=data, seed=seed, **placed, report=False, quiet=True)
        scores = {
            name: [getattr(site, name) for site in run.results.sites] for name in ("test", "chosen", "alone", "trees")
        }
        return {name: statistics.mean(own) for name, own in scores.items() if None not in own}

    labels = {seed: " ".join([sites.__name__ if sites else "", *job, f"seed={seed}"]) for seed in range(seeds)}
    paths = [journal.data_root / folder for folder in folders]
    return [journal.kept(label, label, paths, partial(measure, seed=seed)) for seed, label in labels.items()]


def cells(runs: Sequence[Figures], *names: str) -> list[str]:
    return [spread([run[name] for run in runs], ".3f") for name in names]


def gain(runs: Sequence[Figures], others: Sequence[Figures] | None = None, name: str = "alone") -> str:
    return spread([run["chosen"] - other[name] for run, other in zip(runs, others or runs, strict=True)], "+.3f")


def typed(journal: Journal, seeds: int) -> None:
    """Accuracy is asked for: tables are scored by average precision unless told otherwise."""
    accuracy = "dataset.metric=accuracy"
    one = measured(journal, acm, ["ACM"], [accuracy, "sites=1", "compare_alone=false", *FEW_LABELS], seeds)
    five = measured(journal, acm, ["ACM"], [accuracy, "sites=5", *FEW_LABELS], seeds)
    row = [*cells(five, "test", "chosen", "alone"), gain(five), *cells(one, "test")]
    print_table("ACM over five sites, 2% of labels", ["Shared", "Kept", "Best local", "Gain", "Pooled"], [row])


def targets(journal: Journal, seeds: int) -> None:
    """Pooled molecules get as many steps as the ten sites take together."""
    together = ("strategy=pooled", "compare_alone=false")
    cases: list[tuple[str, Sites, Sequence[str], Sequence[str]]] = [
        ("WikiTraffic", wikitraffic, (), together),
        ("ESOL", esol, ("sites=10",), ("sites=10", *together, "strategy.local_steps=80")),
        ("Tox21", tox21, ("sites=10",), ("sites=10", *together, "strategy.local_steps=80")),
    ]
    rows = []
    for name, sites, job, pooling in cases:
        runs, pooled = (measured(journal, sites, [name], one, seeds) for one in (job, pooling))
        kept, alone = (statistics.mean(run[key] for run in runs) for key in ("chosen", "alone"))
        gap = statistics.mean(run["test"] for run in pooled) - alone
        recovered = f"{(kept - alone) / gap:.0%}" if gap > 0 else "no gap"
        rows.append([name, *cells(runs, "test", "chosen", "trees", "alone"), *cells(pooled, "test"), recovered])
        print(*rows[-1], flush=True)
    print_table(
        "Amounts and several labels", ["", "Shared", "Kept", "Own trees", "Best local", "Pooled", "Of the gap"], rows
    )


def patients(journal: Journal, seeds: int) -> None:
    rows, private = [], ("privacy=dp", "privacy.aggregation=secure")
    for count, sites in ((PATIENTS // 4, small_omop), (PATIENTS, omop)):
        pooled = measured(journal, sites, [], ["strategy=pooled", "compare_alone=false", "adapt=false"], seeds)
        # The unit `node` protects only one visit. It shows what the default unit costs.
        for unit, epsilon in (("entity", 4), ("entity", 8), ("node", 8)):
            job = [*private, f"privacy.unit={unit}", f"privacy.epsilon={epsilon}"]
            runs = measured(journal, sites, [], job, seeds)
            scores = [*cells(runs, "test", "chosen", "alone"), gain(runs), *cells(pooled, "test")]
            rows.append([count, f"`{unit}`, {epsilon}", *scores])
    header = ["Patients a hospital", "Unit, ε", "Shared", "Kept", "Best local", "Gain", "Pooled, no privacy"]
    print_table("Three generated hospitals, split noise", header, rows)


def links(journal: Journal, seeds: int) -> None:
    rows = []
    for dataset, folder in (("umls", "UMLS"), ("movielens", "MovieLens-small")):
        job = [f"dataset={dataset}"]
        pooled = measured(journal, None, [folder], [*job, *POOLED], seeds)
        for epsilon in (4, 8):
            private = ["privacy=dp", "privacy.aggregation=secure", f"privacy.epsilon={epsilon}"]
            runs = measured(journal, None, [folder], [*job, *private], seeds)
            rows.append([dataset, epsilon, *cells(runs, "test", "chosen", "alone"), gain(runs), *cells(pooled, "test")])
    print_table(
        "Links over three sites, split noise", ["", "ε", "Shared", "Kept", "Alone", "Gain", "Pooled, no privacy"], rows
    )


def matching(journal: Journal, seeds: int) -> None:
    source = journal.data_root / "Hetionet-5k"

    def measure(scratch: Path, seed: int) -> Figures:
        meant = write_reworded(source, folders := [scratch / f"hospital-{number}" for number in (1, 2, 3)], seed)
        job = ("dataset=triples", "strategy=fedadam", "rounds=30", "compare_alone=false", f"seed={seed}")
        run = fedatlas.run(
            *job, dataset={"sites": list(map(str, folders))}, output=scratch / "run", report=False, quiet=True
        )
        ranks: dict[str, list[int]] = {"all": [], "words": []}
        for folder, own in zip(folders, meant, strict=True):
            with (run.folder / "sites" / folder.name / MATCHES_FILE).open(encoding="utf-8") as file:
                found = {(row["local"], row["agreed"]): int(row["rank"]) for row in csv.DictReader(file)}
            for local in {local for local, _ in found} & own.keys():
                for kind in ("all", "words")[: 1 + (not own[local].startswith("Gene"))]:
                    ranks[kind].append(found.get((local, own[local]), 99))
        return {
            f"{kind} {top}": statistics.mean(rank <= top for rank in one)
            for kind, one in ranks.items()
            for top in (1, 5)
        }

    runs = [
        journal.kept(f"matching {seed}", ["matching", seed], [source], partial(measure, seed=seed))
        for seed in range(seeds)
    ]
    rows = [
        [label, *cells(runs, f"{kind} 1", f"{kind} 5")]
        for label, kind in (("All terms", "all"), ("All but genes", "words"))
    ]
    print_table("Hetionet with a fifth of the names reworded at each site", ["", "Hits@1", "Hits@5"], rows)


def main() -> None:
    parts, parser = {part.__name__: part for part in (typed, targets, patients, links, matching)}, parser_for(__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=f"of {', '.join(parts)}")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - parts.keys():
        parser.error(f"unknown part {', '.join(sorted(unknown))}")
    for part in arguments.parts:
        parts[part](journal_of(arguments), arguments.seeds)


if __name__ == "__main__":
    main()
