"""Time zones. Times are kept as instants, in days from 1970 in UTC, and a site's clock is worked out from them."""

from collections import Counter, defaultdict
from datetime import datetime, timedelta
from functools import cache, partial
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedatlas.io.cells import as_numpy

DAY, HOUR = 86_400, 3_600

#: Hours from UTC, for common abbreviations that the tz database does not use.
_OTHER_NAMES = {"MEZ": 1, "MESZ": 2, "SGT": 8, "MYT": 8, "PHT": 8, "ICT": 7, "BRT": -3, "ART": -3, "TRT": 3, "Z": 0}


def local_clock(days: np.ndarray, zone: str) -> np.ndarray:
    """What the zone's clocks showed at these instants, for the hour of the day and the weekday. NaN stays NaN."""
    if zone == "UTC":
        return days
    stamps = _stamps(days)
    return _shifted(days, pc.local_timestamp(stamps.cast(pa.timestamp("s", zone))), stamps)


def calendar_part(days: np.ndarray, part: str) -> np.ndarray:
    """The `hour` from 0, or the `weekday` or `month` from 1, of times as a clock showed them. NaN stays NaN."""
    read = {"hour": pc.hour, "weekday": partial(pc.day_of_week, count_from_zero=False), "month": pc.month}[part]
    return np.where(np.isnan(days), np.nan, as_numpy(read(_stamps(days))))


def instants(days: np.ndarray, zone: str, *, by_order: bool = False) -> np.ndarray:
    """The instants at which the zone's clocks showed these times. In an hour that they repeat, it is the first.

    With `by_order`, rows that are sorted by time show where the clocks went back, and those after it get the second.
    """
    if zone == "UTC":
        return days
    stamps = _stamps(days)
    first, second = (
        _shifted(days, pc.assume_timezone(stamps, zone, ambiguous=which, nonexistent="latest"), stamps)
        for which in ("earliest", "latest")
    )
    repeated = np.flatnonzero(first < second) if by_order else np.empty(0, np.int64)
    for day in np.unique(days[repeated] // 1):
        rows = repeated[days[repeated] // 1 == day]
        around = days[max(rows[0] - 1, 0) : rows[-1] + 2]
        rows, around = (rows, around) if around[0] <= around[-1] else (rows[::-1], around[::-1])
        if (np.diff(around) < 0).sum() == 1 and (steps_back := np.diff(days[rows]) < 0).any():
            later = rows[steps_back.argmax() + 1 :]
            first[later] = second[later]
    return first


def offsets_named(abbreviation: str, zone: str) -> list[int]:
    """The seconds from UTC that an abbreviation can mean at a site, the likeliest first.

    The site's own zone decides, and then those of its continent.
    """
    name = abbreviation.upper()
    if name in _OTHER_NAMES or name in _abbreviations(zone):
        return [_abbreviations(zone).get(name, _OTHER_NAMES.get(name, 0) * HOUR)]
    users = _users().get(name, {})
    near = [offset for other, offset in users.items() if other.split("/")[0] == zone.split("/")[0]]
    offsets = [offset for offset, _ in Counter(near or users.values()).most_common()]
    return offsets[:1] if near else offsets


@cache
def zone_named(name: str) -> str | None:
    return next((zone for zone in available_timezones() if zone.casefold() == name.casefold()), None)


@cache
def _abbreviations(zone: str) -> dict[str, int]:
    moments = (datetime(year, month, 15, tzinfo=ZoneInfo(zone)) for year in (2005, 2024) for month in (1, 7))
    return {str(one.tzname()).upper(): int((one.utcoffset() or timedelta()).total_seconds()) for one in moments}


@cache
def _users() -> dict[str, dict[str, int]]:
    """By abbreviation: the zones that use it, each with its offset."""
    users: dict[str, dict[str, int]] = defaultdict(dict)
    for zone in sorted(available_timezones()):
        for name, offset in _abbreviations(zone).items():
            users[name][zone] = offset
    return users


def _stamps(days: np.ndarray) -> pa.Array:
    seconds = np.floor(np.nan_to_num(days).clip(-719_000, 2_900_000) * DAY + 1e-4)
    return pa.array(seconds.astype(np.int64), pa.timestamp("s"))


def _shifted(days: np.ndarray, after: pa.Array, before: pa.Array) -> np.ndarray:
    """Rounded to microseconds, so that a time is the same number whichever way it was written."""
    return (np.round(days * DAY, 6) + as_numpy(pc.subtract(after.cast(pa.int64()), before.cast(pa.int64())))) / DAY
