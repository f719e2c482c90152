"""Counts of each class in each bin of each input, and the rules that follow from them.

A rule says that an input is above, or at or below, a threshold. A row scores the odds of the strongest rule that it
meets. Unlike a sum over the inputs, that does not count twice what several like inputs say.
"""

from collections.abc import Iterator
from dataclasses import asdict
from itertools import product
from typing import NamedTuple

import numpy as np

from fedatlas.models.forest import Forest
from fedatlas.models.solver import Solver
from fedatlas.privacy.contributions import RIGHT_ANGLE, Contributions

#: Public. A log's inputs are scaled to lie within ±6. Bin b holds what is above edge b - 1, up to edge b.
EDGES = np.arange(-5.5, 6, 0.5)
BINS = len(EDGES) + 1
#: In standard deviations: what is taken off a rule's positives and added to its negatives, and the least count that
#: shows a bin at either end to hold any row.
_CAUTION, _VISIBLE = 1.0, 3.0
_MOST_RULES = 127
#: The weight of the mean over the inputs, which ranks the rows that meet the same strongest rule.
_TIE_BREAK = 0.1


class Rule(NamedTuple):
    #: Of a positive among the rows that meet it and no narrower rule on its input, less the log odds among all rows.
    log_odds: float
    column: int
    threshold: float
    is_above: bool


class Histograms(NamedTuple):
    """Views of the flat values. Several rounds release the same counts again, and these are their mean."""

    #: (1,) each: the rounds so far, and the variance of the noise in one count.
    step: np.ndarray
    variance: np.ndarray
    #: (inputs, 2, BINS)
    counts: np.ndarray


class RuleSolver(Solver):
    def __init__(self, inputs: int, rounds: int, noise: float) -> None:
        """`noise` is the standard deviation of a group's sums at a sensitivity of 1."""
        self._inputs, self._rounds = inputs, rounds
        #: A row is in one cell of each input, so this is the length of what it adds.
        self._length = inputs**0.5
        self._std = noise * RIGHT_ANGLE * self._length

    def histograms(self, values: np.ndarray) -> Histograms:
        if values.shape != (2 + self._inputs * 2 * BINS,):
            raise ValueError("the histograms do not fit this job")
        return Histograms(values[:1], values[1:2], values[2:].reshape(self._inputs, 2, BINS))

    def start(self) -> np.ndarray:
        return np.zeros(2 + self._inputs * 2 * BINS, np.float32)

    def restart(self, values: np.ndarray) -> np.ndarray:
        """The new counts are added to those of the earlier run."""
        values = values.copy()
        self.histograms(values).step[:] = 0
        return values

    def sums_size(self, values: np.ndarray) -> int:
        return self._inputs * 2 * BINS

    def contributions(self, inputs: np.ndarray, labels: np.ndarray, owners: np.ndarray | None) -> Contributions:
        """Each row's has a length of 1 and no negative entry. It depends on nothing that the server sends."""
        cells = np.searchsorted(EDGES, inputs) + BINS * ((labels[:, None] == 1) + 2 * np.arange(self._inputs))
        values = np.full(cells.shape, 1 / self._length)
        return Contributions.of_cells(cells, values, self._inputs * 2 * BINS, owners, RIGHT_ANGLE)

    def take(self, values: np.ndarray, sums: np.ndarray, weight: float) -> None:
        step, variance, counts = self.histograms(values)
        step += 1
        variance += (self._std / self._rounds) ** 2
        counts += sums.reshape(counts.shape) * (self._length / self._rounds)

    def adjustable(self, values: np.ndarray) -> np.ndarray:
        return values[2:]

    def parameters(self, values: np.ndarray) -> dict[str, np.ndarray]:
        return asdict(self.forest(values, np.arange(self._inputs)))

    def rules(self, values: np.ndarray) -> tuple[float, list[Rule]]:
        """The log odds among all rows, and the rules that raise them, the strongest first."""
        _, variance, counts = self.histograms(values.astype(np.float64))
        negatives, positives = counts.sum(axis=2).mean(axis=0).clip(0.5)
        rules, usual, noise = [], positives / negatives, max(float(variance[0]), 0)
        for (column, own), is_above in product(enumerate(counts), (True, False)):
            for last, odds in _bands(own[:, ::-1] if is_above else own, noise, usual):
                threshold = EDGES[-1 - last] if is_above else EDGES[last]
                rules.append(Rule(float(np.log(odds / usual)), column, float(threshold), is_above))
        return float(np.log(usual)), sorted(rules, reverse=True)[:_MOST_RULES]

    def forest(self, values: np.ndarray, columns: np.ndarray) -> Forest:
        """One tree that tries all rules in turn, and one for each input's. `columns` places the inputs in a row."""
        baseline, rules = self.rules(values)
        chains = [(rules, 1.0)]
        for column in sorted({rule.column for rule in rules}):
            chains.append(([rule for rule in rules if rule.column == column], _TIE_BREAK / self._inputs))
        roots, nodes = [], list[tuple[int, float, tuple[int, int], float]]()
        for chain, weight in chains:
            roots.append(len(nodes))
            for rule in chain:
                met, unmet = len(nodes) + 1, len(nodes) + 2
                nodes.append((columns[rule.column], rule.threshold, (unmet, met) if rule.is_above else (met, unmet), 0))
                nodes.append((0, 0, (met, met), weight * rule.log_odds))
            nodes.append((0, 0, (len(nodes), len(nodes)), 0))
        features, thresholds, children, leaves = map(np.array, zip(*nodes, strict=True))
        return Forest(
            baseline=np.array([0, baseline]),
            roots=np.array(roots),
            classes=np.ones(len(roots), np.int64),
            features=features,
            thresholds=thresholds.astype(np.float64),
            children=children,
            values=leaves.astype(np.float64),
        )


def _bands(counts: np.ndarray, variance: float, usual: float) -> Iterator[tuple[int, float]]:
    """Cuts (2, BINS) counts, from the first bin on, into bands of falling odds. Gives each one's last bin and odds.

    The odds are cautious ones, and above `usual`. Empty bins at the start are skipped, since they only add noise.
    """
    start, ceiling = int(np.argmax(counts.max(axis=0) > _VISIBLE * variance**0.5)), np.inf
    while start < BINS - 1:
        negatives, positives = np.cumsum(counts[:, start:-1], axis=1).clip(0)
        noise = variance * np.arange(1, BINS - start)
        fewest = positives - _CAUTION * np.sqrt(noise + positives)
        odds = fewest / (negatives + _CAUTION * np.sqrt(noise + negatives + 1))
        if not (ceiling := min(ceiling, odds.max())) > usual:
            return
        start += int(odds.argmax()) + 1
        yield start - 1, ceiling
