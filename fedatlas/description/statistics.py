"""From the sites' sums to the figures of a description, with small counts hidden."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedatlas.description.variables import MISSING, Category, FollowUp, Number, Variable, Variables
from fedatlas.errors import RunError
from fedatlas.storage.results import CohortSums

#: Without noise, no count from 1 up to one less than this is shown.
FEWEST_SHOWN = 11
POOLED, EXAMPLES = "(all)", "(examples)"
SURVIVAL = "survival at "
DIFFERENCE = "difference between sites"
QUANTILES = {"q1": 0.25, "median": 0.5, "q3": 0.75}


class Figure(NamedTuple):
    site: str
    column: str
    level: str
    statistic: str
    #: NaN where it is hidden or unknown.
    value: float


@dataclass(frozen=True)
class Tally:
    """One variable's sums. The first row is pooled, and each other is a site's."""

    variable: Variable
    counts: np.ndarray
    #: None under noise.
    moments: np.ndarray | None

    def mean_and_deviation(self, *, on_scale: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """In the column's own units, or in the schema's spreads. Under noise they come from the grid."""
        number, known = self.variable, self.counts[:, :-1]
        assert isinstance(number, Number)
        count, (origin, unit) = known.sum(axis=1), (0, 1) if on_scale else number.frame
        if self.moments is None:
            points = np.convolve(np.pad(number.grid, 1, "reflect", reflect_type="odd"), [0.5, 0.5], "valid")
            points = number.on_scale(points) if on_scale else (points - origin) / unit
            first, second = known @ points, known @ points**2
        else:
            first, second = (self.moments[:, 2:] if on_scale else self.moments[:, :2]).T
        with np.errstate(divide="ignore", invalid="ignore"):
            variance = (second - first**2 / count).clip(0) / np.where(count > 1, count - 1, np.nan)
            return origin + unit * first / count, unit * np.sqrt(variance)

    def quantile(self, share: float) -> np.ndarray:
        """The first point of the grid that so many values do not pass. Under noise it lies between two points."""
        assert isinstance(self.variable, Number)
        reached, grid = self.counts[:, :-1].cumsum(axis=1), np.array(self.variable.grid)
        if self.moments is None:
            return np.array([np.interp(share * row[-1], row[:-1], grid) for row in reached])
        cells = (reached >= share * reached[:, -1:]).argmax(axis=1)
        return np.where(cells > 0, np.append(grid, np.nan)[cells], np.nan)

    def levels(self) -> tuple[tuple[str, ...], np.ndarray]:
        """The counts that are shown, by name."""
        if isinstance(self.variable, Category):
            return (*self.variable.levels, MISSING), self.counts
        return ("(known)", MISSING), np.column_stack([self.counts[:, :-1].sum(axis=1), self.counts[:, -1]])

    def difference(self) -> float:
        """How much the sites differ, from 0 to 1: Cramér's V with Bergsma's correction. A number counts by quartile."""
        table = self.counts[1:]
        if isinstance(self.variable, Number):
            below = np.cumsum(pooled := table[:, :-1].sum(axis=0)) - pooled / 2
            quartiles = np.append(np.minimum(4 * below // max(pooled.sum(), 1), 3), 4)
            table = table @ (quartiles[:, None] == np.arange(5))
        table = table[table.sum(axis=1) > 0][:, table.sum(axis=0) > 0]
        total, (rows, columns) = table.sum(), (size - 1 for size in table.shape)
        if min(rows, columns) < 1 or total <= 1 + max(rows, columns):
            return 0.0
        phi = (table**2 / np.outer(table.sum(axis=1), table.sum(axis=0))).sum() - 1
        room = min(size - size**2 / (total - 1) for size in (rows, columns))
        return float(np.sqrt(np.clip((phi - rows * columns / (total - 1)) / room, 0, 1)))


def tallies_of(variables: Variables, sums: CohortSums) -> list[Tally]:
    listed, rows = variables.listed(), np.array([sums.pooled, *sums.by_site.values()])
    sizes = [one.size + (0 if variables.noised else one.moments) for one in listed]
    if sum(sizes) != rows.shape[1] or not np.isfinite(rows).all():
        raise RunError("The sites' sums do not fit the schema: do all sites run the same release?")
    parts = list(zip(listed, np.split(rows, np.cumsum(sizes)[:-1], axis=1), strict=True))
    if not variables.noised:
        return [Tally(one, part[:, : one.size].round(), part[:, one.size :]) for one, part in parts]
    # Every variable's cells add up to the number of examples, and one with fewer cells has less noise in that sum.
    scale = len(listed) ** 0.5
    totals = np.average([scale * part.sum(axis=1) for _, part in parts], axis=0, weights=1 / np.array(sizes))
    return [Tally(one, _nearest_counts(scale * part, totals.clip(1e-9)), None) for one, part in parts]


def _nearest_counts(noised: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """For each row, the nearest counts that are not negative and add up to its total."""
    excess = (-np.sort(-noised, axis=1)).cumsum(axis=1) - totals[:, None]
    return (noised - (excess / np.arange(1, noised.shape[1] + 1)).max(axis=1, keepdims=True)).clip(0)


def hidden_cells(counts: np.ndarray) -> np.ndarray:
    """Of a pooled row and the sites' rows: the small counts, and enough others that no subtraction gives one back."""
    table = np.vstack([counts, counts[0] - counts[1:].sum(axis=0)])  # the last row is of the sites that are not shown
    hidden = (table > 0) & (table < FEWEST_SHOWN)
    hidden[-1] = table[-1] > 0
    lines = [np.s_[row] for row in range(len(counts))] + [np.s_[:, column] for column in range(table.shape[1])]
    while True:
        before = hidden.sum()
        for line in lines:
            shown = np.where(hidden[line] | (table[line] <= 0), np.inf, table[line])
            if 0 < table[line][hidden[line]].sum() < FEWEST_SHOWN and shown.min() < np.inf:
                hidden[line][shown.argmin()] = True
        if hidden.sum() == before:
            return hidden[:-1]


def _curves(variable: FollowUp, counts: np.ndarray, *, exact: bool) -> Iterator[Figure]:
    """Kaplan-Meier estimates for all and for each group. A point is hidden if its step would show a small count."""
    ends = counts.reshape(variable.shape)
    for group, ended in ({"": ends.sum(axis=0)} | dict(zip(variable.groups, ends, strict=True))).items():
        at_risk, events = ended.sum(axis=1)[::-1].cumsum()[::-1], ended[:, 1]
        survival, unseen = np.cumprod(1 - events / at_risk.clip(1e-9)), 0
        for index, time in enumerate(variable.grid if at_risk[0] else ()):
            unseen += events[index]
            is_small = exact and (0 < unseen < FEWEST_SHOWN or at_risk[index] < FEWEST_SHOWN)
            unseen = unseen if is_small else 0
            value = np.nan if is_small or not at_risk[index] else float(survival[index])
            yield Figure(POOLED, variable.name, group, f"{SURVIVAL}{time:g}", value)


def figures_of(tallies: list[Tally], sites: list[str], *, counts_known: bool) -> Iterator[Figure]:
    """`sites` names the rows after the pooled one. Without `counts_known` there are only shares."""
    names, exact = [POOLED, *sites], tallies[0].moments is not None
    totals = tallies[0].counts.sum(axis=1)

    def each(column: str, level: str, statistic: str, values: np.ndarray, hidden: np.ndarray) -> Iterator[Figure]:
        if counts_known or statistic != "count":
            values = np.where(hidden, np.nan, values.round() if statistic == "count" else values)
            yield from (
                Figure(name, column, level, statistic, float(one)) for name, one in zip(names, values, strict=True)
            )

    def small(counts: np.ndarray) -> np.ndarray:
        return hidden_cells(counts) if exact else np.zeros(counts.shape, bool)

    too_small = small(totals[:, None])[:, 0]
    yield from each(EXAMPLES, "", "count", totals, too_small)
    for tally in tallies:
        if isinstance(tally.variable, FollowUp):
            yield from _curves(tally.variable, tally.counts[0, :-1], exact=exact)
            continue
        name, (levels, counts) = tally.variable.name, tally.levels()
        hidden = small(counts) | too_small[:, None]
        for index, level in enumerate(levels):
            yield from each(name, level, "count", counts[:, index], hidden[:, index])
            yield from each(name, level, "share", counts[:, index] / totals.clip(1e-9), hidden[:, index])
        if isinstance(tally.variable, Number):
            too_few = small(counts[:, :1])[:, 0] | too_small | (counts[:, 0] == 0)
            statistics = dict(zip(("mean", "sd"), tally.mean_and_deviation(), strict=True))
            for statistic, values in (statistics | {key: tally.quantile(q) for key, q in QUANTILES.items()}).items():
                yield from each(name, "", statistic, values, too_few)
        if exact and len(sites) > 1:
            yield Figure(POOLED, name, "", DIFFERENCE, tally.difference())
