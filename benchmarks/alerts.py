"""Do reasons name the cause, is `probability` calibrated, and does drift tell a wrong export from an ordinary one?"""

import csv
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute
from pyarrow import csv as arrow_csv

import fedatlas
from benchmarks import planted
from benchmarks.across import CARD_FILE, enrolled, quietly
from benchmarks.kept import FILES
from benchmarks.protocol import journal_of, parser_for, print_table, spread
from fedatlas.data.graph import Graph, Place
from fedatlas.datasets import sources
from fedatlas.drafting.init import init_site
from fedatlas.inference.changes import without
from fedatlas.inference.model import Alerts, Model
from fedatlas.inference.reasons import COUNTERPARTIES, Explainer
from fedatlas.models.ensemble import Scorer
from fedatlas.server_app.compose import compose_settings
from fedatlas.tasks.calibration import calibration_error, log_odds, reliability

SITES, REASONS, DELETED_ALERTS = 5, 3, 50
LABELS = ("dataset.train_share=0.2", "dataset.val_share=0.2")
PLANTED: dict[str, tuple[Callable[..., planted.Planted], int, tuple[str, ...], dict[str, str], tuple[str, ...]]] = {
    "accounts": (
        planted.planted_accounts,
        4000,
        planted.ACCOUNT_OPTIONS,
        planted.ACCOUNT_CAUSES,
        ("trees", "shared", "blend"),
    ),
    "log": (planted.planted_log, 30_000, planted.LOG_OPTIONS, planted.LOG_CAUSES, ("trees", "shared", "blend")),
}
PUBLIC = {"AMLSim": Path("AMLSim"), "tolokers": Path("tolokers/csv"), "CardHandbook": CARD_FILE}


def trained(sites: list[Path], output: Path, *overrides: str) -> list[Path]:
    dataset = {"name": "tables", "sites": list(map(str, sites))}
    run = fedatlas.run(*overrides, dataset=dataset, output=output, report=False, quiet=True)
    return [run.folder / "sites" / site.name for site in run.results.sites]


def found_causes(alerts: Alerts, export: planted.Planted, factors: dict[str, str]) -> Iterator[tuple[str, bool]]:
    """For each alert with a planted cause: whether a reason names it, with the culprit if there is one."""
    for name, case in zip(map(str, alerts.ids), alerts.cases, strict=True):
        if cause := export.causes.get(name):
            named = [one for one in case.reasons if one.factor == factors[cause]]
            behind = {
                text for one in named for text in (*one.counterparties, *(str(tx.row) for tx in one.transactions))
            }
            yield cause, bool(named) and (name not in export.culprits or export.culprits[name] in behind)


def planted_case(kind: str, seed: int, scratch: Path) -> dict[str, Any]:
    """Two generated banks train. The first one's model then scores a new export, which starts a month later."""
    (generate, size, options, factors, members), sites = PLANTED[kind], list[Path]()
    for index in range(2):
        files = generate(scratch / f"bank-{index}", size, 10 * seed + index).files
        flags = [word for table, file in files.items() for word in (f"--{table}", file)]
        agreed = ("--schema", sites[0] / "schema.yaml") if sites else ()
        sites.append(scratch / f"bank-{index}")
        quietly("init", *flags, *options, *agreed, "--out", sites[-1])
    model = fedatlas.load(trained(sites, scratch / "run", f"seed={seed}")[0])
    export, found = generate(scratch / "next", size, 10 * seed + 9, 30), {}
    for member in members:
        alerts = model.predict(**export.files, use=member, top=len(export.causes), reasons=REASONS)
        assert isinstance(alerts, Alerts)
        found[member] = list(found_causes(alerts, export, factors))
    return {"found": found, "planted": len(export.causes), "warnings": len(model.predict(**export.files).drift)}


def deletion(explainer: Explainer, graph: Graph, rows: np.ndarray, seed: int) -> list[tuple[float, float]]:
    """For the highest scores: the fall in log-odds without the named reasons, and without as many random factors.

    A factor is taken away by giving it the values of a random other row, which is not how reasons are chosen.
    """
    rng, inputs = np.random.default_rng(seed), {factor.name: factor.inputs for factor in explainer.factors}
    names, falls = [*inputs, *[COUNTERPARTIES] * bool(graph.edges.size)], []

    def odds(graph: Graph, nodes: np.ndarray) -> np.ndarray:
        return log_odds(Scorer(explainer.ensemble, graph, nodes).probabilities(explainer.member)[:, 1])

    def taken_away(factors: list[str], node: int, donor: np.ndarray) -> float:
        changed, node = (graph, node) if graph.edges.size else (graph.rows(np.array([node])), 0)
        own = [index for name in factors for index in inputs.get(name, ())]
        changed = without(changed, np.array([node]), own, donor)
        if COUNTERPARTIES in factors:
            near = np.setdiff1d(graph.edges[:, (graph.edges == node).any(axis=0)], [node])
            changed.features[near] = graph.features[rng.choice(graph.edges.ravel(), len(near))]
        return float(odds(changed, np.array([node]))[0])

    before = odds(graph, rows)
    top = np.argsort(-before)[:DELETED_ALERTS]
    for at, reasons in zip(top, explainer.reasons(graph, rows[top], REASONS), strict=True):
        donor, drawn = np.asarray(graph.features[rng.choice(rows)]), rng.choice(names, len(reasons), replace=False)
        named, random = (taken_away(one, rows[at], donor) for one in ([one.factor for one in reasons], list(drawn)))
        falls.append((before[at] - named, before[at] - random))
    return falls


def public_case(data: str, seed: int, data_root: Path, scratch: Path) -> dict[str, Any]:
    overrides = (f"sites={SITES}", f"seed={seed}", *(("dataset.owner=CUSTOMER_ID",) if data not in FILES else LABELS))
    if files := FILES.get(data):
        site = scratch / "bank"
        init_site(files.changed(nodes=data_root / str(files.nodes), edges=data_root / str(files.edges)), site)
    else:
        site = enrolled(data, data_root, scratch)
    folders = trained([site], scratch / "run", *overrides)
    models = list(map(fedatlas.load, folders))
    dataset = compose_settings(["dataset=tables", f"dataset.sites=[{site}]", *overrides]).dataset
    test = sources.load_site(dataset, Place(0, SITES, seed, scratch)).test
    began = time.process_time()
    alerts = models[0].predict(site, top=200, reasons=REASONS)
    return {
        "seconds": time.process_time() - began,
        **_calibration(folders, models, seed),
        "falls": deletion(models[0].predictor().explainer, test.graph, test.nodes, seed),
        "drift": {"the same files": alerts.drift, **dict(_drift(data, models[0], data_root, scratch))},
    }


def _calibration(folders: list[Path], models: list[Model], seed: int) -> dict[str, Any]:
    """`floor` is the error of the same probabilities against labels that are drawn from them."""
    sites, rng = [], np.random.default_rng(seed)
    for folder, model in zip(folders, models, strict=True):
        with (folder / "predictions.csv").open() as file:
            rows = list(csv.DictReader(file))
        scores, hits = np.array([[float(row["score"]), row["label"] == model.classes[1]] for row in rows]).T
        calibrated = model.predictor().calibration
        assert callable(calibrated)
        sites.append(np.stack([scores, np.asarray(calibrated(scores)), hits]))

    def error(stated: np.ndarray, hits: np.ndarray) -> float:
        return calibration_error(reliability(stated, hits))

    return {
        "raw": [error(scores, hits) for scores, _, hits in sites],
        "calibrated": [error(stated, hits) for _, stated, hits in sites],
        "floor": [error(stated, rng.random(len(stated)) < stated) for _, stated, _ in sites],
        "pooled": error(*np.hstack(sites)[1:]),
    }


def _drift(data: str, model: Model, data_root: Path, scratch: Path) -> Iterator[tuple[str, tuple[str, ...]]]:
    if data == "tolokers":  # it has no times and no amounts
        return
    edges, nodes = (CARD_FILE, None) if data not in FILES else (FILES[data].edges, data_root / str(FILES[data].nodes))
    table = arrow_csv.read_csv(data_root / str(edges))
    when, amount = ("time", "value") if nodes else ("TX_DATETIME", "TX_AMOUNT")
    days = table[when].cast(pa.int64()).to_numpy() // (1 if nodes else 86_400)
    cents = table.set_column(table.column_names.index(amount), amount, compute.multiply(table[amount], 100))
    exports = {
        "the last two thirds": table.filter(days >= days.min() + np.ptp(days) / 3),
        "one day": table.filter(days == int(np.median(days))),
        "cents": cents,
    }
    for name, export in exports.items():
        arrow_csv.write_csv(export, scratch / "export.csv")
        yield name, model.predict(nodes=nodes, edges=scratch / "export.csv", allow_damage=True).drift


def planted_rows(kind: str, runs: list[dict[str, Any]]) -> Iterator[list[object]]:
    for member in runs[0]["found"]:
        by_cause = defaultdict(list)
        for cause, named in (one for run in runs for one in run["found"][member]):
            by_cause[cause].append(named)
        every, worst = np.concatenate(list(by_cause.values())), min(by_cause, key=lambda one: np.mean(by_cause[one]))
        alerted, warnings = len(every) / sum(run["planted"] for run in runs), sum(run["warnings"] for run in runs)
        hardest = f"{np.mean(by_cause[worst]):.0%} of {len(by_cause[worst])} ({worst})"
        yield [kind, member, f"{alerted:.0%}", len(every), f"{every.mean():.1%}", hardest, warnings]


def public_rows(data: str, runs: list[dict[str, Any]]) -> tuple[list[object], list[object]]:
    raw, fitted, floor = ([one for run in runs for one in run[key]] for key in ("raw", "calibrated", "floor"))
    named, random = np.array([fall for run in runs for fall in run["falls"]]).T
    errors = [np.mean(raw), np.mean(fitted), max(fitted), np.mean(floor), np.mean([run["pooled"] for run in runs])]
    falls = [f"{named.mean():.2f}", f"{random.mean():.2f}", f"{np.mean(named > random):.0%}"]
    return (
        [data, len(runs), *(f"{error:.4f}" for error in errors)],
        [data, len(named), *falls, spread([run["seconds"] for run in runs])],
    )


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("cases", nargs="*", default=[*PLANTED, *PUBLIC], help=f"of {', '.join([*PLANTED, *PUBLIC])}")
    parser.add_argument("--seeds", type=int, default=2)
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - {*PLANTED, *PUBLIC}:
        parser.error(f"unknown case {', '.join(sorted(unknown))}")
    journal, runs = journal_of(arguments), defaultdict(list)
    for name in arguments.cases:
        for seed in range(arguments.seeds):
            measure, files = partial(planted_case, name, seed), []
            if name in PUBLIC:
                measure, files = partial(public_case, name, seed, journal.data_root), [journal.data_root / PUBLIC[name]]
            runs[name].append(journal.kept(f"{name}, seed {seed}", ["alerts", name, seed], files, measure))
    header = ["Site", "Model", "Planted that are alerts", "Alerts", "Cause named", "Hardest cause", "Drift warnings"]
    print_table(
        "Planted causes", header, [row for name in PLANTED if name in runs for row in planted_rows(name, runs[name])]
    )
    rows = [public_rows(name, runs[name]) for name in PUBLIC if name in runs]
    header = ["Data", "Seeds", "Score", "Probability", "Worst site", "Floor", "All sites' rows"]
    print_table("Expected calibration error", header, [row[0] for row in rows])
    header = ["Data", "Alerts", "Named", "Random", "Named falls further", "CPU seconds for 200 alerts"]
    print_table("Fall in log-odds", header, [row[1] for row in rows])
    drift = [
        [name, seed, export, "; ".join(one.partition(":")[0] for one in warnings) or "none"]
        for name in PUBLIC
        for seed, run in enumerate(runs.get(name, ()))
        for export, warnings in run["drift"].items()
    ]
    print_table("Drift", ["Data", "Seed", "Export", "Warnings"], drift)


if __name__ == "__main__":
    main()
