"""Which of a link file's columns is which. Where two could be meant, the user is asked."""

from collections.abc import Callable, Sequence
from itertools import combinations
from pathlib import Path
from typing import NoReturn

import numpy as np
import pyarrow.compute as pc

from fedatlas.errors import DataError
from fedatlas.io.cells import Cells, as_numpy, blank, cells_of, matches
from fedatlas.io.faults import listed, quoted
from fedatlas.io.reading import Header
from fedatlas.io.table import RawTable, number_repeats
from fedatlas.schema.names import TIME, Wanted
from fedatlas.schema.parser import TableParser
from fedatlas.schema.plain import header_of
from fedatlas.schema.shapes.times import CLOCKS, time_part

#: Stands between the columns of a time.
AND = "+"
#: In a column with no name, numbers this large are Unix times, and not ratings or amounts.
_EARLIEST_UNIX_TIME = 1e8
_SAMPLE, _MOST_SEARCHED = 1000, 30

#: Words the options that name these columns, in the order of their roles.
Naming = Callable[..., str]
_MOST_ROWS, _FEWEST_ROWS, _MOST_COLUMNS = 200_000, 8, 30
_FIGURE = r"^[-+]?\d[\d.,:/ T-]*$"
_NO_ID = r"^-?\d+[.,]\d*[1-9]$|^\d{4}-\d\d-\d\d|^\d\d?[./]\d\d?[./]\d{2,4}\b"
_TIME = r"^\d{9}|\d[:/-]\d"
#: A scale of ratings has no more steps than this.
_FEW_VALUES = 11


def header_over_numbers(rows: Sequence[Header], wanted: Sequence[Wanted], *, is_stated: bool = False) -> Header | None:
    """Where columns go by number: a first row with a usual name that no other has, or with a word over figures."""
    if header := header_of(rows, wanted):
        return header
    width = sum(one.needed for one in wanted)
    for separator in dict.fromkeys(row.separator for row in rows):
        if own := [row for row in rows if row.separator == separator and sum(map(bool, row.names)) >= width]:
            usual = {name for one in wanted for name in one.among(own[0].names)}
            is_named = usual and not any(usual.intersection(row.names) for row in own[1:])
            columns = (cells_of(list(one)) for one in zip(*(row.names for row in own), strict=False))
            if is_stated or is_named or any(map(_has_a_word_over_figures, columns)):
                return own[0]
    return None


def under(header: Header, numbers: Sequence[str], path: Path) -> list[str]:
    names = number_repeats(header.names)
    for number in (number for number in numbers if not 0 < int(number) <= len(names)):
        raise DataError(f"{path} has no column {number}. Its columns are {listed(names, 20)}, counted from 1.")
    return [names[int(number) - 1] for number in numbers]


def usual_names(header: Header, wanted: Sequence[Wanted], path: Path, naming: Naming) -> list[str]:
    """Of the needed columns."""
    found = {one: names for one in wanted if (names := one.among(header.names))}
    for one, names in found.items():
        if one.needed and names[1:]:
            names = [names[0], f"{names[0]} (2)"] if names[0] == names[1] else names
            choices = (naming(*(name if role == one else some[0] for role, some in found.items())) for name in names)
            raise DataError(f"{path}: any of {listed(names)} could be the {one.name}. Give {' or '.join(choices)}.")
    return [names[0] for one, names in found.items() if one.needed]


def find_time(parser: TableParser, taken: list[str], naming: Naming) -> tuple[tuple[str, ...], list[str]]:
    """The time's columns, if its name or place leaves no doubt, and otherwise the columns that could be it."""
    table = parser.table

    def ask(times: list[str]) -> NoReturn:
        choices = " or ".join(naming(*taken, time) for time in times)
        raise DataError(f"{table.path}: the time could be {' or '.join(map(quoted, times))}. Give {choices}.")

    spare = [name for name in table.columns if name not in taken and not blank(table.stored[name]).all()]
    named = TIME.among(spare) if parser.mapping.header else []
    parts = {name: time_part(parser, name) for name in spare[:_MOST_SEARCHED] + spare[-1:]}
    dated = [name for name, part in parts.items() if part == "date" or _holds_dates(parser, name)]
    days, clocks = ([name for name in parts if parts[name] in kinds] for kinds in (("date",), CLOCKS))
    if len(days) == len(clocks) == 1 and set(named) <= {*(pair := (*days, *clocks))}:
        if days[0] in named or (parts[clocks[0]] == "clock" and (named or clocks[0] == spare[-1])):
            return pair, []
        if named:
            ask([AND.join(pair), pair[1]])
    if len(named) > 1:
        ask(named)
    if not parser.mapping.header and dated and dated[-1] == spare[-1]:
        return (ask(dated) if len(dated) > 1 else dated[0],), []
    return tuple(named), [] if named else dated


def _holds_dates(parser: TableParser, name: str) -> bool:
    cells = parser.table.sample(name, _SAMPLE)
    numbers, dates = parser.try_numbers(cells).values, parser.try_dates(cells).values
    return bool(np.where(np.isnan(numbers), ~np.isnan(dates), numbers >= _EARLIEST_UNIX_TIME).mean() > 0.5)


def _has_a_word_over_figures(cells: Cells) -> bool:
    """That shows a header in any language."""
    return bool(len(cells) > 1 and matches(cells[:1], r"^\pL").all() and matches(cells[1:], _FIGURE).all())


def doubt_about(table: RawTable, wanted: Sequence[Wanted], naming: Naming) -> str | None:
    """What to ask, if the needed columns may not be the first ones."""
    columns = [cells[:_MOST_ROWS] for cells in list(table.columns.values())[:_MOST_COLUMNS]]
    roles = [one.name for one in wanted if one.needed]
    numbers = [str(number) for number in range(1, len(roles) + 1)]
    if _starts_with_names(columns, wanted):
        first = [cells[0].as_py() for cells in columns]
        return (
            f"cannot tell which of the columns {listed(first)} is which. Name them, as in "
            f"{naming(*(one.name.upper() for one in wanted[: max(len(columns), len(roles))]))}. "
            "If that row is data, number them, as in "
            f"{naming(*map(str, range(1, min(len(wanted), len(columns)) + 1)))}."
        )
    if len(table) < _FEWEST_ROWS:
        return None
    as_it_is = f"If the columns are {', '.join(roles)} after all, give {naming(*numbers)}"
    as_it_is += ", with the time's number after them." if len(wanted) > len(roles) else "."
    counts = [len(pc.unique(cells)) for cells in columns]
    if len(columns) > len(roles) and counts[0] == len(columns[0]):
        if roles[0] == "user":
            return (
                "no value comes twice in the first column. If it numbers the rows, give the other columns' numbers, as "
                f"in {naming('2', '3')}. If a row is a user and then that user's items, write one pair a row."
            )
        if matches(columns[0], r"^\d{1,15}$").all() and (np.diff(as_numpy(columns[0].cast("int64"))) == 1).all():
            return (
                f"the first column counts the rows. Give {naming(*(str(int(one) + 1) for one in numbers))}. {as_it_is}"
            )
    for role, number, cells in zip(roles, numbers, columns, strict=False):
        if role != "relation" and matches(cells, _NO_ID).mean() > 0.2 and matches(cells, _FIGURE).all():
            some = listed(pc.unique(cells)[:3].to_pylist())
            return (
                f"column {number} would be the {role}, but holds {some}. Number the columns in that order. {as_it_is}"
            )
    are_ratings = roles[1] == "item" and len(columns) > 2 and counts[1] <= _FEW_VALUES < counts[2] / 2
    if are_ratings and matches(columns[1], _FIGURE).all() and matches(columns[2], _TIME).mean() < 0.5:
        return f"column 2 has {counts[1]} values, and column 3 {counts[2]:,}. Give {naming('1', '3')}. {as_it_is}"
    if roles[1] == "relation" and (place := _likelier_relation(columns[:3], counts[:3])) is not None:
        head, tail = (str(other + 1) for other in range(3) if other != place)
        return (
            f"the first three columns have {counts[0]:,}, {counts[1]:,} and {counts[2]:,} different values, so column "
            f"{place + 1} looks more like the relation than column 2. Give {naming(head, str(place + 1), tail)}. "
            + as_it_is
        )
    return None


def _starts_with_names(columns: list[Cells], wanted: Sequence[Wanted]) -> bool:
    first = [cells[0].as_py() for cells in columns]
    if any(map(_has_a_word_over_figures, columns)):
        return True
    if any(pc.any(pc.equal(cells[1:], name)).as_py() for cells in columns for name in first if name):
        return False
    if any(one.among(first) for one in wanted) or not any(letter.isdigit() for name in first for letter in name):
        return True
    if len(columns[0]) < _FEWEST_ROWS or not all(name[:1].isalpha() for name in first if name):
        return False
    # Such as `entity1` or `node_1`: in a column whose other values all come again, or all have one form.
    forms = (pc.replace_substring_regex(cells, r"\d+", "0") for cells in columns)
    return any(2 * len(pc.unique(one)) < len(one) / 2 and _is_only_loner(one) for one in (*columns, *forms))


def _is_only_loner(cells: Cells) -> bool:
    counts = as_numpy(pc.value_counts(cells).field("counts"))
    return bool(counts[0] == 1 and (counts == 1).sum() <= max(1, len(cells) / 100))


def _likelier_relation(columns: list[Cells], counts: list[int]) -> int | None:
    """Heads and tails share names, and relations share none with them. Among numbers, relations are the fewest."""
    values = [pc.unique(cells) for cells in columns]
    shared = {
        3 - one - other: pc.sum(pc.is_in(values[one], values[other])).as_py() / min(counts[one], counts[other])
        for one, other in combinations(range(3), 2)
    }
    likeliest, second = sorted(shared, key=shared.__getitem__, reverse=True)[:2]
    if shared[likeliest] > 0.2 > 10 * shared[second]:
        return None if likeliest == 1 else likeliest
    fewest = int(np.argmin(counts))
    return fewest if counts[fewest] + 1 < counts[1] else None
