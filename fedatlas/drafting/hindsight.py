"""Cells that sum up linked rows as of the export, as a customer's `orders_count` does, and so hold later rows too."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, compress
from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from fedatlas.datasets.examples import SiteExamples
from fedatlas.datasets.tables import Cell
from fedatlas.drafting.database.paths import detail_of, paths_of
from fedatlas.drafting.leak_search import rank_correlation
from fedatlas.features.aggregates import Aggregator, TooManyRowsError
from fedatlas.features.database import Examples
from fedatlas.features.future import Visibility, guarded
from fedatlas.features.summaries import summarise
from fedatlas.io.cells import evenly
from fedatlas.io.faults import quoted
from fedatlas.schema.layout import Feature, Layout, LinkPath
from fedatlas.targets import target_of

_SAMPLE, _MOST_PAIRS, _FEWEST_ROWS, _MOST_GRADES = 2000, 2_000_000, 30, 12
#: A cell follows a figure at this rank correlation, if that is so much higher than with any figure as it was known.
#: A mean or an extreme needs more, since it comes ever closer to a trait such as a person's height.
_FOLLOWS, _FOLLOWS_A_MEAN, _GAP = 0.98, 0.9995, 0.03
#: It equals a figure if this share of the examples have the same number, but for rounding.
_ALL = 0.99
#: The examples have a past if this share of them have earlier rows.
_SOME = 0.25
#: A cell that goes with a figure less than this is not looked at more closely.
_NEAR = 0.5
_COMPARED = ("number", "boolean", "category")


class _Figure(NamedTuple):
    """One aggregate for each example: as it was known at the example's time, and at the end of the data."""

    phrase: str
    known: np.ndarray
    final: np.ndarray
    #: The rank correlation from which a cell follows it. None asks for the very same numbers.
    bar: float | None

    @property
    def changed(self) -> np.ndarray:
        return np.isfinite(self.final) & ~np.isclose(self.known, self.final, rtol=1e-9)

    def is_matched_by(self, cells: np.ndarray, figures: Iterable["_Figure"]) -> bool:
        changed, is_equal = self.changed, np.isclose(cells, self.final, rtol=1e-4, atol=0.006)
        # Two columns that are nearly always 0 are nearly always equal, so the unusual values must agree too.
        is_unusual = np.abs(self.final - np.nanmedian(self.final)) > 0.01
        if is_unusual.any() and min(is_equal[changed].mean(), is_equal[is_unusual].mean()) > _ALL:
            return True
        likeness = abs(rank_correlation(cells[changed], self.final[changed]))
        if self.bar is None or likeness < self.bar:
            return False
        return all(abs(rank_correlation(cells[changed], figure.known[changed])) < likeness - _GAP for figure in figures)

    def is_graded_by(self, cells: np.ndarray) -> bool:
        """Whether a few values part the figure into ranges, as the tiers of a loyalty scheme do."""
        groups, final = np.unique(cells[self.changed], return_inverse=True)[1], self.final[self.changed]
        grades = (np.bincount(groups, final.argsort().argsort()) / np.bincount(groups))[groups]
        best = rank_correlation(np.sort(grades), np.sort(final))
        return bool(groups.max() < _MOST_GRADES and best > 0 and rank_correlation(grades, final) > _FOLLOWS * best)


def hindsight_columns(site: SiteExamples) -> Iterator[tuple[Cell, str]]:
    """Yield each such column of a row that the examples refer to, with the evidence."""
    return _of_a_database(site) if site.schema.database else _of_a_graph(site)


def _matches(
    table: str, kinds: Mapping[str, str], cells: Mapping[str, np.ndarray], rows: np.ndarray, figures: Iterable[_Figure]
) -> Iterator[tuple[Cell, str]]:
    """`cells` are those of one row of the table for each example, and `rows` says which row that is."""
    numbers, found = [name for name in cells if kinds[name] == "number"], dict[str, _Figure]()
    if not numbers:
        return
    figures, ranks = list(figures), _centred_ranks(np.array([cells[name] for name in numbers]))
    for figure in (one for one in figures if len(np.unique(rows[one.changed])) >= _FEWEST_ROWS):
        # One product rules out nearly all columns of a wide table.
        final = _centred_ranks(figure.final)
        is_near = (ranks @ final) ** 2 >= _NEAR**2 * (final @ final) * np.einsum("ij,ij,j->i", ranks, ranks, final != 0)
        for name in compress(numbers, is_near):
            if name not in found and figure.is_matched_by(cells[name], figures):
                found[name] = figure
    # A category that only grades a figure could as well be its cause, unless the figure itself is in the table.
    graded = {name: figure for figure in found.values() for name in cells if figure.is_graded_by(cells[name])}
    for name, figure in (graded | found).items():
        yield (table, name), f"it follows {figure.phrase}, as of the end of the data"


def _centred_ranks(values: np.ndarray) -> np.ndarray:
    """Along the last axis. A missing value gets 0."""
    middle = (np.sum(~np.isnan(values), axis=-1, keepdims=True) + 1) / 2
    return np.nan_to_num(rankdata(values, axis=-1, nan_policy="omit") - middle)


def _of_a_graph(site: SiteExamples) -> Iterator[tuple[Cell, str]]:
    records = site.records()[0]
    schema = guarded(site.schema, records)
    if not schema.as_of_examples or records.label_times is None:
        return
    dated, chosen = np.flatnonzero(~np.isnan(records.label_times)), np.zeros(len(records.ids), bool)
    chosen[dated[evenly(len(dated), _SAMPLE)]] = True
    records = records.subset(chosen[: records.num_accounts], chosen[records.edges].any(axis=0))
    seen, own = Visibility.of(schema, records), np.arange(records.num_accounts)
    if np.isin(own, records.edges[seen.reads]).sum() <= _SOME * len(own):
        return

    def figures() -> Iterator[_Figure]:
        for edges in (schema.edges.model_copy(update={"directed": way}) for way in {False, schema.edges.directed}):
            known = summarise(edges, records, seen.ages_from(schema, records), seen.reads)
            for then, now in zip(known, summarise(edges, records), strict=True):
                bar = _FOLLOWS_A_MEAN if now.is_share or "mean" in now.name else _FOLLOWS
                yield _Figure(f"{quoted(now.name)} of all its edges", then.values[own], now.values[own], bar)

    kinds = {column.name: column.type for column in schema.columns if column.type in _COMPARED}
    yield from _matches("nodes", kinds, {name: records.values[name] for name in kinds}, own, figures())


def _of_a_database(site: SiteExamples) -> Iterator[tuple[Cell, str]]:
    database, layout = site.database, site.database.layout
    examples = site.examples[np.flatnonzero(~np.isnan(site.examples.times))]
    examples = examples[evenly(len(examples), _SAMPLE)]
    times = (database.tables[name].numbers(spec.time) for name, spec in layout.tables.items() if spec.time)
    end = 2 + max(np.fmax.reduce(one, initial=0) for one in (examples.times, *times))  # a date lasts its whole day
    known = Aggregator(database, examples, _MOST_PAIRS)
    final = Aggregator(database, Examples(examples.rows, np.full(len(examples), end)), _MOST_PAIRS)
    for table, path in layout.paths_up().items():
        kinds = layout.tables[table].columns
        names = [name for name in kinds if kinds[name] in _COMPARED and (path or name not in database.labels)]
        cells = {name: known.values(Feature(path=path, column=name)) for name in names}
        rows = database.follow(site.examples.rows, path)
        figures = chain(_figures(known, final, path), _of_labels(site, rows, examples.rows) if path else ())
        yield from _matches(table, kinds, cells, rows[examples.rows], figures)


def _of_labels(site: SiteExamples, rows: np.ndarray, sample: np.ndarray) -> Iterator[_Figure]:
    """The total and the mean of a yes/no label over all examples that refer to the same row."""
    for outcome in (one for one in target_of(site.schema.label).outcomes(site.labels) if len(one.classes) == 2):
        counts, totals = (
            np.bincount(rows + 1, one) for one in (~np.isnan(outcome.values), np.nan_to_num(outcome.values))
        )
        for word, figure in (("total", totals), ("mean", totals / counts.clip(1))):
            phrase, known = f"the {word} {quoted(outcome.name)} of all its examples", np.full(len(sample), np.nan)
            yield _Figure(phrase, known, figure[rows[sample] + 1], _FOLLOWS_A_MEAN)


def _figures(known: Aggregator, final: Aggregator, start: LinkPath) -> Iterator[_Figure]:
    """Of the dated rows that refer to the row at the end of `start`, directly or through one more table."""
    layout = known.database.layout
    for path in (path for path in paths_of(layout) if path[: len(start)] == start):
        steps = layout.steps(path)[len(start) :]
        if all(step.to_many for step in steps) and any(layout.tables[step.end].time for step in steps):
            with suppress(TooManyRowsError):
                counts = known.values(Feature(path=path, aggregate="count"))
                for feature, bar in _aggregates(layout, path, has_past=(counts > 0).sum() > _SOME * len(counts)):
                    yield _Figure(_phrase(layout, feature), _values(known, feature), _values(final, feature), bar)


def _aggregates(layout: Layout, path: LinkPath, *, has_past: bool) -> Iterator[tuple[Feature, float | None]]:
    """With no earlier rows a cell may be a plan, as a loan's instalment is. It must then equal a count or a total."""
    spec, bar = layout.tables[layout.end_of(path)], _FOLLOWS if has_past else None
    yield Feature(path=path, aggregate="count"), bar
    if spec.time and has_past:
        yield Feature(path=path, column=spec.time, aggregate="greatest"), bar
    for name in (name for name, kind in spec.columns.items() if kind in ("number", "boolean")):
        yield Feature(path=path, column=name, aggregate="total"), bar
        for aggregate in ("mean", "greatest", "least", "last") if has_past else ():
            yield Feature(path=path, column=name, aggregate=aggregate), _FOLLOWS_A_MEAN


def _values(aggregator: Aggregator, feature: Feature) -> np.ndarray:
    """A time is given as it stands, and not as its age."""
    values, layout = aggregator.values(feature), aggregator.database.layout
    return aggregator.examples.times - values if layout.is_time(layout.end_of(feature.path), feature.column) else values


def _phrase(layout: Layout, feature: Feature) -> str:
    table = layout.end_of(feature.path)
    detail = "latest" if layout.is_time(table, feature.column) else detail_of(layout, feature)
    return f"the {detail} {quoted(feature.column) + ' ' if feature.column else ''}of all its rows in {quoted(table)}"
