"""Joint boosted trees."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from scipy.special import softmax

import fedatlas
from fedatlas.errors import ConfigError
from fedatlas.models.trees.boosting import BinnedRows
from fedatlas.models.trees.histograms import HistogramGrower
from fedatlas.models.trees.random_splits import RandomGrower
from fedatlas.models.trees.settings import TreesSettings
from fedatlas.report.tables import mean_score
from fedatlas.server_app.compose import compose_settings
from fedatlas.testing.runs import WatchedGrid, community_graph, graphs_run
from tests.deploy_support import launch

SETTINGS = TreesSettings(name="trees", max_depth=3, learning_rate=0.3)
BANKS = ("dataset=banks", "dataset.accounts=400", "dataset.fraud_share=0.2", "sites=3", "model=trees")


def examples(seed, classes, count=900):
    inputs = np.random.default_rng(seed).normal(size=(count, 4)).astype(np.float32)
    return inputs, (inputs[:, 0] > 0.3).astype(int) + (classes > 2) * (inputs[:, 1] > 0)


def sums(grower, trees, rows):
    if isinstance(grower, HistogramGrower):
        return grower.sums(trees, rows)
    return grower.contributions(trees, rows, None).clipped_sum(1).numpy()


def grown(grower, sites):
    trees = grower.trees()
    for _ in range(grower.rounds):
        grower.grow(trees, sum(sums(grower, trees, rows) for rows in sites))
    return trees


def banks_run(folder, *overrides, grid=None):
    return launch([*BANKS, "compare_alone=false", "report=false", *overrides, f"output={folder}"], grid)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("private", [False, True])
def test_trees_from_the_sites_sums_find_the_rule(classes, private):
    grower = RandomGrower(SETTINGS, 4, classes, 20, 0, 0.0) if private else HistogramGrower(SETTINGS, 4, classes, 20, 0)
    trees = grown(grower, [BinnedRows(*examples(seed, classes)) for seed in range(3)])
    inputs, labels = examples(9, classes)
    chances = softmax(trees.forest(np.arange(4)).logits(inputs), axis=1)
    assert (chances.argmax(axis=1) == labels).mean() > 0.93
    assert BinnedRows(inputs, labels).follow(trees)[:, -1] == pytest.approx(chances[:, -1], abs=1e-4)


@pytest.mark.parametrize("classes", [2, 3])
def test_no_two_rows_are_further_apart_than_the_private_trees_say_whatever_the_server_sends(classes):
    """Rows that share their leaves in the new trees, and have any chances from the earlier ones, are the worst case."""
    grower, rng = RandomGrower(SETTINGS, 4, classes, 5, 0, 0.0), np.random.default_rng(0)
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


def test_feddk_grows_a_forest_for_each_group(tmp_path):
    graphs = [community_graph(seed, nodes=180, shift=seed % 2) for seed in range(4)]
    grouped, one = (
        mean_score(graphs_run(tmp_path, graphs, "model=trees", "rounds=10", *strategy).results, "test")
        for strategy in (("strategy=feddk", "strategy.k=2"), ("strategy=fedavg",))
    )
    assert grouped > one + 0.2


@pytest.mark.parametrize("override", ["strategy=flatland", "aggregation=async", "dataset=movielens"])
def test_what_trees_cannot_do_is_refused_by_name(override):
    with pytest.raises(ConfigError, match="trees"):
        compose_settings(["model=trees", override])
