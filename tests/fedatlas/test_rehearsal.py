"""`fedatlas privacy plan --rehearse`, and the advice that comes before any budget is spent."""

import numpy as np
import pytest

from fedatlas.cli import main, rehearsal
from fedatlas.client_app.dp.release import release_trainer
from fedatlas.privacy.plan import plan_for
from fedatlas.server_app.compose import compose_settings
from fedatlas.server_app.lifecycle.privacy_warnings import noise_ratio
from fedatlas.settings.dataset import DataSpec
from tests.tables_support import KEYS, few_trees, make_site, site_data

ACCOUNT = ("privacy.unit=account", "privacy.aggregation=secure")
QUICK = ("privacy.tuning_steps=10", "rounds=20", "device=cpu")
SPEC = DataSpec(num_features=30, num_classes=2, num_own_features=0)


def faint_site(folder, accounts=800):
    rng = np.random.default_rng(0)
    labels = (rng.random(accounts) < 0.3).astype(int)
    values = (rng.normal(size=(accounts, 20)) + 0.45 * labels[:, None]).round(2)
    rows = [["account", "is_fraud", *(f"x{index}" for index in range(20))]]
    rows += [[f"A{row}", labels[row], *values[row]] for row in range(accounts)]
    return make_site(folder / "bank", rows, [["payer", "payee"]], keys=KEYS[:-2])


def private(*overrides):
    return compose_settings(["privacy=dp", "dataset=tables", *overrides])


def test_a_rehearsal_tells_a_useful_epsilon_from_a_useless_one_and_changes_no_file(tmp_path, capsys, monkeypatch):
    site = faint_site(tmp_path)
    assert main(["privacy", "init", str(site), "--size", "100", "--units", "account", "--colluders", "1"]) == 0
    assert main(["privacy", "confirm", str(site)]) == 0
    before = {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}
    monkeypatch.setattr(rehearsal, "EPSILONS", (0.001,))
    monkeypatch.chdir(tmp_path)
    labels = ("dataset.train_share=0.1", "dataset.val_share=0.1")
    with few_trees():
        assert main(["privacy", "plan", str(site), "sites=10", *ACCOUNT, *QUICK, *labels, "--rehearse"]) == 0
    lines = [line.strip() for line in capsys.readouterr().out.splitlines()]
    drowned, useful = (next(line for line in lines if line.startswith(start)) for start in ("0.001 ", "8 "))
    assert drowned.endswith("no gain") and useful.endswith("a gain")
    assert {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()} == before


@pytest.mark.parametrize(("masks", "variance"), [(ACCOUNT, 10 / 5), (ACCOUNT[:1], 10)])
def test_a_rehearsal_has_the_noise_of_the_mean_over_sites(tmp_path, masks, variance):
    settings = private("sites=10", *masks, "rounds=1", "device=cpu")
    release = release_trainer(settings, site_data(faint_site(tmp_path, 100)))
    rehearsal._shared_model(release, settings.privacy.epsilon)
    planned = plan_for(settings).allowance("update").noise
    assert release.mechanism.allowance("update").noise == pytest.approx(planned * variance**0.5 / 10)


@pytest.mark.parametrize(("override", "cause"), [("sites=5", "too few labels"), ("strategy=local", "shares a model")])
def test_a_rehearsal_that_could_tell_nothing_is_refused(tmp_path, capsys, override, cause):
    site = faint_site(tmp_path, 60)
    assert main(["privacy", "init", str(site), "--size", "100"]) == 0
    assert main(["privacy", "plan", str(site), override, "--rehearse"]) != 0
    assert cause in capsys.readouterr().err


def test_the_noise_warning_allows_for_split_noise_and_for_transactions():
    def ratio(*overrides):
        return noise_ratio(private("sites=10", *overrides), SPEC, [100] * 10)

    split = ratio(*ACCOUNT)
    assert ratio(*ACCOUNT, "privacy.colluders=null") == pytest.approx(5**0.5 * split)
    assert ratio(*ACCOUNT, "privacy.unit=transaction") == pytest.approx(2 * split, rel=1e-4)
