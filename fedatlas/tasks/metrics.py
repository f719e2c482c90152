"""Scores of class probabilities."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from fedatlas.settings.dataset import Metric

#: From how often each row was drawn, as (rows, resamples), to a score for each resample.
WeightedScore = Callable[[np.ndarray], np.ndarray]


def score(metric: Metric, probabilities: np.ndarray, labels: np.ndarray) -> float | None:
    """None means no score: there are no labels, or a ranking metric has no class to set against the rest.

    A ranking metric scores class 1 of two. Of more, it is the mean over the classes, each against the rest.
    """
    if len(labels) == 0:
        return None
    if metric == "accuracy":
        return float((probabilities.argmax(axis=1) == labels).mean())
    if metric != "macro_f1" and (labels == labels[0]).all():
        return None
    return min(1.0, float(weighted_score(metric, probabilities, labels)(np.ones((len(labels), 1)))[0]))


def brier_merits(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """One minus each row's Brier score."""
    right = probabilities.take(labels + np.arange(0, probabilities.size, probabilities.shape[1]))
    return np.asarray(2 * right - np.einsum("ij,ij->i", probabilities, probabilities))


def mean_over_labels(metric: Metric, probabilities: np.ndarray, labels: np.ndarray) -> float | None:
    """Return the mean score of several labels. Each is scored on its own rows, if they hold a yes and a no."""
    scores = [by_rows(np.ones((len(labels), 1)))[0] for by_rows in label_scores(metric, probabilities, labels)]
    return min(1.0, float(np.mean(scores))) if scores else None


def label_scores(metric: Metric, probabilities: np.ndarray, labels: np.ndarray) -> list[WeightedScore]:
    def on_known_rows(scores: np.ndarray, label: np.ndarray) -> WeightedScore:
        known = ~np.isnan(label)
        score = _ranking_score(metric, scores[known], label[known] == 1)
        return lambda weights: score(weights[known])

    pairs = zip(probabilities.T, labels.T, strict=True)
    return [on_known_rows(scores, label) for scores, label in pairs if (label == 0).any() and (label == 1).any()]


def weighted_score(metric: Metric, probabilities: np.ndarray, labels: np.ndarray) -> WeightedScore:
    """`score` with weights. It sorts once, where scikit-learn would sort for every resample."""
    if metric == "accuracy":
        right = probabilities.argmax(axis=1) == labels
        return lambda weights: right @ weights / weights.sum(axis=0)
    if metric == "macro_f1":
        classes = probabilities.shape[1]
        tally = _tally(labels * classes + probabilities.argmax(axis=1), classes**2)
        return lambda weights: macro_f1(tally(weights).reshape(classes, classes, -1))
    ranked = [1] if probabilities.shape[1] == 2 else np.unique(labels)
    by_class = [_ranking_score(metric, probabilities[:, label], labels == label) for label in ranked]
    return by_class[0] if len(ranked) == 1 else lambda weights: np.mean([one(weights) for one in by_class], axis=0)


def _tally(cells: np.ndarray, size: int) -> Callable[[np.ndarray], np.ndarray]:
    """From the rows' weights to each cell's total. For one column, a sparse matrix costs more to make than to use."""

    def totals(weights: np.ndarray) -> np.ndarray:
        if weights.shape[1] == 1:
            return np.bincount(cells, weights[:, 0], size)[:, None]
        rows = len(cells)
        return np.asarray(sparse.csc_array((np.ones(rows), cells, np.arange(rows + 1)), (size, rows)) @ weights)

    return totals


def macro_f1(confusion: np.ndarray) -> np.ndarray:
    """The mean F1 of the classes that occur or are predicted, from counts of shape (true, predicted, resamples)."""
    named = confusion.sum(axis=0) + confusion.sum(axis=1)
    f1 = 2 * np.einsum("iir->ir", confusion) / np.where(named > 0, named, 1)
    return np.asarray(f1.sum(axis=0) / (named > 0).sum(axis=0))


def _ranking_score(metric: Metric, scores: np.ndarray, positive: np.ndarray) -> WeightedScore:
    # Only a row's place among the positives' scores matters: band 2k + 1 ties with the k-th highest of them.
    levels = np.unique(-scores[positive])
    bands = np.searchsorted(levels, -scores, "left") + np.searchsorted(levels, -scores, "right")
    count = 2 * len(levels) + 1
    tally = _tally(bands + count * positive, 2 * count)

    def score(weights: np.ndarray) -> np.ndarray:
        misses, hits = tally(weights).reshape(2, count, -1)
        misses_so_far, hits_so_far = misses.cumsum(axis=0), hits.cumsum(axis=0)
        if metric == "roc_auc":
            credit = 1 - (misses_so_far - misses / 2) / misses_so_far[-1]
        else:
            credit = hits_so_far / np.maximum(hits_so_far + misses_so_far, 1)
        return np.asarray((hits * credit).sum(axis=0) / hits_so_far[-1])

    return score


def is_better(candidate: float | None, best: float | None) -> bool:
    """Whether a later round replaces the best so far. With nothing to go by, the latest round is the best."""
    return best is None or (candidate is not None and candidate > best)
