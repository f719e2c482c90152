"""Dates and times as people and spreadsheets write them, as days from 1970."""

import re
from contextlib import suppress
from datetime import date
from typing import get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedatlas.io.cells import Cells, as_numpy, blank, distinct, is_dated, matches, replaced, rewrite_non_ascii, text_of
from fedatlas.io.numbers import Parsed, missing_cells
from fedatlas.io.spelling import plain_digits
from fedatlas.io.zones import DAY, instants, offsets_named, zone_named
from fedatlas.settings.formats import DateOrder

ORDERS: tuple[DateOrder, ...] = get_args(DateOrder)
#: A year of two digits is one of the hundred that end with this.
LAST_YEAR = 2049

_EPOCH = date(1970, 1, 1).toordinal()
_SPREADSHEET_EPOCH = date(1899, 12, 30).toordinal() - _EPOCH
_MONTHS = (
    "january januar janvier enero",
    "february februar février febrero",
    "march märz mrz mars marzo",
    "april avril abril",
    "may mai mayo",
    "june juni juin junio",
    "july juli juillet julio",
    "august août agosto",
    "september septembre septiembre",
    "october oktober octobre octubre",
    "november novembre noviembre",
    "december dezember décembre diciembre",
)
_FILLER = re.compile(r"\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b|\b(of|de)\b|[年月日년월일]")
_DAY_AND_CLOCK = r"^(?P<day>.*?)(?:[ Tt,:_]+(?P<clock>\d{1,2}:\d\d.*))?$"
#: As in 20240131T140500Z, 31.01.2024 14.05.00, 31012024 1405 and Jan 31 14:05:00 CET 2024.
_BARE_CLOCKS = (
    (r"^([\d./-]{6,10})[T ](\d\d)\.?(\d\d)\.?(\d\d(?:\.\d+)?)(Z|[+-][\d:]+)?$", r"\1 \2:\3:\4\5"),
    (r"^(\d{6}|[\d./-]{8,10})[T ](\d\d)\.?(\d\d)(Z|[+-][\d:]+)?$", r"\1 \2:\3\4"),
    (r"^(\D{2,}\d\d?) (\d\d:\d\d:\d\d[^:]*) (\d{4})$", r"\1 \3 \2"),
)
_CLOCK = re.compile(
    r"(\d{1,2}):(\d\d)(?::(\d\d(?:[.,]\d+)?))? ?(?:([ap])\.?m\b\.?)? ?(?:(?:uhr|h|hrs)\b)? ?"
    r"(?:(?:utc|gmt)?([+-])(\d\d?):?(\d\d)?)? ?[(\[]?([a-z][a-z_/ ]*)?[)\]]?",
    re.ASCII,
)
_UNIX_TIME = r"^([1-9]\d{8,9}(\.\d+)?|[1-9]\d{11,12}|1\d{15}|1\d{18})$"
_TO_THE_HOUR = r"^(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])([01]\d|2[0-3])"
_PACKED = re.compile(
    r"([12]\d{3})(\d\d)(\d\d)(?:[T _-]?([01]\d|2[0-3])(?:([0-5]\d)(?:([0-5]\d)(\.?\d{3})?)?)?)?", re.ASCII
)
#: What databases and spreadsheets write for "no date" or "never", as do all days of the year 9999.
_PLACEHOLDERS = np.array(
    ["0001-01-01", "1753-01-01", "1899-12-30", "1899-12-31", "1900-01-01", "2999-12-31", "4712-12-31"], "datetime64[D]"
).astype(float)
_NEVER = float(np.datetime64("9999-01-01").astype(int))
#: The share of a column's days that an order must fail on to be ruled out for or by `year-first`.
_CLEAR_SHARE = 0.05


def parse_dates(
    cells: Cells,
    usual_order: DateOrder | None,
    zone: str = "UTC",
    *,
    pinned: bool = False,
    year_may_lead: bool = True,
    last_year: int = LAST_YEAR,
) -> Parsed:
    """Unless `usual_order` is pinned, it settles only what the column's own values leave open.

    A time that names its zone is given in UTC, and any other as it is written. `zone` only settles abbreviations.
    """
    cells = cells if is_dated(cells) else text_of(cells)
    missing = as_numpy(missing_cells(cells)).astype(bool)
    parsed = _parse_standard(cells, missing) or _parse_any(cells, usual_order, zone, pinned, year_may_lead, last_year)
    is_placeholder = np.isin(parsed.values, _PLACEHOLDERS) | (parsed.values >= _NEVER)
    bad = parsed.bad & ~missing
    if bad.any():
        bad[bad] = ~matches(cells.filter(bad), r"^0+[-./]0+[-./]0+( 00:00:00)?$|^0{8}$|^9{8}$")
    return parsed._replace(values=np.where(is_placeholder, np.nan, parsed.values), bad=bad)


def _parse_standard(cells: Cells, missing: np.ndarray) -> Parsed | None:
    """Stored dates, and ISO 8601 with a zone in every cell or in none."""
    known = replaced(cells, missing, None)
    for zone in ("UTC",) if getattr(cells.type, "tz", None) else (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            stamps = known.cast(pa.timestamp("us", zone), safe=not is_dated(cells))
            seconds = as_numpy(stamps.cast(pa.int64()).cast(pa.float64(), safe=False)) / 1e6
            none = np.zeros(len(cells), bool)
            return Parsed(seconds / DAY, none, none, in_utc=~none if zone else none)
    return None


def _parse_any(
    cells: Cells, usual_order: DateOrder | None, zone: str, pinned: bool, year_may_lead: bool, last_year: int
) -> Parsed:
    coded = pc.dictionary_encode(cells).combine_chunks()
    days, clocks = _split(pa.chunked_array([coded.dictionary]))
    unix = matches(days, _UNIX_TIME) & blank(clocks) & ~matches(days, _TO_THE_HOUR + r"[0-5]\d$")
    # 2024013114 is also a Unix time, in 2034.
    hours = matches(days, _TO_THE_HOUR + "$")
    are_hours = usual_order == "year-first" if pinned else year_may_lead and hours.sum() >= 0.95 * unix.sum()
    unix &= ~(hours & are_hours)
    texts, positions = distinct(replaced(days, unix, ""))
    readings = np.array([_readings(text, last_year) for text in texts], float).reshape(-1, 3)
    if sum(len(text) == 6 and text.isdigit() for text in texts) > len(texts) / 2:
        # Here five digits are no spreadsheet's day, but a date that has lost its leading zero.
        readings[[len(text) == 5 for text in texts]] = np.nan
    orders = [usual_order] if pinned and usual_order else _orders_left(readings, texts, usual_order, year_may_lead)
    left = readings[:, [ORDERS.index(order) for order in orders]]
    ambiguous = (np.fmax.reduce(left, axis=1) > np.fmin.reduce(left, axis=1))[positions]
    needs_order = not all(np.array_equal(left[:, 0], other, equal_nan=True) for other in readings.T[:2])
    way = orders[0] if needs_order and not ambiguous.any() else None
    if hours.any():
        way = "year-first" if are_hours else way or usual_order or "day-first"

    texts, places = distinct(clocks)
    read = [_clock(text) for text in texts]
    seconds = np.round(left[positions, 0] * DAY) + np.array([second for second, _ in read])[places]
    zones, in_utc, open_zones = np.array([name for _, name in read], object), unix.copy(), []
    for name in sorted(set(zones) - {""}):
        own = (zones == name)[places]
        offsets = [] if "/" in name else offsets_named(name, zone)
        if "/" in name and (found := zone_named(name)):
            seconds[own] = instants(seconds[own] / DAY, found) * DAY
        else:
            seconds[own] -= offsets[0] if offsets else np.nan
        in_utc |= own
        open_zones += [name.upper()] if offsets[1:] else []
    since_1970 = as_numpy(days.filter(pa.array(unix)).cast(pa.float64()))
    seconds[unix] = since_1970 / 1000.0 ** np.searchsorted([1e11, 1e14, 1e17], since_1970)
    rows = as_numpy(coded.indices)
    return Parsed(seconds[rows] / DAY, np.isnan(seconds)[rows], ambiguous[rows], way, in_utc[rows], tuple(open_zones))


def proven_order(cells: Cells) -> DateOrder | None:
    """Whether the day or the month comes first."""
    texts = pc.unique(_split(cells)[0]).to_pylist()
    readings = np.array([_readings(text, LAST_YEAR) for text in texts], float).reshape(-1, 3)
    readings = readings[np.isnan(readings[:, 2])]  # the others may start with their year
    day_first, month_first = np.isfinite(readings[:, :2]).sum(axis=0)
    return None if day_first == month_first else "day-first" if day_first > month_first else "month-first"


def _split(cells: Cells) -> tuple[Cells, Cells]:
    """Days and clock times each repeat a lot, even where whole time stamps do not."""
    text = rewrite_non_ascii(cells, plain_digits)
    if matches(text, "|".join(pattern for pattern, _ in _BARE_CLOCKS)).any():
        for pattern, with_colons in _BARE_CLOCKS:
            text = pc.replace_substring_regex(text, pattern, with_colons)
    parts = pc.extract_regex(text, "(?s)" + _DAY_AND_CLOCK)
    return pc.struct_field(parts, "day"), pc.struct_field(parts, "clock")


def _readings(text: str, last_year: int) -> tuple[float, ...]:
    """The day that `text` names under each of the orders."""

    def day(year: str, month: str, day: str) -> float:
        return _day(year, month, day, last_year)

    if re.fullmatch(r"\d{5}([.,]\d+)?", text, re.ASCII):
        return (float(text.replace(",", ".")) + _SPREADSHEET_EPOCH,) * 3
    if (packed := _PACKED.fullmatch(text)) and (len(text) > 8 or not re.match(r"\d{4}(19|20)", text)):
        hour, minute, second = (int(part or 0) for part in packed.groups()[3:6])
        if text[:2] in ("19", "20"):
            return (day(*packed.groups()[:3]) + (3600 * hour + 60 * minute + second) / DAY,) * 3
    if re.fullmatch(r"\d{6}|\d{3,4}(19|20)\d\d", text, re.ASCII):
        text = text.zfill(8) if len(text) == 7 else text
        text = f"{text[:2]}/{text[2:4]}/{text[4:]}"
    words = re.findall(r"[0-9]+|[^\W\d]+|[^\s./,-]", _FILLER.sub(" ", text.casefold()))
    numbers = [word for word in words if word.isascii() and word.isdigit()]
    if len(words) == 2 and re.fullmatch(r"\d{4}[-/]\d\d", text):
        return (day(words[0], words[1], "1"),) * 3
    if len(words) != 3 or len(numbers) < 2:
        return (np.nan,) * 3
    first, last = numbers[0], numbers[-1]
    if len(numbers) == 2:
        month = str(_month(next(word for word in words if word not in numbers)))
        year_last = day(last, month, first)
        may_lead = len(last) < 4 and words[0] == first
        readings = year_last, year_last, day(first, month, last) if may_lead else year_last
        return (day(first, month, last),) * 3 if len(first) == 4 else readings
    if len(first) == 4 or re.search("[年년]", text):
        return (day(*numbers),) * 3
    return day(last, numbers[1], first), day(last, first, numbers[1]), day(*numbers)


def _month(word: str) -> int:
    """0 unless `word` starts the name of exactly one month."""
    found = [number for number, names in enumerate(_MONTHS, 1) if f" {word}" in f" {names}"]
    return found[0] if len(found) == 1 and len(word) >= 3 else 0


def full_year(digits: str, last_year: int) -> int:
    return int(digits) if len(digits) > 2 else last_year - (last_year - int(digits)) % 100


def _day(year: str, month: str, day: str, last_year: int) -> float:
    if len(year) not in (2, 4) or max(len(month), len(day)) > 2:
        return np.nan
    try:
        return date(full_year(year, last_year), int(month), int(day)).toordinal() - _EPOCH
    except ValueError:
        return np.nan


def _clock(text: str) -> tuple[float, str]:
    """Seconds into the day, and the name of their zone if the text has one. An offset is taken off, and gives `z`."""
    found = _CLOCK.fullmatch(text.casefold())
    if not found:
        return (np.nan if text else 0.0), ""
    hours, minutes, seconds, half, sign, zone_hours, zone_minutes, name = found.groups("")
    hour, second = int(hours), float(seconds.replace(",", ".") or 0)
    is_midnight = (hour, int(minutes), second) == (24, 0, 0)
    if hour > (12 if half else 23 + is_midnight) or int(minutes) > 59 or second >= 61:
        return np.nan, ""
    if int(zone_hours or 0) > 15 or int(zone_minutes or 0) > 59:
        return np.nan, ""
    if half:
        hour = hour % 12 + 12 * (half == "p")
    offset = 3600 * int(sign + zone_hours or 0) + 60 * int(sign + (zone_minutes or "0"))
    return 3600 * hour + 60 * int(minutes) + second - offset, "z" if sign or name in ("utc", "gmt") else name


def _orders_left(
    readings: np.ndarray, texts: list[str], usual: DateOrder | None, year_may_lead: bool
) -> list[DateOrder]:
    """The orders that read the most days. One typing error must not decide where the year stands."""
    known = ~np.isnan(readings)
    is_open = known.any(axis=1) & (readings != readings[:, :1]).any(axis=1)
    day, month, year = (~known[is_open]).sum(axis=0)
    margin, doubtful = max(1, _CLEAR_SHARE * is_open.sum()), [texts[at] for at in np.flatnonzero(is_open)]
    if year_may_lead and year + margin <= min(day, month):
        return ["year-first"]
    orders = [order for order, failures in zip(ORDERS, (day, month), strict=False) if failures == min(day, month)]
    if len(orders) == 2 and usual in orders:
        orders = [usual]
    elif len(orders) == 2 and not any(re.search(r"/|^\d\d?-\d|^\d+$", text) for text in doubtful):
        orders = ["day-first"]  # as those write who use points
    in_digits = any(not re.search(r"[^\W\d]", text) for text in doubtful)  # 24-Jan-31 is too rare to ask about
    return [*orders, "year-first"] if year_may_lead and in_digits and year < min(day, month) + margin else orders
