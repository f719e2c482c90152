from pkgutil import resolve_name

import numpy as np
import pytest
import torch

from fedatlas.errors import ConfigError, RunError
from fedatlas.protocol.messages import Failure, Reply, ReplyHeader, RequestType
from fedatlas.runtimes import inprocess
from fedatlas.server_app.compose import compose_settings
from fedatlas.server_app.rounds.updates import Update, aggregate
from fedatlas.settings.dataset import DataSpec
from fedatlas.strategies.server import ModelFactory, ServerStrategy, Upload
from fedatlas.testing.runs import SMALL, WatchedGrid, community_graph, graphs_run, small_run

RULES = ["fedmedian", "fedtrimmedavg", "krum"]


def server_for(job, server_class=None):
    settings = compose_settings([*SMALL, "sites=5", "strategy.server_optimizer=average", *f"strategy={job}".split()])
    factory = ModelFactory(settings.model, DataSpec(num_features=2, num_classes=2), seed=0, rounds=1)
    return (server_class or resolve_name(settings.strategy.server_class))(settings.strategy, factory)


@pytest.mark.parametrize(
    ("job", "step"),
    [
        ("fedadam", (0 + 1 + 2 + 6 + 96 * 100) / 100),
        ("fedmedian", 2),
        ("fedtrimmedavg", (1 + 2 + 6) / 3),
        ("fedtrimmedavg strategy.beta=0", (0 + 1 + 2 + 6 + 100) / 5),
        ("krum", 1),
        ("krum strategy.malicious=0", 2),
        ("krum strategy.keep=4", (0 + 1 + 2 + 6) / 4),
    ],
)
def test_the_step_has_the_rules_value(job, step):
    """The last site also claims most of the examples."""
    server, sent = server_for(job), {"a": (1, 0), "b": (1, 1), "c": (1, 2), "d": (1, 6), "e": (96, 100)}
    server.admit({site: {} for site in sent})
    before, signs = server.models[0].values.clone(), torch.arange(server.model_size) % 2 * 2 - 1.0
    aggregate(server, [Update(site, count, size * signs, Upload({}, 1)) for site, (count, size) in sent.items()])
    np.testing.assert_allclose(server.models[0].values - before, step * signs, rtol=1e-5)


def score(folder, strategy):
    graphs = [community_graph(seed) for seed in range(5)]
    run = graphs_run(folder, graphs, f"strategy={strategy}", "rounds=20", "model.width=16")
    assert not run.results.failures
    return run.results.test.mean


@pytest.mark.parametrize("rule", RULES)
def test_it_withstands_a_poisoned_site_that_ruins_the_mean(tmp_path, monkeypatch, rule):
    def poison(site, request, reply):
        if site == 0 and request.header.type is RequestType.TRAIN:
            return Reply(reply.header, {"update": -20 * reply.arrays["update"]})
        return None

    assert score(tmp_path, "fedadam") > 0.85
    monkeypatch.setattr(inprocess, "direct_grid", lambda count: WatchedGrid(count, poison))
    assert score(tmp_path, "fedadam") < 0.5
    assert score(tmp_path, rule) > 0.85


@pytest.mark.parametrize(
    ("job", "reason"),
    [
        ("krum sites=4", "needs 5 updates, and a round has 4 of 4"),
        ("krum sites=8 fraction=0.5", "needs 5 updates, and a round has 4 of 8"),
        ("krum sites=6 strategy.malicious=2", "needs 7 updates"),
        ("krum sites=5 strategy.keep=5", "needs 6 updates"),
        ("fedtrimmedavg sites=4", "trims nothing from fewer than 5 updates"),
        ("fedtrimmedavg strategy.beta=0.5", "beta"),
        *((f"{rule} sites=5 aggregation=async", "aggregation=async") for rule in RULES),
        ("fedmedian strategy.top_k=0.5", "top_k"),
    ],
)
def test_what_cannot_work_is_refused_before_round_one(tmp_path, job, reason):
    with pytest.raises(ConfigError, match=reason):
        small_run(tmp_path, *f"strategy={job}".split())
    assert not list(tmp_path.iterdir())


def test_a_round_that_failures_leave_too_small_stops_the_run(tmp_path):
    crash = Reply(ReplyHeader(failure=Failure(code="crashed")))
    grid = WatchedGrid(5, lambda site, request, reply: crash if (site, request.header.round) == (0, 2) else None)
    with pytest.raises(RunError, match="needs 5 updates, and only 4 came"):
        small_run(tmp_path, "strategy=krum", "sites=5", grid=grid)


def test_a_strategy_that_combines_must_say_that_it_needs_each_update():
    class Undeclared(ServerStrategy):
        def combine(self, updates, weights):
            return updates[0]

    with pytest.raises(ConfigError, match="needs_each_update"):
        server_for("fedadam", Undeclared)
