import numpy as np
import pytest

from fedatlas.tasks.metrics import score

TWO = np.array([[0.1, 0.9], [0.2, 0.8], [0.3, 0.7], [0.9, 0.1]])


@pytest.mark.parametrize(("metric", "value"), [("accuracy", 0.75), ("average_precision", 5 / 6), ("roc_auc", 0.75)])
def test_two_classes(metric, value):
    assert score(metric, TWO, np.array([1, 0, 1, 0])) == pytest.approx(value)
    assert score(metric, TWO[:0], np.array([], int)) is None


def test_a_ranking_needs_two_classes():
    assert score("average_precision", TWO, np.zeros(4, int)) is None


def test_more_classes_are_each_ranked_against_the_rest():
    probabilities = np.array([[0.8, 0.1, 0.1], [0.1, 0.4, 0.5], [0.1, 0.5, 0.4]])
    assert score("average_precision", probabilities, np.arange(3)) == pytest.approx((1 + 0.5 + 0.5) / 3)
