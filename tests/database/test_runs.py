"""Training on a database, and scoring with the result."""

import json
import shutil
from collections import Counter

import pytest

import fedatlas
from fedatlas.client_app.dp.data_rules import dataset_to_load
from fedatlas.data.graph import Place
from fedatlas.datasets.source import load_site
from fedatlas.errors import ConfigError
from fedatlas.server_app.compose import compose_settings
from tests.database_support import clinic, day, init_clinic, init_database, write_database
from tests.tables_support import command, read_csv, run_tables


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return init_clinic(tmp_path_factory.mktemp("sites") / "site", clinic(patients=240))


@pytest.fixture(scope="module")
def run(site, tmp_path_factory):
    overrides = (
        "dataset.owner=ward.region",
        "model.learning_rate=0.3",
        "rounds=25",
        "dataset.metric=roc_auc",
        "report=true",
    )
    return run_tables(tmp_path_factory.mktemp("run"), [site], *overrides)


def test_sites_follow_the_links_and_learn_from_the_aggregates(run):
    assert [one.name for one in run.results.sites] == ["E", "N", "S"]
    assert run.results.test.mean > 0.85


def test_auto_blends_in_a_joint_gnn_that_sees_no_later_row(site, tmp_path):
    dataset = {"sites": [str(site)], "owner": "ward.region", "metric": "roc_auc"}
    run = fedatlas.run("dataset=tables", "rounds=40", "report=false", dataset=dataset, output=tmp_path / "run")
    folder, tables = run.folder / "sites" / "N", clinic(patients=240)
    verdict = json.loads((folder / "verdict.json").read_text())
    assert run.results.model == "trees" and verdict["models"]["shared_gcn"]["val"] > 0.75
    before = fedatlas.load(folder).predict(site, use="shared_gcn").scores
    tables["lab"] += [[f"p{number}", day(700), 99] for number in range(240)]
    later = write_database(tmp_path / "later", tables)
    assert fedatlas.load(folder).predict(tables=later, use="shared_gcn").scores == pytest.approx(before, abs=1e-6)


def test_a_database_too_large_for_a_gnn_is_read_through_its_aggregates(site, tmp_path, monkeypatch):
    monkeypatch.setattr("fedatlas.features.graph._MOST_NODES", 100)
    dataset = {"sites": [str(site)], "owner": "ward.region", "metric": "roc_auc"}
    run = fedatlas.run("dataset=tables", "rounds=40", "report=false", dataset=dataset, output=tmp_path / "run")
    assert len(run.results.sites) == 3 and all(one.chosen > 0.8 for one in run.results.sites)


def test_a_rehearsed_sites_scores_are_its_own_and_those_of_its_report(run, site, tmp_path):
    scores = fedatlas.load(run.folder / "sites" / "N").predict(site)
    own = [row[0] for row in clinic(patients=240)["visit"][1:] if int(row[1][1:]) % 3 == 0]
    assert list(scores.ids) == own
    by_id = dict(zip(scores.ids, scores.scores, strict=True))
    tested = read_csv(run.folder / "sites" / "N" / "predictions.csv")
    assert [by_id[row["id"]] for row in tested] == pytest.approx([float(row["score"]) for row in tested], abs=1e-5)

    tables = clinic(patients=240)
    tables["lab"][1:] = [row for row in tables["lab"][1:] if int(row[0][1:]) % 3 == 0]
    tables["visit"] = [row[:4] for row in tables["visit"]]
    again = fedatlas.load(run.folder / "sites" / "N").predict(tables=write_database(tmp_path, tables))
    assert (again.scores == scores.scores).all()


def test_reasons_name_the_aggregates_and_their_rows(run, site, tmp_path):
    model, out = run.folder / "sites" / "S", tmp_path / "alerts.csv"
    options = ("--top", 5, "--reasons", 2, "--out", out, "--page", tmp_path / "alerts.html")
    assert command("predict", model, "--tables", site / "data", *options) == 0
    tables = clinic(patients=240)
    for alert in read_csv(out):
        _, patient, today, *_ = next(row for row in tables["visit"] if row[0] == alert["id"])
        number, last = [(n, row) for n, row in enumerate(tables["lab"]) if row[0] == patient and row[1] < today][-1]
        assert alert["reason_1"].startswith("lab.value: ")
        assert f" is {last[2]:.3g}" in alert["reason_1"]
        assert f"lab:{number}" in alert["reason_1_rows"].split(" | ")
    assert "lab.value" in (tmp_path / "alerts.html").read_text()
    assert command("card", model, "--out", tmp_path / "card.html") == 0
    card = (tmp_path / "card.html").read_text()
    assert "scores each row of &#39;visit&#39;" in card
    assert "accounts" not in card


def test_a_changed_unit_is_drift(run, site, tmp_path):
    tables = clinic(patients=240)
    tables["lab"][1:] = [[*row[:2], 100 * row[2]] for row in tables["lab"][1:]]
    model = fedatlas.load(run.folder / "sites" / "N")
    assert model.predict(site).drift == ()
    drift = model.predict(tables=write_database(tmp_path, tables)).drift
    assert sum("The scale of 'lab.value" in warning for warning in drift) == 1


@pytest.mark.parametrize(
    ("options", "least"),
    [
        (("--label", "cost", "--task", "regression", "--ignore", "worse", "--ignore", "needs"), 0.5),
        (("--label", "needs", "--label-separator", ";", "--ignore", "worse", "--ignore", "cost"), 0.6),
    ],
)
def test_amounts_and_several_labels(options, least, tmp_path):
    folder = init_database(tmp_path / "site", clinic(patients=200), *options, "--label-delay", "7d")
    run = run_tables(tmp_path, [folder], "sites=2", "rounds=25", "model.learning_rate=0.3")
    assert min(one.chosen for one in run.results.sites) > least
    model = fedatlas.load(run.folder / "sites" / "site-1")
    assert "trees" in model.names
    assert len(model.predict(folder)) == 600
    assert (
        model.predict(folder, top=3, reasons=1, use="trees")
        .cases[0]
        .reasons[0]
        .factor.startswith(("lab.", "visit.", "diagnosis."))
    )


def test_a_private_run_protects_the_person_and_refuses_smaller_units(site, tmp_path):
    run = run_tables(tmp_path, [site], "sites=2", "privacy=dp", "compare_alone=false")
    assert run.results.privacy["unit"] == "entity"
    with pytest.raises(ConfigError, match=r"privacy\.unit=node cannot hold"):
        run_tables(tmp_path, [site], "sites=2", "privacy=dp", "privacy.unit=node")


def test_examples_that_belong_to_two_people_are_refused_under_privacy(tmp_path):
    tables = clinic()
    tables["visit"] = [[*row, f"p{(n * 7) % 90}" if n else "donor_patient_id"] for n, row in enumerate(tables["visit"])]
    with pytest.raises(ConfigError, match="belongs to several people"):
        run_tables(tmp_path, [init_clinic(tmp_path / "site", tables)], "sites=1", "privacy=dp")


def test_a_folder_can_move_with_its_tables(site, tmp_path):
    assert command("check", shutil.copytree(site, tmp_path / "moved")) == 0
    assert str(site) not in (site / "mapping.yaml").read_text()


@pytest.mark.parametrize(
    ("overrides", "model", "depth"),
    [
        ((), "trees", 3),
        (("model.max_depth=6",), "trees", 6),
        (("strategy=flatland",), "trees", 3),
        (("aggregation=async",), "gcn", None),
        (("privacy=dp",), "perceptron", None),
    ],
)
def test_the_default_is_shallow_trees_wherever_they_can_run(overrides, model, depth, site):
    settings = compose_settings(["dataset=tables", *overrides], {"dataset.sites": [str(site)]}).model
    assert (settings.name, getattr(settings, "max_depth", None)) == (model, depth)


def test_with_no_person_privacy_protects_one_example_with_its_rows(tmp_path):
    tables = {"visit": [[row[0], *row[2:5]] for row in clinic()["visit"]]}
    tables["diagnosis"] = [[row[0], row[2]] for row in clinic()["diagnosis"]]
    site = init_database(tmp_path / "site", tables, "--label", "worse")
    assert (
        run_tables(tmp_path, [site], "sites=1", "privacy=dp", "compare_alone=false").results.privacy["unit"] == "node"
    )
    with pytest.raises(ConfigError, match="--entity"):
        run_tables(tmp_path, [site], "sites=1", "privacy=dp", "privacy.unit=entity")


def test_under_privacy_a_row_with_no_id_moves_no_other_row(tmp_path):
    header, *rows = ([n, *row[3:5]] for n, row in enumerate(clinic()["visit"]))  # many rows have copies
    site = init_database(tmp_path / "site", {"visit": [["", *header[1:]], *rows]}, "--label", "worse")
    assert run_tables(tmp_path, [site], "sites=2", "privacy=dp").results.privacy["unit"] == "node"

    def examples():
        settings = compose_settings(["dataset=tables", "sites=2", "privacy=dp"], {"dataset.sites": [str(site)]})
        return Counter(
            (index, part, *split.graph.features[node].tolist(), label)
            for index in range(2)
            for data in [load_site(dataset_to_load(settings), Place(index, 2, 0, tmp_path))]
            for part, split in enumerate((data.train, data.val, data.test))
            for node, label in zip(split.nodes, split.labels, strict=True)
        )

    before = examples()
    write_database(site / "data", {"visit": [["", *header[1:]], *([n, *row[1:]] for n, row in enumerate(rows[1:]))]})
    after = examples()
    assert ((before - after).total(), (after - before).total(), len({key[:2] for key in after})) == (1, 0, 6)


def test_a_default_run_can_be_extended_with_a_later_export(site, tmp_path):
    folder = shutil.copytree(site, tmp_path / "site")
    first = run_tables(tmp_path, [folder], "sites=2", "compare_alone=false")
    write_database(folder / "data", clinic(patients=300))
    assert command("extend", first.folder, "rounds=5", f"output={tmp_path / 'second'}") == 0
    assert len(fedatlas.load(tmp_path / "second" / "sites" / "site-1").predict(folder)) == 900
