"""Scores of class probabilities."""

import numpy as np

from fedatlas_core.protocol.dataset import Metric


def score(metric: Metric, probabilities: np.ndarray, labels: np.ndarray) -> float | None:
    """None means no score: there are no labels, or a ranking metric lacks one of its two classes."""
    if len(labels) == 0:
        return None
    if metric == "accuracy":
        return float((probabilities.argmax(axis=1) == labels).mean())
    positive = labels == 1
    if positive.all() or not positive.any():
        return None
    from sklearn.metrics import average_precision_score, roc_auc_score

    ranking_score = average_precision_score if metric == "average_precision" else roc_auc_score
    return min(1.0, float(ranking_score(positive, probabilities[:, 1])))


def is_better(candidate: float | None, best: float | None) -> bool:
    """Whether a later round replaces the best so far. With nothing to go by, the latest round is the best."""
    return best is None or (candidate is not None and candidate > best)
