"""What is read off a file as a whole. One row could change it for all, so a private run needs it pinned."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fedatlas.io.cells import Cells, matches
from fedatlas.io.dates import ORDERS
from fedatlas.io.delimited import possible_headers
from fedatlas.io.faults import Fault
from fedatlas.io.numbers import COMMA, MARKS
from fedatlas.io.table import find_name, number_repeats
from fedatlas.io.text import open_text
from fedatlas.schema.definition import NODE_TYPE, RELATION
from fedatlas.schema.mapping import TURNED
from fedatlas.schema.parser import TableParser

_IN_NO_FILE = (NODE_TYPE, RELATION, TURNED)


def pins(parser: TableParser) -> dict[str, Any]:
    """The keys of a mapping under which each cell, on its own, is read as this parser has read it."""
    mapping, ways = parser.mapping, {column: way for column, (way, _) in parser.ways.items()}
    ways = {column: way for column, way in ways.items() if column not in parser.vector_members}

    def commonest(choices: tuple[str, ...]) -> str | None:
        return next((way for way, _ in Counter(ways.values()).most_common() if way in choices), None)

    decimal: str | None = mapping.decimal
    date_order: str | None = mapping.date_order
    of_file: tuple[str | None, ...] = ()
    if not parser.table.parts:  # several files may each have their own
        decimal = decimal or (commonest(MARKS) or parser.decimal_mark if parser.table.separator else None)
        # Only its own column shows that a year comes first.
        date_order = date_order or commonest(ORDERS[:2]) or parser.date_order
        of_file = (decimal if parser.table.separator else ".", date_order)
    kept = {column: way for column, way in mapping.formats.items() if parser.table.find(column) not in ways}
    return {
        **({} if mapping.header else {"width": len(parser.table.file_names)}),
        "separator": mapping.separator if parser.table.parts else parser.table.separator or mapping.separator,
        "encoding": parser.table.encoding or mapping.encoding,
        "pinned": True,
        "decimal": decimal,
        "date_order": date_order,
        "formats": kept
        | {column: way for column, way in ways.items() if way not in of_file or _doubts(parser, column)},
    }


def read_off_the_file(parser: TableParser, remedy: str) -> Iterator[Fault]:
    """Without any of these faults, what each row has been read as follows from that row and the header."""
    table = parser.table
    if table.encoding:
        if not _encoding_holds(table.path, table.encoding, parser.mapping.encoding):
            yield Fault(table.path, f"Only the file as a whole shows that it is {table.encoding}.", remedy)
        if table.separator and table.header_line > 1:
            yield from _earlier_header(parser, table.encoding)
    yield from undecided(parser, remedy)


def undecided(parser: TableParser, remedy: str) -> Iterator[Fault]:
    """The cells that were read by a format that is not written down, and that another would read otherwise."""
    for column, (way, cells) in parser.ways.items():
        what = "the decimal mark" if way in MARKS else "the order of day and month"
        yield from parser.table.fault(
            column, _undecided(parser, column, way, cells), f"Other rows decide {what} in {{}}.", remedy
        )


def steps_or_dates(parser: TableParser, column: str, remedy: str) -> list[Fault]:
    found = parser.table.require(column)
    cells = parser.cells(found, column)
    both = ~np.isnan(parser.try_numbers(cells).values + parser.try_dates(cells).values)
    both &= parser.mapping.pinned | ~matches(cells, r"^\d{6,7}$")
    return parser.table.fault(found, both, "Other rows decide whether {} is a date or a number.", remedy)


def _encoding_holds(path: Path, found: str, pin: str | None) -> bool:
    """Whether each line alone would be decoded as it was. Without a pin that is as UTF-8 if it can be, else cp1252."""
    if pin or found != "cp1252":
        return found in (pin or "utf-8", "utf-16", "utf-32")  # the last two are known by their byte order mark
    with open_text(path, "utf-8", "surrogateescape") as lines:
        return all(line.isascii() or re.search("[\udc80-\udcff]", line) for line in lines)


def _doubts(parser: TableParser, column: str) -> bool:
    """A Parquet file has no mark of its own, so numbers that it holds as text may need one for their column."""
    way, cells = parser.ways[column]
    return parser.table.separator is None and way in MARKS and bool(matches(cells, COMMA).any())


def _undecided(parser: TableParser, column: str, way: str, cells: Cells) -> np.ndarray:
    ways: tuple[str, ...] = MARKS if way in MARKS else ORDERS if parser.mapping.pinned else ORDERS[:2]
    pin, open_to_doubt = parser.pin(column, (*ways, way)), np.ones(len(cells), bool)
    if pin == way:
        return ~open_to_doubt
    if not pin and way == "." and parser.point_is_decimal:
        open_to_doubt = matches(cells, COMMA)
    if not open_to_doubt.any():
        return open_to_doubt
    own, others = parser.read_as(cells, way).values, (parser.read_as(cells, one).values for one in ways if one != way)
    differs = np.any([(own != other) & (bool(pin) | ~np.isnan(other)) for other in others], axis=0)
    return open_to_doubt & ~np.isnan(own) & differs


def _earlier_header(parser: TableParser, encoding: str) -> Iterator[Fault]:
    """The widest row that names the keys is the header, so a row of data could take its place."""
    table, keys = parser.table, [key for key in parser.mapping.reserved if key and key not in _IN_NO_FILE]
    separators = dict.fromkeys((parser.mapping.separator, None))
    for header in (row for one in separators for row in possible_headers(table.path, encoding, one)):
        names = number_repeats(header.names)
        if header.line < table.header_line and all(find_name(key, names) for key in keys):
            problem = f"Both this line and line {table.header_line} could be the header."
            yield Fault(table.path, problem, "Delete the one that is not.", place=f"line {header.line}")
            return
