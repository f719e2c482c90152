"""Joint boosted trees."""

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from scipy.spatial.distance import pdist

import fedatlas
from fedatlas.errors import ConfigError
from fedatlas.models.trees.boosting import BinnedRows
from fedatlas.models.trees.histograms import HistogramGrower
from fedatlas.models.trees.random_splits import RandomGrower
from fedatlas.models.trees.settings import TreesSettings
from fedatlas.protocol.messages import RequestType
from fedatlas.registry import TASKS
from fedatlas.report.tables import mean_score
from fedatlas.server_app.compose import compose_settings
from fedatlas.tasks.base import build_task
from fedatlas.testing.runs import WatchedGrid, community_graph, graphs_run
from tests.across_support import card_banks, card_rows, log_run
from tests.deploy_support import RealGrid, kill_after, killed_run, launch

SETTINGS = TreesSettings(name="trees", max_depth=3, learning_rate=0.3)
TARGETS = [("classification", 2), ("classification", 3), ("regression", 1), ("multilabel", 2)]
BANKS = ("dataset=banks", "dataset.accounts=400", "dataset.fraud_share=0.2", "sites=3", "model=trees")


def task_named(name):
    return build_task(TASKS[name](name=name))


def examples(seed, task, classes, count=900):
    inputs = np.random.default_rng(seed).normal(size=(count, 4)).astype(np.float32)
    if task == "regression":
        return inputs, 0.5 + 0.6 * inputs[:, :1] + (inputs[:, 1:2] > 0)
    if task == "multilabel":
        return inputs, np.where(inputs[:, 2:] > [1, np.inf], np.nan, inputs[:, :2] > [0.3, 1]).astype(np.float32)
    return inputs, (inputs[:, 0] > 0.3).astype(int) + (classes > 2) * (inputs[:, 1] > 0)


def grower_of(task, classes, rounds, private, settings=SETTINGS):
    shape = settings, task_named(task), 4, classes, rounds, 0
    return RandomGrower(*shape, 0.0) if private else HistogramGrower(*shape)


def sums(grower, trees, rows):
    if isinstance(grower, HistogramGrower):
        return grower.sums(trees, rows)
    return grower.contributions(trees, rows, None).clipped_sum(1).numpy()


def grown(grower, sites, trees=None):
    trees = trees or grower.trees()
    for _ in range(grower.rounds):
        grower.grow(trees, sum(sums(grower, trees, rows) for rows in sites))
    return trees


def banks_run(folder, *overrides, grid=None):
    return launch([*BANKS, "compare_alone=false", "report=false", *overrides, f"output={folder}"], grid)


@pytest.mark.parametrize(("task", "classes"), TARGETS)
@pytest.mark.parametrize("private", [False, True])
def test_trees_from_the_sites_sums_find_the_rule(task, classes, private):
    grower = grower_of(task, classes, 20, private)
    trees = grown(grower, [BinnedRows(*examples(seed, task, classes)) for seed in range(3)])
    inputs, labels = examples(9, task, classes)
    outputs = grower.task.of_trees(trees.forest(np.arange(4)).logits(inputs))
    assert grower.task.score(outputs, labels) > 0.93
    assert BinnedRows(inputs, labels).follow(trees) == pytest.approx(outputs, abs=1e-4)


@pytest.mark.parametrize(("task", "classes"), TARGETS)
def test_a_tasks_derivatives_are_those_of_its_loss_and_its_trees_start_from_the_mean(task, classes):
    (_, labels), task = examples(0, task, classes, 400), task_named(task)
    logits = torch.randn(400, classes, generator=torch.Generator().manual_seed(0)).double().requires_grad_()
    task.losses(logits, torch.tensor(labels if labels.ndim == 1 else labels.astype(float))).sum().backward()
    assert task.derivatives(task.of_trees(logits.detach().numpy()), labels)[0] == pytest.approx(logits.grad.numpy())

    cells, values = task.tally(labels, classes)
    assert values.min() >= 0 and np.linalg.norm(values, axis=1).max() <= 1 + 1e-9
    start = task.of_trees(np.tile(task.baseline(np.bincount(cells.ravel(), values.ravel())), (400, 1)))
    assert task.derivatives(start, labels)[0].mean(axis=0) == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize("private", [False, True])
def test_an_extended_forest_starts_as_the_earlier_one_and_learns_what_changed(private):
    inputs, labels = examples(0, "regression", 1)
    earlier = grown(grower_of("regression", 1, 12, private), [BinnedRows(inputs, labels)])
    grower = grower_of("regression", 1, 20, private, SETTINGS.model_copy(update={"kept_trees": earlier.finished}))
    trees, changed = grower.trees(grower.restart(earlier.values)), BinnedRows(inputs, labels + (inputs[:, 2:3] > 0))
    np.testing.assert_array_equal(changed.follow(trees), BinnedRows(inputs, labels).follow(earlier))
    assert grower.task.score(changed.follow(trees), changed.labels) < 0.5
    assert grower.task.score(changed.follow(grown(grower, [changed], trees)), changed.labels) > 0.9
    assert trees.finished == len(trees.leaves)


def test_no_kept_split_that_a_server_sends_makes_private_trees_fail():
    grower = grower_of("regression", 1, 2, True, SETTINGS.model_copy(update={"kept_trees": 3}))
    sent = grower.trees()
    sent.advance(3)
    sent.features[:3, 1:] = [[1e9], [-1e9], [np.nan]]
    assert sums(grower, grower.trees(sent.values), BinnedRows(*examples(0, "regression", 1))).any()


@pytest.mark.parametrize("classes", [2, 3])
def test_no_two_rows_are_further_apart_than_the_private_trees_say_whatever_the_server_sends(classes):
    """Rows that share their leaves in the new trees, and have any chances from the earlier ones, are the worst case."""
    grower, rng = grower_of("classification", classes, 5, True), np.random.default_rng(0)
    trees = grower.trees()
    grower.grow(trees, np.ones(classes))
    margins = np.repeat(rng.normal(scale=4, size=(100, trees.logits)), classes, axis=0)
    labels = np.tile(np.arange(classes), 100)

    def contribution(row):
        rows = BinnedRows(np.zeros((1, 4), np.float32), labels[[row]])
        rows.follow(trees)
        rows.follow = lambda _: trees.probabilities(margins[[row]])
        return grower.contributions(trees, rows, None)

    widest = pdist([contribution(row).clipped_sum(1).numpy() for row in range(len(labels))]).max()
    assert contribution(0).diameter == pytest.approx(2**0.5 if classes == 2 else 2)
    assert 0.97 < widest / contribution(0).diameter <= 1 + 1e-6


def test_a_default_run_takes_at_most_a_hundred_exchanges(tmp_path):
    grid = WatchedGrid(3)
    run = banks_run(tmp_path, "privacy.aggregation=secure", grid=grid)
    # Seven more if everything crosses.
    assert 70 < sum(one.site == 0 for one in grid.exchanges) <= 100 - 7
    assert mean_score(run.results, "test") > 0.5  # a fifth are fraud


def test_masks_leave_the_scores_as_they_are(tmp_path):
    plain, masked = (
        banks_run(tmp_path / way, "rounds=10", f"privacy.aggregation={way}") for way in ("plain", "secure")
    )
    assert mean_score(masked.results, "test") == pytest.approx(mean_score(plain.results, "test"), abs=0.02)


def test_private_trees_of_accounts_learn_within_their_budget(tmp_path):
    private = ("privacy=dp", "privacy.unit=account", "privacy.aggregation=secure", "privacy.epsilon=8")
    run = banks_run(tmp_path, *private, "compare_alone=true", "privacy.tuning_steps=2")
    model = fedatlas.load(next(run.folder.glob("sites/*")))
    assert {"shared", "trees"} <= set(model.names)
    assert 7 < run.results.privacy["epsilon"] <= 8
    assert mean_score(run.results, "test") > 0.35


@pytest.mark.parametrize("privacy", ["privacy.aggregation=secure", "privacy=dp strategy=feddk privacy.tuning_steps=2"])
def test_a_run_of_trees_is_extended_again_and_again(tmp_path, privacy):
    def leaves(run):
        return load_file(run.folder / "shared-model.safetensors")["group-0/values"]

    runs = [banks_run(tmp_path / "0", "rounds=6", *privacy.split())]
    for number in (1, 2):
        runs.append(launch([f"extend={runs[-1].folder}", "rounds=4", f"output={tmp_path / str(number)}"]))
        before, after = map(leaves, runs[-2:])
        assert len(after) > len(before) and after[len(before) :].any() and not runs[-1].results.failures
        np.testing.assert_array_equal(after[: len(before)], before)
    with pytest.raises(ConfigError, match="kept_trees is set by"):
        banks_run(tmp_path / "3", "model.kept_trees=2")


def test_a_default_log_run_is_extended_at_real_sites_though_the_server_dies(tmp_path):
    sites = card_banks(
        tmp_path, card_rows(count=1500, terminals=40), unit="transaction", unprotected=("off",), metrics="exact"
    )
    first = log_run(tmp_path / "first", sites, "rounds=6", "compare_alone=false", grid=RealGrid(sites))
    unbroken = launch([f"extend={first.folder}", f"output={tmp_path / 'unbroken'}"], RealGrid(sites))
    dying = RealGrid(sites, kill_after(0, RequestType.TRAIN, 4))
    folder = killed_run(tmp_path / "killed", dying, f"extend={first.folder}", "quorum=1", "checkpoint_every=2")
    before, after, resumed = (
        load_file(run.folder / "shared-model.safetensors")["group-0/values"]
        for run in (first, unbroken, launch([f"resume={folder}"], RealGrid(sites)))
    )
    assert len(after) > len(before)
    np.testing.assert_array_equal(resumed, after)


def test_feddk_grows_a_forest_for_each_group(tmp_path):
    graphs = [community_graph(seed, nodes=180, shift=seed % 2) for seed in range(4)]
    grouped, one = (
        mean_score(graphs_run(tmp_path, graphs, "model=trees", "rounds=10", *strategy).results, "test")
        for strategy in (("strategy=feddk",), ("strategy=fedavg",))
    )
    assert grouped > one + 0.2


@pytest.mark.parametrize("override", ["strategy=fedper", "aggregation=async", "dataset=movielens"])
def test_what_trees_cannot_do_is_refused_by_name(override):
    with pytest.raises(ConfigError, match="trees"):
        compose_settings(["model=trees", override])
