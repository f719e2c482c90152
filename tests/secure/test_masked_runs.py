"""Whole runs under secure aggregation."""

import numpy as np
import pytest
from scipy import stats

import fedatlas
from fedatlas.privacy.fixed_point import MASKED_FIELD
from fedatlas.privacy.ledger import LEDGER_FILE, Ledger
from fedatlas.protocol.messages import Failure, Reply, ReplyHeader, RequestType
from fedatlas.server_app.compose import compose_settings
from fedatlas.testing import RunContract
from fedatlas.testing.runs import QUICK, SMALL, WatchedGrid, community_graph, graphs_run, small_run
from tests.deploy_support import (
    NODE_OFFLINE,
    OPEN_POLICY,
    PRIVATE,
    RealGrid,
    deployed_run,
    kill_after,
    killed_run,
    launch,
    make_sites,
    pin_all,
)
from tests.support import server_weights

SECURE = "privacy.aggregation=secure"
#: So little noise that a run follows the exact gradient.
FAINT = (*PRIVATE, "privacy.epsilon=1e9", "privacy.test_noise_seed=0", "privacy.declared_size=10")
AVERAGE = ("strategy.server_optimizer=average", "weight_decay=0.01", "lr_decay=0.5")


class TestSecureExchange(RunContract):
    overrides = SECURE


def masked(ledger):
    return [one for one in Ledger(ledger / LEDGER_FILE).read().releases() if one.masking]


def ledger_of(run, site):
    return masked(run.folder / "sites" / run.results.sites[site].name)


@pytest.mark.parametrize(
    "job",
    [
        "strategy=fedavg",
        "strategy=fedprox",
        "strategy=fedper",
        "strategy=flatland",
        "strategy=feddk strategy.k=1",
        "strategy=fedstar strategy.groups=1 strategy.outlier_tolerance=null",
    ],
)
def test_the_unmasked_sum_is_the_plain_one(tmp_path, job):
    plain, secure = (small_run(tmp_path, *job.split(), *AVERAGE, *more) for more in ([], [SECURE]))
    np.testing.assert_allclose(server_weights(secure), server_weights(plain), atol=1e-5)


@pytest.mark.parametrize(
    "job",
    ["strategy=flatland", "strategy=feddk strategy.k=1 privacy.unit=record", "strategy=fedadam privacy.unit=site"],
)
def test_with_faint_noise_a_private_sum_is_the_plain_one(tmp_path, job):
    plain, secure = (small_run(tmp_path, *FAINT, *job.split(), *AVERAGE, *more) for more in ([], [SECURE]))
    np.testing.assert_allclose(server_weights(secure), server_weights(plain), atol=1e-3)
    assert (
        np.abs(server_weights(plain) - server_weights(small_run(tmp_path, *FAINT, *job.split(), "rounds=1"))).max()
        > 0.01
    )


@pytest.mark.parametrize("job", ["strategy=fedavg", "strategy=fedprox", "strategy=fedper", "privacy.unit=row"])
def test_the_others_run_with_split_noise_at_one_exchange_a_round(tmp_path, job):
    grid = WatchedGrid(4)
    run = small_run(tmp_path, *PRIVATE, SECURE, job, grid=grid)
    assert not run.results.failures and run.results.privacy["colluders"] == "half"
    types = [one.request.header.type for one in grid.exchanges if one.site == 0]
    assert types == ["hello", "hello", "join", *["train"] * 4, "evaluate", "conclude", "export"]


def test_one_reply_looks_uniform_and_no_two_are_related(tmp_path):
    sent = []

    def keep(site, request, reply):
        if MASKED_FIELD in reply.arrays:
            sent.append(reply.arrays[MASKED_FIELD].copy())
            assert "update" not in reply.arrays

    small_run(tmp_path, SECURE, "strategy=fedadam", "model.width=512", "rounds=2", grid=WatchedGrid(4, keep))

    def uniformity(values):
        return stats.chisquare(np.bincount(values.view(np.uint8), minlength=256)).pvalue

    others = [sent[0], sent[0] + sent[1] + sent[2], sent[0] - sent[4]]  # alone, with two of three peers, a round later
    assert min(map(uniformity, others)) > 1e-6
    assert uniformity(sum(sent[1:4], sent[0])) < 1e-100


def test_fedstars_weights_apply_a_round_later(tmp_path):
    grid = WatchedGrid(6)
    odd = (
        "sites=6",
        "strategy.groups=1",
        "dataset.families=[small_world,small_world,small_world,small_world,bipartite]",
    )
    small_run(tmp_path, SECURE, *odd, grid=grid)
    weights = [peer.weight for peer in grid.training(0)[-1].request.header.cohort.peers]
    assert np.argmin(weights) == 4 and weights[4] < 0.5


@pytest.mark.parametrize(("shifts", "groups"), [([0, 0, 0, 1, 1, 1], 2), ([0, 0, 0, 0, 0, 1], 1)])
def test_each_cluster_is_its_own_cohort_of_three_or_more(tmp_path, shifts, groups):
    sites = [community_graph(seed, shift=shift) for seed, shift in enumerate(shifts)]
    run = graphs_run(tmp_path, sites, SECURE, "strategy=feddk", "rounds=20")
    assert len({site.group for site in run.results.sites}) == groups
    assert ledger_of(run, 5)[-1].masking.cohort == 6 // groups
    assert run.results.sites[0].test > 0.8 and not run.results.failures
    assert any("was merged" in note for note in run.results.notes) == (groups == 1)


def failing_in(rounds, site=1):
    def tamper(index, request, reply):
        if index == site and request.header.type is RequestType.TRAIN and request.header.round in rounds:
            return Reply(ReplyHeader(failure=Failure(code="crashed")))
        return None

    return tamper


@pytest.mark.parametrize("privacy", [(), PRIVATE])
def test_a_dropout_costs_a_retry_with_fresh_masks(tmp_path, privacy):
    run = small_run(tmp_path, SECURE, *privacy, "strategy=fedadam", grid=WatchedGrid(4, failing_in({2})))
    assert [failure.round for failure in run.results.failures] == [2]
    releases = ledger_of(run, 0)
    made = [(one.round, one.masking.attempt, one.masking.cohort) for one in releases]
    assert made == [(1, 0, 4), (2, 0, 4), (2, 1, 3), (3, 0, 4), (4, 0, 4)]
    assert (releases[1].masking.model_hash == releases[2].masking.model_hash) == bool(privacy)


def test_retries_never_pass_the_planned_epsilon(tmp_path):
    grid = WatchedGrid(4, failing_in({1, 2}))
    run = small_run(tmp_path, SECURE, *PRIVATE, "privacy.spare_attempts=1", "rounds=8", grid=grid)
    assert len(ledger_of(run, 0)) == 9 and 7.9 < run.results.privacy["epsilon"] <= 8
    assert [one.request.header.round for one in grid.training(1)][:3] == [1, 2, 6]


def test_a_cohort_that_cannot_spare_a_site_stops_the_run_and_resumes_at_no_cost(tmp_path):
    job = (*SMALL, *QUICK, SECURE, *PRIVATE, "sites=3", f"output={tmp_path / 'run'}")
    with pytest.raises(fedatlas.RunError, match="No cohort of 3 sites answered in round 2"):
        launch(job, WatchedGrid(3, failing_in({2})))
    assert [one.round for one in ledger_of(launch([f"resume={tmp_path / 'run'}"]), 0)] == [1, 2, 3, 4]


@pytest.fixture
def sites(tmp_path):
    return pin_all(make_sites(tmp_path, ["east", "north", "south", "west"], colluders=1, **OPEN_POLICY))


def test_real_sites_give_the_plain_model_and_can_train_on(tmp_path, sites):
    job = ("strategy=fedadam", *AVERAGE, "rounds=3")
    plain, secure = (deployed_run(tmp_path, RealGrid(sites), *job, *more) for more in ([], [SECURE]))
    np.testing.assert_allclose(server_weights(secure), server_weights(plain), atol=1e-5)
    assert not launch([f"extend={secure.folder}", f"output={tmp_path / 'on'}"], RealGrid(sites)).results.failures


def test_a_new_job_with_the_same_first_model_and_fewer_sites_gets_no_second_sum(tmp_path, sites):
    for count in (4, 3):
        assert not deployed_run(tmp_path, RealGrid(sites[:count]), SECURE, "rounds=1").results.failures
    first, second = masked(sites[0])
    assert first.masking.model_hash != second.masking.model_hash and second.masking.attempt == 1


def test_a_kill_between_the_ledger_and_the_stored_reply_costs_one_attempt(tmp_path, sites):
    grid = RealGrid(sites, kill_after(2, RequestType.TRAIN, 2))

    def remember(site, request):
        if (site, request.header.round) == (2, 2):
            (grid.state,) = sites[2].glob("runs/*/state.data.safetensors")
            grid.before_round = grid.state.read_bytes()

    grid.before = remember
    folder = killed_run(tmp_path / "run", grid, "dataset=tables", *QUICK, SECURE, *PRIVATE, "rounds=3")
    grid.state.write_bytes(grid.before_round)
    assert not launch([f"resume={folder}"], RealGrid(sites)).results.failures
    for site in sites:
        assert [(one.round, one.masking.attempt) for one in masked(site)] == [(1, 0), (2, 0), (2, 1), (3, 0)]


def test_a_real_site_that_goes_offline_costs_one_retry(tmp_path, sites):
    def go_offline(site, request):
        if site == 3 and request.header.round == 2:
            grid.offline.add(3)
            return NODE_OFFLINE
        return None

    grid = RealGrid(sites, before=go_offline)
    deployed_run(tmp_path, grid, SECURE, *PRIVATE, "rounds=4")
    assert [one.masking.cohort for one in masked(sites[0])] == [4, 4, 3, 3, 3]


@pytest.mark.parametrize(
    ("job", "reason"),
    [
        ("sites=2", "at least 3 sites"),
        ("sites=4 privacy.colluders=3", "That is 5, and there are 4"),
        ("strategy=fedmedian", "needs each site's own update"),
        ("strategy=ifca", "choose their group after the request"),
        ("strategy=pooled", "in one place"),
        ("strategy.top_k=0.5", "every entry"),
        ("aggregation=async", "one round"),
        ("sites=5 strategy=feddk strategy.k=2", "needs 6 sites"),
        ("privacy=dp strategy.local_steps=2", "strategy.local_steps=1"),
        ("privacy.aggregation=plain privacy.colluders=2", "add privacy.aggregation=secure"),
    ],
)
def test_what_masks_cannot_cover_is_refused(job, reason):
    with pytest.raises(fedatlas.ConfigError, match=reason):
        compose_settings([SECURE, *job.split()])
