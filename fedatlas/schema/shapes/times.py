"""Times that are spread over several columns, such as a date and a clock."""

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedatlas.errors import DataError
from fedatlas.io.cells import Cells, blank, cells_of, distinct, matches
from fedatlas.io.dates import LAST_YEAR, full_year, parse_dates
from fedatlas.io.faults import listed, quoted
from fedatlas.io.numbers import filled, parse_numbers
from fedatlas.io.spelling import words
from fedatlas.io.table import RawTable
from fedatlas.schema import names
from fedatlas.schema.mapping import FileMapping, TimePart
from fedatlas.schema.shapes.base import Hints, Parser, Shape

_SAMPLE, _FEW = 1_000, 100
_MIDNIGHT = r"[ T]0?0:00(:00(\.0+)?)?Z?$"
#: A spreadsheet or pandas puts its own first day before a clock that has no date.
_NO_DAY = r"^(1899-12-3[01]|1900-01-0[01]|1970-01-01|0 days)[ T]"
_CLOCK = r"(?i)^([01]?\d|2[0-4])[:.h][0-5]\d([:.][0-5]\d([.,]\d+)?)? ?([ap]\.?m\.?)? ?([a-z]{1,5}|[+-][\d:]+)?$"
#: By part: the words of its column's name, and the form of its cells. The first that fits is taken.
_TIME_WORD = "time|zeit|uhrzeit|heure|hora|tijd|clock|tm|hms|hhmm|hhmmss|时间"
_NAMED_PARTS: dict[TimePart, tuple[str, str]] = {
    "year": ("year|yr|yyyy|yy|jahr|année|año|年", r"^((19|2[0-2])\d\d|\d\d)$"),
    "month": ("month|mon|mm|monat|mois|mes|月", r"^(0?[1-9]|1[0-2]|\pL{3,10})$"),
    "day": ("day|dd|dom|tag|jour|día|日", r"^(0?[1-9]|[12]\d|3[01])$"),
    "hour": ("hour|hr|hh|stunde|时", r"^([01]?\d|2[0-3])$"),
    "minute": ("minute|min|分", r"^[0-5]?\d$"),
    "second": ("second|sec|ss|sekunde|秒", r"^[0-5]?\d(\.\d+)?$"),
    "zone": ("zone|timezone|tz|zeitzone", r"^([A-Z]{1,5}|[A-Z]\w+/[\w/]+|(UTC|GMT)?[+-]\d\d:?\d\d)$"),
    "hhmm": (_TIME_WORD, r"^((([01]?\d|2[0-3])[0-5])?\d|[0-5]\d)$"),
    "hhmmss": (_TIME_WORD, r"^(([01]?\d|2[0-3])[0-5]\d[0-5]\d|[0-5]?\d[0-5]\d|[0-5]?\d)$"),
    "fraction": (_TIME_WORD, r"^0([.,]\d+)?$"),
}
_PART_WORD = "|".join([*(word for word, _ in _NAMED_PARTS.values()), "date|datum|fecha|dt|日期|of|at|on|the|local"])
#: Names such as `transaction_time` say no more than `time` does.
_ANY_EVENT = re.compile(r"(tx|txn|trx|trans|transaction|event|payment|book(ing|ed)?|buchungs?)?")
_DURATION = re.compile(r"durat|elapsed|length|wait|spent|dauer|delay|response", re.IGNORECASE)
CLOCKS: tuple[TimePart, ...] = ("clock", "hhmm", "hhmmss", "fraction", "hour")

Parts = dict[TimePart, str]


class TimeParts(Shape):
    """The parts become one column, under the name of the day's."""

    key = "time_parts"

    def find(self, parser: Parser, hints: Hints) -> dict[str, Any]:
        table, stated = parser.table, hints.times(parser.table)
        named = {column for columns in stated for column in columns}
        if not (named or hints.table):
            return {}
        free = [name for name in hints.free_columns(parser) if hints.type_of(name) in (None, "date")]
        roles = {name: role for name in table.columns if name in {*free, *named} and (role := time_part(parser, name))}
        found = [stated_parts(parser, columns) for columns in stated if len(columns) > 1]
        days = [name for name, role in roles.items() if role in ("date", "day") and not names.is_birth(name)]
        for day in sorted(days, key=lambda name: name not in named):
            spare = {name: role for name, role in roles.items() if all(name not in one.values() for one in found)}
            is_main = day in named or (len(days) == 1 and bool(hints.table or named & spare.keys()))
            parts = _parts_beside(day, spare, is_main=is_main) if day in spare else {}
            is_named = bool(named & {*parts.values()})
            if is_named and not parts.keys() & CLOCKS:
                _refuse_a_doubtful_clock(table, parts, spare, hints)
            found += [parts] if len(parts) > 1 and (is_named or hints.table) else []
        return {self.key: {day_of(parts): parts for parts in found}}

    def undo(self, table: RawTable, mapping: FileMapping) -> RawTable:
        for name, parts in mapping.time_parts.items():
            own = {role: table.require(column) for role, column in parts.items()}
            whole = _joined(
                {role: table.columns[column] for role, column in own.items()}, mapping.last_year or LAST_YEAR
            )
            name, note = table.require(name), f"Read {listed(own.values())} as one time."
            table = table.changed({name: whole}, note=note).merging(own.values(), name)
        return table


def day_of(parts: Parts) -> str:
    """The column whose name the whole time gets."""
    return parts.get("date") or parts.get("step") or parts["day"]


def time_part(parser: Parser, name: str) -> TimePart | None:
    """What part of a time the column could be, by its name and its cells."""
    cells, own = _without(filled(parser.table.stored[name], _SAMPLE), r"\.0$"), set(words(name))
    if not len(cells) or _DURATION.search(name):
        return None
    clocks = _without(cells, _NO_DAY)
    if matches(clocks, _CLOCK).mean() > 0.9 and (matches(clocks, ":").any() or own & {*_TIME_WORD.split("|")}):
        return "clock"
    for role, (named, form) in _NAMED_PARTS.items():
        # Small numbers under the name `time` are likelier a duration than the first minutes of a day.
        is_long = matches(cells, {"hhmm": r"\d{3}", "hhmmss": r"\d{5}"}.get(role, "")).any()
        if own & {*named.split("|")} and not own & {"week", "weekday"} and is_long and matches(cells, form).all():
            return role
    if own & {"day", "tag"} and matches(cells, r"^\d{1,4}$").all():
        return "day"
    days = _without(cells[:_FEW], _MIDNIGHT)
    if matches(days, r"^[^:]*\d[^:]*$").mean() <= 0.9 or matches(days, r"^\d{9}").any():
        return None
    is_named = names.is_time(name) or bool(own & {"day", "datum", "tag"})
    could_be_numbers = matches(days, r"^\d+([.,]\d+)?$").all()
    return "date" if (is_named or not could_be_numbers) and parse_dates(days, None).bad.mean() < 0.1 else None


def _event(name: str) -> str:
    """`admit` for both `admit_date` and `admittime`."""
    rest = "".join(word for word in words(name) if not re.fullmatch(_PART_WORD, word))
    return re.sub(r"^(date|time)|(date|time|datum|zeit|tag|日期|时间)$", "", rest)


def _parts_beside(day: str, roles: Mapping[str, TimePart], *, is_main: bool) -> Parts:
    """The columns named like the day's. For a table's main time, those with no event in their names count too."""
    parts: Parts = {roles[day]: day}
    wanted = [CLOCKS, ("minute",), ("second",), ("zone",), *([("year",), ("month",)] if roles[day] == "day" else [])]
    for kinds in wanted:
        fitting = [name for kind in kinds for name, role in roles.items() if role == kind]
        alike = [name for name in fitting if _event(name) == _event(day)]
        plain = [name for name in fitting if is_main and _ANY_EVENT.fullmatch(_event(name))]
        parts |= {roles[name]: name for name in (alike or plain)[:1]}
    if "hour" not in parts:
        parts = {role: name for role, name in parts.items() if role not in ("minute", "second")}
    if "day" in parts and not {"year", "month"} <= parts.keys():  # it counts days, unless it is the day of a month
        is_count = not {"year", "month"} & parts.keys() and "date" not in roles.values()
        parts = {"step" if role == "day" else role: name for role, name in parts.items()} if is_count else {}
    return parts if parts.keys() & CLOCKS else {role: name for role, name in parts.items() if role != "zone"}


def stated_parts(parser: Parser, columns: Sequence[str]) -> Parts:
    """A column whose name says nothing is taken by its place: the day or the year comes first."""
    table, parts = parser.table, {role: name for name in columns if (role := time_part(parser, name))}
    for name in [name for name in columns if name not in parts.values()]:
        cells, has_day = filled(table.stored[name], _SAMPLE), parts.keys() & {"date", "day", "step"}
        order = (
            ["hour", "minute", "second", "hhmm", "hhmmss", "fraction", "zone"] if has_day else ["year", "month", "day"]
        )
        fitting = (role for role, (_, form) in _NAMED_PARTS.items() if role in order and matches(cells, form).all())
        is_date = not has_day and not parse_dates(cells, None).bad.any()
        parts["date" if is_date else next((role for role in fitting if role not in parts), "step")] = name
    if "day" in parts and not parts.keys() & {"year", "month"}:
        parts["step"] = parts.pop("day")
    days = parts.keys() & {"date", "step", "year", "month", "day"}
    is_whole = days in ({"date"}, {"step"}, {"year", "month", "day"}) and len(parts.keys() & CLOCKS) < 2
    if len(parts) < len(columns) or not is_whole:
        raise DataError(
            f"{table.path}: {listed(columns)} do not make one time. Name a date, a count of days, or a year, month and "
            "day; then a clock, or an hour and minute; and maybe a zone."
        )
    return parts


def _refuse_a_doubtful_clock(table: RawTable, parts: Parts, roles: Mapping[str, TimePart], hints: Hints) -> None:
    days = [name for name, role in roles.items() if role == "date"]
    for clock in (name for name, role in roles.items() if role == "clock" and _event(name) not in map(_event, days)):
        prefix, columns = f"{hints.table}." if hints.table else "", [*parts.values(), clock]
        both = " ".join(f"--edge-time {shlex.quote(name)}" for name in columns)
        both = f"--time {shlex.quote(prefix + '+'.join(columns))}" if hints.table else both
        raise DataError(
            f"{table.path}: {quoted(columns[0])} has no time of day, and {quoted(clock)} could be it. If so, give "
            f"{both}. If not, give --ignore {shlex.quote(prefix + clock)}."
        )


def _joined(parts: Mapping[TimePart, Cells], last_year: int) -> Cells:
    def padded(role: TimePart, width: int = 2) -> Cells | str:
        return pc.utf8_lpad(_without(parts[role], r"\.0$"), width, "0") if role in parts else "00"

    clock = _without(parts["clock"], _NO_DAY) if "clock" in parts else None
    if clock is not None:
        clock = pc.replace_substring_regex(clock, r"^(\d\d?)[.h](\d\d)", r"\1:\2")
        clock = pc.replace_substring_regex(clock, r"^(\d\d?:\d\d)\.(\d\d)\b", r"\1:\2")
    elif "hour" in parts:
        clock = pc.binary_join_element_wise(padded("hour"), padded("minute"), padded("second"), ":")
    elif "hhmm" in parts:
        clock = pc.replace_substring_regex(padded("hhmm", 4), r"^(\d\d)(\d\d)$", r"\1:\2")
    elif "hhmmss" in parts:
        clock = pc.replace_substring_regex(padded("hhmmss", 6), r"^(\d\d)(\d\d)(\d\d)$", r"\1:\2:\3")
    elif "fraction" in parts:
        seconds = np.round(parse_numbers(pc.replace_substring(parts["fraction"], ",", "."), ".").values * 86_400)
        times = pa.array(np.nan_to_num(seconds).clip(0, 86_399).astype(np.int32), pa.time32("s")).cast(pa.string())
        clock = pc.if_else(np.isnan(seconds), parts["fraction"], times)
    if "step" in parts:
        share = parse_dates(pc.binary_join_element_wise("1970-01-01", clock, " "), None).values
        steps = parse_numbers(parts["step"], ".").values + share
        unread = pc.binary_join_element_wise(parts["step"], clock, " ")
        return pc.if_else(np.isnan(steps), unread, pa.array(steps).cast(pa.string()))
    if "date" in parts:
        day = _without(parts["date"], _MIDNIGHT)
    else:
        texts, places = distinct(_without(parts["year"], r"\.0$"))
        years = cells_of([str(full_year(text, last_year)) if text.isdecimal() else text for text in texts]).take(places)
        day = pc.binary_join_element_wise(years, padded("month"), padded("day"), "-")
    rest = [one for one in (clock, parts.get("zone")) if one is not None]
    whole = pc.utf8_rtrim(pc.binary_join_element_wise(day, *rest, " "), " ")
    return pc.if_else(blank(parts.get("date", parts.get("day"))), "", whole)


def _without(cells: Cells, pattern: str) -> Cells:
    return pc.replace_substring_regex(cells, pattern, "")


def refuse_a_change_of_clocks(parser: Parser, hints: Hints) -> None:
    """Times that are in order, but for a step back on an autumn Sunday's night, are on the clock of some zone."""
    table = parser.table
    times = [columns[0] for columns in hints.times(table)]
    times += [name for name in table.columns if hints.table and names.is_time(name)]
    for name in dict.fromkeys(times) if hints.asked.time_zone == "UTC" else ():
        some = parser.try_dates(table.sample(name, _SAMPLE), name)
        if (
            some.bad.any()
            or np.any(some.in_utc)
            or not np.nansum(some.values % 1)
            or (np.diff(some.values) < 0).sum() > 5
        ):
            continue
        days = parser.try_dates(table.stored[name], name).values
        back = np.flatnonzero(np.diff(days) < 0)
        months = days[back].astype("datetime64[D]").astype("datetime64[M]").astype(int) % 12 + 1
        is_sunday_night = ((days[back] + 3) % 7 > 6) & (days[back] % 1 < 4 / 24) & np.isin(months, (4, 10, 11))
        if len(back) and is_sunday_night.all() and (days[back] - days[back + 1] < 1 / 24).all():
            raise DataError(
                f"{table.path}, {table.place(back + 1)}, column {quoted(name)}: the clocks go back here. Name their "
                "zone, as in --time-zone Europe/Berlin. If they never change, give --time-zone Etc/UTC."
            )
