import json

import numpy as np
import pytest

from fedatlas.testing.runs import WatchedGrid, community_graph, graphs_run, small_run
from tests.support import server_weights


def test_fedavg_is_the_mean_weighted_by_training_examples(tmp_path):
    grid = WatchedGrid(4)
    run = small_run(tmp_path, "strategy=fedavg", "rounds=1", grid=grid)
    updates = [one.reply.arrays["update"] for one in grid.training()]
    mean = np.average(updates, axis=0, weights=[site.examples for site in run.results.sites])
    np.testing.assert_allclose(server_weights(run), grid.training()[0].request.arrays["model"] + mean, atol=1e-6)


def test_alone_is_what_strategy_local_scores(tmp_path):
    """Each picks its best round in its own way, so only the last is scored."""
    joined = small_run(tmp_path, "strategy=fedadam", "compare_alone=true", "rounds=10", "eval_every=10")
    local = small_run(tmp_path, "strategy=local", "rounds=10", "eval_every=10")
    files = (joined.folder / "sites" / site.name / "verdict.json" for site in joined.results.sites)
    alone = [json.loads(file.read_text())["models"]["alone"]["test"] for file in files]
    assert alone == [site.test for site in local.results.sites]


def test_local_sends_no_parameter(tmp_path):
    grid = WatchedGrid(4)
    small_run(tmp_path, "strategy=local", grid=grid)
    assert {one.reply.arrays["update"].size for one in grid.training()} == {0}


def test_fedper_keeps_the_last_layer(tmp_path):
    assert server_weights(small_run(tmp_path, "strategy=fedper")).size == 17 * 8


def test_ifca_separates_sites_that_label_differently(tmp_path):
    graphs = [community_graph(seed, shift=seed % 2) for seed in range(4)]
    run = graphs_run(tmp_path, graphs, "strategy=ifca", "strategy.k=4", "rounds=20")
    groups = [site.group for site in run.results.sites]
    assert not set(groups[::2]) & set(groups[1::2])


def test_pooled_takes_the_step_that_all_sites_would_take_together(tmp_path):
    same = ("model.dropout=0", "strategy.server_optimizer=average")
    pooled, federated = (small_run(tmp_path, f"strategy={name}", *same) for name in ("pooled", "fedadam"))
    assert server_weights(pooled) == pytest.approx(server_weights(federated), abs=1e-5)
