"""`fedatlas predict` and `fedatlas.load`."""

import json
import re
import shutil

import pytest
from pyarrow import parquet
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from sklearn.metrics import average_precision_score

import fedatlas
from fedatlas.inference.model_file import FORMAT_VERSION
from fedatlas.server_app.compose import group_options
from fedatlas.testing.runs import community_graph, graphs_run
from tests.support import for_few_sites
from tests.tables_support import (
    KEYS,
    bank_rows,
    changed,
    command,
    make_site,
    read_csv,
    run_tables,
    without,
    write_tables,
)

NODES, EDGES = bank_rows(120)


@pytest.fixture(scope="module")
def banks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("banks")
    first = make_site(folder / "first", NODES, EDGES, "--label-time", "reviewed", "--no-as-of-examples")
    options = ("--label-time", "reviewed", "--schema", first / "schema.yaml")
    return [first, make_site(folder / "second", *bank_rows(120, seed=1), *options)]


@pytest.fixture(scope="module")
def saved(banks):
    return run_tables(banks[0].parent, banks).folder / "sites" / "first"


def by_id(scores):
    return dict(zip(scores.ids, scores.scores, strict=True))


def assert_scores_match_the_report(site, scores, column="score"):
    rows = read_csv(site / "predictions.csv")
    assert [scores[row["id"]] for row in rows] == pytest.approx([float(row[column]) for row in rows], abs=1e-6)


@pytest.mark.parametrize("strategy", group_options("strategy"))
def test_every_strategy_scores_files_as_its_run_did(strategy, banks, tmp_path):
    run = run_tables(tmp_path, banks, *for_few_sites(strategy), "compare_alone=false")
    site = run.folder / "sites" / "second"
    assert command("predict", site, banks[1], "--out", tmp_path / "scores.csv") == 0
    scores = {row["id"]: float(row["score"]) for row in read_csv(tmp_path / "scores.csv")}
    tested = read_csv(site / "predictions.csv")
    precision = average_precision_score([row["label"] == "1" for row in tested], [scores[row["id"]] for row in tested])
    assert precision == pytest.approx(run.results.sites[1].test)


@pytest.mark.parametrize("overrides", [(), ("strategy=flatland", "model.centre=true"), ("privacy=dp",)], ids=" ".join)
def test_every_compared_model_reloads(overrides, banks, tmp_path):
    site = run_tables(tmp_path, banks, *overrides).folder / "sites" / "first"
    model = fedatlas.load(site)
    assert len(model.names) == (9 if "privacy=dp" in overrides else 10)  # there `alone` is the one-layer GNN
    assert_scores_match_the_report(site, by_id(model.predict(banks[0])))
    for name in model.names:
        assert_scores_match_the_report(site, by_id(model.predict(banks[0], use=name)), f"score_{name}")


@pytest.mark.parametrize("partition", ["random", "metis", "label_skew"])
def test_a_rehearsal_scores_the_whole_folder(partition, banks, tmp_path):
    run = run_tables(tmp_path, banks[:1], "sites=2", f"dataset.partition={partition}", "compare_alone=false")
    site = run.folder / "sites" / "first-2"
    scores = by_id(fedatlas.load(site).predict(banks[0]))
    assert list(scores) == [row[0] for row in NODES[1:]]
    assert_scores_match_the_report(site, scores)


def test_new_files_need_no_labels_and_may_hold_new_accounts_and_categories(saved, banks, tmp_path):
    nodes = without(NODES, "is_fraud", "reviewed")
    nodes += [["0099", "Atlantis", "", "2025-01-01", "true", "never seen before"]]
    site = make_site(tmp_path, nodes, EDGES, "--schema", banks[0] / "schema.yaml", keys=KEYS[:2] + KEYS[4:])
    assert command("predict", saved, site, "--out", tmp_path / "a.csv") == 0
    assert command("predict", saved, *write_tables(tmp_path, nodes, EDGES), "--out", tmp_path / "b.csv") == 0
    rows = read_csv(tmp_path / "a.csv")
    assert rows == read_csv(tmp_path / "b.csv")
    assert list(rows[0]) == ["id", "prediction", "score", "probability"]
    assert [row["id"] for row in rows] == [row[0] for row in nodes[1:]]
    assert 0 < float(rows[-1]["score"]) < 1
    assert_scores_match_the_report(saved, {row["id"]: float(row["score"]) for row in rows})


def test_the_model_reads_files_by_its_own_schema(saved, tmp_path):
    make_site(tmp_path, NODES[:40], EDGES, "--ignore", "balance")
    write_tables(tmp_path, NODES, EDGES)
    assert_scores_match_the_report(saved, by_id(fedatlas.load(saved).predict(tmp_path)))


def test_text_from_the_data_is_neither_formula_nor_markup(tmp_path):
    ids = ["=1+1", "@SUM(A1)", "+A1", "-2+3", "'=quoted", "a;=1+1", "-5"]
    classes = {"0": "<b>fine</b>", "1": "=cmd()"}
    nodes = [[*row, "1"] for row in changed(NODES, "is_fraud", classes.get)]
    nodes[0][-1] = "<script>alert(1)</script>"
    nodes += [[name, *nodes[1][1:]] for name in ids]
    site = make_site(tmp_path / "bank", nodes, EDGES)
    # A column that has gone missing is named in the report.
    mapping = site / "mapping.yaml"
    mapping.write_text(mapping.read_text().replace("\nnodes:\n", f"\nnodes:\n  absent: {nodes[0][-1]}\n"))
    model = run_tables(tmp_path, [site], "sites=1", "report=true", "compare_alone=false").folder / "sites" / "bank"
    page = (model / "report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;" in page and "<script" not in page

    for name in ("scores.csv", "scores.parquet"):
        assert command("predict", model, site, "--out", tmp_path / name) == 0
    rows = read_csv(tmp_path / "scores.csv")
    assert [row["id"] for row in rows[-7:]] == [*(f"'{name}" for name in ids[:5]), *ids[5:]]
    assert '"a;=1+1"' in (tmp_path / "scores.csv").read_text()
    assert {row["prediction"] for row in rows} == {"<b>fine</b>", "'=cmd()"}
    assert {row["label"] for row in read_csv(model / "predictions.csv")} == {"<b>fine</b>", "'=cmd()"}
    assert parquet.read_table(tmp_path / "scores.parquet")["id"].to_pylist()[-7:] == ids


def test_three_classes_get_a_score_each(tmp_path):
    nodes = [NODES[0], *([*row[:6], f"in {row[1]}", row[7]] for row in NODES[1:])]
    site = make_site(tmp_path / "bank", nodes, EDGES, "--keep", "country", "--ignore", "note")
    run = run_tables(tmp_path, [site], "sites=2", "rounds=15", "report=true")
    scores = fedatlas.load(run.folder / "sites" / "bank-1").predict(site)
    assert list(scores.columns())[:6] == [
        "id",
        "prediction",
        "score",
        "score_in DE",
        "score_in NA",
        "score_in 中国",
    ]
    assert (scores.predictions == [row[6] for row in nodes[1:]]).mean() > 0.8


@pytest.mark.parametrize("strategy", ["fedstar", "flatland", "local"])
def test_a_graph_model_scores_a_pyg_graph(strategy, banks, tmp_path):
    graphs = [community_graph(seed) for seed in range(2)]
    run = graphs_run(tmp_path, graphs, f"strategy={strategy}")
    model = fedatlas.load(run.folder / "sites" / "site-1")
    right = model.predict(graphs[1]).predictions == graphs[1].y.numpy()
    assert right[graphs[1].test_mask.numpy()].mean() == pytest.approx(run.results.sites[1].test)
    with pytest.raises(fedatlas.DataError, match="takes 8 features, and this graph has 5"):
        model.predict(community_graph(0, features=5))
    with pytest.raises(fedatlas.DataError, match="no schema"):
        model.predict(banks[0])


def test_the_model_file_is_versioned_and_marked_private(saved, tmp_path):
    with safe_open(saved / "model.safetensors", "numpy") as file:
        description = json.loads(file.metadata()["fedatlas"])
    assert description["format_version"] == FORMAT_VERSION and "Do not share" in description["notice"]
    newer = {"fedatlas": json.dumps(description | {"format_version": FORMAT_VERSION + 1})}
    save_file(load_file(saved / "model.safetensors"), tmp_path / "model.safetensors", newer)
    with pytest.raises(fedatlas.DataError, match="newer FedAtlas"):
        fedatlas.load(tmp_path)


@pytest.mark.parametrize(
    "damage",
    [lambda content: content[:-100], lambda content: content[:-1] + bytes([content[-1] ^ 1]), lambda _: b""],
    ids=["cut short", "one bit", "empty"],
)
def test_a_damaged_model_is_refused(damage, saved, tmp_path):
    (tmp_path / "model.safetensors").write_bytes(damage((saved / "model.safetensors").read_bytes()))
    with pytest.raises(fedatlas.DataError, match="is damaged"):
        fedatlas.load(tmp_path)


def test_a_mistake_gets_one_message_and_loses_nothing(saved, banks, tmp_path, capsys):
    site, out = shutil.copytree(banks[0], tmp_path / "site"), tmp_path / "scores.csv"
    bad = write_tables(tmp_path / "bad", changed(NODES, "opened", lambda _: "soon"), EDGES)
    for words, message in [
        ((saved.parents[1], site, "--out", out), "one of 'first', 'second'"),
        ((saved, tmp_path, "--out", out), "has no mapping.yaml"),
        ((saved, site, "--out", site / "accounts.csv"), "one of the inputs"),
        ((saved, site, "--use", "tree", "--out", out), "Did you mean 'trees'"),
        ((saved, *bad[:2], "--out", out), "--edges"),
        ((saved, *bad, "--out", out), r"accounts.csv, lines 2, .*column 'opened': Not a date"),
        ((saved, site, "--out", tmp_path), "is a folder"),
        ((saved, "--out", out), "Name what to score"),
    ]:
        assert command("predict", *words) == 2
        assert re.search(message, capsys.readouterr().err)
    assert not out.exists()
    assert (site / "accounts.csv").read_bytes() == (banks[0] / "accounts.csv").read_bytes()
