"""Amounts and several labels, for nodes and for whole graphs."""

import json
from functools import cache

import numpy as np
import pytest
import torch
from sklearn.metrics import average_precision_score, r2_score

import fedatlas
from fedatlas.data.labels import strata
from fedatlas.datasets.opening import read_folder
from fedatlas.errors import ConfigError
from fedatlas.registry import TASKS
from fedatlas.server_app.compose import compose_settings
from fedatlas.tasks.base import build_task
from fedatlas.testing.runs import community_graph, graphs_run
from tests.hospital_support import hospital_rows, hospitals, written
from tests.tables_support import command, load_records, read_csv, run_tables

LEARN = ("rounds=30", "strategy.server_lr=0.05", "alone_lr=0.05")


def task_named(name):
    return build_task(TASKS[name](name=name))


def test_the_metrics_and_their_resamples_are_scikit_learns():
    rng = np.random.default_rng(0)
    outputs, weights = rng.normal(size=(200, 3)), rng.integers(3, size=(200, 1)).astype(float)
    amounts = outputs[:, :1] + rng.normal(size=(200, 1))
    labels = np.where(rng.random((200, 3)) < 0.3, np.nan, outputs + rng.normal(size=(200, 3)) > 1)
    labels[:, 2] *= 0  # with no positives, it is not scored

    def mean_precision(weights):
        pairs = [(labels[:, at], outputs[:, at], ~np.isnan(labels[:, at])) for at in range(2)]
        return np.mean([average_precision_score(y[rows], x[rows], sample_weight=weights[rows]) for y, x, rows in pairs])

    regression, multilabel = task_named("regression"), task_named("multilabel")
    assert regression.score(outputs[:, :1], amounts) == pytest.approx(r2_score(amounts, outputs[:, 0]))
    weighted = r2_score(amounts, outputs[:, 0], sample_weight=weights[:, 0])
    assert regression.weighted_score(outputs[:, :1], amounts)(weights) == pytest.approx([weighted])
    assert multilabel.score(outputs, labels) == pytest.approx(mean_precision(np.ones(200)))
    assert multilabel.weighted_score(outputs, labels)(weights) == pytest.approx([mean_precision(weights[:, 0])])


def test_an_unknown_label_costs_nothing():
    logits = torch.zeros(1, 2, requires_grad=True)
    task_named("multilabel").losses(logits, torch.tensor([[1, torch.nan]])).sum().backward()
    assert logits.grad.tolist() == [[-0.5, 0]]


def test_a_rows_stratum_is_one_of_its_own_labels():
    labels = np.array([[0, 0, 0], [0, 1, np.nan], [1, 0, 1], [0, 1, 1], [np.nan] * 3])
    assert strata(labels).tolist() == [0, 2, 1, 3, -1]


def labels_read(folder, rows, *options):
    (file,) = written(folder, nodes=rows)
    assert command("init", "--nodes", file, "--id", "id", *options, "--out", folder / "site") == 0
    return read_folder(folder / "site")[0], load_records(folder / "site").labels


@pytest.mark.parametrize(
    ("header", "cells", "options"),
    [
        (["b", "a"], [["0", "yes"], ["1", "1"], ["", ""], ["no", "0"]], ["--label", "b", "--label", "a"]),
        (["y"], [["a"], ["b; A"], [""], ["none"]], ["--label", "y", "--public", "y", "--label-separator", ";"]),
        (
            ["y"],
            [["['a']"], ["['a', 'b']"], ["NA"], ["[]"]],
            ["--label", "y", "--public", "y", "--label-separator", ","],
        ),
    ],
)
def test_several_labels_as_people_write_them(tmp_path, header, cells, options):
    schema, labels = labels_read(tmp_path, [["id", *header], *([n, *row] for n, row in enumerate(cells))], *options)
    assert [name.lower() for name in schema.label.classes] == ["a", "b"] and not schema.columns
    np.testing.assert_array_equal(labels, [[1, 0], [1, 1], [np.nan, np.nan], [0, 0]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--label", "days"], "add --task regression"),
        (["--label", "days", "--label", "cost", "--task", "regression"], "has one label"),
        (["--label", "days", "--task", "multilabel"], "repeated --label, or from one column with --label-separator"),
        (["--label", "days", "--label-separator", ";"], "no row has two labels"),
        (["--label", "cost", "--label-scale", "log"], "is for --task regression"),
    ],
)
def test_a_label_that_does_not_fit_its_task_is_named(tmp_path, capsys, options, message):
    (file,) = written(tmp_path, nodes=[["id", "days", "cost"], *([n, n % 110, n % 7] for n in range(2000))])
    assert command("init", "--nodes", file, "--id", "id", *options, "--out", tmp_path / "site") == 2
    assert message in capsys.readouterr().err


def test_a_skewed_amount_is_fitted_on_logs_and_predicted_in_its_own_units(tmp_path):
    sizes = np.random.default_rng(0).normal(size=300).round(3)
    rows = [
        ["id", "size", "cost"],
        *([f"n{n}", size, f"{1000 * np.exp(2 * size):.2f}"] for n, size in enumerate(sizes)),
    ]
    options = ("--label", "cost", "--task", "regression")
    assert not labels_read(tmp_path, rows, *options)[0].columns  # size gives it away
    assert labels_read(tmp_path, rows, *options, "--keep", "size", "--force")[0].label.scale == "log"
    site = run_tables(tmp_path, [tmp_path / "site"], "sites=2", *LEARN).folder / "sites" / "site-1"
    assert "on a log scale" in (site / "verdict.json").read_text()
    scores = fedatlas.load(site).predict(tmp_path / "site")
    assert (
        np.median(np.abs(scores.predictions / (1000 * np.exp(2 * sizes)) - 1)) < 0.25 and scores.predictions.min() >= 0
    )
    low, high = scores.extra["low"], scores.extra["high"]
    assert 0.75 < np.mean((low <= 1000 * np.exp(2 * sizes)) & (1000 * np.exp(2 * sizes) <= high)) < 1
    costs = {row[0]: float(row[2]) for row in rows[1:]}
    assert all(
        float(row["label"]) == pytest.approx(costs[row["id"]], 1e-4) for row in read_csv(site / "predictions.csv")
    )


@pytest.fixture(scope="module")
def sites_of(tmp_path_factory):
    return cache(lambda task: hospitals(tmp_path_factory.mktemp(task), task=task, patients=100))


FAINT_NOISE = "privacy=dp privacy.unit=entity privacy.epsilon=1e4 privacy.tuning_steps=10"


@pytest.mark.parametrize(
    ("task", "overrides"),
    [
        ("regression", "model=trees privacy.aggregation=secure"),
        ("regression", f"model=trees {FAINT_NOISE}"),
        ("regression", f"strategy=feddk {FAINT_NOISE}"),
        ("multilabel", "strategy=feddk strategy.k=2"),
        ("multilabel", f"model=trees {FAINT_NOISE}"),
    ],
)
def test_nodes_go_from_tables_to_a_verdict_and_to_predictions(sites_of, tmp_path, task, overrides):
    folders = sites_of(task)
    run = run_tables(tmp_path, folders, *LEARN, "report=true", *overrides.split())
    assert run.results.metric == {"regression": "r2", "multilabel": "mean_average_precision"}[task]
    assert run.results.test.mean > 0.7
    site = run.folder / "sites" / "h0"
    assert {"shared", "blend", "trees", "alone"} <= json.loads((site / "verdict.json").read_text())["models"].keys()
    assert command("card", site, "--out", tmp_path / "card.html") == 0
    assert "Share of all" in (tmp_path / "card.html").read_text()  # what drives the model
    assert command("predict", site, folders[0], "--out", tmp_path / "scores.csv") == 0
    scores, visits = read_csv(tmp_path / "scores.csv"), [row for row in hospital_rows(100)[0] if row[1] == "visit"]
    if task == "regression":
        assert r2_score([float(row[7]) for row in visits], [float(row["prediction"]) for row in scores]) > 0.7
    else:
        hearts = ["heart" in row[8] for row in visits], [float(row["score_heart"]) for row in scores]
        assert average_precision_score(*hearts) > 0.9


def test_labels_in_a_file_of_their_own_train_under_privacy(tmp_path):
    nodes, labels = written(
        tmp_path,
        nodes=[["id", "x"], *([n, n % 9] for n in range(60))],
        labels=[["id", "y"], *([n, n / 7] for n in range(50))],
    )
    options = ("--id", "id", "--label", "y", "--task", "regression", "--unlisted", "0", "--out", tmp_path / "site")
    assert command("init", "--nodes", nodes, "--labels", labels, *options) == 0
    run = run_tables(
        tmp_path, [tmp_path / "site"], "sites=1", "privacy=dp", "privacy.tuning_steps=2", "compare_alone=false"
    )
    sizes = json.loads((run.folder / "sites" / "site" / "verdict.json").read_text())["splits"].values()
    assert sum(size["labelled"] for size in sizes) == 60


@pytest.mark.parametrize("task", ["regression", "multilabel"])
def test_a_run_with_another_task_than_the_sites_is_told_which(sites_of, tmp_path, task):
    with pytest.raises(ConfigError, match=f"task={task}"):
        run_tables(tmp_path, sites_of(task), "task=classification")


def molecules(folder, *options):
    """Chains that each number their own atoms, with the labels in a file of graphs."""
    rng, atoms, bonds = np.random.default_rng(0), [["graph", "id", "element"]], [["graph", "source", "target"]]
    graphs = [["graph", "oxygens", "has_n", "is_long"]]
    for graph in range(150):
        elements = rng.choice(list("CCCON"), rng.integers(3, 9)).tolist()
        atoms += [[graph, at, element] for at, element in enumerate(elements)]
        bonds += [[graph, at, at + 1] for at in range(len(elements) - 1)]
        graphs.append(
            [graph, elements.count("O") / 2, int("N" in elements), int(len(elements) > 5) if graph % 4 else ""]
        )
    nodes, edges, labels = written(folder, atoms=atoms, bonds=bonds, graphs=graphs)
    files = ("--nodes", nodes, "--edges", edges, "--labels", labels, "--out", folder / "site")
    keys = ("--id", "id", "--graph", "graph", "--source", "source", "--target", "target")
    assert command("init", *files, *keys, *options) == 0 == command("check", folder / "site")
    return folder / "site"


@pytest.mark.parametrize("options", ["--label oxygens --task regression", "--label has_n --label is_long"])
@pytest.mark.parametrize("overrides", ["rounds=10", "privacy=dp rounds=2 privacy.tuning_steps=5"])
def test_whole_graphs(tmp_path, options, overrides):
    folder = molecules(tmp_path, *options.split())
    run = run_tables(tmp_path, [folder], "sites=2", "model.width=16", *overrides.split())
    assert min(site.trees for site in run.results.sites) > 0.8
    assert sorted(fedatlas.load(run.folder / "sites" / "site-1").predict(folder).ids) == sorted(map(str, range(150)))


@pytest.mark.parametrize(
    ("overrides", "steps"),
    [("task=regression", 8), ("task=multilabel strategy=feddk", 8), ("task=regression privacy=dp", 1), ("", 3)],
)
def test_whole_graphs_take_more_steps_for_these_tasks(overrides, steps):
    assert compose_settings(["dataset=tu", "dataset.name=any", *overrides.split()]).strategy.local_steps == steps


def test_a_graph_unlike_any_in_training_gets_no_wild_amount(tmp_path):
    folder = molecules(tmp_path, "--label", "oxygens", "--task", "regression")
    run = run_tables(tmp_path, [folder], "sites=1", "model=gin", "model.width=16", "rounds=10", "compare_alone=false")
    atoms = [["graph", "id", "element"], *([0, at, "O"] for at in range(8))]
    every_pair = [["graph", "source", "target"], *([0, one, other] for one in range(8) for other in range(one))]
    written(tmp_path, atoms=atoms, bonds=every_pair)
    spreads = fedatlas.load(run.folder / "sites" / "site").predict(folder).probabilities.item()
    assert abs(spreads) < 15


@pytest.mark.parametrize("task", ["regression", "multilabel"])
def test_pyg_graphs(tmp_path, task):
    graphs = [community_graph(seed) for seed in range(3)]
    for data in graphs:
        data.y = 100.0 + 50 * data.y if task == "regression" else torch.stack([data.y == 0, data.y != 1], dim=1).float()
        data.y[::7] = torch.nan
    run = graphs_run(tmp_path, graphs[:2], *LEARN, task=task, compare_alone=True)
    scores, known = fedatlas.load(run.folder / "sites" / "site-0").predict(graphs[2]), np.arange(90) % 7 > 0
    if task == "regression":
        assert r2_score(graphs[2].y[known], scores.predictions[known]) > 0.6
    else:
        assert average_precision_score(graphs[2].y[known], scores.probabilities[known]) > 0.9
