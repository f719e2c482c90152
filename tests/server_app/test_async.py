import numpy as np
import pytest

from fedatlas.client_app.app import app as client_app
from fedatlas.runtimes.inprocess import VirtualGrid
from fedatlas.server_app.compose import compose_settings
from fedatlas.server_app.rounds import async_loop
from fedatlas.storage.status import Status
from fedatlas.testing.runs import SMALL, small_run
from tests.deploy_support import PRIVATE
from tests.support import server_weights

SLOW = ("sites=6", "rounds=14", "runtime.slow_share=0.17", "runtime.slowdown=4")
ASYNC = (*SLOW, "aggregation=async")
STRATEGIES = ["feddk", "fedstar strategy.pca=true strategy.pca_after=2", "flatland", "fedavg", "ifca", "local"]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_slow_site_holds_no_one_up_and_still_counts(tmp_path, strategy):
    job = f"strategy={strategy}".split()
    waiting, buffered = small_run(tmp_path, *job, *SLOW), small_run(tmp_path, *job, *ASYNC)
    assert buffered.rounds[-2].seconds < waiting.rounds[-2].seconds / 2.5
    slow, *fast = sorted(site.updates for site in Status.read(buffered.folder).sites)
    assert 1 <= slow < min(fast)
    assert not buffered.results.failures
    assert all(site.test is not None for site in buffered.results.sites)
    assert "simulated time" in buffered.results.notes[-1]


@pytest.mark.parametrize("strategy", ["feddk", "fedstar", "flatland"])
def test_it_keeps_to_the_privacy_plan(tmp_path, strategy):
    results = small_run(tmp_path, f"strategy={strategy}", *PRIVATE, *ASYNC).results
    assert not results.failures
    assert 0 < results.privacy["epsilon"] <= 8


def test_with_a_full_buffer_it_trains_as_synchronous_rounds_do(tmp_path):
    runs = small_run(tmp_path, *SLOW), small_run(tmp_path, *ASYNC, "buffer=1")
    np.testing.assert_array_equal(*map(server_weights, runs))


def test_an_update_fades_with_its_staleness_and_counts_until_the_next(tmp_path, monkeypatch):
    rounds, sent, aggregate = [], {}, async_loop.aggregate

    class Tapped(VirtualGrid):
        def deliver(self, message):
            reply = super().deliver(message)
            if "update" in (arrays := reply.content["arrays"]):
                sent[message.metadata.dst_node_id - 2, int(message.metadata.group_id)] = arrays["update"].numpy()
            return reply

    monkeypatch.setattr(
        async_loop, "aggregate", lambda strategy, updates: rounds.append(updates) or aggregate(strategy, updates)
    )
    small_run(tmp_path, "strategy=fedadam", *ASYNC, grid=Tapped(client_app, compose_settings([*SMALL, *ASYNC])))
    ages = [(number - one.upload.round, one) for number, updates in enumerate(rounds, 1) for one in updates]
    assert max(age for age, _ in ages) >= 3
    for age, update in ages:
        np.testing.assert_allclose(
            update.delta, sent[int(update.site[5]), update.upload.round] / (1 + age) ** 0.25, rtol=1e-5
        )
    assert all(len(updates) == 6 for updates in rounds[6:]), "a site that is at work counts with its last update"
