"""DataFrames in and out: `fedatlas.Site`, `to_pandas()`, `on_round` and the example notebook."""

import gc
import io
import sys
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from nbclient import NotebookClient

import fedatlas
from fedatlas.datasets.opening import read_folder
from tests.tables_support import as_text, bank_rows, command, few_trees, load_records, make_site, run_tables, site_data

KEYS = {"id": "account", "label": "is_fraud", "source": "payer", "target": "payee", "edge_time": "time"}
QUICK = {"rounds": 2, "report": False, "device": "cpu", "strategy": "fedavg", "compare_alone": False}


def frames(seed=0):
    def typed(rows, dates):
        ids = dict.fromkeys(["account", "payer", "payee"], str)
        return pd.read_csv(io.StringIO(as_text(rows)), dtype=ids, keep_default_na=False, parse_dates=dates)

    nodes, edges = bank_rows(seed=seed)
    return typed(nodes, ["opened", "reviewed"]), typed(edges, ["time"])


def records(site):
    return load_records(site.folder)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    nodes, edges = frames(1)
    sites = [
        fedatlas.Site(*frames(), **KEYS, name="north"),
        fedatlas.Site(nodes.drop(columns="online"), edges, **KEYS),
    ]
    seen, output = [], tmp_path_factory.mktemp("run")
    with few_trees():
        return fedatlas.run(sites, **QUICK, on_round=seen.append, output=output, quiet=True), seen


@pytest.mark.parametrize("kind", [lambda frame: frame, pl.from_pandas, pa.Table.from_pandas])
def test_a_table_in_memory_gives_the_inputs_of_its_csv_file(kind, tmp_path):
    site = fedatlas.Site(*map(kind, frames()), **KEYS, label_time="reviewed")
    clean = site_data(make_site(tmp_path, *bank_rows(), "--label-time", "reviewed"))
    data = site_data(site.folder)
    assert np.array_equal(data.test.graph.features, clean.test.graph.features)
    assert np.array_equal(data.train.labels, clean.train.labels)
    assert "'balance'" in repr(site) and "fedatlas-site" not in repr(site)


def test_what_pandas_holds_is_read_as_it_shows():
    nodes = pd.DataFrame(
        {
            7: [True, False, None],
            "mixed": ["1.5", 2, Decimal("3.25")],
            "when": pd.to_datetime(["2024-01-01 01:00", None, "2024-07-01 02:00"]).tz_localize("Europe/Berlin"),
            "month": pd.PeriodIndex(["2024-01", "2024-02", None], freq="M"),
            "kind": pd.Categorical(["b", None, "a"]),
            "vector": [np.array([1.0, 2.5]), np.array([3.0, 4.0]), None],
        },
        index=pd.Index([1, 2, 30], name="key"),
    )
    read = records(fedatlas.Site(nodes, id="key", label=7, positive=True, keep=["mixed"], public="kind"))
    assert (read.ids.tolist(), read.labels.tolist()) == (["1", "2", "30"], [1, 0, -1])
    expected = {"mixed": [1.5, 2, 3.25], "when": [19723, np.nan, 19905], "month": [19723, 19754, np.nan]}
    for name, values in (expected | {"kind": [1, -1, 0], "vector[1]": [2.5, 4, np.nan]}).items():
        np.testing.assert_array_equal(read.values[name], values)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"edge_tme": "time"}, "Did you mean 'edge_time'"),
        ({"predict": "accounts"}, "predict: unknown value 'accounts'"),
        ({"nodes": [1, 2]}, "nodes is a list"),
        ({"nodes": pl.LazyFrame({"account": [1]})}, r"Call collect\(\)"),
        ({"label": "fraud"}, "(?s)no column is named 'fraud'.*each option is a keyword"),
        ({"nodes": pd.DataFrame({"account": [*"aab"], "is_fraud": [0, 1, 1]})}, "^nodes.parquet, row.*Duplicate"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(change, message, tmp_path):
    nodes, edges = frames()
    with pytest.raises(fedatlas.FedAtlasError, match=message):
        fedatlas.Site(**{"nodes": nodes, "edges": edges, **KEYS, **change}, out=tmp_path / "site")
    assert not (tmp_path / "site").exists()


def test_the_copy_of_the_tables_lasts_only_in_a_named_folder(tmp_path):
    nodes, edges = frames()
    edges.to_csv(tmp_path / "edges.csv", index=False)
    site = fedatlas.Site(nodes.assign(closed=nodes.is_fraud * 5), edges, **KEYS)
    assert "Left out 'closed': it gives the label away" in repr(site)
    assert "Unknown endpoint" in "".join(site.check())
    kept, folder = fedatlas.Site(nodes, tmp_path / "edges.csv", **KEYS, out=tmp_path / "a" / "bank"), site.folder
    assert kept.name == "bank"
    del site, kept
    gc.collect()
    assert not folder.exists()
    assert command("check", tmp_path / "a" / "bank") == 0
    with pytest.raises(fedatlas.ConfigError, match="force=True"):
        fedatlas.Site(nodes, edges, **KEYS, out=tmp_path / "a" / "bank")


def test_sites_train_under_the_first_ones_schema_and_come_back_as_frames(trained):
    run, seen = trained
    sites, rounds = run.results.sites.to_pandas(), run.rounds.to_pandas()
    assert sites[["name", "test"]].values.tolist() == [[site.name, site.test] for site in run.results.sites]
    assert sites.name.tolist() == ["north", "site-1"]
    assert seen == run.rounds and rounds["round"].tolist() == [1, 2]
    assert rounds[["val", "sites/north"]].iloc[-1].tolist() == [seen[-1].val.mean, seen[-1].sites["north"]]


def test_what_is_no_list_of_sites_is_refused():
    site = fedatlas.Site(*frames(), **KEYS, name="a")
    for data, message in (
        ([site, site], "Two sites have the name 'a'"),
        (frames()[0], "fedatlas.Site"),
        ([site, 1], "mixes"),
    ):
        with pytest.raises(fedatlas.DataError, match=message):
            fedatlas.run(data)


def test_frames_score_as_their_files_do(trained, tmp_path):
    model, (nodes, edges) = fedatlas.load(trained[0].folder / "sites" / "north"), frames(2)
    clean = model.predict(make_site(tmp_path, *bank_rows(seed=2))).to_pandas()
    scores = model.predict(nodes=pl.from_pandas(nodes.drop(columns="is_fraud")), edges=edges)
    pd.testing.assert_frame_equal(scores.to_pandas(), clean)
    assert clean.id.tolist() == nodes.account.tolist()
    with pytest.raises(fedatlas.ConfigError, match="nodes=table"):
        model.predict(nodes)
    with pytest.raises(fedatlas.DataError, match=r"^nodes.parquet.*'balance'"):
        model.predict(nodes=nodes.drop(columns="balance"), edges=edges)


def test_a_decimal_comma_holds_for_a_frames_text_and_not_for_its_numbers(tmp_path):
    values = np.arange(1, 41) * 0.125
    nodes = pd.DataFrame({"id": range(40), "y": [0, 1] * 20, "a": values, "b": [f"{one}.000" for one in range(1, 41)]})
    nodes.to_csv(tmp_path / "n.csv", sep=";", decimal=",", index=False)
    site = fedatlas.Site(tmp_path / "n.csv", id="id", label="y", decimal=",", format={"a": ","})
    model = fedatlas.load(next((run_tables(tmp_path, [site.folder], "sites=1", "rounds=1").folder / "sites").iterdir()))
    assert np.array_equal(model.predict(nodes=nodes).scores, model.predict(site).scores)


def test_a_log_trains_and_scores_from_a_frame(tmp_path):
    rng = np.random.default_rng(0)
    log = pd.DataFrame(rng.integers(0, 30, (400, 3)), columns=["card", "shop", "amount"])
    log = log.assign(time=pd.date_range("2024-01-01", periods=400, freq="3h"), fraud=rng.random(400) < 0.2)
    options = {"source": "card", "target": "shop", "edge_time": "time", "label": "fraud", "predict": "edges"}
    site = fedatlas.Site(edges=log, **options, label_delay=timedelta(hours=12), name="bank")
    assert read_folder(site.folder)[0].edges.time.label_delay == 0.5
    with few_trees():
        run = fedatlas.run(site, **QUICK, sites=1, output=tmp_path, quiet=True)
    scores = fedatlas.load(run.folder / "sites" / "bank").predict(edges=log).to_pandas()
    assert scores.source.tolist() == log.card.astype(str).tolist() and scores.score.between(0, 1).all()


def test_a_run_shows_itself_and_names_stay_text(trained):
    run = trained[0]
    results = run.results.model_copy(update={"notes": ["<script>alert(1)</script>"]})
    shown = fedatlas.Run(run.folder, results)._repr_html_()
    assert f"<td>{results.sites[0].test:.3f}</td>" in shown and "<td>north</td>" in shown
    assert "<script>" not in shown and "&lt;script&gt;" in shown


def test_without_pandas_the_extra_is_named(trained, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(fedatlas.ConfigError, match=r"fedatlas\[notebook\]"):
        trained[0].rounds.to_pandas()


@pytest.mark.slow
def test_the_example_notebook_runs(tmp_path):
    notebook = nbformat.read(Path(__file__).resolve().parents[2] / "examples" / "banks.ipynb", as_version=4)
    NotebookClient(notebook, timeout=600, startup_timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    printed = "".join(output.get("text", "") for output in outputs)
    pages = "".join(output.get("data", {}).get("text/html", "") for output in outputs)
    assert "round 10/10" in printed and printed.count("ε =") == 1 and "\x1b" not in printed
    assert "Learning curves" in pages and "<th>epsilon</th>" in pages and "<th>reason_1</th>" in pages
