"""A score as a histogram to which each example adds a vector of length 1, so that it can be noised."""

import numpy as np
from scipy.special import expit

from fedatlas.settings.dataset import Metric
from fedatlas.tasks.metrics import macro_f1

#: Even in the logit, since the probabilities of a rare class crowd near zero.
_BIN_EDGES = expit(np.linspace(-5, 5, 15))


def histogram_shape(metric: Metric, classes: int) -> tuple[int, int, int]:
    """Return the histogram's shape. Accuracy counts wrong and right; a ranking counts by class and score."""
    if metric == "macro_f1":
        return classes, classes, 1  # true class by predicted class
    return (1, 2, 1) if metric == "accuracy" else (1 if classes == 2 else classes, 2, len(_BIN_EDGES) + 1)


def example_rows(metric: Metric, probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each example's own part of the histogram, flattened."""
    classes = probabilities.shape[1]
    shape = histogram_shape(metric, classes)
    rows, examples = np.zeros((len(labels), *shape), np.float32), np.arange(len(labels))
    if metric == "accuracy":
        rows[examples, 0, (probabilities.argmax(axis=1) == labels).astype(int), 0] = 1
    elif metric == "macro_f1":
        rows[examples, labels, probabilities.argmax(axis=1), 0] = 1
    else:
        for index, ranked in enumerate(range(classes - shape[0], classes)):
            bins = np.searchsorted(_BIN_EDGES, probabilities[:, ranked])
            rows[examples, index, (labels == ranked).astype(int), bins] = shape[0] ** -0.5
    return rows.reshape(len(labels), int(np.prod(shape)))


def score_of(metric: Metric, histogram: np.ndarray) -> float | None:
    """Return the metric from a noised histogram, or None if the noise has left nothing to score."""
    counts = histogram.clip(0).astype(np.float64)
    if metric == "accuracy":
        return float(counts[0, 1, 0] / counts.sum()) if counts.any() else None
    if metric == "macro_f1":
        return float(macro_f1(counts)[0]) if counts.any() else None
    from sklearn.metrics import average_precision_score, roc_auc_score

    ranking_score = average_precision_score if metric == "average_precision" else roc_auc_score
    scores = [ranking_score(*np.nonzero(one), sample_weight=one[one > 0]) for one in counts if one.any(axis=1).all()]
    return min(1.0, float(np.mean(scores))) if scores else None
