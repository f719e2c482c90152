"""Which of a link file's columns is which. Where two could be meant, the user is asked."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedatlas.data.link_graph import Kind
from fedatlas.errors import ConfigError, DataError
from fedatlas.io.cells import blank
from fedatlas.io.faults import listed, quoted
from fedatlas.io.reading import Header
from fedatlas.io.table import RawTable, find_name, number_repeats
from fedatlas.schema.parser import TableParser
from fedatlas.schema.plain import Wanted, header_of
from fedatlas.schema.shapes.times import CLOCKS, time_part

TIME = Wanted("time", ("timestamp", "datetime", "date", "ts", "createdat", "eventtime"), needed=False)
ITEM = Wanted("item", ("movie", "product", "film", "book", "track", "song", "video", "article", "sku", "iid"))
#: The columns of each kind of link file, in their usual order.
COLUMNS: dict[Kind, tuple[Wanted, ...]] = {
    "triples": (
        Wanted("head", ("subject", "source", "from", "src")),
        Wanted("relation", ("predicate", "metaedge", "rel", "edgetype", "relationship", "type")),
        Wanted("tail", ("object", "target", "to", "dst")),
    ),
    "interactions": (Wanted("user", ("customer", "member", "visitor", "account", "uid")), ITEM, TIME),
    "events": (
        Wanted("source", ("src", "from", "sender", "sourcenode", "head")),
        Wanted("target", ("dst", "to", "receiver", "recipient", "destination", "targetnode", "tail")),
        TIME,
    ),
}
#: Stands between the two columns of a time.
AND = "+"
#: In a column with no name, numbers this large are Unix times, and not ratings or amounts.
_EARLIEST_UNIX_TIME = 1e8
_SAMPLE, _MOST_SEARCHED = 1000, 30

#: A file's name for each role. A time has one or two.
Names = dict[str, tuple[str, ...]]


def setting(*names: str) -> str:
    """As it is typed in a shell."""
    words = (
        name if re.fullmatch(r"[\w.+-]+", name, re.ASCII) else '"' + name.replace('"', r"\"") + '"' for name in names
    )
    return "'dataset.columns=[" + ",".join(words).replace("'", r"'\''") + "]'"


def stated_names(given: Sequence[str], wanted: Sequence[Wanted], rows: Sequence[Header]) -> Names:
    if not sum(one.needed for one in wanted) <= len(given) <= len(wanted):
        raise ConfigError(f"dataset.columns needs these in order: {', '.join(one.name for one in wanted)}.")
    names: Names = {one.name: (name,) for one, name in zip(wanted, given, strict=False)}
    for time in names.get("time", ()):
        if time.count(AND) == 1 and not any(find_name(time, row.names) for row in rows):
            names["time"] = tuple(time.split(AND))
    if len(set(flat(names))) < len(flat(names)):
        raise ConfigError(f"dataset.columns names a column twice: {listed(given)}.")
    return names


def flat(names: Names) -> list[str]:
    return [name for some in names.values() for name in some]


def header_over_numbers(rows: Sequence[Header], wanted: Sequence[Wanted], width: int) -> Header | None:
    """Where columns are given by number: a first row with a column's usual name, which no other row has."""
    if header := header_of(rows, wanted):
        return header
    for separator in dict.fromkeys(row.separator for row in rows):
        own = [row for row in rows if row.separator == separator and sum(map(bool, row.names)) >= width]
        usual = {name for one in wanted for row in own[:1] for name in one.among(row.names)}
        if usual and not any(usual.intersection(row.names) for row in own[1:]):
            return own[0]
    return None


def under(header: Header, numbers: Names, path: Path) -> Names:
    names = number_repeats(header.names)
    for number in flat(numbers):
        if not 0 < int(number) <= len(names):
            raise DataError(f"{path} has no column {number}. Its columns are {listed(names, 20)}, counted from 1.")
    return {role: tuple(names[int(number) - 1] for number in some) for role, some in numbers.items()}


def usual_names(header: Header, wanted: Sequence[Wanted], path: Path) -> Names:
    """Of the needed columns."""
    found = {one.name: one.among(header.names) for one in wanted}
    for one in wanted:
        if one.needed and len(names := found[one.name]) > 1:
            names = [names[0], f"{names[0]} (2)"] if names[0] == names[1] else names
            choices = (
                setting(*(name if role == one.name else some[0] for role, some in found.items() if some))
                for name in names
            )
            raise DataError(f"{path}: any of {listed(names)} could be the {one.name}. Give {' or '.join(choices)}.")
    return {one.name: (found[one.name][0],) for one in wanted if one.needed}


def find_time(parser: TableParser, taken: list[str]) -> tuple[tuple[str, ...], list[str]]:
    """The time's columns, if its name or place leaves no doubt, and otherwise the columns that could be it."""
    table = parser.table
    spare = [name for name in table.columns if name not in taken and not blank(table.stored[name]).all()]
    named = TIME.among(spare) if parser.mapping.header else []
    parts = {name: time_part(parser, name) for name in spare[:_MOST_SEARCHED] + spare[-1:]}
    dated = [name for name, part in parts.items() if part == "date" or _holds_dates(parser, name)]
    days, clocks = ([name for name in parts if parts[name] in kinds] for kinds in (("date",), CLOCKS))
    if len(days) == len(clocks) == 1 and set(named) <= {*(pair := (*days, *clocks))}:
        if days[0] in named or (parts[clocks[0]] == "clock" and (named or clocks[0] == spare[-1])):
            return pair, []
        if named:
            _ask(table, taken, [AND.join(pair), pair[1]])
    if len(named) > 1:
        _ask(table, taken, named)
    if not parser.mapping.header and dated and dated[-1] == spare[-1]:
        return (_ask(table, taken, dated) if len(dated) > 1 else dated[0],), []
    return tuple(named), [] if named else dated


def _ask(table: RawTable, taken: list[str], times: list[str]) -> str:
    choices = " or ".join(setting(*taken, time) for time in times)
    raise DataError(f"{table.path}: the time could be {' or '.join(map(quoted, times))}. Give {choices}.")


def _holds_dates(parser: TableParser, name: str) -> bool:
    cells = parser.table.sample(name, _SAMPLE)
    numbers, dates = parser.try_numbers(cells).values, parser.try_dates(cells).values
    return bool(np.where(np.isnan(numbers), ~np.isnan(dates), numbers >= _EARLIEST_UNIX_TIME).mean() > 0.5)
