"""A yes/no task's alerts: how many the site can afford, and what they catch."""

import numpy as np

from fedatlas.data.graph import SiteData


def default_budget(data: SiteData) -> float:
    """As many alerts as there are likely to be positives."""
    known = np.concatenate([data.train.labels, data.val.labels])
    return max(int(known.sum()), 1) / max(len(known), 2)


def alert_count(budget: float, rows: int) -> int:
    return min(rows, max(1, round(budget * rows)))


def threshold(scores: np.ndarray, budget: float) -> float:
    """A score that the budget's share of `scores` lies above.

    Rows that tie for the last places are all alerts or none, whichever misses the budget by the smaller factor. The
    lowest score of all never raises one.
    """
    if len(scores) < 2:
        return 0.5
    count = min(alert_count(budget, len(scores)), len(scores) - 1)
    last = np.sort(scores)[-count]
    above, below = scores[scores > last], scores[scores < last]
    if len(below) and (len(scores) - len(below)) * len(above) <= count**2:
        return float(min((last + below.max()) / 2, np.nextafter(last, -np.inf)))
    return float(last)


def caught(scores: np.ndarray, labels: np.ndarray, count: int) -> float:
    """The positives among the `count` highest scores. Rows that tie for the last places share them."""
    last = np.sort(scores)[-count]
    above = scores > last
    return float(labels[above].sum() + (count - above.sum()) * labels[scores == last].mean())
