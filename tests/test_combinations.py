"""Every kind of data with every feature. The cases are the cells of the last table in docs/training.md."""

import json
import re
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path

import numpy as np
import pytest
from fastapi.testclient import TestClient

import fedatlas
from fedatlas.errors import FedAtlasError
from fedatlas.models.ensemble import Gnn, Trees
from fedatlas.serving.service import TableService
from fedatlas.serving.web import build_app
from fedatlas.testing.runs import community_graph
from tests import task_support as made
from tests.across_support import CARD_OPTIONS, card_rows
from tests.client_app.private import neighbours
from tests.database_support import clinic, reviews, write_database
from tests.hospital_support import hospital_rows, make_hospital, written
from tests.tables_support import KEYS, bank_rows, changed, command, without

PAGE = (Path(__file__).resolve().parents[1] / "docs" / "training.md").read_text().split("## What combines")[1]
(_, *FEATURES), _, *ROWS = (line[2:-2].split(" | ") for line in re.search(r"(^\|.*\n)+", PAGE, re.M)[0].splitlines())
REASONS = dict(re.findall(r'^(\d+)\. "(.*)"$', PAGE, re.M))
SHORT = ("sites=3", "device=cpu", "report=false", "compare_alone=false", "model.width=8")
PRIVATE = ("privacy=dp", "privacy.aggregation=secure", "privacy.tuning_steps=1", "rounds=2")
HEADERS = {"Authorization": "Bearer token", "Content-Type": "application/json"}
LABELS = {
    "yes or no": ("ill", "--positive", "1"),
    "more classes": ("grade",),
    "an amount": ("cost", "--task", "regression"),
    "several labels": ("needs", "--label-separator", ";"),
    "a time to event": ("ill", "--duration", "cost"),
}


@dataclass
class Data:
    #: The overrides and keywords that train on it, and what `predict` takes to score it.
    job: tuple
    scored: object
    graphs: list | None = None
    #: For tables: their rows, by `predict`'s keywords, and a column of numbers that the model reads.
    tables: dict | None = None
    number: str = ""
    #: What asks for a network, where the default is trees.
    network: tuple = ()


def of_tables(folder, number, *options, **tables):
    if "tables" in tables:
        files = ["--tables", write_database(folder / "data", tables["tables"])]
    else:
        files = [
            word for key, file in zip(tables, written(folder, **tables), strict=True) for word in (f"--{key}", file)
        ]
    assert command("init", *files, *options, "--out", folder) == 0
    return Data(("dataset=tables", made.listed([folder])), folder, tables=tables, number=number)


def with_early_events(rows, label, end):
    """As a duration, the cost is turned round, so that the ill have their events first."""
    return changed(rows, "cost", lambda cost: abs(end - cost)) if label == "a time to event" else rows


def one_table(folder, label):
    rng, rows = np.random.default_rng(0), [["id", "age", "weight", "ill", "grade", "cost", "needs"]]
    for number, (age, weight) in enumerate(rng.normal(60, 10, (300, 2)).round(1).tolist()):
        risk = age + rng.normal(0, 8)
        needs = ";".join(["heart"] * (risk > 60) + ["lung"] * (number % 2)) or "none"
        rows.append([f"p{number}", age, weight, int(risk > 60), "abc"[(risk > 55) + (risk > 65)], round(risk), needs])
    unused = {one[0] for one in LABELS.values()} - set(LABELS[label])
    return of_tables(
        folder,
        "age",
        "--id",
        "id",
        "--label",
        *LABELS[label],
        nodes=without(with_early_events(rows, label, 110), *unused),
    )


def database(folder, label):
    (name, *options), tables = LABELS[label], clinic(patients=60)
    tables["visit"][0][4] = "ill"
    tables["visit"] = with_early_events(tables["visit"], label, 1300)
    tables["visit"] = without(tables["visit"], *{"ill", "cost", "needs"} - {name, *options})
    return of_tables(folder, "value", "--label", f"visit.{name}", "--as-of", "visit.day", *options, tables=tables)


def accounts(folder, label):
    nodes, edges = bank_rows(240)
    options = KEYS if label == "yes or no" else (*KEYS[:3], "balance", *KEYS[4:], "--task", "regression")
    return of_tables(folder, "amount", *options, nodes=without(nodes, "note", "reviewed"), edges=edges)


def log(folder, label):
    data = of_tables(folder, "amount", *CARD_OPTIONS, edges=card_rows(count=1200, terminals=30))
    return replace(data, network=("model=perceptron",))


def untimed_edges(folder, label):
    options = ("--source", "user", "--target", "product", "--predict", "edges", "--label", "fake", "--entity", "user")
    data = of_tables(folder, "stars", *options, edges=reviews())
    return replace(data, tables={"tables": data.tables})


def typed_graph(folder, label):
    nodes, edges = hospital_rows(120)
    make_hospital(folder, nodes, edges, task="multilabel")
    return Data(("dataset=tables", made.listed([folder])), folder, None, {"nodes": nodes, "edges": edges}, "age")


def pyg_graph(folder, label):
    return Data((), community_graph(3), graphs=[community_graph(seed) for seed in range(3)])


def in_folders(kind, write, folder, label):
    (site,) = write(folder)["base"]
    if kind == "images":
        made.write_image_folder(site, 90)
    return Data((f"dataset={kind}", made.listed([site]), "dataset.split=[0.4,0.4,0.2]"), site)


KINDS = {
    "One table": one_table,
    "A database": database,
    "Accounts": accounts,
    "A log": log,
    "Edges with no times": untimed_edges,
    "A typed graph": typed_graph,
    "A PyG graph": pyg_graph,
    "Whole graphs": partial(in_folders, "tu", neighbours.graphs),
    "Images": partial(in_folders, "images", neighbours.images),
    "Links": partial(in_folders, "interactions", neighbours.interactions),
}


def each_table(change, tables):
    return {key: each_table(change, one) if isinstance(one, dict) else change(one) for key, one in tables.items()}


class Case:
    """One row of the table. Each feature is a method, which fails unless the feature does its work."""

    def __init__(self, row, folder):
        kind, _, self.label = row.partition(": ")
        self.folder, self.data, self._runs = folder, KINDS[kind](folder, self.label), {}

    def run(self, *overrides):
        if overrides not in self._runs:
            job = overrides if overrides[0].startswith("extend=") else (*self.data.job, *SHORT, *overrides)
            run = fedatlas.run(*job, data=self.data.graphs, output=self.folder / f"run-{len(self._runs)}", quiet=True)
            assert not run.results.failures and any(site.test is not None for site in run.results.sites)
            self._runs[overrides] = run
        return self._runs[overrides]

    def network(self):
        return self.run("rounds=2", *self.data.network)

    def trees(self):
        run = self.run("rounds=8", "model=trees", "model.max_depth=2")
        assert isinstance(shared_model_of(run), Trees)
        return run

    def private_network(self):
        run = self.run(*PRIVATE, *self.data.network)
        assert run.results.privacy["epsilon"] <= 8 and isinstance(shared_model_of(run), Gnn)

    def private_trees(self):
        run = self.run(*PRIVATE, "model=trees")
        assert run.results.privacy["epsilon"] <= 8 and shared_model_of(run).forest.values.any()

    def linear(self):
        assert self.run(*PRIVATE, "model=linear").results.privacy["epsilon"] <= 8
        run = self.run(f"extend={self.run('rounds=2', 'model=linear').folder}", "rounds=3")
        assert shared_model_of(run).weights.any()
        assert len(next(run.folder.glob("sites/*/coefficients.csv")).read_text().splitlines()) > 1
        if self.data.tables:
            self.served(first_model_of(run))

    def extend(self):
        earlier = self.network()
        assert self.run(f"extend={earlier.folder}", "rounds=1").results.job != earlier.results.job
        if self.model.task == "node":
            later = self.run(f"extend={self.trees().folder}", "rounds=2", "eval_every=2")
            assert len(shared_model_of(later).forest.roots) > len(shared_model_of(self.trees()).forest.roots)

    @cached_property
    def model(self):
        """Trees where they come from tables, since a few rounds teach those enough to have reasons."""
        return first_model_of(self.trees() if self.data.tables else self.network())

    def reasons(self):
        alerts = self.model.predict(self.data.scored, top=5, reasons=2)
        assert all(alerts.columns()["reason_1"])
        alerts.write_page(self.folder / "alerts.html")
        assert alerts.plain.captions()[0] in (self.folder / "alerts.html").read_text()

    def calibration(self):
        columns = self.model.predict(self.data.scored).columns()
        if self.label == "an amount":
            assert (columns["low"] < columns["prediction"]).all() and (columns["prediction"] < columns["high"]).all()
        else:
            names = {"several labels": "probability_heart", "a time to event": "prediction"}
            chances = columns[names.get(self.label, "probability")]
            assert ((chances > 0) & (chances < 1)).all()

    def drift(self):
        self.model.predict(self.data.scored, strict=True)
        in_cents = partial(changed, column=self.data.number, change=lambda cell: cell and 100 * float(cell))
        files = each_table(
            lambda rows: made.write_rows(self.folder / f"{rows[0][-1]}.new.csv", in_cents(rows)), self.data.tables
        )
        assert any("The scale of" in warning for warning in self.model.predict(**files).drift)

    def card(self):
        self.model.write_card(self.folder / "card.html")
        measured = "they hold" if self.label == "an amount" else "expected calibration error"
        assert measured in (self.folder / "card.html").read_text()

    def serve(self):
        assert self.served(self.model)[0]["reasons"]

    def served(self, model):
        client = TestClient(build_app(TableService(model), "token", 2**20))
        body = each_table(lambda rows: {"columns": rows[0], "rows": rows[1:]}, self.data.tables)
        answer = client.post("/scores", content=json.dumps(body | {"reasons": 1}, default=int), headers=HEADERS)
        assert answer.status_code == 200, answer.text
        served, batch = answer.json()["scores"], model.predict(self.data.scored)
        expected = dict(zip(map(str, batch.ids), batch.scores, strict=True))
        assert {one["id"]: one["score"] for one in served} == pytest.approx(expected)
        assert {*served[0]["columns"], "id", "prediction", "score", "probability"} >= batch.columns().keys()
        return served


def first_model_of(run):
    return fedatlas.load(run.folder / "sites" / run.results.sites[0].name)


def shared_model_of(run):
    return first_model_of(run).saved.ensemble.members["shared"]


@pytest.fixture(scope="module")
def case_of(tmp_path_factory):
    return cache(lambda row: Case(row, tmp_path_factory.mktemp("case")))


@pytest.mark.parametrize(
    ("row", "feature", "cell"),
    [(row, feature, cell) for row, *cells in ROWS for feature, cell in zip(FEATURES, cells, strict=True)],
)
def test_a_feature_works_or_is_refused_with_its_reason(case_of, row, feature, cell):
    attempt = getattr(case_of(row), feature.lower().replace(" ", "_"))
    if cell == "yes":
        attempt()
    else:
        with pytest.raises(FedAtlasError, match=re.escape(REASONS[re.fullmatch(r"no \((\d+)\)", cell)[1]])):
            attempt()


def test_the_table_has_every_kind_of_data():
    assert {row.partition(": ")[0] for row, *_ in ROWS} == KINDS.keys()
