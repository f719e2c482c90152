"""Computing features. Every row and cell passes one test here: it must be known at the example's time."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial

import numpy as np
import pyarrow as pa
from scipy import sparse

from fedatlas.errors import DataError
from fedatlas.features.database import NO_ROW, Database, Examples, Table, at_rows
from fedatlas.features.ranges import Ranges, Timeline, count_within, fold_ranges, rows_in_ranges
from fedatlas.io.spelling import fold
from fedatlas.io.zones import calendar_part, local_clock
from fedatlas.schema.columns import encode
from fedatlas.schema.definition import Column
from fedatlas.schema.layout import Feature, LinkPath, Step

#: Of an example and a row on the way to the rows that it aggregates. Each pair takes about 50 bytes.
MAX_PAIRS = 100_000_000
#: The time of an example whose own is blank. Only rows with no time are known by then.
_BEFORE_ALL = np.finfo(float).min

Pairs = tuple[np.ndarray, np.ndarray]
#: A column in the order of some ranges: each folded code's number and each row's, or else nothing and its numbers.
InOrder = tuple[dict[str, int], np.ndarray]
#: An example reads the texts of at most so many rows, the latest ones.
_MOST_TEXTS = 64


class TooManyRowsError(DataError):
    """A path leads through more rows than fit in memory."""


class Aggregator:
    """Features of some examples. It keeps the last few sorted tables, so ask for features path by path."""

    def __init__(
        self, database: Database, examples: Examples, max_pairs: int = MAX_PAIRS, start: LinkPath = ()
    ) -> None:
        """With `start`, the examples are rows at the end of that path, and only paths that go on from it are read."""
        self.database, self.examples, self._max_pairs, self._start = database, examples, max_pairs, start
        self.times = np.nan_to_num(examples.times, nan=_BEFORE_ALL)
        self.steps = lru_cache(None)(database.layout.steps)
        self.pairs, self._ranges = lru_cache(4)(self._pairs), lru_cache(2)(self._ranges_of)
        self._cells, self._in_order = lru_cache(1)(self._cells_of), lru_cache(2)(_in_order)

    def values(self, feature: Feature) -> np.ndarray:
        """One value for each example: a float, with NaN for none, or the text of a category or text cell.

        For the words of linked rows it is the latest text.
        """
        steps = self.steps(feature.path)
        table = steps[-1].end if steps else self.database.layout.examples
        if feature.aggregate == "value":
            values = self._value(feature, table)
        elif feature.aggregate == "excess":
            own = self.values(Feature(path=self.database.layout.paths_up()[table], column=feature.column))
            mean = self.values(feature.model_copy(update={"aggregate": "mean"}))
            with np.errstate(over="ignore", invalid="ignore"):
                return np.where(own == mean, 0, (own - mean) / (np.abs(own) + np.abs(mean)))
        elif feature.aggregate == "words":
            texts, examples, positions = self.latest_texts(feature, 1)
            values = np.full(len(self.examples), "", object)
            values[examples] = np.array(texts, object)[positions]
        else:
            values = self._cells(feature.path, feature.column, feature.where).aggregate(feature)
        if feature.calendar:
            return calendar_part(local_clock(values, self.database.zone), feature.calendar)
        is_age = feature.aggregate != "count" and self.database.layout.is_time(table, feature.column)
        return self.examples.times - values if is_age else values

    def rows_behind(self, feature: Feature, example: int) -> np.ndarray:
        """The rows of the path's last table that an aggregate reads for one example, the latest first."""
        return self._cells(feature.path, feature.column, feature.where).rows_behind(feature, example)

    def latest_texts(self, feature: Feature, most: int) -> tuple[list[str], np.ndarray, np.ndarray]:
        """The column's different texts, and each example with the position of each of its last `most` among them."""
        texts, positions = self.database.tables[self.steps(feature.path)[-1].end].codes(str(feature.column))
        examples, rows = self._cells(feature.path, feature.column, None).ranges.latest(most)
        return texts, examples, positions[rows]

    def row_of_cell(self, path: LinkPath, column: str) -> np.ndarray:
        """For each example, the one row that the path leads to. NO_ROW if that row or its cell is not yet known."""
        examples, reached = self.pairs(path, self.database.layout.is_own(path))
        rows = np.full(len(self.examples), NO_ROW)
        rows[examples] = reached
        if (known := self.database.cell_known_from(self.database.layout.end_of(path), column)) is not None:
            rows[~(at_rows(known, rows, np.inf) <= self.times)] = NO_ROW
        return rows

    def _value(self, feature: Feature, name: str) -> np.ndarray:
        table, column = self.database.tables[name], str(feature.column)
        rows = self.row_of_cell(feature.path, column)
        if self.database.layout.tables[name].columns[column] not in ("category", "text"):
            return at_rows(table.numbers(column), rows, np.nan)
        texts, positions = table.codes(column)
        return np.array(texts, object)[at_rows(positions, rows, len(texts) - 1)]

    def _pairs(self, path: LinkPath, own_only: bool) -> Pairs:
        """Each example, by its position, with each known row that the path leads to. They are sorted by example."""
        if path == self._start:
            return np.arange(len(self.examples)), self.examples.rows
        step = self.steps(path)[-1]
        known = self.known_from(step, own_only)
        if step.to_many:
            ranges = self.ranges(path, known, own_only)
            starts, ends = ranges.starts(None), ranges.ends
            if (ends - starts).sum() > self._max_pairs:
                raise TooManyRowsError(
                    f"The examples reach {(ends - starts).sum():,} rows on the way along {', '.join(path)}, and the "
                    f"limit is {self._max_pairs:,}. Delete the columns whose path starts so from schema.yaml."
                )
            return ranges.examples.repeat(ends - starts), ranges.rows[rows_in_ranges(starts, ends)]
        (examples, rows), targets = self._leaving(path[:-1], own_only), self.database.targets[step.link.name]
        kept = at_rows(known, targets[rows], np.inf) <= self.times[examples]
        examples, rows = examples[kept], targets[rows][kept]
        if any(one.to_many for one in self.steps(path)):  # ten transfers to one payee make one payee
            _, firsts = np.unique(examples * len(known) + rows, return_index=True)
            return examples[np.sort(firsts)], rows[np.sort(firsts)]
        return examples, rows

    def _leaving(self, path: LinkPath, own_only: bool) -> Pairs:
        """The pairs from which a further link may be followed. A disputed example's links lead to others' rows."""
        examples, rows = self.pairs(path, own_only)
        if path or not own_only:
            return examples, rows
        kept = self.database.owners[self.database.layout.examples][rows] >= 0
        return examples[kept], rows[kept]

    def known_from(self, step: Step, own_only: bool) -> np.ndarray:
        """Another row of the same table must be dated before the example, whichever of the two names the other."""
        referred_to = self.database.layout.above(step.start) - ({step.end} if step.link.is_loop else set())
        return self.database.known_from(step.end, referred_to, own_only=own_only)

    def ranges(self, path: LinkPath, known: np.ndarray, own_only: bool) -> Ranges:
        """Of the rows that the path's last step widens to. `known` says from when each of them may be read."""
        layout, targets = self.database.layout, self.database.targets[self.steps(path)[-1].link.name]
        examples, parents = self._leaving(path[:-1], own_only)
        if not layout.passes_over_own_examples(path):
            # Only the rows that some example can read are sorted.
            times, latest = self.times[examples], np.full(len(self.database.tables[self.steps(path)[-1].start]), np.nan)
            np.fmax.at(latest, parents, times)
            timeline = Timeline(targets, np.where(known <= at_rows(latest, targets, np.nan), known, np.inf))

            def since(window: float) -> np.ndarray:
                return timeline.ends(parents, times - window)

            return Ranges(timeline.rows, examples, len(self.examples), timeline.starts(parents), since(0), since)
        # With no times the rows are sorted by person, and an example reads those before and after its own person's.
        people = self.database.follow(np.arange(len(known)), layout.person or ())
        timeline = Timeline(targets, np.where(known < np.inf, people, np.inf))
        own = people[self.examples.rows[examples]]
        starts = np.column_stack([timeline.starts(parents), timeline.ends(parents, own)]).ravel()
        ends = np.column_stack([timeline.ends(parents, own - 1), timeline.starts(parents + 1)]).ravel()
        return Ranges(timeline.rows, examples.repeat(2), len(self.examples), starts, ends, lambda _: starts)

    def _ranges_of(self, path: LinkPath, late_columns: tuple[str, ...]) -> Ranges:
        database, steps, own_only = self.database, self.steps(path), self.database.layout.is_own(path)
        last = max(place for place, step in enumerate(steps) if step.to_many)
        known = self.known_from(steps[last], own_only)
        rows = np.arange(len(known))
        for step in steps[last + 1 :]:
            rows = at_rows(database.targets[step.link.name], rows, NO_ROW)
            known = np.maximum(known, at_rows(self.known_from(step, own_only), rows, np.inf))
        for column in late_columns:
            known = np.maximum(
                known, at_rows(np.asarray(database.cell_known_from(steps[-1].end, column)), rows, np.inf)
            )
        ranges = self.ranges(path[: last + 1], known, own_only)
        return replace(ranges, rows=rows[ranges.rows]) if steps[last + 1 :] else ranges

    def _cells_of(self, path: LinkPath, column: str | None, where: tuple[str, str] | None) -> "_Cells":
        name, read = self.steps(path)[-1].end, (column, where and where[0])
        late = tuple(one for one in read if one and self.database.cell_known_from(name, one) is not None)
        ranges = self._ranges(path, late)
        return _Cells(ranges, partial(self._in_order, ranges, self.database.tables[name]), column, where)


def hash_of(code: str) -> int:
    return zlib.crc32(code.encode())


def _in_order(ranges: Ranges, table: Table, column: str) -> InOrder:
    if not pa.types.is_dictionary(table.cells[column].type):
        return {}, table.numbers(column)[ranges.rows]
    (texts, positions), numbers = table.codes(column), dict[str, int]()
    of_texts = np.array([numbers.setdefault(fold(text), len(numbers)) for text in texts], np.int32)
    return numbers, of_texts[positions[ranges.rows]]


class _Cells:
    """One column in the order of some ranges."""

    def __init__(
        self, ranges: Ranges, read: Callable[[str], InOrder], column: str | None, where: tuple[str, str] | None
    ) -> None:
        self.ranges, self._read, self._column, self._where = ranges, read, column, where

    def aggregate(self, feature: Feature) -> np.ndarray:
        ranges = self.ranges
        starts, ends = ranges.starts(feature.window), ranges.ends
        if feature.column is None:
            return ranges.sizes(feature.window)
        if feature.aggregate == "share":
            holders = ranges.total(count_within(self._holders(feature), starts, ends))
            return holders / ranges.sizes(feature.window).clip(1)
        before, values = self._numbers
        starts, ends = before[starts], before[ends]
        match feature.aggregate:
            case "count":
                return ranges.total(ends - starts)
            case "total" | "mean":
                with np.errstate(over="ignore", invalid="ignore"):
                    totals = ranges.total(fold_ranges(np.add, values, starts, ends, 0.0))
                    return totals if feature.aggregate == "total" else totals / ranges.total(ends - starts)
            case "last":
                return ranges.extreme(np.fmax, at_rows(values, np.where(ends > starts, ends - 1, NO_ROW), np.nan))
        pick = np.fmin if feature.aggregate == "least" else np.fmax
        return ranges.extreme(pick, fold_ranges(pick, values, starts, ends, np.nan))

    def rows_behind(self, feature: Feature, example: int) -> np.ndarray:
        ranges = self.ranges
        own = slice(*ranges.examples.searchsorted([example, example + 1]))
        places = rows_in_ranges(ranges.starts(feature.window)[own], ranges.ends[own])[::-1]
        if feature.aggregate == "share":
            return ranges.rows[places[np.isin(places, self._holders(feature))]]
        if feature.column is None or feature.aggregate == "words":
            return ranges.rows[places]
        before, values = self._numbers
        places = places[before[places + 1] > before[places]]
        sign = {"least": 1, "greatest": -1}.get(feature.aggregate, 0)
        return ranges.rows[places[np.argsort(sign * values[before[places]], kind="stable")]]

    @cached_property
    def _numbers(self) -> tuple[np.ndarray, np.ndarray]:
        """How many filled cells come before each position, and the filled cells."""
        values = self._read(str(self._column))[1]
        filled = ~np.isnan(values)
        if self._where:
            numbers, of_rows = self._read(self._where[0])
            filled &= of_rows == numbers.get(fold(self._where[1]), -1)
        return np.pad(filled, (1, 0)).cumsum(dtype=np.int32), values if filled.all() else values[filled]

    def _holders(self, feature: Feature) -> np.ndarray:
        """The positions of the rows that have the feature's code, or a code of its bucket."""
        numbers, of_rows = self._read(str(self._column))
        if feature.bucket is None:
            return np.flatnonzero(of_rows == numbers.get(fold(str(feature.code)), -1))
        return np.flatnonzero(((self._hashes >= 0) & (self._hashes % feature.bucket[1] == feature.bucket[0]))[of_rows])

    @cached_property
    def _hashes(self) -> np.ndarray:
        return np.array([hash_of(code) if code else -1 for code in self._read(str(self._column))[0]], np.int64)


def words_of(aggregator: Aggregator, columns: Sequence[Column]) -> dict[str, sparse.csr_array]:
    """For each column of words, by name: a matrix (examples, buckets) with rows of length 1."""
    return {one.name: _mean_bag(aggregator, one) for one in columns if one.feature and one.feature.aggregate == "words"}


def _mean_bag(aggregator: Aggregator, column: Column) -> sparse.csr_array:
    assert column.feature
    texts, examples, positions = aggregator.latest_texts(column.feature, _MOST_TEXTS)
    used, positions = np.unique(positions, return_inverse=True)
    bounds = np.searchsorted(examples, np.arange(len(aggregator.examples) + 1))
    read = sparse.csr_array((np.ones(len(positions), np.float32), positions, bounds), (len(bounds) - 1, len(used)))
    sums = read @ encode(column, np.array(texts, object)[used])
    sums.sort_indices()
    lengths = np.sqrt(sums.power(2).sum(axis=1)).clip(1e-6)
    return sparse.csr_array(sparse.diags_array(1 / lengths) @ sums)
