"""Signs that a link file with no known header is not what its columns' places make of it."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pyarrow.compute as pc

from fedatlas.datasets.links.columns import setting
from fedatlas.io.cells import Cells, as_numpy, matches
from fedatlas.io.faults import listed
from fedatlas.io.table import RawTable
from fedatlas.schema.plain import Wanted

_SAMPLE, _FEWEST_ROWS, _MOST_COLUMNS = 200_000, 8, 30
_FIGURE = r"^[-+]?\d[\d.,:/ T-]*$"
_NO_ID = r"^-?\d+[.,]\d*[1-9]$|^\d{4}-\d\d-\d\d|^\d\d?[./]\d\d?[./]\d{2,4}\b"
_TIME = r"^\d{9}|\d[:/-]\d"
#: A scale of ratings has no more steps than this.
_FEW_VALUES = 11


def has_words_over_figures(table: RawTable) -> bool:
    """A column of numbers or dates whose first cell is a word shows a header in any language."""
    for cells in _columns(table) if len(table) > 1 else ():
        if matches(cells[:1], r"^\pL").all() and matches(cells[1:], _FIGURE).all():
            return True
    return False


def doubt_about(table: RawTable, wanted: Sequence[Wanted]) -> str | None:
    """What to ask, if the needed columns may not be the first ones."""
    columns, roles = _columns(table), [one.name for one in wanted if one.needed]
    numbers = [str(number) for number in range(1, len(roles) + 1)]
    if _starts_with_names(table, wanted):
        first = [cells[0].as_py() for cells in columns]
        return (
            f"cannot tell which of the columns {listed(first)} is which. Name them, as in "
            f"{setting(*(one.name.upper() for one in wanted[: max(len(columns), len(roles))]))}. "
            "If that row is data, number them, as in "
            f"{setting(*map(str, range(1, min(len(wanted), len(columns)) + 1)))}."
        )
    if len(table) < _FEWEST_ROWS:
        return None
    as_it_is = f"If the columns are {', '.join(roles)} after all, give {setting(*numbers)}"
    as_it_is += ", with the time's number after them." if len(wanted) > len(roles) else "."
    counts = [len(pc.unique(cells)) for cells in columns]
    if len(columns) > len(roles) and counts[0] == len(columns[0]):
        if roles[0] == "user":
            return (
                "no value comes twice in the first column. If it numbers the rows, give the other columns' numbers, as "
                f"in {setting('2', '3')}. If a row is a user and then that user's items, write one pair a row."
            )
        if matches(columns[0], r"^\d{1,15}$").all() and (np.diff(as_numpy(columns[0].cast("int64"))) == 1).all():
            return (
                f"the first column counts the rows. Give {setting(*(str(int(one) + 1) for one in numbers))}. {as_it_is}"
            )
    for role, number, cells in zip(roles, numbers, columns, strict=False):
        if role != "relation" and matches(cells, _NO_ID).mean() > 0.2 and matches(cells, _FIGURE).all():
            some = listed(pc.unique(cells)[:3].to_pylist())
            return (
                f"column {number} would be the {role}, but holds {some}. Number the columns in that order. {as_it_is}"
            )
    are_ratings = roles[1] == "item" and len(columns) > 2 and counts[1] <= _FEW_VALUES < counts[2] / 2
    if are_ratings and matches(columns[1], _FIGURE).all() and matches(columns[2], _TIME).mean() < 0.5:
        return f"column 2 has {counts[1]} values, and column 3 {counts[2]:,}. Give {setting('1', '3')}. {as_it_is}"
    if roles[1] == "relation" and (place := _likelier_relation(columns[:3], counts[:3])) is not None:
        head, tail = (str(other + 1) for other in range(3) if other != place)
        return (
            f"the first three columns have {counts[0]:,}, {counts[1]:,} and {counts[2]:,} different values, so column "
            f"{place + 1} looks more like the relation than column 2. Give {setting(head, str(place + 1), tail)}. "
            + as_it_is
        )
    return None


def _columns(table: RawTable) -> list[Cells]:
    return [cells[:_SAMPLE] for cells in list(table.columns.values())[:_MOST_COLUMNS]]


def _starts_with_names(table: RawTable, wanted: Sequence[Wanted]) -> bool:
    columns = _columns(table)
    first = [cells[0].as_py() for cells in columns]
    if has_words_over_figures(table):
        return True
    if any(pc.any(pc.equal(cells[1:], name)).as_py() for cells in columns for name in first if name):
        return False
    if any(one.among(first) for one in wanted) or not any(letter.isdigit() for name in first for letter in name):
        return True
    if len(table) < _FEWEST_ROWS or not all(name[:1].isalpha() for name in first if name):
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
