"""The size of split noise, and every claim that is made for it."""

import re

import numpy as np
import pytest
import torch
from opacus.accountants import PRVAccountant

from fedatlas.cli import main
from fedatlas.privacy import budget
from fedatlas.privacy.claims import epsilon_for
from fedatlas.privacy.contributions import Contributions
from fedatlas.privacy.fine_print import fine_print
from fedatlas.privacy.fixed_point import STEPS_PER_CLIP
from fedatlas.privacy.ledger import LEDGER_FILE, Entries, Ledger, Opening, Release
from fedatlas.privacy.mechanism import GaussianMechanism
from fedatlas.privacy.noise import Noise
from fedatlas.privacy.plan import plan_for, planned_guarantee
from fedatlas.privacy.policy import Policy
from fedatlas.privacy.refusal import Refusal
from fedatlas.server_app.compose import compose_settings
from tests.deploy_support import PRIVATE, RealGrid, deployed_run, make_sites, pin_all

SPLIT = ("privacy=dp", "privacy.aggregation=secure", "strategy=fedadam", "privacy.epsilon=4")
pytestmark = pytest.mark.filterwarnings("ignore:Optimal order")


def by_opacus(noise, steps, rate=1.0):
    accountant = PRVAccountant()
    accountant.history = [(noise, rate, steps)]
    with np.errstate(divide="ignore"):
        return accountant.get_epsilon(1e-5, eps_error=0.01)


def plan_by_opacus(plan, share_of_noise):
    """All of the plan's releases, which are the updates and the gain."""
    accountant = PRVAccountant()
    accountant.history = [(noise * share_of_noise, rate, steps) for noise, rate, steps in plan.releases]
    with np.errstate(divide="ignore"):
        return accountant.get_epsilon(1e-5, eps_error=0.01)


@pytest.mark.parametrize(("unit", "clips"), [("account", 2), ("transaction", 4)])
@pytest.mark.parametrize(("colluders", "honest"), [("half", 3), (1, 5), (4, 2), ("null", 1)])
def test_the_honest_sites_shares_add_up_to_the_whole_noise(unit, clips, colluders, honest):
    plan = plan_for(compose_settings([*SPLIT, "sites=6", f"privacy.colluders={colluders}", f"privacy.unit={unit}"]))
    exact, wanted = Contributions.of_vector(torch.ones(40_000)), plan.allowance("update").noise * 0.5 * clips
    shares = [
        GaussianMechanism(plan, 1, Noise.repeatable(one)).noised_share(exact, 0.5, 6, 20_000) for one in range(honest)
    ]
    total = sum(steps for steps, _ in shares) * 0.5 / STEPS_PER_CLIP
    assert total.std() == pytest.approx(wanted, rel=0.02) and total.mean() == pytest.approx(0, abs=0.03 * wanted)
    assert float(shares[0][1].std()) == pytest.approx(wanted, rel=0.02)


def test_each_claim_agrees_with_opacus():
    plan = plan_for(compose_settings([*SPLIT, "privacy.unit=account", "privacy.epsilon=1"]))
    for unit, colluders, share in [
        ("account", "half", 1),
        ("account", 1, 1),
        ("account", None, 3**-0.5),
        ("account", 3, (2 / 3) ** 0.5),
        ("transaction", "half", 1 / 2),
    ]:
        expected = pytest.approx(plan_by_opacus(plan, share), abs=0.02)
        assert epsilon_for(plan.charges(5), unit, colluders, 1e-5) == expected


def test_a_plan_gives_the_headline_and_the_epsilon_if_all_collude_and_no_other(capsys):
    assert main(["privacy", "plan", *SPLIT, "sites=5", "dataset.accounts=100"]) == 0
    said = capsys.readouterr().out
    plan = plan_for(compose_settings(SPLIT))
    headline, untrusting = re.findall(r"ε (?:=|is) ([\d.]*\d)", said)
    assert (headline, float(untrusting)) == ("4", pytest.approx(plan_by_opacus(plan, 3**-0.5), abs=0.03))
    assert "changing one transaction, trusting that at most half" in said and "only each group's sum" in said
    assert "bands" in fine_print(compose_settings(["privacy.aggregation=secure", "strategy=fedstar"]))[0]


@pytest.mark.parametrize(
    ("unit", "purpose", "of_transactions", "counted"),
    [
        ("node", "update", False, 19.2),
        ("transaction", "update", True, 19.2),
        ("transaction", "sums", True, 12.3),
        ("transaction", "update", False, 8),
        ("site", "update", False, 8),
    ],
)
def test_an_older_entry_is_counted_by_what_its_noise_was_sized_for(unit, purpose, of_transactions, counted):
    entry = {"job": "a", "round": 1, "fields": [], "noise": 0.60023, "rate": 1, "steps": 1, "payload_hash": ""}
    old = Release.model_validate(entry | {"unit": unit, "purpose": purpose, "of_transactions": of_transactions})
    assert "covers_changes" not in old.model_dump_json()
    assert budget.spent(Entries("a", [old]), Policy.default("a", 100, unit)) == pytest.approx(counted, abs=0.1)


def test_the_policy_limits_the_epsilon_if_all_collude():
    plan = plan_for(compose_settings([*SPLIT, "privacy.epsilon=8"]))
    opening, entries = Opening(job="a", strategy="", plan=plan, unprotected=None, code_hash=""), Entries("a", [])
    policy = Policy.default("a", 100, "transaction", colluders="half")
    assert [budget.retrains_left(entries, plan, policy, sites) for sites in (5, 20, 100)] == [3, 2, 0]
    with pytest.raises(Refusal, match=r"if all the other sites collude, .* untrusted_epsilon is 64"):
        budget.check_opening(entries, opening, policy, 100)
    budget.check_opening(entries, opening, policy.model_copy(update={"untrusted_epsilon": 200}), 100)


def test_a_short_trial_spends_its_part_of_the_planned_rounds():
    whole, trial = (
        compose_settings([*SPLIT, "rounds=50", "privacy.gain_share=0", *more])
        for more in ([], ["rounds=1", "privacy.planned_rounds=50"])
    )
    assert plan_for(trial).allowance("update").noise == plan_for(whole).allowance("update").noise
    assert planned_guarantee(trial).epsilon == pytest.approx(by_opacus(plan_for(whole).releases[0].noise, 4), abs=0.02)
    policy = Policy.default("accounts", 100, "transaction", colluders="half")
    left = [budget.retrains_left(Entries("accounts", []), plan_for(one), policy, 5) for one in (whole, trial)]
    assert left[1] >= 13 * left[0] > 0


def test_the_ledger_prints_the_totals_that_the_policy_limits(tmp_path, capsys):
    policy = {"unit": "transaction", "colluders": "half", "run_epsilon": 4, "lifetime_epsilon": 6.1}
    sites = pin_all(make_sites(tmp_path, ["east", "north", "south"], **policy))
    job = (*PRIVATE, *SPLIT, "privacy.spare_attempts=0", "rounds=2")
    run = deployed_run(tmp_path, RealGrid(sites), *job)
    assert run.results.privacy["epsilon"] == pytest.approx(4, abs=1e-3)
    assert run.results.privacy["epsilon_without_trust"] == pytest.approx(6, abs=0.02)
    assert main(["privacy", "ledger", str(sites[0])]) == 0
    assert re.findall(r"ε (?:=|is) ([\d.]*\d)", text := capsys.readouterr().out) == ["4", "4", "6"]
    assert "Not covered" in text and "Still unmasked" in text

    entries, plan = Ledger(sites[0] / LEDGER_FILE).read(), plan_for(compose_settings(job))
    policies = [Policy.default("east", 100, **policy | {"colluders": count}) for count in (1, 2)]
    assert [budget.retrains_left(entries, plan, one, 3) for one in policies] == [1, 0]
