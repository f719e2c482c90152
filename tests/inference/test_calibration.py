import numpy as np
import pytest
from scipy.special import expit

from fedatlas.tasks.calibration import (
    Calibration,
    Interval,
    LabelCalibrations,
    calibration_error,
    reliability,
    scores_and_hits,
)


def test_the_error_is_the_mean_gap_of_the_bins():
    stated, hits = np.array([0.05, 0.05, 0.95, 0.95]), np.array([False, True, True, True])
    assert calibration_error(reliability(stated, hits)) == pytest.approx((0.45 + 0.05) / 2)


@pytest.mark.parametrize(("slope", "shift"), [(0.2, 0), (3, 0), (1, 3)])
def test_distorted_scores_get_their_chances_back(slope, shift):
    rng = np.random.default_rng(0)
    odds = rng.normal(-2, 2, 20_000)
    scores, hits = expit(slope * odds + shift), rng.random(len(odds)) < expit(odds)
    stated = Calibration.fitted(scores[::2], hits[::2])(scores[1::2])
    assert np.abs(scores - expit(odds)).mean() > 0.08
    assert np.abs(stated - expit(odds[1::2])).mean() < 0.01


@pytest.mark.parametrize("hits", [[0, 0, 1, 1], [1, 1, 0, 0]], ids=["parted", "reversed"])
def test_no_fit_reverses_the_order_or_is_sure(hits):
    scores = np.array([0.0, 0.2, 0.8, 1.0])
    stated = Calibration.fitted(scores, np.array(hits, bool))(scores[1:3])
    assert 0.01 < stated[0] < stated[1] < 0.99


def test_one_class_gives_no_calibration():
    assert Calibration.fitted(np.array([0.1, 0.9]), np.zeros(2, bool)) is None


def test_of_several_classes_the_predicted_one_is_calibrated():
    scores, hits = scores_and_hits(np.array([[0.2, 0.5, 0.3], [0.7, 0.2, 0.1]]), np.array([1, 2]))
    assert (scores.tolist(), hits.tolist()) == ([0.5, 0.7], [True, False])


def test_each_label_gets_its_own_chances_back_and_one_with_no_yes_borrows_from_all():
    rng = np.random.default_rng(0)
    odds = rng.normal(-1, 2, (20_000, 3))
    labels = np.where(rng.random(odds.shape) < 0.2, np.nan, (rng.random(odds.shape) < expit(odds)) * [1, 1, 0])
    scores = expit(odds * [0.3, 1, 1] + [0, 2, 0])
    stated = LabelCalibrations.fitted(scores[::2], labels[::2])(scores[1::2])
    assert np.abs(stated - expit(odds[1::2]))[:, :2].mean() < 0.01
    assert ((stated > 0) & (stated < 1)).all()


@pytest.mark.parametrize("count", [9, 19, 199])
def test_intervals_hold_nine_in_ten_new_amounts_whatever_the_errors_look_like(count):
    errors = np.random.default_rng(0).lognormal(0, 2, (3000, count + 1)) - 1
    held = [abs(own[0]) <= Interval.fitted(own[1:]).half_width for own in errors]
    assert np.mean(held) == pytest.approx(0.9, abs=0.015)
    assert Interval.fitted(errors[0, :8]) is None


def test_probability_is_the_last_column_and_leaves_the_score_alone(bank):
    scores = bank.model.predict(**bank.export.files)
    columns = scores.columns()
    assert (list(columns)[:3], list(columns)[-1]) == (["id", "prediction", "score"], "probability")
    assert np.array_equal(columns["score"], scores.probabilities[:, 1])
    assert columns["probability"].sum() == pytest.approx(len(bank.export.causes), rel=0.15)
