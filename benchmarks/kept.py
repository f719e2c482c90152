"""The model that a site keeps under default settings, beside scikit-learn alone and pooled on the same rows."""

import csv
import gzip
import statistics
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge

from benchmarks import hospitals
from benchmarks.across import quietly
from benchmarks.databases import DATABASES
from benchmarks.journal import Journal, require
from benchmarks.natural_sites import webkb
from benchmarks.protocol import journal_of, parse_cases, print_table, spread
from fedatlas.api import RunRequest, launch
from fedatlas.client_app.dp.data_rules import dataset_to_load
from fedatlas.data.arrays import dense
from fedatlas.data.graph import Place, SiteData, Split
from fedatlas.datasets.sources import load_site
from fedatlas.drafting.init import init_site
from fedatlas.models.forest import input_count, own_inputs, tree_inputs
from fedatlas.registry import parse_settings
from fedatlas.report.site_verdict import VERDICT_FILE, Comparison
from fedatlas.report.watchers import Watcher
from fedatlas.schema.options import InitOptions
from fedatlas.storage.results import read_config
from fedatlas.tasks.base import Task, build_task

#: From the data's root, a scratch folder and a seed, to the arguments of `fedatlas.run`.
Prepare = Callable[[Path, Path, int], dict[str, Any]]
Rows = tuple[np.ndarray, np.ndarray]

PEERS = ("Linear, alone", "Boosted, alone", "Linear, pooled", "Boosted, pooled")
SPLIT_NOISE = ("privacy=dp", "privacy.aggregation=secure")
FEWEST_PATIENTS, SHUFFLED_HOSPITALS = 50, 10
#: The boosted peer is left out on wider inputs, which are bags of words.
MOST_TREE_INPUTS = 2500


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


def _by_owner(tables: Path, owner: str, options: str, scratch: Path) -> dict[str, Any]:
    quietly("init", "--tables", tables, *options.split(), "--out", scratch / "site")
    return {"dataset": {"name": "tables", "sites": [str(scratch / "site")], "owner": owner, "metric": "roc_auc"}}


def ist(root: Path, scratch: Path, seed: int, *, shuffled: bool = False) -> dict[str, Any]:
    """The larger hospitals. With `shuffled`, ten of them, of which only the first in the results keeps its labels."""
    with gzip.open(root / "IST/patients.csv.gz", "rt") as file:
        patients = [row for row in csv.DictReader(file) if row["dead_or_dependent"]]
    columns, rng = list(patients[0]), np.random.default_rng(seed)
    columns = ["id", "HOSPNUM", *columns[columns.index("RDELAY") : columns.index("RXHEP") + 1], "dead_or_dependent"]
    names, sizes = np.unique([row["HOSPNUM"] for row in patients], return_counts=True)
    names = names[sizes >= FEWEST_PATIENTS]
    names = rng.choice(names, SHUFFLED_HOSPITALS, replace=False) if shuffled else names
    patients = [
        row | {"HOSPNUM": f"h{at:03}"} for at, name in enumerate(names) for row in patients if row["HOSPNUM"] == name
    ]
    others = [row for row in patients if shuffled and row["HOSPNUM"] != "h000"]
    for row, label in zip(others, rng.permutation([row[columns[-1]] for row in others]), strict=True):
        row[columns[-1]] = label
    (scratch / "tables").mkdir()
    with (scratch / "tables/patients.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, columns, extrasaction="ignore")
        writer.writeheader()
        writer.writerows(patients)
    return _by_owner(scratch / "tables", "HOSPNUM", "--label dead_or_dependent --ignore HOSPNUM", scratch)


def database(name: str, root: Path, scratch: Path, seed: int) -> dict[str, Any]:
    heart = "hospital", "--label disease --ignore hospital --ignore flamby_split"
    return _by_owner(root / name, *DATABASES.get(name, heart), scratch)


def accounts(name: str, root: Path, scratch: Path, seed: int) -> dict[str, Any]:
    files = FILES[name]
    init_site(files.changed(nodes=root / str(files.nodes), edges=root / str(files.edges)), scratch / "site")
    shares = {"partition": "random", "train_share": 0.02, "val_share": 0.02}
    return {"dataset": {"name": "tables", "sites": [str(scratch / "site")], **shares}, "sites": 5}


def _given(sites: hospitals.Sites) -> Prepare:
    return lambda root, scratch, seed: {"data": sites(root, scratch, seed)}


def _webkb(root: Path, scratch: Path, seed: int) -> dict[str, Any]:
    return {"data": webkb(root), "dataset": {"split": [0.2, 0.2, 0.6]}}


class Case(NamedTuple):
    folders: tuple[str, ...]
    prepare: Prepare
    overrides: tuple[str, ...] = ()
    #: Only the first site has true labels, and only its scores count.
    shuffled: bool = False


_IST, _AMLSIM = Case(("IST",), ist), Case(("AMLSim",), partial(accounts, "AMLSim"))
_BERKA, _EICU = (Case((name,), partial(database, name)) for name in ("Berka", "eICUDemo"))
CASES = {
    "IST": _IST,
    "IST-1": _IST._replace(overrides=(*SPLIT_NOISE, "privacy.epsilon=1")),
    "IST-shuffled": _IST._replace(prepare=partial(ist, shuffled=True), shuffled=True),
    "Berka": _BERKA,
    "Berka-8": _BERKA._replace(overrides=SPLIT_NOISE),
    "eICU": _EICU,
    "eICU-8": _EICU._replace(overrides=SPLIT_NOISE),
    "Heart4": Case(("Heart4",), partial(database, "Heart4")),
    "AMLSim": _AMLSIM,
    "AMLSim-8": _AMLSIM._replace(overrides=SPLIT_NOISE),
    "tolokers": Case(("tolokers",), partial(accounts, "tolokers")),
    "ACM": Case(("ACM",), _given(hospitals.acm), ("dataset.metric=accuracy", "sites=5", *hospitals.FEW_LABELS)),
    "ESOL": Case(("ESOL",), _given(hospitals.esol), ("sites=10",)),
    "Tox21": Case(("Tox21",), _given(hospitals.tox21), ("sites=10",)),
    "WebKB": Case(("texas", "wisconsin", "cornell"), _webkb),
}


def _predicted(model: Any, train: Rows, inputs: np.ndarray, classes: int) -> np.ndarray:
    """Several labels get a model each."""
    rows, labels = train
    if isinstance(model, Ridge | HistGradientBoostingRegressor):
        return np.asarray(clone(model).fit(rows, labels[:, 0]).predict(inputs))[:, None]
    if labels.ndim == 2:
        known = [(rows[~np.isnan(label)], label[~np.isnan(label)].astype(int)) for label in labels.T]
        return np.column_stack([_predicted(model, one, inputs, 2)[:, 1] for one in known])
    chances, present = np.zeros((len(inputs), classes)), np.unique(labels)
    chances[:, present] = clone(model).fit(rows, labels).predict_proba(inputs) if len(present) > 1 else 1
    return chances


def _peer(
    models: Sequence[Any], read: Callable[[Split], np.ndarray], sites: Sequence[SiteData], task: Task[Any]
) -> Iterator[list[float | None]]:
    """Each site's test score alone, and then pooled, under the setting with the best mean validation score."""
    trains = [(read(site.train), site.train.labels) for site in sites]
    held_out, classes = [np.vstack([read(site.val), read(site.test)]) for site in sites], sites[0].spec.num_classes
    pooled = np.vstack([rows for rows, _ in trains]), np.concatenate([labels for _, labels in trains])

    def alone(model: Any) -> list[np.ndarray]:
        return [_predicted(model, train, rows, classes) for train, rows in zip(trains, held_out, strict=True)]

    def together(model: Any) -> list[np.ndarray]:
        return np.split(
            _predicted(model, pooled, np.vstack(held_out), classes), np.cumsum(list(map(len, held_out)))[:-1]
        )

    def validation(outputs: list[np.ndarray]) -> float:
        return _mean(
            [task.score(one[: len(site.val)], site.val.labels) for one, site in zip(outputs, sites, strict=True)]
        )

    for way in (alone, together):
        best = max(map(way, models), key=validation)
        yield [task.score(one[len(site.val) :], site.test.labels) for one, site in zip(best, sites, strict=True)]


def peer_scores(run: Path) -> dict[str, list[float | None]]:
    """They learn from the run's own training rows and inputs."""
    settings = parse_settings(read_config(run)[1])
    places = (
        Place(index, settings.site_count, settings.seed, Path(settings.data_root))
        for index in range(settings.site_count)
    )
    sites, task = (
        [load_site(dataset_to_load(settings), place) for place in places],
        build_task(settings.chosen_task, settings.dataset.metric),
    )
    spec, is_amount = sites[0].spec, sites[0].spec.target == "regression"
    linear = [Ridge(1 / one) if is_amount else LogisticRegression(C=one, max_iter=200) for one in (0.01, 0.1, 1, 10)]
    booster = HistGradientBoostingRegressor if is_amount else HistGradientBoostingClassifier
    boosted = [
        booster(max_depth=depth, max_iter=60, min_samples_leaf=5, max_features=0.3, max_bins=32, random_state=0)
        for depth in (2, 4)
    ]
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        found = dict(
            zip(
                PEERS[::2], _peer(linear, lambda one: dense(own_inputs(one.graph, one.nodes)), sites, task), strict=True
            )
        )
        if input_count(spec) <= MOST_TREE_INPUTS:
            found |= zip(
                PEERS[1::2],
                _peer(boosted, lambda one: tree_inputs(one.graph, one.nodes, spec), sites, task),
                strict=True,
            )
    return found


def _mean(scores: Sequence[float | None]) -> float:
    return statistics.mean([score for score in scores if score is not None] or [np.nan])


def run_case(case: Case, seed: int, root: Path, scratch: Path) -> dict[str, Any]:
    """Plain means over the sites that have a test score."""
    given = case.prepare(root, scratch, seed) | {"seed": seed, "output": scratch / "run", "report": False}
    with RunRequest.of(case.overrides, given.pop("data", None), given).composed() as settings:  # it holds the data
        run = launch(settings, Watcher())
        peers = peer_scores(run.folder)
    sites, pooled = run.results.sites, run.results.pooled_gain
    scores = {
        name: [getattr(site, key) for site in sites]
        for name, key in (("Shared", "test"), ("Kept", "chosen"), ("Own", "alone"))
    }
    scores |= peers
    outcomes = [Comparison.model_validate_json(file.read_bytes()).outcome for file in run.folder.rglob(VERDICT_FILE)]
    means = {name: _mean(own[: 1 if case.shuffled else None]) for name, own in scores.items()}
    return {"means": means, "outcomes": outcomes, "pooled": pooled and pooled.model_dump(), "model": run.results.model}


def kept_case(journal: Journal, name: str, seed: int) -> dict[str, Any]:
    case = CASES[name]
    measure, paths = partial(run_case, case, seed, journal.data_root), [journal.data_root / one for one in case.folders]
    return journal.kept(f"{name}, seed {seed}", [name, seed], paths, measure)


def means_and_best_alone(runs: Sequence[dict[str, Any]]) -> tuple[dict[str, float], str]:
    """The best alone is picked by these test means, which favours it."""
    means = {key: statistics.mean(run["means"][key] for run in runs) for key in runs[0]["means"]}
    return means, max((key for key in ("Own", *PEERS[:2]) if key in means), key=means.__getitem__)


def table_row(name: str, runs: Sequence[dict[str, Any]]) -> list[object]:
    runs = [run for run in runs if not np.isnan(run["means"]["Kept"])]
    means, best = means_and_best_alone(runs)
    gap = max(means[key] for key in PEERS[2:] if key in means) - means[best]
    lead = spread([run["means"]["Kept"] - run["means"][best] for run in runs], "+.3f")
    closed = f"{(means['Kept'] - means[best]) / gap:.0%}" if gap > 0.01 else "No gap"
    outcomes = [outcome for run in runs for outcome in run["outcomes"]]
    scores = [f"{means[key]:.3f}" if key in means else "" for key in ("Kept", "Shared", "Own", *PEERS)]
    return [name, len(runs), *scores, lead, closed, f"{outcomes.count('gain')} of {len(outcomes)}"]


def main() -> None:
    arguments = parse_cases(__doc__, CASES)
    journal = journal_of(arguments)
    require(sorted({journal.data_root / folder for name in arguments.cases for folder in CASES[name].folders}))
    rows = [
        table_row(name, [kept_case(journal, name, seed) for seed in range(arguments.seeds)]) for name in arguments.cases
    ]
    header = ["Case", "Seeds", "Kept", "Shared", "Own", *PEERS, "Over the best alone", "Of the gap", "Joining helps"]
    print_table("Mean test score over the sites", header, rows)


if __name__ == "__main__":
    main()
