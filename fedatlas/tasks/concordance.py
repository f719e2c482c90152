"""The C-index of risks against censored times."""

import numpy as np

from fedatlas.tasks.metrics import WeightedScore


def concordance(risks: np.ndarray, had_event: np.ndarray, times: np.ndarray) -> WeightedScore:
    """Harrell's C: of the pairs in which one row's event is known to come first, the share where its risk is higher.

    Equal risks count half. Pairs are counted one bit of the risks' ranks at a time, in n log n steps.
    """
    # Each row is listed, and each event again as a question about the rows before it: those that outlasted it.
    rows = np.concatenate([np.arange(len(risks)), np.flatnonzero(had_event)])
    asks = np.arange(len(rows)) >= len(risks)
    order = np.lexsort([np.where(asks, 1, 2 * had_event[rows]), -times[rows]])
    rows, asks, ranks = rows[order], asks[order], np.unique(risks, return_inverse=True)[1][rows[order]]

    def pairs(weights: np.ndarray, groups: np.ndarray, earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
        """The weight of the pairs of a marked row and a later marked question, within each group."""
        places = np.argsort(groups, kind="stable")
        groups, listed, questions = groups[places], (earlier & ~asks)[places], np.flatnonzero((later & asks)[places])
        so_far = np.pad(weights[rows[places][listed]].cumsum(axis=0), ((1, 0), (0, 0)))
        before = np.pad(listed.cumsum(), (1, 0))
        found = so_far[before[questions]] - so_far[before[np.searchsorted(groups, groups[questions])]]
        return np.asarray((found * weights[rows[places][questions]]).sum(axis=0))

    def score(weights: np.ndarray) -> np.ndarray:
        every, weights = np.ones(len(rows), bool), weights.astype(np.float64)
        right, total = pairs(weights, ranks, every, every) / 2, pairs(weights, 0 * ranks, every, every)
        for bit in range(int(ranks.max(initial=0)).bit_length()):
            is_higher = (ranks >> bit) % 2 == 1
            right += pairs(weights, ranks >> (bit + 1), ~is_higher, is_higher)
        return np.asarray(np.divide(right, total, out=np.full(len(total), 0.5), where=total > 0))

    return score
