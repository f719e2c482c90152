"""The verdict's parts against independent references."""

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier

from fedatlas.client_app.fitting import networks
from fedatlas.client_app.fitting.best import Fitted, fit_best, steady_judge
from fedatlas.client_app.fitting.trees import as_forest, fit_forest, tree_sample
from fedatlas.data.graph import Graph, SiteData, Split
from fedatlas.evaluation.bootstrap import interval, resampled_scores
from fedatlas.evaluation.comparison import outcome
from fedatlas.evaluation.folds import folds_of
from fedatlas.inference import thresholds as alerts
from fedatlas.models.forest import neighbour_aggregates
from fedatlas.protocol.evidence import Gain
from fedatlas.report.site_verdict import Candidate, Difference
from fedatlas.server_app.compose import compose_settings
from fedatlas.settings.dataset import DataSpec
from fedatlas.settings.task import ClassificationSettings, RegressionSettings, usual_task
from fedatlas.tasks import metrics
from fedatlas.tasks.base import build_task
from fedatlas.tasks.metrics import weighted_score


def labels_with(positives, rows=200):
    return (np.arange(rows) < positives).astype(np.int64)


def two_columns(scores):
    return np.column_stack([1 - scores, scores])


@pytest.mark.parametrize("classes", [(0, 1), (0, 1, 2), (0, 3)])
def test_saved_trees_score_as_scikit_learn_does(classes):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(2500, 4)).astype(np.float32).round(1)
    labels = np.array(classes)[inputs[:, : len(classes)].argmax(axis=1)]
    booster = HistGradientBoostingClassifier(max_iter=8).fit(inputs[:400], labels[:400])
    probabilities = as_forest(booster, 4).probabilities(inputs)
    np.testing.assert_allclose(probabilities[:, classes], booster.predict_proba(inputs), atol=1e-9)
    assert as_forest(booster, 4).probabilities(inputs[:50]).tobytes() == probabilities[:50].tobytes()


def test_validation_picks_where_the_trees_stop():
    inputs = np.random.default_rng(0).normal(size=(600, 6)).astype(np.float32)
    labels, settings = (inputs.sum(axis=1) > 0).astype(int), compose_settings([])
    train = inputs[:300], labels[:300]
    agreeing, opposed = (
        fit_forest(train, (inputs[300:], val[300:]), [], 2, settings, None).model for val in (labels, 1 - labels)
    )
    assert len(opposed.roots) < len(agreeing.roots) / 4


def test_aggregates_keep_payers_and_payees_apart():
    graph = Graph(np.array([[1], [10], [100], [1000]], np.float32), np.array([[1, 2, 2, 0], [0, 0, 0, 3]]))
    assert neighbour_aggregates(graph, np.array([0]), directed=True).tolist() == [[1, 55, 1000, pytest.approx(1)]]


@pytest.mark.parametrize("metric", ["average_precision", "roc_auc", "accuracy"])
@pytest.mark.parametrize("classes", [2, 3])
def test_a_weighted_score_is_the_score_of_the_repeated_rows(metric, classes):
    rng = np.random.default_rng(1)
    probabilities, labels = rng.dirichlet(np.ones(classes), 80).round(1), rng.integers(classes, size=80)
    weights = rng.integers(3, size=(80, 4))
    repeated = [np.repeat(np.arange(80), counts) for counts in weights.T]
    expected = [metrics.score(metric, probabilities[rows], labels[rows]) for rows in repeated]
    assert weighted_score(metric, probabilities, labels)(weights.astype(float)) == pytest.approx(expected)


def test_intervals_have_the_textbook_width_and_are_paired():
    rng, labels = np.random.default_rng(0), labels_with(500, 1000)
    guesses = two_columns(np.where(rng.random(1000) < 0.8, labels, 1 - labels))
    first, second = resampled_scores(build_task(usual_task("node")), [guesses, guesses], labels, seed=0)
    low, high = interval(first)
    assert high - low == pytest.approx(2 * 1.96 * (0.8 * 0.2 / 1000) ** 0.5, rel=0.15)
    assert interval(first - second) == (0, 0)


def test_a_resample_of_nearly_equal_amounts_does_not_swamp_the_error_of_r2():
    task, labels = build_task(RegressionSettings(name="regression"), "r2"), np.array([[0.0], [0.001], [1.0], [2.0]])
    scores = resampled_scores(task, [labels + 0.5], labels, seed=0)[0]
    assert task.score(labels + 0.5, labels) == pytest.approx(1 - 0.25 / labels.var())
    assert scores.min() == pytest.approx(1 - 4 * 0.25 / labels.var())


def test_the_best_of_many_guesses_looks_good_only_on_the_rows_that_picked_it():
    rng, labels = np.random.default_rng(0), np.arange(100) % 2
    guesses = rng.integers(2, size=(2000, 100))
    folds = folds_of(Split(None, np.arange(100), labels))
    judge = steady_judge(build_task(ClassificationSettings(name="classification")), labels, folds)
    best = fit_best(map(Fitted, range(2000), np.eye(2)[guesses]), judge, folds)
    assert (guesses[best.model] == labels).mean() == (guesses == labels).mean(axis=1).max() > 0.64
    assert (best.outputs[:, 1] == labels).mean() < 0.58


def test_a_judge_weights_the_classes_by_their_counts_outside_its_fold():
    labels, fold = np.array([0, 0, 0, 0, 1]), np.array([True, True, False, False, False])
    judge = steady_judge(build_task(ClassificationSettings(name="classification")), labels, [fold], balance=1)
    # A row that is right adds 1, and one that is wrong takes 1 away.
    assert judge(np.eye(2)[[1, 0, 0, 0, 0]]).tolist() == [2 / 4 - 1, 2 / 2 - 1]


def test_a_network_is_judged_on_a_sample_of_many_rows_and_gives_outputs_for_all(monkeypatch):
    rng, judged = np.random.default_rng(0), []
    labels = (rng.random(1200) < 0.05).astype(np.int64)
    graph = Graph((labels[:, None] + rng.normal(size=(1200, 3))).astype(np.float32), np.empty((2, 0), np.int64))
    train, val = (Split(graph, rows, labels[rows]) for rows in np.split(np.arange(1200), [400]))
    data = SiteData("site", DataSpec(num_features=3, num_classes=2), train, val, val)
    settings = compose_settings(["dataset=families", "strategy=local", "rounds=30", "adapt=false", "device=cpu"])
    whole = networks.train_alone(settings, data)
    monkeypatch.setattr(networks, "_MOST_JUDGED_ROWS", 300)
    monkeypatch.setattr(networks, "steady_judge", lambda *given: judged.extend(given) or steady_judge(*given))
    sampled, (_, judged_labels, _, _, counts) = networks.train_alone(settings, data), judged
    assert len(judged_labels) == 300 and judged_labels.sum() == val.labels.sum() and counts.sum() == pytest.approx(800)
    assert (sampled.outputs == sampled.model.probabilities(val)).all(axis=1).sum() >= 500
    scores = [metrics.score("roc_auc", one.outputs, val.labels) for one in (sampled, whole)]
    assert scores[0] == pytest.approx(scores[1], abs=0.03) and scores[0] > 0.75


def test_fitting_stops_when_its_patience_is_spent():
    merits = iter([0.1, 0.5, 0.4, 0.3, 0.9])
    best = fit_best((Fitted(one, np.array([one])) for one in merits), lambda found: found, patience=2)
    assert best.model == 0.5 and next(merits) == 0.9


def test_folds_share_out_a_rare_class_and_keep_a_person_whole():
    labels, people = np.repeat(labels_with(10, 100), 2), np.repeat(np.arange(100), 2)
    folds = folds_of(Split(None, np.arange(200), labels, entities=people))
    assert (np.sum(folds, axis=0) == 1).all() and [labels[fold].sum() for fold in folds] == [4] * 5
    assert all((fold[::2] == fold[1::2]).all() for fold in folds)


@pytest.mark.parametrize(
    ("chosen", "estimate", "high", "expected"),
    [
        ("blend", (0.05, 0.02), 0.1, "gain"),
        ("blend", (0.05, 0.03), 0.1, "no_evidence"),
        ("blend", (0.005, 0.001), 0.1, "no_evidence"),
        ("blend", (0.05, 0.02), -0.01, "no_evidence"),
        ("blend", None, 0.1, "too_few"),
        ("local_blend", None, 0.1, "no_evidence"),
    ],
)
def test_a_gain_must_be_clear_and_no_local_model_clearly_better(chosen, estimate, high, expected):
    difference = Difference(joint="blend", local="trees", value=high - 0.1, interval=(high - 0.2, high))
    assert outcome(Candidate(chosen), estimate and Gain(value=estimate[0], error=estimate[1]), [difference]) == expected


def test_alerts_meet_the_budget_and_ties_earn_no_credit():
    scores = np.linspace(0, 1, 200)
    assert (scores > alerts.threshold(scores, 0.05)).sum() == 10
    assert alerts.threshold(np.full(50, 0.3), 0.1) == 0.3
    assert alerts.caught(scores[::-1], labels_with(4), 10) == 4
    assert alerts.caught(np.zeros(200), labels_with(20), 10) == pytest.approx(1)


def test_the_trees_sample_keeps_a_rare_class_whole_and_every_class_its_weight():
    labels = np.repeat([0, 1, 3], [500_000, 300, 70_000])
    sample, weights = tree_sample(Split(None, np.arange(len(labels)), labels), seed=0)
    assert np.bincount(sample.labels).tolist() == [49_850, 300, 0, 49_850]
    np.testing.assert_array_equal(labels[sample.nodes], sample.labels)
    np.testing.assert_allclose(np.bincount(sample.labels, weights), np.bincount(labels))


@pytest.mark.parametrize("metric", ["accuracy", "macro_f1"])
def test_a_large_test_set_is_resampled_by_kinds_of_rows_with_the_same_spread(monkeypatch, metric):
    rng, task = np.random.default_rng(0), build_task(usual_task("node"), metric)
    labels = rng.choice(3, 1500, p=[0.7, 0.25, 0.05])
    first = rng.normal(size=(1500, 3)) + np.eye(3)[labels]
    models, found = [first, first + rng.normal(0, 0.3, first.shape)], []
    for most in (1500, 1499):
        monkeypatch.setattr("fedatlas.evaluation.bootstrap._MOST_ROWS", most)
        one, other = resampled_scores(task, models, labels, seed=0)
        found.append([one.mean(), one.std(), (one - other).std()])
    assert found[0] != found[1]
    assert (np.abs(np.divide(*found) - 1) < [0.005, 0.1, 0.1]).all()
