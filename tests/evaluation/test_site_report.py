"""A site's own report, from whole runs on tables."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import average_precision_score, roc_auc_score

import fedatlas
from fedatlas.client_app.conclusion import kept_outcome
from fedatlas.client_app.fitting.candidates import beside_network
from fedatlas.client_app.fitting.networks import finetune
from fedatlas.client_app.trainer import Trainer
from fedatlas.inference.model_file import model_files, read_model
from fedatlas.protocol.evidence import Evidence
from fedatlas.protocol.messages import FinalMetrics
from fedatlas.report.site_verdict import TREES_READING, Candidate, Comparison
from fedatlas.server_app.compose import compose_settings
from tests.tables_support import KEYS, bank_rows, changed, few_trees, make_site, read_csv, run_tables, site_data


def verdict_of(run, index=0):
    folder = run.folder / "sites" / run.results.sites[index].name
    return Comparison.model_validate_json((folder / "verdict.json").read_bytes())


def faint_signal(folder, seed, labelled, *options, shuffle=False, validating=40):
    """Twenty columns that each say a little, so that a few labels are not enough. No edges."""
    rng = np.random.default_rng(seed)
    labels = (rng.random(1500) < 0.3).astype(int)
    values = (rng.normal(size=(1500, 20)) + 0.45 * labels[:, None]).round(2)
    labels = rng.permutation(labels) if shuffle else labels
    times = np.where(np.arange(1500) < labelled, 1, np.where(np.arange(1500) < labelled + validating, 2, 3))
    rows = [["account", "is_fraud", "reviewed", *(f"x{index}" for index in range(20))]]
    rows += [[f"A{row}", labels[row], times[row], *values[row]] for row in range(1500)]
    edges = [["payer", "payee"]]
    return make_site(folder, rows, edges, "--label-time", "reviewed", *options, keys=KEYS[:-2])


def consortium(folder, *, shuffle):
    mine = faint_signal(folder / "mine", 0, 25)
    schema = ("--schema", mine / "schema.yaml")
    other = faint_signal(folder / "other", 1, 800, *schema, shuffle=shuffle)
    return run_tables(folder, [mine, other], "dataset.cutoffs=[1,2]", "rounds=30", "report=true")


@pytest.fixture(scope="module")
def helped(tmp_path_factory):
    return consortium(tmp_path_factory.mktemp("helped"), shuffle=False)


def test_a_site_with_few_labels_is_told_that_joining_helps(helped):
    verdict = verdict_of(helped)
    companions = "shared_linear", "shared_trees", "shared_gcn"
    assert set(verdict.models) == set(Candidate) - {*companions, "two_layer", *TREES_READING}
    assert verdict.outcome == "gain" and verdict.gain.local == Candidate.LOCAL_BLEND
    assert 0 < verdict.gain.interval[0] < verdict.gain.value < verdict.gain.interval[1]
    assert verdict.chosen == Candidate.BLEND and verdict.weights.get(Candidate.LOCAL_BLEND, 0) < 0.5
    assert verdict.pooled_gain == helped.results.pooled_gain
    assert verdict.pooled_gain.value == pytest.approx(np.mean([site.gain for site in helped.results.sites]))
    page = (helped.folder / "sites" / "mine" / "report.html").read_text(encoding="utf-8")
    assert "Joining helps" in page and "The mean gain" in page and "split by time" in page


def test_shuffled_labels_elsewhere_give_no_evidence_of_gain(tmp_path):
    verdict = verdict_of(consortium(tmp_path, shuffle=True))
    assert verdict.outcome == "no_evidence" and "no evidence of gain" in verdict.summary
    assert verdict.gain.value > -0.01


def test_every_figure_can_be_recomputed_from_the_predictions(helped):
    verdict, result = verdict_of(helped), helped.results.sites[0]
    rows = read_csv(helped.folder / "sites" / "mine" / "predictions.csv")
    labels = np.array([row["label"] == "1" for row in rows])
    for name, reported in verdict.models.items():
        scores = np.array([float(row[f"score_{name}"]) for row in rows])
        assert reported.test == pytest.approx(average_precision_score(labels, scores), abs=1e-12)
        assert reported.roc_auc == pytest.approx(roc_auc_score(labels, scores), abs=1e-12)
    top = np.argsort([-float(row["score"]) for row in rows])[: verdict.alerts.count]
    kept = verdict.models[verdict.chosen]
    assert (kept.precision, kept.recall) == pytest.approx((labels[top].mean(), labels[top].sum() / labels.sum()))
    assert sum(row["prediction"] == "1" for row in rows) == verdict.alerts.raised
    expected = [verdict.models[name].test for name in ("shared", "local_blend", "finetuned", "trees", verdict.chosen)]
    assert [result.test, result.alone, result.finetuned, result.trees, result.chosen] == pytest.approx(expected)


def test_the_model_trained_alone_is_the_same_network_as_the_shared_one(helped):
    members = read_model(helped.folder / "sites" / "mine" / "model.safetensors").ensemble.members
    alone, shared = (members[name].network.state_dict() for name in ("alone", "shared"))
    assert "vote" in shared and alone.keys() == shared.keys()


def trainer_at(site, cutoffs):
    settings = compose_settings(["dataset=tables", f"dataset.sites='{site}'", "sites=2", "rounds=30", "device=cpu"])
    return Trainer(settings, site_data(site, cutoffs=cutoffs))


@pytest.mark.parametrize(("noise", "validating"), [(1, 40), (0.1, 40), (1, 300)])
def test_a_shared_model_of_pure_noise_does_no_harm(noise, validating, tmp_path):
    trainer = trainer_at(faint_signal(tmp_path, 0, 200, validating=validating), (1, 2))
    trainer.parameters.values.normal_(std=noise, generator=torch.Generator().manual_seed(0))
    with few_trees():
        fitted = beside_network(trainer, trainer.data).fitted()
    _, files = kept_outcome(fitted, trainer.data, trainer.settings, FinalMetrics(), Evidence())
    verdict = Comparison.model_validate_json(files["verdict.json"])
    local = verdict.models[Candidate.LOCAL_BLEND]
    assert verdict.models[Candidate.SHARED].test < local.interval[0] <= verdict.models[verdict.chosen].test
    assert verdict.outcome == "no_evidence"


def test_fine_tuning_never_ends_below_its_start_and_leaves_the_shared_model_alone(tmp_path):
    trainer = trainer_at(faint_signal(tmp_path, 0, 200), (1, 2))
    before, val = trainer.snapshot(), trainer.data.val
    tuned = finetune(trainer, trainer.data).model
    assert tuned.score(val) > trainer.score(val)
    np.testing.assert_array_equal(trainer.snapshot(), before)
    misled = replace(trainer.data, train=replace(trainer.data.train, labels=1 - trainer.data.train.labels))
    assert finetune(tuned, misled).model.score(val) >= tuned.score(val) - 0.01


def test_rare_positives_train_well(tmp_path):
    labels = (np.arange(8000) % 200 == 0).astype(int)
    values = (np.random.default_rng(0).normal(size=(8000, 4)) + 2 * labels[:, None]).round(2)
    rows = [["account", "is_fraud", *"abcd"], *([f"A{row}", labels[row], *values[row]] for row in range(8000))]
    site = make_site(tmp_path / "bank", rows, [["payer", "payee"]], keys=KEYS[:-2])
    run = run_tables(tmp_path, [site], "sites=2", "rounds=60", "compare_alone=false")
    assert run.results.test.mean > 0.6
    verdict = verdict_of(run)
    assert list(verdict.models) == [Candidate.SHARED] and verdict.outcome == "not_compared"


def test_test_labels_have_no_say_in_the_saved_model(tmp_path):
    nodes, edges = bank_rows(100)
    rng = random.Random(0)
    relabelled = [
        nodes[0],
        *([*row[:6], rng.choice("01"), row[7]] if row[7] > "2024-09-30" else row for row in nodes[1:]),
    ]
    runs = []
    for name, rows in (("a", nodes), ("b", relabelled)):
        site = make_site(tmp_path / name / "bank", rows, edges, "--label-time", "reviewed")
        runs.append(run_tables(site.parent, [site], "sites=1", "dataset.cutoffs=[2024-06-30,2024-09-30]"))
    first, second = (read_model(run.folder / "sites" / "bank" / "model.safetensors") for run in runs)
    # The model card's figures are of the test rows.
    first, second = (
        replace(one, memory=one.memory.model_copy(update={"review": second.memory.review})) for one in (first, second)
    )
    assert model_files(first) == model_files(second)
    assert runs[0].results.test.mean != runs[1].results.test.mean
    assert "no other site" in verdict_of(runs[0]).summary


def test_sites_with_no_positives_or_no_labels_still_get_a_report(tmp_path):
    nodes, edges = bank_rows(80)
    sites = [make_site(tmp_path / "full", nodes, edges)]
    for name, label in (("clean", "0"), ("blank", "")):
        rows = changed(nodes, "is_fraud", lambda _, label=label: label)
        sites.append(make_site(tmp_path / name, rows, edges, "--schema", sites[0] / "schema.yaml"))
    run = run_tables(tmp_path, sites, "report=true")
    assert not run.results.failures
    assert [site.chosen is None for site in run.results.sites] == [False, True, True]
    assert all(verdict_of(run, index).outcome != "not_compared" for index in range(3))
    assert verdict_of(run, 2).chosen == Candidate.SHARED and verdict_of(run, 2).gain is None


def test_unlike_schemas_stop_a_default_run(tmp_path):
    sites = [make_site(tmp_path / f"bank-{seed}", *bank_rows(seed=seed)) for seed in range(2)]
    with pytest.raises(fedatlas.DataError, match="Agree on one schema"):
        run_tables(tmp_path, sites)
