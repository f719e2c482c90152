"""Typed graphs, from one table, from several, and from PyG."""

import re

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import HeteroData
from torch_geometric.transforms import ToUndirected

import fedatlas
from fedatlas.data.arrays import dense
from fedatlas.data.graph import Place
from fedatlas.datasets.opening import read_folder
from fedatlas.datasets.source import site_records
from fedatlas.errors import ConfigError, DataError
from fedatlas.features.inputs import input_names
from fedatlas.settings.tables import TablesSettings
from fedatlas.testing.runs import graphs_run
from tests.hospital_support import CODES, LABELS, hospital_rows, hospitals, make_hospital, written
from tests.tables_support import command, read_csv, run_tables, site_data

LEARN = ("rounds=25", "compare_alone=false", "strategy.server_lr=0.05")
ENDS = ("--source", "source", "--target", "target")


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    return hospitals(tmp_path_factory.mktemp("typed"), 2)


def test_each_type_has_its_own_columns_and_only_codes_enter_the_schema(sites):
    schema, text = read_folder(sites[0])[0], (sites[0] / "schema.yaml").read_text()
    assert [one.name for one in schema.columns if one.of] == ["diagnosis.chapter", "patient.age", "visit.urgent"]
    assert {kind.name: kind.codes for kind in schema.types} == {"diagnosis": tuple(CODES), "patient": (), "visit": ()}
    assert schema.scored_types == ("visit",) and "p17" not in text and "v17" not in text

    graph, (nodes, edges) = site_data(sites[0]).test.graph, hospital_rows()
    inputs = dict(zip(input_names(schema), dense(graph.features)[list(graph.ids).index("visit:v5-0")], strict=True))
    assert {name for name in inputs if name.startswith("diagnosis:") and inputs[name]} == {
        f"diagnosis:{target}" for source, target, relation in edges if (source, relation) == ("v5-0", "has")
    }
    age, column = next(row[3] for row in nodes if row[0] == "p5"), schema.columns[2]
    assert inputs["patient.age"] == 0
    assert inputs["linked patient.age"] == pytest.approx((age - column.center) / column.spread)


def test_several_tables_give_the_graph_of_one(sites, tmp_path, capsys):
    (header, *nodes), (_, *edges) = hospital_rows()
    kept = {"patient": [0, 2, 3], "visit": [0, 2, 4, 6], "diagnosis": [0, 5]}
    tables = {
        kind: [[row[at] for at in kept[kind]] for row in [header, *nodes] if row[1] in (kind, "kind")] for kind in kept
    }
    tables |= {
        kind: [["source", "target"], *(row[:2] for row in edges if row[2] == kind)] for kind in ("of", "has", "met")
    }
    files = [f"{name}={path}" for name, path in zip(tables, written(tmp_path, **tables), strict=True)]
    options = [word for at, file in enumerate(files) for word in ("--nodes" if at < 3 else "--edges", file)]
    options += ["--id", "id", *ENDS, *LABELS["classification"], "--entity", "person", "--codes", "diagnosis"]
    assert command("init", *options, "--out", tmp_path / "site") == 0 == command("check", tmp_path / "site")
    assert "visit.csv, column 'readmitted': Too few" in "".join(capsys.readouterr())
    several, one = site_data(tmp_path / "site"), site_data(sites[0])
    assert several.spec == one.spec and (several.test.graph.features != one.test.graph.features).nnz == 0
    assert np.array_equal(several.test.graph.relations.of_edges, one.test.graph.relations.of_edges)

    written(tmp_path, patient=[*tables["patient"], ["p999", "p999", "old"]])
    with pytest.raises(DataError, match=r"patient\.csv, line 82, column 'age': Not a number: 'old'"):
        site_data(tmp_path / "site")


def numbered_alike(folder, columns):
    patients = [["id", "sick"], *([number, number % 2] for number in range(1, 31))]
    drugs = [["id", "dose"], *([number, 2 * number] for number in range(1, 31))]
    files = written(folder, patients=patients, drugs=drugs, takes=[columns, *([n, 31 - n] for n in range(1, 31))])
    nodes = ("--nodes", f"patient={files[0]}", "--nodes", f"drug={files[1]}", "--id", "id", "--label", "sick")
    return "init", *nodes, "--edges", files[2], "--source", columns[0], "--target", columns[1], "--out", folder / "site"


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        (["patient_id", "drug_id"], ()),
        (["a", "b"], ("--ends", "*=patient:drug")),
        (["a", "b"], ("--source-type", "patient", "--target-type", "drug")),
    ],
)
def test_patient_7_is_not_drug_7(tmp_path, columns, options):
    assert command(*numbered_alike(tmp_path, columns), *options) == 0
    graph = site_data(tmp_path / "site").test.graph
    assert set(map(tuple, graph.ids[graph.edges].T)) == {(f"patient:{n}", f"drug:{31 - n}") for n in range(1, 31)}


def test_ends_that_could_be_of_two_types_are_asked_about(tmp_path, capsys):
    assert command(*numbered_alike(tmp_path, ["a", "b"])) == 2
    assert "--ends '*=TYPE:TYPE'" in capsys.readouterr().err and not (tmp_path / "site").exists()


def test_a_path_with_an_equals_sign_stays_a_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    written(tmp_path, **{"year=2024": [["id", "y", "x"], *([n, n % 2, n % 7] for n in range(30))]})
    assert command("init", "--nodes", "year=2024.csv", "--id", "id", "--label", "y", "--out", "site") == 0
    assert read_folder(tmp_path / "site")[0].types == ()


@pytest.mark.parametrize(
    "overrides",
    ["strategy=feddk", "strategy=fedstar", "strategy=flatland batch_size=64", "strategy=fedpub", "model=gat"],
)
def test_it_learns_under_each_strategy_and_scores_the_labelled_type(sites, tmp_path, overrides):
    run = run_tables(tmp_path, sites, *LEARN, *overrides.split())
    assert run.results.test.mean > 0.8
    assert command("predict", run.folder / "sites" / "h0", sites[1], "--out", tmp_path / "scores.csv") == 0
    assert [row["id"] for row in read_csv(tmp_path / "scores.csv")] == [
        row[0] for row in hospital_rows(seed=1)[0] if row[1] == "visit"
    ]


def test_the_report_the_card_and_the_reasons_follow(sites, tmp_path):
    site = run_tables(tmp_path, sites, "rounds=20", "report=true", "strategy.server_lr=0.05").folder / "sites" / "h0"
    assert "Does joining help h0?" in (site / "report.html").read_text()
    assert all(row["id"].startswith("v") and ":" not in row["id"] for row in read_csv(site / "predictions.csv"))
    assert command("card", site, "--out", tmp_path / "card.html") == 0
    assert "scores each visit" in (tmp_path / "card.html").read_text()
    alerts = fedatlas.load(site).predict(sites[0], top=5, reasons=1)
    assert all(re.match("Codes of diagnosis: .*'D0[01]'", case.reasons[0].text) for case in alerts.cases)
    alerts.write_page(tmp_path / "alerts.html")


def test_a_rehearsal_keeps_each_patient_whole_and_gives_each_part_the_codes(sites):
    parts = [
        site_records(TablesSettings(sites=(str(sites[0]),)), Place(index, 3, 0, sites[0]))[2] for index in range(3)
    ]
    people = [set(part.entities) - {""} for part in parts]
    assert sum(map(len, people)) == len(set.union(*people)) == 80
    assert all(part.is_code.sum() == len(CODES) for part in parts)
    assert sum(part.is_scored.sum() for part in parts) == sum(row[1] == "visit" for row in hospital_rows()[0])


def test_a_site_that_lacks_the_schemas_entity_is_told(sites, tmp_path, capsys):
    with pytest.raises(AssertionError):
        make_hospital(tmp_path, *hospital_rows(), "--schema", sites[0] / "schema.yaml", people=False)
    assert "an entity for each row (--entity)" in capsys.readouterr().err


def test_frames_by_type(tmp_path):
    patients = pd.DataFrame({"patient_id": range(60), "sick": [0, 1] * 30})
    takes = pd.DataFrame({"patient_id": range(60), "drug_id": [0, 1] * 30})
    options = {"id": {"patient": "patient_id", "drug": "drug_id"}, "source": "patient_id", "target": "drug_id"}
    nodes = {"patient": patients, "drug": pd.DataFrame({"drug_id": [0, 1]})}
    site = fedatlas.Site(nodes, {"takes": takes}, **options, label="sick", codes="drug", out=tmp_path / "site")
    run = fedatlas.run([site], *LEARN, sites=1, output=tmp_path / "run", report=False, quiet=True)
    model = fedatlas.load(run.folder / "sites" / "site")
    assert model.predict(site).predictions.tolist() == ["0", "1"] * 30
    assert model.predict(nodes=nodes, edges={"takes": takes}).scores.tolist() == model.predict(site).scores.tolist()


def two_exports(folder, drugs, column="dose"):
    """The patients' file has decimal commas and days first. `drugs` is a separator, or None for a frame."""
    rows = "".join(f"p{n};{60 + n},5;{n % 16 + 13}/01/2020;{n % 2}\n" for n in range(40))
    (folder / "patients.csv").write_text("id;weight;seen;sick\n" + rows)
    table = pd.DataFrame({"id": [f"d{n}" for n in range(40)], column: [(1231 + 10 * n) / 1000 for n in range(40)]})
    takes = pd.DataFrame({"s": [f"p{n}" for n in range(40)], "t": table.id})
    if column == "since":
        table[column] = [f"0{n % 9 + 1}/1{n % 3}/2020" for n in range(40)]
    if drugs:
        table.to_csv(folder / "drugs.csv", sep=drugs, index=False)
    return {"patient": folder / "patients.csv", "drug": folder / "drugs.csv" if drugs else table}, takes


@pytest.mark.parametrize(("drugs", "options"), [(None, {}), (None, {"decimal": ","}), (",", {})])
def test_each_file_has_its_own_decimal_mark(tmp_path, drugs, options):
    nodes, takes = two_exports(tmp_path, drugs)
    site = fedatlas.Site(nodes, takes, id="id", source="s", target="t", label="sick", **options)
    assert "60.5 to 99.5" in repr(site) and "1.231 to 1.621" in repr(site)
    model = fedatlas.load(
        run_tables(tmp_path, [site.folder], "sites=1", "compare_alone=false").folder / "sites" / site.folder.name
    )
    frames = nodes | {"patient": pd.read_csv(nodes["patient"], sep=";", decimal=",", dtype={"seen": str})}
    assert model.predict(nodes=frames, edges=takes).scores.tolist() == model.predict(site).scores.tolist()


@pytest.mark.parametrize(
    ("drugs", "column", "question"),
    [(";", "dose", "could be decimal"), (None, "weight", "could be decimal"), (",", "since", "order of day")],
)
def test_one_file_does_not_settle_what_another_leaves_open(tmp_path, drugs, column, question):
    with pytest.raises((DataError, ConfigError), match=question):
        fedatlas.Site(*two_exports(tmp_path, drugs, column), id="id", source="s", target="t", label="sick")


def test_new_files_are_named_as_for_init(tmp_path, capsys):
    assert command(*numbered_alike(tmp_path, ["patient_id", "drug_id"])) == 0
    model = run_tables(tmp_path, [tmp_path / "site"], "sites=1", "compare_alone=false").folder / "sites" / "site"
    patients, drugs, takes = (tmp_path / f"{name}.csv" for name in ("patients", "drugs", "takes"))
    files = ("--nodes", f"Drug={drugs}", "--edges", takes, "--nodes", f"patient={patients}")
    assert command("predict", model, tmp_path / "site", "--out", tmp_path / "a.csv") == 0
    assert command("predict", model, *files, "--out", tmp_path / "b.csv") == 0
    assert read_csv(tmp_path / "a.csv") == read_csv(tmp_path / "b.csv")
    for options, message in (
        ((*files[:4], "--top", 1), "for each of 'patient'"),
        (("--nodes", patients, "--edges", takes, "--top", 1), "--nodes NAME=FILE"),
        ((*files[:2], *files[4:], "--edges", f"takes={takes}", "--top", 1), "one table of edges"),
        ((*files, "--out", drugs), "is one of the inputs"),
    ):
        assert command("predict", model, *options) and message in capsys.readouterr().err


def clinic(seed, patients=120):
    """A patient's class is the kind of the drug that helps them, and not of the one that harms them."""
    labels, data = torch.tensor(np.random.default_rng(seed).integers(2, size=patients)), HeteroData()
    data["patient"].x, data["patient"].y = torch.ones(patients, 3), labels
    data["drug"].num_nodes = 2
    for relation, drugs in (("helped by", labels), ("harmed by", 1 - labels)):
        data["patient", relation, "drug"].edge_index = torch.stack([torch.arange(patients), drugs])
    return data


@pytest.mark.parametrize("overrides", ["strategy=fedstar", "strategy=feddk batch_size=16", "strategy=flatland"])
def test_hetero_data_tells_relations_apart(tmp_path, overrides):
    graphs = [clinic(0), ToUndirected()(clinic(1))]
    run = graphs_run(tmp_path, graphs, *LEARN, "dataset.codes=[drug]", *overrides.split())
    scores = fedatlas.load(run.folder / "sites" / "site-0").predict(clinic(2))
    assert (scores.predictions == clinic(2)["patient"].y.numpy()).all() and set(scores.extra["type"]) == {"patient"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data["patient"].update({"x": torch.ones(120, 4)}), "3 and 4 columns"),
        (lambda data: data["patient", "helped by", "drug"].edge_index[1].fill_(5), "'drug' outside 0 to 1"),
        (lambda data: data["drug"].update({"num_nodes": 3}), "give each node its `code`"),
    ],
)
def test_bad_hetero_data_is_named(tmp_path, change, message):
    change(bad := clinic(1))
    with pytest.raises((DataError, ConfigError), match=message):
        graphs_run(tmp_path, [clinic(0), bad], "dataset.codes=[drug]")
