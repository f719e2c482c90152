"""Runs with `model=linear`, from tables to coefficients and scores. The patients are generated."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from safetensors.numpy import load_file
from scipy import sparse, special

import fedatlas
from fedatlas.client_app.terms import own_terms
from fedatlas.models.linear.inputs import MOST_KNOTS, Design
from fedatlas.models.linear.member import Linear
from fedatlas.models.linear.settings import LinearSettings
from fedatlas.privacy.ledger import Ledger
from fedatlas.protocol.messages import RequestType
from fedatlas.report.tables import mean_score
from fedatlas.schema.definition import Column, Label, Schema
from fedatlas.server_app.auto_model import on_terms
from fedatlas.server_app.compose import compose_settings
from fedatlas.testing.runs import community_graph, graphs_run
from tests.across_support import card_banks, card_rows, log_run
from tests.deploy_support import RealGrid, kill_after, killed_run, launch
from tests.linear_support import EVERY_ROW, coefficients, hospitals_of, linear_run, patients
from tests.tables_support import command


@pytest.fixture(scope="module")
def hospitals(tmp_path_factory):
    tables = [patients(seed) for seed in range(3)]
    return hospitals_of(tmp_path_factory.mktemp("hospitals"), tables, "--label", "ill", "--positive", "1")


@pytest.mark.parametrize("way", ["plain", "secure"])
def test_the_coefficients_are_the_pooled_ones_in_the_columns_own_units(tmp_path, hospitals, way):
    table = coefficients(linear_run(tmp_path, hospitals, *EVERY_ROW, f"privacy.aggregation={way}"))
    pooled = smf.logit("ill ~ age + smoker + stage", pd.concat(map(patients, range(3)))).fit(disp=0)
    names = {
        ("age", "per 1"): "age",
        ("smoker", "yes vs no"): "smoker[T.yes]",
        ("stage", "late vs early"): "stage[T.late]",
        ("stage", "middle vs early"): "stage[T.middle]",
    }
    assert list(table.index) == list(names)
    order = list(names.values())
    assert table.coefficient.to_numpy() == pytest.approx(pooled.params[order], abs=1e-5)
    assert table.std_error.to_numpy() == pytest.approx(pooled.bse[order], abs=1e-5)
    ratios = table[["odds_ratio_low", "odds_ratio_high"]].to_numpy()
    assert ratios == pytest.approx(np.exp(pooled.conf_int().loc[order].to_numpy()), rel=1e-4)


@pytest.mark.parametrize("way", ["plain", "secure"])
def test_a_private_run_learns_is_charged_and_is_extended(tmp_path, hospitals, way):
    private = ("privacy=dp", "privacy.epsilon=6", f"privacy.aggregation={way}", "privacy.test_noise_seed=0")
    run = linear_run(tmp_path / "first", hospitals, *private)
    entries = Ledger(next(run.folder.glob("sites/*/ledger.jsonl"))).read()
    assert len(entries.charges(run.results.job)) >= 1 and sum(getattr(one, "steps", 0) for one in entries.all) == 12
    later = launch([f"extend={run.folder}", "rounds=6", f"output={tmp_path / 'later'}"])
    for one in (run, later):
        age = coefficients(one).loc["age", "per 1"]
        assert 0.02 < age.low < 0.06 < age.high < 0.1 and mean_score(one.results, "test") > 0.55


def test_the_kept_model_scores_and_gives_reasons(tmp_path, hospitals):
    run = linear_run(tmp_path, hospitals)
    scores = fedatlas.load(run.folder / "sites" / "h0").predict(hospitals[0], use="shared").to_pandas()
    table, shrunk = patients(0), coefficients(run).shrunk
    expected = table.age * shrunk.iloc[0] + (table.smoker == "yes") * shrunk.iloc[1]
    expected += (table.stage == "late") * shrunk.iloc[2] + (table.stage == "middle") * shrunk.iloc[3]
    assert np.ptp(special.logit(scores.set_index("id").score[table.id].to_numpy()) - expected) < 1e-4
    out = tmp_path / "alerts.csv"
    assert (
        command("predict", run.folder / "sites" / "h0", hospitals[0], "--top", "3", "--reasons", "2", "--out", out) == 0
    )
    assert "age" in out.read_text()


def test_a_log_is_fitted_at_real_sites_though_the_server_dies(tmp_path):
    rows = card_rows(count=1500, terminals=40)
    sites = card_banks(tmp_path, rows, unit="transaction", unprotected=("off",), metrics="exact")
    first = log_run(tmp_path / "first", sites, "model=linear", "rounds=3", "compare_alone=false", grid=RealGrid(sites))
    unbroken = launch([f"extend={first.folder}", "rounds=8", f"output={tmp_path / 'unbroken'}"], RealGrid(sites))
    dying = RealGrid(sites, kill_after(0, RequestType.TRAIN, 4))
    folder = killed_run(
        tmp_path / "killed", dying, f"extend={first.folder}", "rounds=8", "quorum=1", "checkpoint_every=2"
    )
    whole, resumed = (
        load_file(run.folder / "shared-model.safetensors")["group-0/weights"]
        for run in (unbroken, launch([f"resume={folder}"], RealGrid(sites)))
    )
    np.testing.assert_array_equal(resumed, whole)
    assert pd.read_csv(sites[0] / "runs" / unbroken.results.job / "coefficients.csv").std_error.notna().all()


def test_real_sites_get_their_coefficients_under_split_noise(tmp_path):
    sites = card_banks(tmp_path, card_rows(count=1500, terminals=40), unit="transaction", colluders="half")
    job = ("model=linear", "privacy=dp", "privacy.aggregation=secure", "compare_alone=false", "rounds=4")
    results = log_run(tmp_path / "run", sites, *job, grid=RealGrid(sites)).results
    tables = {(site / "runs" / results.job / "coefficients.csv").read_text() for site in sites}
    assert not results.failures and 6 < results.privacy["epsilon"] <= 8
    assert len(tables) == 1 and ",amount," in tables.pop()


@pytest.mark.parametrize("privacy", [(), ("privacy=dp", "privacy.epsilon=50", "privacy.test_noise_seed=0")])
def test_feddk_fits_a_model_for_each_group(tmp_path, privacy):
    graphs = [community_graph(seed, nodes=180, shift=seed % 2) for seed in range(4)]
    grouped, one = (
        mean_score(graphs_run(tmp_path, graphs, "model=linear", "rounds=10", *privacy, *strategy).results, "test")
        for strategy in (("strategy=feddk", "strategy.k=2"), ("strategy=fedavg",))
    )
    assert grouped > one + 0.15


@pytest.fixture(scope="module")
def curved(tmp_path_factory):
    """The risk is least at 65, which no single slope can tell."""
    tables = [patients(seed, 1500) for seed in range(3)]
    for seed, table in enumerate(tables):
        risk = special.expit(0.2 * abs(table.age - 65) - 2.5)
        table["ill"] = (np.random.default_rng([seed, 1]).random(len(table)) < risk).astype(int)
    return tables, hospitals_of(tmp_path_factory.mktemp("curved"), tables, "--label", "ill", "--positive", "1")


def test_a_knot_gives_the_pooled_slopes_on_each_side_and_the_saved_model_uses_them(tmp_path, curved):
    tables, folders = curved
    run = linear_run(tmp_path, folders, *EVERY_ROW, "model.knots=true", "model.l2=0")
    ages = coefficients(run).loc["age"]
    knot = ages.index[0].removeprefix("per 1 below ")
    assert list(ages.index) == [f"per 1 below {knot}", f"per 1 above {knot}"]
    formula = f"ill ~ np.minimum(age, {knot}) + np.maximum(age, {knot}) + smoker + stage"
    pooled = smf.logit(formula, pd.concat(tables)).fit(disp=0)
    assert ages.coefficient.to_numpy() == pytest.approx(pooled.params.iloc[-2:], abs=1e-4)
    assert ages.std_error.to_numpy() == pytest.approx(pooled.bse.iloc[-2:], abs=1e-4)
    scores = fedatlas.load(run.folder / "sites" / "h0").predict(folders[0], use="shared").to_pandas().set_index("id")
    assert scores.score[tables[0].id].to_numpy() == pytest.approx(pooled.predict(tables[0]), abs=1e-3)


def test_a_default_private_run_learns_a_curved_effect(tmp_path, curved):
    sites = f"dataset.sites=[{','.join(map(str, curved[1]))}]"
    job = ["dataset=tables", sites, "dataset.metric=roc_auc", "privacy=dp", "privacy.test_noise_seed=0", "report=false"]
    run = launch([*job, f"output={tmp_path}"])
    assert run.results.model == "linear" and mean_score(run.results, "test") > 0.75
    below, above = coefficients(run).loc["age"].itertuples()
    assert below.high < -0.1 and above.low > 0.1


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_knots_change_no_rows_length_and_a_model_of_the_design_scores_the_inputs_alike(form):
    rng = np.random.default_rng(0)
    rows, design = rng.normal(size=(9, 5)), Design(read=np.array([0, 2, 3]), knots=np.array([0, 2]))
    matrix, model = design.matrix(form(rows)), Linear(rng.normal(size=(5, 2)), rng.normal(size=2))
    assert (matrix**2).sum(axis=1) == pytest.approx((rows[:, design.read] ** 2).sum(axis=1))
    assert design.on_inputs(model, 5).logits(form(rows)) == pytest.approx(model.logits(matrix))


def test_a_sites_own_model_has_every_knot_of_a_shared_one_that_reads_fewer_inputs():
    roles = ["own"] * 3 + ["relational"] * MOST_KNOTS
    columns = [Column(name=f"x{place}", type="number", role=role) for place, role in enumerate(roles)]
    schema = Schema(label=Label(name="ill", classes=("0", "1"), positive="1"), columns=columns)
    preprocessing = {"agreed": schema.model_dump(), "mapping": {"nodes": {"file": "nodes.csv", "id": ["id"]}}}
    model = LinearSettings(name="linear", knots=True)
    shared, own = (Design.of(model, preprocessing, np.arange(count)) for count in (3, len(columns)))
    assert shared.knots.tolist() == own.knots.tolist() == [0, 1, 2]


def test_a_default_private_run_counts_knots_before_it_picks_the_linear_model(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(640, 110)).round(2)).add_prefix("x")
    table = table.assign(id=[f"p{row}" for row in table.index], kind=[f"k{row % 16}" for row in table.index])
    (folder,) = hospitals_of(tmp_path, [table], "--label", "kind")
    settings = compose_settings(["dataset=tables", f"dataset.sites=[{folder}]", "privacy=dp"])
    terms = own_terms(settings.privacy, folder, None, len(table))
    assert terms.coefficients >= 16 * 220 and on_terms(settings, [terms]).model.name != "linear"


def test_a_shared_model_that_is_all_noise_costs_small_sites_nothing(tmp_path):
    def homes(seed):
        rng = np.random.default_rng(seed)
        table = pd.DataFrame(rng.normal(size=(70, 6)).round(2)).add_prefix("x")
        return table.assign(price=table.sum(axis=1) + rng.normal(0, 0.5, 70), id=[f"p{seed}-{n}" for n in table.index])

    folders = hospitals_of(tmp_path, list(map(homes, range(4))), "--label", "price", "--task", "regression")
    job = ["dataset=tables", f"dataset.sites=[{','.join(map(str, folders))}]", "privacy=dp", "privacy.epsilon=0.5"]
    results = launch([*job, "privacy.test_noise_seed=0", "report=false", f"output={tmp_path / 'run'}"]).results
    assert mean_score(results, "test") < 0.3 and mean_score(results, "alone") > 0.8
    assert mean_score(results, "chosen") > mean_score(results, "alone") - 0.005
