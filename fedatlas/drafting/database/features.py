"""Choosing a database's features. No label has a say in the choice, so no test score is flattered by it."""

import hashlib
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache

import numpy as np
import pyarrow as pa
from scipy.stats import rankdata

from fedatlas.datasets.tables import Cell
from fedatlas.drafting.database.paths import detail_of, paths_of, route_of
from fedatlas.drafting.leak_search import rank_correlation
from fedatlas.features.aggregates import Aggregator, TooManyRowsError
from fedatlas.features.database import Database, Examples
from fedatlas.io.cells import cells_of, evenly
from fedatlas.io.spelling import fold
from fedatlas.schema import names
from fedatlas.schema.columns import by_words, commonest_spellings, feature_names, widely_held
from fedatlas.schema.definition import Column
from fedatlas.schema.layout import Aggregate, Feature, LinkPath
from fedatlas.schema.public import FEWEST_PEOPLE, are_many, count_people, number_scale, rounded, scale_of
from fedatlas.schema.shapes.repeats import ranks_within

#: A draft looks at a sample of the examples, which may each pass through so many rows on the way to those it reads.
_SAMPLE, _MOST_FAN_OUT = 20_000, 200
_MOST_INPUTS = 6_000
#: A column is prose if it has so many different texts for each row.
_DIFFERENT_TEXTS = 0.1
#: Words are sparse inputs, and are counted apart: of one column of linked rows, and of all columns.
_WORD_BUCKETS, _MOST_WORD_BUCKETS = 2048, 10_240
#: Of one column. There may be a code for every so many people.
_FEWEST_CODES, _MOST_CODES, _PEOPLE_A_CODE = 20, 1_000, 40
_MOST_BUCKETS, _USUAL_SHARE = 512, 0.3
#: A code says what a number measures if it explains this share of the variance of its ranks, in so many rows of
#: each code. Amounts that add up are not thinned: those of a rare kind may be larger, but they measure the same thing.
_EXPLAINED, _ROWS_A_CODE = 0.7, 200
#: An amount is also read for each code of a column that has so few, up to so many codes in all.
_FEW_KINDS, _MOST_KINDS = 8, 24
#: The commonest ids must be in this share of the rows. A few of a bank's many shops say nothing of the rest.
_LEAST_COVERAGE = 0.1
_DAYS = (1 / 24, 0.25, 1, 7, 30, 90, 365, 1095)
#: Windows cover about these shares of a usual example's history, if one at this quantile has enough rows.
_WINDOW_SHARES, _BUSY, _FEWEST_ROWS = (0.3, 0.08), 0.9, 4
#: Of two aggregates of one column that correlate more than this, the simpler is kept.
_ALIKE = 0.9
#: A rank correlation with the examples' time, which is measured on so few of them.
_AS_THE_TIME, _FEW = 0.99, 1000
#: In days.
_CYCLES, _FEWEST_CYCLES = {"hour": 1, "weekday": 7, "month": 365}, 3


class FeatureDraft:
    def __init__(
        self, database: Database, examples: Examples, barred: Collection[Cell], public: Collection[Cell]
    ) -> None:
        """No feature reads a `barred` column. A `public` one may put its values in the schema, however rare."""
        self._database, self._layout, self._barred, self._public = database, database.layout, barred, public
        examples = examples[evenly(len(examples), _SAMPLE)]
        self._aggregator = Aggregator(database, examples, _MOST_FAN_OUT * max(len(examples), 1000))
        self._people = people_of(database, self._layout.examples)[examples.rows]
        self._seen: set[bytes] = set()
        self._word_buckets = 0
        self._holders = cache(lambda table: people_of(database, table))
        self._codes = cache(self._common_codes)
        #: The paths that were passed over, each with the reason.
        self.skipped: dict[str, str] = {}

    def columns(self) -> list[Column]:
        columns, named, width = list[Column](), set[str](), 0
        for path in paths_of(self._layout):
            table = self._layout.end_of(path)
            route, found = route_of(self._layout, path, is_first=table not in named), list[Column]()
            if width >= _MOST_INPUTS:
                self.skipped[table + route] = f"the nearer tables already give {width:,} inputs"
                continue
            try:
                for column in self._along(path, table, route):
                    found.append(column)
                    self._word_buckets += column.buckets if column.tokens == "words" else 0
            except TooManyRowsError:
                reason = f"along these an example passes through over {_MOST_FAN_OUT} rows on the way"
                self.skipped[f"{table} (some far paths)"] = reason
                continue
            named |= {table} if found else set()
            columns += found
            width += sum(len(feature_names(one)) for one in found if one.tokens != "words")
        return columns

    def _along(self, path: LinkPath, table: str, route: str) -> Iterator[Column]:
        layout, steps = self._layout, self._layout.steps(path)
        spec, widenings = layout.tables[table], [step for step in steps if step.to_many]
        arrived_by = {steps[-1].link.column} if steps and steps[-1].to_many else set()
        barred = arrived_by | {name for own, name in self._barred if own == table}
        columns = {name: kind for name, kind in spec.columns.items() if name not in barred}
        if not widenings:
            for name in columns:
                if path or name not in self._database.labels:
                    yield from self._cell(Feature(path=path, column=name), table, f"{table}.{name}{route}")
            if layout.as_of and layout.as_of.path == path and layout.time_type == "date":
                yield from self._calendar(layout.as_of, f"{table}.{layout.as_of.column}{route}")
            return
        is_near = len(widenings) == 1 and layout.is_personal(widenings[0].start)
        is_near &= all(step.to_many for step in steps if step.link.is_loop)
        # Such as the weather at an airport: rows with times that are about a thing which the example refers to.
        is_series = len(widenings) == 1 and steps[-1].to_many and bool(spec.time) and not layout.is_personal(table)
        windows = (None, *self._windows(path)) if steps[-1].to_many and spec.time else (None,)
        if steps[-1].to_many:
            counts = [Feature(path=path, aggregate="count", window=window) for window in windows]
            yield from self._numbers(counts, f"{table} rows{route}")
        for name, kind in columns.items():
            subject, is_label = f"{table}.{name}{route}", table == layout.examples and name in self._database.labels
            own_windows = windows if (is_near or is_label or is_series) and not layout.is_time(table, name) else (None,)
            if kind == "text":
                yield from self._words(Feature(path=path, column=name, aggregate="words"), subject)
            # All of a district's examples get the same figures, and many such would only tell the districts apart.
            if layout.reads_peers(path) and not is_label and (len(widenings) > 1 or kind in ("category", "text")):
                continue
            if kind in ("category", "text"):
                share = Feature(path=path, column=name, aggregate="share")
                yield from self._shares(share, own_windows[:2], route, is_near=is_near)
            elif self._is_widely_filled(table, name):
                yield from self._of_numbers(Feature(path=path, column=name), own_windows, route, is_near=is_near)

    def _calendar(self, as_of: Feature, subject: str) -> Iterator[Column]:
        """The parts of the example's own time that come round often enough for each value to have been seen before."""
        times = self._aggregator.examples.times
        span = np.fmax.reduce(times, initial=-np.inf) - np.fmin.reduce(times, initial=np.inf)
        for part in (part for part, days in _CYCLES.items() if span >= _FEWEST_CYCLES * days):
            yield from self._numbers([as_of.model_copy(update={"calendar": part})], subject)

    def _of_numbers(
        self, cell: Feature, windows: Sequence[float | None], route: str, *, is_near: bool
    ) -> Iterator[Column]:
        """The aggregates of a column of numbers or times: over all rows, and over those of each kind."""
        layout, table, name = self._layout, self._layout.end_of(cell.path), str(cell.column)
        columns, aggregates = layout.tables[table].columns, self._aggregates(table, name, is_near=is_near)
        is_plain = columns[name] == "number" and not (table == layout.examples and name in self._database.labels)

        def features(aggregates: Sequence[Aggregate], **more: object) -> list[Feature]:
            return [cell.model_copy(update={"aggregate": one, **more}) for one in aggregates]

        whole = features(aggregates) + features(["excess"] if is_plain and table in layout.paths_up() else [])
        in_windows = [one for one in aggregates if one not in ("last", "count")]
        recent = [one for window in windows[1:] for one in features(in_windows, window=window)]
        yield from self._numbers(whole + recent, f"{table}.{name}{route}")
        if not (is_near and is_plain):
            return
        kinds = [one for one in columns if columns[one] in ("category", "text") and (table, one) not in self._barred]
        kinds = [one for one in kinds if not (table == layout.examples and one in self._database.labels)]
        wheres = self._measured(cell, kinds, _SAMPLE if "total" in aggregates else _ROWS_A_CODE)
        if not wheres and "total" in aggregates:  # such as what was paid in, and what was paid out
            codes = {kind: self._codes(table, kind, is_near=True, reads_peers=False) for kind in kinds}
            wheres = [(kind, code) for kind in kinds if 1 < len(codes[kind]) <= _FEW_KINDS for code in codes[kind]]
            wheres, aggregates = wheres[:_MOST_KINDS], ("mean", "total")
        for where in wheres:
            subject = f"{table}.{name} where {where[0]} = {where[1]!r}{route}"
            yield from self._numbers(features(aggregates, where=where), subject)

    def _words(self, feature: Feature, subject: str) -> Iterator[Column]:
        """Of a column of long texts. They are hashed, so no word goes into the schema. Texts that recur are codes."""
        table = self._database.tables[self._layout.end_of(feature.path)]
        texts = pa.chunked_array([table.cells[str(feature.column)].dictionary])
        has_room = self._word_buckets + _WORD_BUCKETS <= _MOST_WORD_BUCKETS
        if has_room and len(texts) >= _DIFFERENT_TEXTS * table.present:
            entry = {"name": f"{subject}: words", "type": "text", "role": self._role(feature), "feature": feature}
            column = by_words(Column.model_validate(entry), texts)
            if column.tokens == "words" and self._are_enough(self._people[self._aggregator.values(feature) != ""]):
                yield column.model_copy(update={"buckets": min(column.buckets, _WORD_BUCKETS)})

    def _shares(
        self, share: Feature, windows: Sequence[float | None], route: str, *, is_near: bool
    ) -> Iterator[Column]:
        """Of the common codes. If those leave most of a public list's rows out, all its codes are hashed as well."""
        layout, table, name = self._layout, self._layout.end_of(share.path), str(share.column)
        codes = self._codes(table, name, is_near=is_near, reads_peers=layout.reads_peers(share.path))
        texts, positions = self._database.tables[table].codes(name)
        counts = np.bincount(positions, minlength=len(texts)) * np.array(list(map(bool, texts)))
        coverage = counts[np.isin(list(map(fold, texts)), list(map(fold, codes)))].sum() / max(counts.sum(), 1)
        for code in codes if coverage >= _LEAST_COVERAGE or not names.is_id(name) else ():
            features = [share.model_copy(update={"code": code, "window": window}) for window in windows]
            yield from self._numbers(features, f"{table}.{name} = {code!r}{route}")
        target = layout.tables[table].links.get(name)
        if is_near and target and layout.tables[target].public and coverage < 0.5:
            count = min(_MOST_BUCKETS, 2 * max(self._database.tables[target].present, 1))
            entry = {"type": "number", "role": self._role(share), "spread": _USUAL_SHARE}
            for index in range(count):
                feature, subject = share.model_copy(update={"bucket": (index, count)}), f"{table}.{name} #{index}"
                yield Column.model_validate({"name": f"{subject}{route}: share", **entry, "feature": feature})

    def _aggregates(self, table: str, name: str, *, is_near: bool) -> tuple[Aggregate, ...]:
        spec = self._layout.tables[table]
        if name == spec.time:
            return ("greatest", "least") if is_near else ("greatest",)
        total: tuple[Aggregate, ...] = ("total",) if spec.columns[name] == "number" and names.adds_up(name) else ()
        last: tuple[Aggregate, ...] = ("last",) if spec.time and not self._layout.is_time(table, name) else ()
        if not is_near:
            return ("mean", *total, *(last if not self._layout.is_personal(table) else ()))
        if self._layout.is_time(table, name):
            return ("greatest", "count")
        return ("mean", *last) if spec.columns[name] == "boolean" else ("mean", "least", "greatest", *last, *total)

    def _windows(self, path: LinkPath) -> list[float]:
        time = self._layout.tables[self._layout.end_of(path)].time
        counts = self._aggregator.values(Feature(path=path, aggregate="count"))
        spans = self._aggregator.values(Feature(path=path, column=time, aggregate="least"))[counts > 0]
        if not are_many(self._people[counts > 0]) or np.quantile(counts[counts > 0], _BUSY) < _FEWEST_ROWS:
            return []
        wanted = [share * float(np.median(spans)) for share in _WINDOW_SHARES if np.median(spans) > 0]
        if self._layout.time_type == "date":
            return list(dict.fromkeys(min(_DAYS, key=lambda days: abs(math.log(days / one))) for one in wanted))
        return [rounded(one, 1) for one in wanted]

    def _are_enough(self, people: np.ndarray) -> bool:
        """For a number to be read. At a tiny site any are, since its scales give only an order of magnitude."""
        return are_many(people) or (len(people) > 0 and not are_many(self._people))

    def _measured(self, feature: Feature, kinds: Collection[str], most: int) -> list[tuple[str, str]]:
        """If one of these columns says what a number measures, as a test's code does, its common codes."""
        name = self._layout.end_of(feature.path)
        table = self._database.tables[name]
        values = table.numbers(str(feature.column))
        rows = np.flatnonzero(~np.isnan(values))
        rows, best = rows[evenly(len(rows), _SAMPLE)], (_EXPLAINED, "")
        for kind in kinds:
            best = max(best, (_explained(values[rows], table.codes(kind)[1][rows], most), kind))
        return (
            [(best[1], code) for code in self._codes(name, best[1], is_near=True, reads_peers=False)] if best[1] else []
        )

    def _is_widely_filled(self, table: str, name: str) -> bool:
        filled = ~np.isnan(self._database.tables[table].numbers(name))
        return self._are_enough(self._holders(table)[filled]) or not self._layout.is_personal(table)

    def _common_codes(self, table: str, name: str, *, is_near: bool, reads_peers: bool) -> list[str]:
        """The codes that most people have. Each must be had by 20, or else name several rows of a table of things."""
        texts, positions = self._database.tables[table].codes(name)
        spellings: dict[str, str] = {}
        for at in np.argsort(-np.bincount(positions, minlength=len(texts)), kind="stable"):
            spellings.setdefault(fold(texts[at]), " ".join(texts[at].split()))
        places = {folded: place for place, folded in enumerate(spellings)}
        groups = np.array([places[fold(text)] if text else -1 for text in texts])[positions]
        counts = count_people(groups, self._holders(table), len(places))
        fewest = FEWEST_PEOPLE if self._layout.is_personal(table) or reads_peers else 2
        if self._layout.tables[table].public or (table, name) in self._public:
            fewest = 1
        most = int(np.clip(len(np.unique(self._people)) // _PEOPLE_A_CODE, _FEWEST_CODES, _MOST_CODES))
        ranked = sorted(zip(-counts, spellings.values(), strict=True))
        return [text for count, text in ranked if -count >= fewest][: most if is_near else _FEWEST_CODES]

    def _numbers(self, features: list[Feature], subject: str) -> Iterator[Column]:
        """Those of one column's features that differ from each other, and that enough people have a value for."""
        kept: list[np.ndarray] = []
        for feature in features:
            values = self._aggregator.values(feature)
            known = np.isfinite(values)
            is_held = (
                are_many(self._people[values > 0])
                if feature.aggregate == "share"
                else self._are_enough(self._people[known])
            )
            if not (is_held and self._is_new(values)) or any(_are_alike(values, other) for other in kept):
                continue
            if self._layout.time_type == "date" and self._tells_the_time(values):
                if not detail_of(self._layout, feature):
                    self.skipped[subject] = "it only tells the examples' time, so all later ones would lie beyond it"
                continue
            scale: Mapping[str, object]
            if feature.aggregate == "share":  # a rare code's spread is tiny, and would turn each holder into an outlier
                scale = {"spread": rounded(float(np.sqrt(np.mean(values[values > 0] ** 2))), 1)}
            else:
                scale = number_scale(values[known], self._people[known])
            is_flagged = not kept and not known.all() and self._is_new(known)
            name = f"{subject}: {detail}" if (detail := detail_of(self._layout, feature)) else subject
            entry = {"name": name, "type": "number", "role": self._role(feature), "missing_flag": is_flagged}
            kept.append(values)
            yield Column.model_validate({**entry, **scale, "feature": feature})

    def _cell(self, feature: Feature, table: str, subject: str) -> Iterator[Column]:
        name, layout = str(feature.column), self._layout
        kind = layout.tables[table].columns[name]
        entry: dict[str, object] = {"name": subject, "role": self._role(feature)}
        if kind == "number" or layout.is_time(table, name):
            yield from self._numbers([feature], subject)
            return
        values = self._aggregator.values(feature)
        if kind in ("boolean", "date"):
            if self._are_enough(self._people[~np.isnan(values)]) and self._is_new(values):
                scale = scale_of(values, self._people).model_dump() if kind == "date" else {}
                entry |= {"type": kind, "feature": feature, "missing_flag": bool(np.isnan(values).any())}
                yield Column.model_validate(entry | scale)
            return
        cells = cells_of(values.tolist())
        # An id, such as a ward's, means something else at each site.
        is_public = any(name == link.column and layout.tables[link.target].public for link in layout.links_of(table))
        is_id = names.is_local_id(name) and not (is_public or (table, name) in self._public)
        if is_id or not self._is_new(np.unique(values, return_inverse=True)[1]):
            return
        if kind == "text":
            if layout.is_personal(table) or layout.tables[table].public:
                yield by_words(Column.model_validate({**entry, "type": "text", "feature": feature}), cells)
            return
        spellings = [text for text in commonest_spellings(cells) if text]
        allowed = set(map(fold, self._codes(table, name, is_near=True, reads_peers=False)))
        codes = [text for text in spellings if fold(text) in allowed]
        if (table, name) not in self._public:
            codes = widely_held(codes, cells, self._people)
        if codes:
            entry |= {"type": "category", "values": sorted(codes), "missing_flag": bool((values == "").any())}
            yield Column.model_validate({**entry, "feature": feature})

    def _tells_the_time(self, values: np.ndarray) -> bool:
        """As a running number does. A model would treat every later example like the last that it was trained on."""
        some = evenly(len(values), _FEW)
        values, times = values[some], self._aggregator.examples.times[some]
        return bool(np.isfinite(values).mean() > _ALIKE and abs(rank_correlation(values, times)) > _AS_THE_TIME)

    def _is_new(self, values: np.ndarray) -> bool:
        """Whether these values vary, and no earlier feature has the same."""
        values = np.nan_to_num(values.astype(float), nan=-np.finfo(float).max)
        digest, is_new = hashlib.blake2b(values.tobytes()).digest(), bool(len(values) and values.min() < values.max())
        is_new &= digest not in self._seen
        self._seen.add(digest)
        return is_new

    def _role(self, feature: Feature) -> str:
        is_own = self._layout.reads_only_own(feature) and not names.tells_of_others(feature.column or "")
        return "own" if is_own else "relational"


def people_of(database: Database, table: str) -> np.ndarray:
    """For counting people: each row's person, by its first link to one. In a table of things, each row counts."""
    layout, rows = database.layout, np.arange(len(database.tables[table]))
    path = layout.person if table == layout.examples else layout.paths_up(table).get(layout.end_of(layout.person))
    return database.follow(rows, path or ()) + 1


def _explained(values: np.ndarray, codes: np.ndarray, most: int) -> float:
    """Return the share of the variance of the values' ranks that lies between their codes, beyond chance.

    Each code keeps `most` rows, or one routine test would hide that the others measure something else.
    """
    kept = np.flatnonzero(ranks_within(codes) < most)
    ranks = rankdata(values[kept]) - (len(kept) + 1) / 2
    _, groups, sizes = np.unique(codes[kept], return_inverse=True, return_counts=True)
    if len(np.unique(np.stack([groups, ranks]), axis=1).T) <= 2 * len(sizes):  # the code is only the number's name
        return 0.0
    return float((np.bincount(groups, ranks) ** 2 / sizes).sum() / (ranks**2).sum() - len(sizes) / len(kept))


def _are_alike(first: np.ndarray, second: np.ndarray) -> bool:
    both = np.isfinite(first) & np.isfinite(second)
    if both.sum() < _ALIKE * np.isfinite(first).sum():
        return False
    ranks = [np.unique(values[both], return_inverse=True)[1] for values in (first, second)]
    return not ranks[0].any() or bool(ranks[1].any() and abs(np.corrcoef(np.array(ranks, float))[0, 1]) > _ALIKE)
