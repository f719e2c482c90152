"""Hospitals of generated patients: `auto`, the pooled gain under privacy, `evaluate` and leaving each site out."""

import csv
import json
import shutil

import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import fedatlas
from fedatlas.cli import main
from fedatlas.client_app.fitting.linear import rescaled
from fedatlas.evaluation import external
from fedatlas.evaluation.weighing import Weighing
from fedatlas.models.linear.member import Linear
from fedatlas.privacy.ledger import Ledger
from fedatlas.privacy.plan import plan_for
from fedatlas.privacy.policy import Policy
from fedatlas.protocol.evidence import GAIN_BOUND
from fedatlas.registry import parse_settings
from fedatlas.server_app.compose import compose_settings
from fedatlas.settings.task import usual_task
from fedatlas.storage.results import read_config
from fedatlas.tasks.base import build_task
from tests.evaluation.test_site_report import verdict_of
from tests.tables_support import few_trees, read_csv, site_data

QUICK = ("dataset=tables", "dataset.metric=roc_auc", "report=false", "device=cpu")
PRIVATE = ("privacy=dp", "privacy.test_noise_seed=0", "privacy.tuning_steps=5")


def hospital(folder, seed, patients, *options, shift=0.0):
    rng = np.random.default_rng(seed)
    inputs = rng.normal(size=(patients, 12)).round(2)
    died = rng.random(patients) < expit(0.45 * inputs.sum(axis=1) + shift)
    (tables := folder.with_name(f"{folder.name}-tables")).mkdir()
    with (tables / "patients.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["patient_id", *(f"x{column}" for column in range(12)), "old_score", "ward", "died"])
        for row, own in enumerate(inputs):
            old = "" if row % 10 == 0 else round(expit(0.45 * own[:3].sum()), 3)
            writer.writerow([f"{folder.name}-{rng.integers(10**9)}", *own, old, "east", int(died[row])])
    options = options or ("--label", "died", "--ignore", "old_score", "--ignore", "ward")
    assert main(["init", "--tables", str(tables), *options, "--out", str(folder)]) == 0
    return folder


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hospitals")
    first = hospital(folder / "h0", 0, 150)
    schema = ("--schema", str(first / "schema.yaml"))
    others = [hospital(folder / f"h{seed}", seed, 150, *schema) for seed in (1, 2, 3)]
    return [first, *others, hospital(folder / "new", 9, 3000, *schema, shift=1.0)]


def run_on(sites, output, *overrides):
    with few_trees():
        return fedatlas.run(*QUICK, *overrides, dataset={"sites": list(map(str, sites))}, output=output, quiet=True)


@pytest.fixture(scope="module")
def run(sites, tmp_path_factory):
    return run_on(sites[:4], tmp_path_factory.mktemp("run") / "run", "rounds=40")


def test_auto_weighs_a_joint_linear_model_beside_the_trees(run):
    verdict = verdict_of(run)
    assert run.results.model == "trees" and verdict.weights["shared_linear"] > verdict.weights.get("shared", 0)
    assert (run.folder / "sites/h0/coefficients.csv").exists()
    assert "shared_gcn" not in verdict.models  # one table has no rows to pass messages from


@pytest.mark.parametrize("override", ["model=trees", "strategy=fedavg", "companions=[]", "privacy=dp", "rounds=39"])
def test_only_a_plain_auto_has_companions(override):
    assert compose_settings(["dataset=tables"]).companions == ("linear", "trees")
    assert not compose_settings(["dataset=tables", override]).companions


def test_a_few_validation_rows_hardly_move_a_blends_probabilities(run, sites):
    scores = fedatlas.load(run.folder / "sites/h0").predict(sites[4])
    assert 0 < np.abs(scores.calibrated - scores.scores).mean() < 0.06


def test_a_flat_shared_model_gets_the_sites_own_slope(sites):
    data, task = site_data(sites[4]), build_task(usual_task("node"))
    rows = data.test.graph.features[data.test.nodes]
    weights = np.zeros((data.spec.num_features, 2))
    weights[:, 1] = 1e-5 * LogisticRegression().fit(rows, data.test.labels).coef_
    model, held_out = rescaled(Linear(weights, np.array([0, 0.3])), data, task)
    assert np.diff(model.logits(rows)).std() > 1 and held_out[:, 1].std() > 0.15
    assert task.of_trees(model.logits(rows))[:, 1].mean() == pytest.approx(data.test.labels.mean(), abs=0.05)


def test_evaluate_agrees_with_scikit_learn(run, sites):
    found = fedatlas.evaluate(run.folder / "sites/h0", sites[4], against="old_score")
    rows = [row for row in read_csv(sites[4].with_name("new-tables") / "patients.csv") if row["old_score"]]
    scores = fedatlas.load(run.folder / "sites/h0").predict(sites[4])
    stated = np.array(
        list(map(dict(zip(scores.ids, scores.calibrated, strict=True)).get, (row["patient_id"] for row in rows)))
    )
    died, old = np.array([[int(row["died"]), float(row["old_score"])] for row in rows]).T
    assert found.rows == 2700 and "blank for 300" in " ".join(found.warnings)
    assert found.model["roc_auc"].value == pytest.approx(roc_auc_score(died, stated))
    assert found.existing["roc_auc"].value == pytest.approx(roc_auc_score(died, old))
    assert 0 < found.difference["roc_auc"].low < found.difference["roc_auc"].value < found.difference["roc_auc"].high
    slope = LogisticRegression(C=1e9, tol=1e-9).fit(logit(stated)[:, None], died).coef_.item()
    assert found.model["calibration_slope"].value == pytest.approx(slope, abs=1e-3)
    intercept = found.existing["calibration_intercept"]
    assert intercept.low > 0.5 and expit(logit(old) + intercept.value).mean() == pytest.approx(died.mean())


def test_the_command_prints_and_writes_the_figures(run, sites, tmp_path, capsys):
    assert main(["evaluate", str(run.folder / "sites/h0"), str(sites[4]), "--out", str(tmp_path / "new.json")]) == 0
    value, low, high = json.loads((tmp_path / "new.json").read_text())["model"]["roc_auc"]
    assert f"{value:.3f} ({low:.3f} to {high:.3f})" in capsys.readouterr().out


@pytest.mark.parametrize(("column", "said"), [("old_scor", "Did you mean"), ("ward", "ward")])
def test_an_unfit_existing_score_is_refused(run, sites, column, said):
    with pytest.raises(fedatlas.DataError, match=said):
        fedatlas.evaluate(run.folder / "sites/h0", sites[4], against=column)


def test_each_site_is_left_out_in_turn(sites, tmp_path, capsys):
    job = ["run", "--leave-one-out", *QUICK, "model=linear", "compare_alone=false", f"output={tmp_path / 'out'}"]
    job.append(f"dataset.sites=[{','.join(map(str, sites[:3]))}]")
    assert main(job) == 0
    rows = read_csv(tmp_path / "out/left-out.csv")
    assert [(row["Left out"], row["Rows"]) for row in rows] == [(f"h{site}", "150") for site in range(3)]
    assert all(row["calibration slope"] for row in rows)
    without = run_on(sites[:2], tmp_path / "two", "model=linear", "compare_alone=false")
    expected = fedatlas.evaluate(without.folder / "sites/h0", sites[2]).model["roc_auc"].value
    assert float(rows[2]["ROC AUC"].split()[0]) == pytest.approx(expected, abs=1e-3)
    written = (tmp_path / "out/000/results.json").read_bytes()
    assert main(job) == 0 and (tmp_path / "out/000/results.json").read_bytes() == written


@pytest.mark.parametrize("masks", [(), ("privacy.aggregation=secure",)])
def test_under_privacy_each_gain_is_bounded_noised_and_charged(sites, tmp_path, monkeypatch, masks):
    gains = iter([5.0, 0.04, 0.02, -0.08])
    monkeypatch.setattr(Weighing, "starting_gain", lambda _: next(gains))
    run = run_on(sites[:4], tmp_path / "run", *PRIVATE, *masks, "privacy.epsilon=40000")
    pooled, settings = run.results.pooled_gain, parse_settings(read_config(run.folder)[1])
    noise = plan_for(settings).allowance("gain").noise * 2 * GAIN_BOUND * (2**0.5 / 4 if masks else 1 / 2)
    assert settings.model.name == "linear" and pooled.noised and verdict_of(run).pooled_gain == pooled
    assert 0 < abs(pooled.value - (GAIN_BOUND + 0.04 + 0.02 - 0.08) / 4) < 4 * noise < 0.02
    assert pooled.error == pytest.approx(np.hypot(noise, GAIN_BOUND / 2))
    (release,) = (
        one for one in Ledger(run.folder / "sites/h0/ledger.jsonl").read().releases() if one.purpose == "gain"
    )
    assert release.fields == ("noised_gain",) and bool(release.masking) == bool(masks)


def test_a_policy_may_withhold_the_gain(sites, tmp_path):
    own = shutil.copytree(sites[0], sites[0].with_name("shy"))
    (own / "policy.yaml").write_text(Policy.default("shy", 100, "entity", metrics="none").text())
    run = run_on([own, *sites[1:3]], tmp_path / "run", "privacy=dp")
    assert run.results.pooled_gain.sites == 2
    assert "gain" not in {one.purpose for one in Ledger(run.folder / "sites/shy/ledger.jsonl").read().releases()}


@pytest.mark.parametrize("positives", [30, 1500])
def test_the_quick_interval_of_a_roc_auc_is_that_of_resampling(monkeypatch, positives):
    rng, labels = np.random.default_rng(0), (np.arange(3000) < positives).astype(int)
    first = labels + rng.normal(size=3000)
    models = [np.column_stack([-one, one]) for one in (first, np.round(first + rng.normal(size=3000)))]
    task = build_task(usual_task("node"))
    resampled = external.measured(task, models, labels)
    monkeypatch.setattr(external, "_MOST_RESAMPLED", 2000)
    for quick, slow in zip(external.measured(task, models, labels), resampled, strict=True):
        found, expected = quick["roc_auc"], slow["roc_auc"]
        assert found != expected and found == pytest.approx(expected, abs=0.08 * (expected.high - expected.low))
