"""The time until an event. statsmodels is the reference, and the patients are generated unless a test says IST."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.duration.hazard_regression import PHReg

import fedatlas
from fedatlas.errors import ConfigError
from fedatlas.models.linear.families import Rows
from fedatlas.report.tables import mean_score
from fedatlas.schema.definition import Schema
from fedatlas.tasks.concordance import concordance
from tests.deploy_support import launch
from tests.linear_support import (
    EVERY_ROW,
    coefficients,
    fitted,
    hospitals_of,
    linear_run,
    patients,
    slopes_and_errors,
    solver_of,
)
from tests.tables_support import command

LABEL = ("--task", "survival", "--label", "died", "--duration", "days")
SLOPES = np.array([0.7, -0.5, 0, 0.3])


def followed(seed, count=400):
    """Each site has its own baseline hazard. Times are whole days, so many are tied."""
    rng, table = np.random.default_rng(seed + 100), patients(seed, count).drop(columns="ill")
    risk = 0.05 * (table.age - 65) + 0.6 * (table.smoker == "yes") + 0.9 * (table.stage == "late")
    death, end = rng.exponential(200 / (1 + seed / 2) / np.exp(risk)), rng.uniform(20, 250, count)
    return table.assign(died=(death < end).astype(int), days=np.minimum(death, end).astype(int))


def rows_of(rng, count, repeats=1):
    """On a grid of four times. The hazard is constant, and some rows are followed beyond the grid."""
    inputs = rng.normal(0.3, 1, (count, 4))
    death, end = rng.exponential(8 / np.exp(inputs @ SLOPES)), rng.uniform(1, 6, count)
    labels, owners = np.column_stack([death < end, -np.minimum(death, end)]), np.repeat(np.arange(count), repeats)
    return Rows(inputs[owners].astype(np.float32), labels[owners].astype(np.float32), owners if repeats > 1 else None)


@pytest.fixture(scope="module")
def hospitals(tmp_path_factory):
    return hospitals_of(tmp_path_factory.mktemp("survival"), [followed(seed) for seed in range(3)], *LABEL)


def test_the_c_index_counts_the_pairs_that_a_loop_would():
    rng = np.random.default_rng(0)
    risks, had_event, times = rng.integers(20, size=90), rng.random(90) < 0.5, rng.integers(12, size=90)
    weights = rng.integers(3, size=(90, 4))
    outlasts = (times > times[:, None]) | ((times == times[:, None]) & ~had_event)
    pairs, credit = had_event[:, None] & outlasts, (1 + np.sign(risks[:, None] - risks)) / 2
    expected = [one @ (pairs * credit) @ one / (one @ pairs @ one) for one in weights.T]
    assert concordance(risks, had_event, times)(weights) == pytest.approx(expected)


def test_under_masks_cox_equals_the_pooled_model_stratified_by_site(tmp_path, hospitals):
    table = coefficients(linear_run(tmp_path, hospitals, *EVERY_ROW, "privacy.aggregation=secure"))
    pooled = pd.concat([followed(seed).assign(site=seed) for seed in range(3)], ignore_index=True)
    inputs = pd.get_dummies(pooled[["age", "smoker", "stage"]], drop_first=True).to_numpy(float)
    cox = PHReg(pooled.days + 1, inputs, pooled.died, strata=pooled.site, ties="efron").fit()
    assert table.coefficient.to_numpy() == pytest.approx(cox.params, abs=1e-5)
    assert table.std_error.to_numpy() == pytest.approx(cox.bse, abs=1e-5)
    assert table.hazard_ratio.to_numpy() == pytest.approx(np.exp(cox.params), rel=1e-4)


@pytest.mark.parametrize(("epsilon", "repeats"), [(3, 1), (None, 3)])
def test_intervals_hold_the_true_hazard_ratios_despite_the_noise_and_repeated_rows(epsilon, repeats):
    rng, scores = np.random.default_rng(0), []
    solver = solver_of("survival", 4, *(("privacy=dp", "privacy.unit=entity") if epsilon else ()))
    for _ in range(30):
        slopes, errors = slopes_and_errors(solver, fitted(solver, [rows_of(rng, 1500, repeats)], epsilon, rng, 8))
        scores.append((slopes - SLOPES) / errors)
    assert np.mean(np.abs(scores) < 1.96) >= 0.9 and np.std(scores) > 0.6


def test_a_site_with_no_rows_or_no_events_adds_nothing_to_cox():
    solver, rows = solver_of("survival", 4), rows_of(np.random.default_rng(0), 20)
    rows.labels[:, 0] = 0
    for few in (rows, Rows(rows.inputs[:0], rows.labels[:0], None)):
        assert not solver.sums(solver.state(), [few]).any()
        assert np.isfinite(solver.family.at_site(solver.model(solver.state()), few).intercepts).all()


@pytest.mark.parametrize(
    "job",
    [
        "model=trees rounds=25",
        "model=trees privacy=dp privacy.epsilon=50 rounds=15",
        "model=linear privacy=dp privacy.aggregation=secure",
        "strategy=feddk rounds=25",
        "strategy=fedstar rounds=25",
        "strategy=flatland rounds=25",
        "strategy=feddk privacy=dp privacy.epsilon=50 rounds=15 privacy.tuning_steps=2",
    ],
)
def test_each_model_and_strategy_learns_who_dies_first(tmp_path, hospitals, job):
    sites = f"dataset.sites=[{','.join(map(str, hospitals))}]"
    noise = ["privacy.test_noise_seed=0"] if "dp" in job else []
    run = launch(["dataset=tables", sites, "compare_alone=false", *job.split(), *noise, f"output={tmp_path}"])
    assert run.results.metric == "c_index" and mean_score(run.results, "test") > 0.65


def test_predict_gives_the_risk_by_a_horizon_with_reasons(tmp_path, hospitals):
    site = linear_run(tmp_path / "run", hospitals, "compare_alone=true", "report=true").folder / "sites" / "h0"
    model, table = fedatlas.load(site), followed(0)
    assert {"linear", "trees"} <= set(model.names)
    risks = model.predict(hospitals[0], horizon=20).to_pandas()
    # Nobody is censored before day 20.
    assert risks.prediction.mean() == pytest.approx((table.days <= 20).mean(), abs=0.04)
    assert (risks.prediction < model.predict(hospitals[0]).to_pandas().prediction).all()
    assert (np.diff(risks.filter(like="risk_").to_numpy()) > 0).all()
    options = ("--horizon", "20", "--top", "3", "--reasons", "2", "--page", tmp_path / "alerts.html")
    assert command("predict", site, hospitals[0], *options) == 0
    assert "by days = 20" in (page := (tmp_path / "alerts.html").read_text()) and "age" in page
    model.write_card(tmp_path / "card.html")
    with pytest.raises(ConfigError, match="knows the times above 0 and up to"):
        model.predict(hospitals[0], horizon=1000)


def test_the_public_grid_has_round_times_and_the_duration_is_no_input(tmp_path):
    table = followed(0).assign(days=lambda table: table.days + 0.37)
    table["died"] = np.where(table.died == 1, "dead", "alive")
    (folder,) = hospitals_of(tmp_path, [table], *LABEL, "--event", "dead", "--horizon", "90")
    schema = Schema.read(folder / "schema.yaml")
    assert schema.label.grid[-1] == 90 and set(schema.label.grid[:-1]) <= {2, 3, 5, 7, 10, 15, 20, 30, 50, 70}
    assert [column.name for column in schema.columns] == ["age", "smoker", "stage"]
    assert command("check", folder) == 0


@pytest.mark.parametrize(
    ("change", "options", "said"),
    [
        ({}, LABEL[:4], "needs --duration"),
        ({}, (*LABEL, "--positive", "1"), "--event"),
        ({"died": lambda table: table.died + 1}, LABEL, "Neither an event nor censored: '2'"),
        ({"days": lambda table: table.days - 3}, LABEL, "A negative duration"),
        ({"died": 0}, LABEL, "no row has an event"),
    ],
)
def test_a_label_that_is_no_time_to_event_is_refused(tmp_path, capsys, change, options, said):
    followed(0).assign(**change).to_csv(file := tmp_path / "patients.csv", index=False)
    assert command("init", "--nodes", file, "--id", "id", *options, "--out", tmp_path) or command("check", tmp_path)
    assert said in "".join(capsys.readouterr())
