"""Comparing new files with those that a model was trained on.

Damage is what a faulty export shows and real data hardly ever does. It stops the scoring. A shift may be real, and is
a warning. The limits are wide, and a change in a share must also be too large for luck.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedatlas.datasets.preprocessor import Preprocessor
from fedatlas.datasets.tables import SiteTables
from fedatlas.features.phrases import duration, number, own_name, percent
from fedatlas.features.profile import (
    ColumnProfile,
    IdProfile,
    Profile,
    TableProfile,
    TimeProfile,
    columns_read,
    week_of,
)
from fedatlas.features.transactions.log import layout_of
from fedatlas.inference.memory import AlertRate
from fedatlas.io.cells import distinct
from fedatlas.io.faults import counted, listed, quoted
from fedatlas.io.spelling import fold
from fedatlas.schema.definition import Schema

_SCALE_TIMES = 2.5
_RATE_TIMES = 3.0
#: The change in a share of blanks, unknown codes or links that is worth a word.
_WIDE_CHANGE = 0.25
#: With fewer values or examples, quartiles and means are mostly luck.
FEWEST_VALUES = 30
#: A change in a share must also be this many standard errors.
_ERRORS = 4.0

#: By table and column: the codes that the model does not know, the commonest first.
Codes = Mapping[tuple[str, str], Sequence[str]]


class Drift(NamedTuple):
    text: str
    is_damage: bool = False


def unknown_codes(schema: Schema, tables: SiteTables) -> dict[tuple[str, str], list[str]]:
    found = {}
    for table, columns in columns_read(schema).items():
        for column in columns if (parser := tables.parsers.get(table)) else ():
            if parser and column.type == "category" and (source := parser.source_of(column)):
                (texts, positions), known = distinct(parser.cells(source, column.name)), set(map(fold, column.values))
                commonest = (texts[at] for at in np.argsort(-np.bincount(positions), kind="stable"))
                found[table, column.name] = [text for text in commonest if text and fold(text) not in known]
    return found


@dataclass(frozen=True)
class ExportCheck:
    preprocessor: Preprocessor
    then: Profile
    now: Profile
    codes: Codes

    def findings(self) -> Iterator[Drift]:
        for title, then in self.then.tables.items():
            if now := self.now.tables.get(title):
                yield from self._size(title, then, now)
                yield from self._times(title, then, now)
                for name in (name for name in then.ids if name in now.ids):
                    yield from self._ids(title, then, now, name)
                for name in (name for name in then.columns if name in now.columns):
                    yield from self._column(title, then, now, name)
        yield from self._labels()

    def _size(self, title: str, then: TableProfile, now: TableProfile) -> Iterator[Drift]:
        """A table may be small because the examples are few, or stay as it was while they grow."""
        schema, growth = self.preprocessor.agreed, self.now.examples / max(self.then.examples, 1)
        short = None if schema.database else self._shorter(title, then.time, now.time)
        left = now.rows / max(then.rows * min(growth, 1), 1)
        is_telling = self.now.examples >= FEWEST_VALUES and then.rows * min(growth, 1) >= FEWEST_VALUES
        sizes = (
            f"it has {counted(now.rows, 'row')} for {self.now.examples:,} examples, and had {then.rows:,} for "
            f"{self.then.examples:,} in training"
        )
        if is_telling and left < (0.05 if short else 0.2):
            yield Drift(f"The {title} is {'nearly ' if now.rows else ''}empty: {sizes}.", is_damage=True)
        elif short:
            yield short
        elif is_telling and left < 0.5:
            yield Drift(f"The {title} is thinner: {sizes}. Check that it is whole.")

    def _shorter(self, title: str, then: TimeProfile | None, now: TimeProfile | None) -> Drift | None:
        is_log = self.preprocessor.agreed.predict == "edges"
        if not (then and now and (is_log or self.now.examples >= FEWEST_VALUES)):
            return None
        trained, reach = then.last - then.first, layout_of(self.preprocessor).horizon.reach if is_log else math.inf
        if now.last - now.first >= min(trained, reach) / 2:
            return None
        basis = "looks back" if reach < trained else "was trained on"
        return Drift(
            f"The history is shorter: the {title} spans {self._length(now.last - now.first)}, and the model {basis} "
            f"{self._length(min(trained, reach))}. Export as long a history, and not only what is new."
        )

    def _times(self, title: str, trained: TableProfile, table: TableProfile) -> Iterator[Drift]:
        then, now, week = trained.time, table.time, week_of(self.preprocessor.agreed)
        if then and then.pause is not None and table.rows >= FEWEST_VALUES and not now:
            yield Drift(f"The times of the {title} are all blank.", is_damage=True)
        if not (then and now) or then.at_midnight is None or then.pause is None or then.strays is None:
            return
        cut = now.at_midnight or 0.0
        if cut > min(2 * then.at_midnight + 0.03, then.at_midnight + 0.5, 0.999) and _is_beyond_luck(
            then.at_midnight, trained.rows, cut, table.rows
        ):
            yield Drift(
                f"The times of the {title} have been cut to dates: {percent(cut)} of them have no time of day, against "
                f"{percent(then.at_midnight)} in training.",
                is_damage=True,
            )
        # The rows of a few people have gaps that those of a whole site do not.
        if 4 * table.rows < trained.rows * min(1, (now.last - now.first + week) / (then.last - then.first + week)):
            return
        longest, (start, end) = max(week, 1.5 * then.pause, 1.5 * (then.hole[1] - then.hole[0])), now.hole
        if (strays := now.strays or 0) > then.strays and strays / table.rows > 2 * then.strays / trained.rows:
            yield Drift(
                f"The {title} has {counted(strays, 'row')} dated far from the others, as on {self._day(now.stray)}. "
                f"Check the year of {'that row' if strays == 1 else 'those rows'}.",
                is_damage=True,
            )
        elif end - start > longest:
            yield Drift(
                f"The {title} has a hole of {self._length(end - start)}: almost no rows lie between "
                f"{self._day(start)} and {self._day(end)}. Rows are missing, or some have the wrong year.",
                is_damage=end - start >= 2 * week,  # a shorter one may be a holiday
            )
        elif later := self._goes_on_without(title, then, now, 2 * longest):
            yield Drift(
                f"The {title} ends early: its last rows are of {self._day(now.last)}, and those of the {later} of "
                f"{self._day(self._last(self.now, later))}. In training the two ended closer together.",
                is_damage=True,
            )

    def _goes_on_without(self, title: str, then: TimeProfile, now: TimeProfile, longest: float) -> str | None:
        """Find another table that has rows from day to day, and now ends much further after this one than it did."""
        if self.now.tables[title].rows * longest < FEWEST_VALUES * (now.last - now.first):
            return None
        for other, table in self.now.tables.items():
            before = self.then.tables.get(other)
            if not (before and before.time and table.time) or (table.time.pause or 0) > longest / 2:
                continue
            # A table that had stopped before, or examples that lie ahead, show nothing.
            lag = before.time.last - then.last
            if lag < longest and table.time.first < now.last < table.time.last - max(lag, 0) - longest:
                return other
        return None

    def _ids(self, title: str, trained: TableProfile, table: TableProfile, name: str) -> Iterator[Drift]:
        then, now = trained.ids[name], table.ids[name]
        shown = f"{quoted(self._id_column(table.source, name))} of the {title}"
        if _has_lost_zeros(then, now):
            yield Drift(
                f"Ids in {shown} have lost their leading zeros, as when a spreadsheet reads them as numbers. Export "
                "them as text.",
                is_damage=True,
            )
        elif then.found and now.found is not None and now.found < then.found - min(_WIDE_CHANGE, then.found / 2):
            # Rows of people who are not among the examples may lead nowhere, as long as the examples keep theirs.
            had, has = then.found * trained.rows / self.then.examples, now.found * table.rows / self.now.examples
            if has < 0.75 * had and _is_beyond_luck(then.found, trained.rows, now.found, table.rows):
                yield Drift(
                    f"The link {shown} is broken: it leads to a row in {percent(now.found)} of its rows, against "
                    f"{percent(then.found)} in training. Check that the other table is whole, with the same ids.",
                    is_damage=True,
                )

    def _column(self, title: str, trained: TableProfile, table: TableProfile, name: str) -> Iterator[Drift]:
        schema, mapping, source = self.preprocessor.agreed, self.preprocessor.mapping, table.source
        own = own_name(name, mapping.tables.get(source), self.preprocessor)
        shown = quoted(f"{source}.{own}" if schema.database else own)
        shown = f"{shown} of the {title}" if schema.is_typed and "." not in name else shown
        then, now, codes = trained.columns[name], table.columns[name], self.codes.get((source, name), ())
        layout = schema.database
        if (
            layout
            and name != (spec := layout.tables[source]).time
            and (name in spec.dated_by or layout.is_time(source, name))
        ):
            now = now.model_copy(update={"blank": 0.0})  # it is filled in later, so new rows may well lack it
        known = next(column.values for column in columns_read(schema)[source] if column.name == name) if codes else ()
        return column_drift(shown, then, now, codes, known)

    def _labels(self) -> Iterator[Drift]:
        then, now, schema = self.then.labelled, self.now.labelled, self.preprocessor.agreed
        if not then or now is None or now >= then / 10 or self.now.examples < FEWEST_VALUES:
            return
        delay = schema.edges.time.label_delay if schema.edges.time else schema.database and schema.database.label_delay
        spans = [table.time.last - table.time.first for table in self.now.tables.values() if table.time]
        if max(spans, default=math.inf) > (delay or 0) and _is_beyond_luck(
            then, self.then.examples, now, self.now.examples
        ):
            yield Drift(
                f"The label column is blank in {percent(1 - now)} of its rows, against {percent(1 - then)} in "
                "training. The model reads earlier labels, so export those that are known.",
                is_damage=True,
            )

    def _id_column(self, source: str, name: str) -> str:
        """A graph's key and links have other names in the site's files."""
        file = None if self.preprocessor.mapping.database else getattr(self.preprocessor.mapping, source)
        return "+".join(getattr(file, name)) if file and not file.tables else name

    def _length(self, length: float) -> str:
        return duration(round(length) if length > 7 else length, dated=self.preprocessor.agreed.edges.clock.is_dated)

    def _day(self, time: float) -> str:
        return self.preprocessor.agreed.edges.clock.day(time)

    @staticmethod
    def _last(profile: Profile, title: str) -> float:
        time = profile.tables[title].time
        return time.last if time else math.nan


def column_drift(
    name: str, then: ColumnProfile, now: ColumnProfile, codes: Sequence[str] = (), known: Sequence[str] = ()
) -> Iterator[Drift]:
    """`codes` are the column's unknown codes, and `known` those of the model."""
    if min(then.sized, now.sized) >= FEWEST_VALUES:
        moves = np.log(now.quartiles) - np.log(then.quartiles)
        if max(moves.min(), -moves.max()) > math.log(_SCALE_TIMES):
            yield Drift(
                f"The scale of {name} has changed: its median size is {number(now.quartiles[1])}, and was "
                f"{number(then.quartiles[1])} in training. Check its unit, such as cents, and its decimal mark."
            )
    more = now.unknown > then.unknown + min(then.unknown, _WIDE_CHANGE) + 0.01
    if more and _is_beyond_luck(then.unknown, then.rows, now.unknown, now.rows):
        padded = {code.lstrip("0") for code in known if code.startswith("0") and code.isdigit()}
        if stripped := [code for code in codes if code in padded]:
            text = f"Codes in {name} have lost their leading zeros: {listed(stripped, 5)}. Export them as text."
            yield Drift(text, is_damage=True)
        else:
            count, examples = counted(len(codes), "unknown code") if codes else "unknown codes", listed(codes, 5)
            yield Drift(
                f"{name} has {count} in {percent(now.unknown)} of its rows, against {percent(then.unknown)} in "
                f"training{f': {examples}' if codes else ''}. They count as 'other'. If they are new names for known "
                "values, translate them under `codes` in mapping.yaml."
            )
    if now.blank > then.blank + _WIDE_CHANGE and _is_beyond_luck(then.blank, then.rows, now.blank, now.rows):
        text = f"{name} is blank in {percent(now.blank)} of its rows, against {percent(then.blank)} in training."
        yield Drift(text, is_damage=now.blank > 0.99 and now.rows >= FEWEST_VALUES)


def rate_drift(usual: AlertRate, alerts: int, rows: int) -> Iterator[str]:
    if not rows:
        return
    then, now = usual.alerts / usual.rows, alerts / rows
    if max(then, now) > _RATE_TIMES * min(then, now) and _is_beyond_luck(then, usual.rows, now, rows):
        yield (
            f"The alert rate is far from the usual: {alerts:,} of {rows:,} ({percent(now)}), where the files of "
            f"training gave {percent(then)}. Check the export. If it is right, train again on recent data."
        )


def _has_lost_zeros(then: IdProfile, now: IdProfile) -> bool:
    """Ids that count upwards lose their zeros too, but keep their length. A loss in some rows only makes twins."""
    if not (then.zeros and now.ids):
        return False
    lost = then.zeros - now.zeros
    is_shorter = then.length - now.length > lost / 2 > 0
    if is_shorter and lost > max(then.zeros / 4, 3 * math.sqrt(then.zeros / now.ids)):
        return True
    return now.twins > 2 * then.twins + 0.01 and _is_beyond_luck(then.twins, then.ids, now.twins, now.ids)


def _is_beyond_luck(first: float, first_rows: int, second: float, second_rows: int) -> bool:
    """Whether two shares differ by more than chance. Their arcsines have a known spread, even near 0."""
    gap = 2 * abs(math.asin(math.sqrt(first)) - math.asin(math.sqrt(second)))
    return gap > _ERRORS * math.sqrt(1 / first_rows + 1 / second_rows)
