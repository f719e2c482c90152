import math

import numpy as np
import pytest
from scipy import special, stats

from fedatlas.privacy import accounting, budget
from fedatlas.privacy.accounting import Gaussian
from fedatlas.privacy.ledger import Entries
from fedatlas.privacy.plan import plan_for
from fedatlas.privacy.policy import Policy
from fedatlas.privacy.wording import epsilon_text
from tests.privacy_support import settings_for

DELTA = 1e-5


def test_without_sampling_epsilon_is_that_of_googles_pld_accountant():
    assert accounting.epsilon([Gaussian(10, 1, 30)], DELTA) == pytest.approx(2.207, abs=0.002)


@pytest.mark.parametrize(("noise", "rate"), [(0.5, 0.01), (1, 0.1), (2, 0.5)])
@pytest.mark.parametrize("order", [2, 4, 8])
def test_a_sampled_step_is_charged_at_least_the_divergence_of_a_gradient_that_turns_round(noise, rate, order):
    places = np.linspace(-40, 40, 400_001)
    one, other = (
        np.logaddexp(
            np.log1p(-rate) + stats.norm.logpdf(places, 0, noise), np.log(rate) + stats.norm.logpdf(places, end, noise)
        )
        for end in (0.5, -0.5)
    )
    divergence = (special.logsumexp(order * one + (1 - order) * other) + np.log(places[1] - places[0])) / (order - 1)
    assert divergence <= accounting._rdp(noise, rate, order) <= order / (2 * noise**2)


def test_sampling_earns_credit():
    assert accounting.epsilon([Gaussian(1, 0.1, 200)], DELTA) < accounting.epsilon([Gaussian(1, 1, 200)], DELTA) / 10


@pytest.mark.parametrize(("epsilon", "noise"), [(1, 3.731), (2, 1.994), (4, 1.081), (8, 0.600)])
def test_calibration_matches_the_reference(epsilon, noise):
    (update,) = plan_for(settings_for("strategy=fedadam", "rounds=25", f"privacy.epsilon={epsilon}")).allowances
    assert (update.noise / 5, update.steps) == (pytest.approx(noise, abs=0.001), 25)


def test_calibration_inverts_accounting_over_the_whole_range():
    rng = np.random.default_rng(0)
    for epsilon, delta in zip(10 ** rng.uniform(-3, 9, 60), 10 ** rng.uniform(-30, -4, 60), strict=True):
        noise = accounting.rounded_up(accounting.gaussian_noise(epsilon, delta))
        assert epsilon * 0.999 < accounting.epsilon([Gaussian(noise, 1, 1)], delta) <= epsilon


@pytest.mark.parametrize(
    ("overrides", "steps"),
    [
        (["strategy=feddk", "strategy.local_steps=3"], {"update": 12, "summary": 1}),
        (["privacy.unit=site", "strategy.local_steps=3"], {"update": 4, "summary": 1, "upload": 4}),
        (["privacy.sample_rate=0.2", "privacy.metrics=true"], {"update": 4, "summary": 1, "metric": 1}),
        (["privacy.sample_rate=0.01", "privacy.epsilon=1e6"], {"update": 4, "summary": 1}),
    ],
)
def test_a_plan_counts_every_step_and_uses_the_whole_budget(overrides, steps):
    settings = settings_for("privacy.epsilon=2", *overrides)
    plan = plan_for(settings)
    assert {one.purpose: one.steps for one in plan.allowances} == steps
    assert 0.99 * settings.privacy.epsilon < plan.guarantee(plan.charges(1)).epsilon <= settings.privacy.epsilon


def test_twelve_retrains_at_2_cost_8_4():
    plan = plan_for(settings_for("privacy.epsilon=2"))
    policy = Policy.default("accounts", 100, lifetime_epsilon=8.5)
    assert budget.lifetime_epsilon(plan.releases * 12, policy) == pytest.approx(8.4, abs=0.05)
    assert budget.retrains_left(Entries("accounts", []), plan, policy, 4) == 12


def test_for_life_sampling_counts_only_at_an_order_that_the_policy_fixed():
    sampled = [Gaussian(2.0, 0.1, 200)]
    assert budget.lifetime_epsilon(sampled, Policy.default("a", 100)) == accounting.epsilon(
        [Gaussian(2, 1, 200)], DELTA
    )
    assert (
        budget.lifetime_epsilon(sampled, Policy.default("a", 100, rdp_order=6))
        == accounting.rdp_epsilon(sampled, DELTA, 6)
        < 5
    )


def test_a_printed_epsilon_is_never_below_the_true_one():
    assert [epsilon_text(one) for one in (3.99999, 4.0, 4.0001, 0.12341, math.inf)] == ["4", "4", "4.01", "0.124", "∞"]
