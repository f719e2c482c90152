"""A site that is not simulated, against an honest server and a dishonest one."""

import logging

import numpy as np
import pytest

from fedatlas.client_app import privacy_context
from fedatlas.client_app.dp import track
from fedatlas.client_app.dp.release import PerExampleTrainer
from fedatlas.errors import ConfigError, DivergedError
from fedatlas.privacy.ledger import Ledger
from fedatlas.protocol.messages import Failure, RequestType
from fedatlas.server_app.compose import compose_settings
from fedatlas.testing.runs import QUICK, SMALL, small_run
from tests.privacy_support import DP, RealGrid, RealSite, provision, settings_for
from tests.support import server_weights

SIZE = 16 * 3 + 3
FEDADAM = ("strategy=fedadam", "rounds=2")


def joined(folder, *overrides, **policy):
    site = RealSite(provision(folder, **policy))
    assert site.ask(RequestType.JOIN, settings_for(*FEDADAM, *overrides)).header.failure is None
    return site


def test_only_declared_counts_and_charged_arrays_leave(tmp_path):
    grid = RealGrid(tmp_path)
    results = small_run(tmp_path, *DP, "sites=2", "strategy=feddk", "strategy.top_k=0.5", grid=grid).results
    assert (results.scores_from, results.best_round, results.test.mean) == ("withheld", None, None)
    assert 7.99 < results.privacy["epsilon"] <= 8
    for site, paths in enumerate(grid.paths):
        replies = [
            one.reply
            for one in grid.exchanges
            if one.site == site and one.request.header.type is not RequestType.EXPORT
        ]
        assert {name for reply in replies for name, value in reply.header if value is not None} == {
            "terms",
            "info",
            "spent",
        }
        assert replies[1].header.info.examples == 70
        charged = [release.payload_hash for release in Ledger(paths.ledger).read().releases()]
        assert charged == [privacy_context.payload_hash(reply.arrays) for reply in replies if reply.arrays]
    assert all("files" in context.state["site"] for context in grid.contexts.values())


@pytest.mark.parametrize(("consent", "source"), [("noised", "noised"), ("exact", "noised"), ("none", "withheld")])
def test_a_noised_score_needs_consent_and_is_charged(tmp_path, consent, source):
    grid = RealGrid(tmp_path, metrics=consent)
    results = small_run(tmp_path, *DP, *FEDADAM, "sites=2", "privacy.metrics=true", grid=grid).results
    purposes = [release.purpose for release in Ledger(grid.paths[0].ledger).read().releases()]
    assert results.scores_from == source
    assert (results.test.mean is not None) == ("metric" in purposes) == (source == "noised")
    assert (results.privacy["epsilon"] > 7.99) == (source == "noised")


def test_with_privacy_off_exact_scores_need_consent(tmp_path):
    simulated = small_run(tmp_path, "sites=2")
    consenting = small_run(tmp_path, "sites=2", grid=RealGrid(tmp_path / "a", unprotected=["off"], metrics="exact"))
    assert (consenting.results.scores_from, consenting.results.test) == ("exact", simulated.results.test)
    np.testing.assert_array_equal(server_weights(consenting), server_weights(simulated))

    grid = RealGrid(tmp_path / "b", unprotected=["off"])
    silent = small_run(tmp_path, "sites=2", "strategy=feddk", grid=grid).results
    assert (silent.scores_from, silent.test.mean, silent.sites[0].examples) == ("withheld", None, 70)
    assert [one.unprotected for one in Ledger(grid.paths[0].ledger).read().openings.values()] == ["off"]


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        (["privacy=off"], "does not allow privacy=off"),
        (["privacy=blog-noise"], "does not allow privacy=blog-noise"),
        ([*DP, "privacy.unit=row"], "does not allow privacy.unit=row"),
        ([*DP, "privacy.epsilon=8.1"], "allows ε up to 8 a run"),
        ([*DP, "privacy.delta=0.001"], "allows δ up to 1e-05"),
        ([*DP, "privacy.test_noise_seed=1"], "voids the guarantee"),
    ],
)
def test_a_request_for_less_privacy_is_refused(tmp_path, caplog, overrides, reason):
    site = RealSite(provision(tmp_path))
    for ask in (RequestType.HELLO, RequestType.JOIN):
        reply = site.ask(ask, compose_settings([*SMALL, *QUICK, *overrides]))
        assert (reply.header.failure, reply.arrays) == (Failure(code="less_privacy"), {})
    assert reason in caplog.text
    assert not Ledger(site.paths.ledger).read().all


def test_the_server_cannot_bring_its_own_policy(tmp_path):
    lax = provision(tmp_path / "lax", units=["row"])
    reply = RealSite(provision(tmp_path)).ask(
        RequestType.JOIN, settings_for("privacy.unit=row", f"privacy.policy={lax.policy}")
    )
    assert reply.header.failure.code == "less_privacy"


def test_the_budget_lasts_across_runs_and_a_spent_one_stops_the_run_before_round_1(tmp_path):
    grid = RealGrid(tmp_path, lifetime_epsilon=13)
    for _ in range(2):
        small_run(tmp_path, *DP, *FEDADAM, "sites=2", grid=grid)
    before = grid.paths[0].ledger.read_bytes()
    with pytest.raises(ConfigError, match="budget does not cover"):
        small_run(tmp_path, *DP, *FEDADAM, "sites=2", grid=grid)
    assert grid.paths[0].ledger.read_bytes() == before
    assert not [folder for folder in tmp_path.glob("run-*") if not (folder / "results.json").exists()]


@pytest.mark.parametrize(
    ("harm", "code"),
    [
        (lambda paths: paths.ledger.unlink(), "bad_ledger"),
        (lambda paths: paths.ledger.write_text(""), "bad_ledger"),
        (lambda paths: (paths.ledger.unlink(), Ledger(paths.ledger).create("accounts")), "bad_ledger"),
        (lambda paths: paths.policy.unlink(), "no_policy"),
        (lambda paths: paths.policy.write_text("units: [node"), "no_policy"),
    ],
)
def test_harm_to_the_ledger_or_the_policy_stops_a_running_job(tmp_path, harm, code):
    site = joined(tmp_path)
    assert site.train(SIZE).arrays
    harm(site.paths)
    reply = site.train(SIZE, 2)
    assert (reply.header.failure, reply.arrays) == (Failure(code=code), {})


def test_a_job_gets_no_more_than_its_plan(tmp_path):
    site = joined(tmp_path)
    first, again, third = (site.train(SIZE, round_number=1) for _ in range(3))
    assert not np.array_equal(first.arrays["update"], again.arrays["update"])
    assert third.header.failure.code == "budget_spent"
    assert site.ask(RequestType.JOIN, settings_for(*FEDADAM, "rounds=9")).header.failure.code == "less_privacy"
    site.store.clear()  # a restart that lost everything but the ledger
    assert site.ask(RequestType.JOIN, settings_for(*FEDADAM)).header.failure is None
    assert site.train(SIZE).header.failure.code == "budget_spent"


def test_settings_cannot_change_after_joining(tmp_path):
    site = joined(tmp_path, unprotected=["off"])
    off = compose_settings([*SMALL, *QUICK, "strategy=fedadam", "model.layers=1"])
    assert site.ask(RequestType.HELLO, off).header.failure.code == "less_privacy"
    site.ask(RequestType.TRAIN, off, {"model": np.zeros(SIZE, np.float32)}, round=1)
    assert [release.unit for release in Ledger(site.paths.ledger).read().releases()] == ["node"]
    assert site.train(SIZE, scratch=True).header.failure.code == "refused"
    assert site.ask(RequestType.EXPORT).header.failure.code == "refused"


def test_joining_again_resends_the_summary_at_no_cost(tmp_path):
    site, settings = RealSite(provision(tmp_path)), settings_for("strategy=feddk")
    first, second = (site.ask(RequestType.JOIN, settings).arrays["descriptor"] for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert len(Ledger(site.paths.ledger).read().releases()) == 1


def test_a_new_job_sees_nothing_of_the_one_before(tmp_path):
    site = joined(tmp_path, "privacy.unit=site", "model.personal_bias=true", "strategy.top_k=0.5")
    site.train(SIZE, score=True)
    assert site.store["personal_adam"] and site.store["unsent"]
    old_job, site.job = site.job, "f" * 16
    site.ask(RequestType.JOIN, settings_for(*FEDADAM, "model.personal_bias=true"))
    assert not (site.store["personal_adam"] or site.store["unsent"] or site.store["personal"]["values"].any())
    site.job = old_job
    assert site.train(SIZE).header.failure.code == "refused"


def test_a_failure_after_the_noise_is_charged(tmp_path, monkeypatch):
    gradient = PerExampleTrainer.gradient

    def diverging(*given):
        gradient(*given)
        raise DivergedError

    site = joined(tmp_path)
    monkeypatch.setattr(PerExampleTrainer, "gradient", diverging)
    assert [site.train(SIZE).header.failure.code for _ in range(3)] == ["diverged", "diverged", "budget_spent"]


def test_an_update_that_skipped_the_noise_is_stopped(tmp_path, monkeypatch):
    site = joined(tmp_path)
    monkeypatch.setattr(
        PerExampleTrainer, "gradient", lambda self, client, _: self.contributions(client).clipped_sum(1).float()
    )
    assert site.train(SIZE).header.failure == Failure(code="crashed")


def test_a_failure_on_the_private_track_does_not_show(tmp_path, monkeypatch, caplog):
    def failing(*_):
        raise ValueError("MARKER")

    site = joined(tmp_path)
    monkeypatch.setattr(track.PrivateTrack, "holding", failing)
    with caplog.at_level(logging.ERROR):
        replies = [site.train(SIZE, score=True), site.ask(RequestType.CONCLUDE)]
    assert [reply.header.failure for reply in replies] == [None, None]
    assert "MARKER" in caplog.text
