"""The mapping of a link file, from the options, its header and its rows."""

import shlex
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from fedatlas.data.link_graph import Kind
from fedatlas.datasets.links.link_file import LinkFile, open_links, parse_links
from fedatlas.drafting.links import columns
from fedatlas.drafting.links.columns import AND, Naming
from fedatlas.errors import ConfigError, DataError
from fedatlas.io.faults import listed, raise_errors
from fedatlas.io.reading import ReadOptions, first_rows
from fedatlas.io.table import find_name, number_repeats
from fedatlas.schema.mapping import LinkSource
from fedatlas.schema.names import LINK_COLUMNS, TIME
from fedatlas.schema.options import FormatOptions, InitOptions, flag_of
from fedatlas.schema.parser import TableParser
from fedatlas.schema.pins import read_off_the_file
from fedatlas.schema.plain import header_of
from fedatlas.schema.shapes import Hints, reshaped
from fedatlas.schema.shapes.cells import clock_digits
from fedatlas.schema.shapes.repeats import Repeats
from fedatlas.schema.shapes.times import day_of, stated_parts
from fedatlas.settings.formats import TextFormat

_OPTIONS = {"edges", "no_header", "sheet", "type", *FormatOptions.model_fields}
_OPTIONS -= {"direction", "ignore_leading_zeros", "time_zone"}


def column_options(kind: Kind) -> tuple[str, ...]:
    """The options of `init` that name a link file's columns, in the order of their roles."""
    return ("source", "edge_type", "target") if kind == "triples" else ("source", "target", "edge_time")


def as_flags(kind: Kind, *names: str) -> str:
    return shlex.join(chain(*zip(map(flag_of, column_options(kind)), names, strict=False)))


def link_path(asked: InitOptions, kind: Kind) -> Path:
    """The file or folder of links, if the options fit their kind."""
    given, options = asked.stated(InitOptions).keys(), column_options(kind)
    for name in sorted(given - _OPTIONS - {*options}):
        raise ConfigError(f"{flag_of(InitOptions.model_fields[name].alias or name)} does not go with --kind {kind}.")
    needed = [option for option, role in zip(options, LINK_COLUMNS[kind], strict=True) if role.needed]
    if (given & {*options} and given & {*needed} != {*needed}) or asked.source[1:] or asked.target[1:]:
        raise ConfigError(f"To name the columns, give each of {', '.join(map(flag_of, needed))} once.")
    if not asked.edge_file:
        raise ConfigError("--kind needs --edges: one file of links, or a folder.")
    return asked.edge_file


def draft_link_file(
    path: Path, kind: Kind, asked: InitOptions, naming: Naming, *, is_new: bool = False, pin_remedy: str = ""
) -> LinkFile:
    """A file that `is_new` to a trained model may be too small to look plausible, so a doubt is only a warning.

    With a `pin_remedy`, it is an error if anything but the header and the options has decided how a row is read.
    """
    ids, time, has_header = _find_columns(path, kind, asked, naming)
    entries = asked.file_entries | {"file": path.name, "kind": kind, "header": has_header, "formats": asked.format}
    entries |= {"source": ids[0], "target": ids[-1], "type_column": ids[1] if kind == "triples" else None}
    mapping = LinkSource.checked(entries | {"sheet": next(iter(asked.sheet), None), "as_written": asked.as_written})
    parser = open_links(path, mapping, time, row_by_row=bool(pin_remedy))
    table, doubts = parser.table, []
    if not (asked.source or has_header) and (doubt := columns.doubt_about(table, LINK_COLUMNS[kind], naming)):
        if not is_new or doubt.startswith("cannot tell"):
            raise DataError(f"{path}: {doubt}")
        doubts.append((f"It is read as the training file was, but {doubt.partition('. ')[0]}.", ""))
    if kind != "triples" and not asked.source:
        time, others = columns.find_time(parser, ids, naming)
        if others:
            problem = f"No column has the usual name or place of a time, but there are times in {listed(others)}."
            remedy = naming(*ids, others[0])
            if kind == "events":
                raise DataError(f"{path}: {problem} Give {remedy}.")
            doubts.append((f"{problem} They are not read.", f"Give {remedy}, so that the latest links are the test."))
    if time:
        parser = _with_time(parser, tuple(map(table.require, time)), asked)
    elif kind == "events":
        raise DataError(f"{path} has no column of times. Name it: {naming(*ids, 'TIME')}.")
    for problem, remedy in doubts:
        parser.note(problem, remedy)
    file = parse_links(parser)
    if pin_remedy:
        if by_rows := ", ".join(_decided_by_rows(parser, file.mapping, asked)):
            raise DataError(f"{path}: Its rows decide how it is read: {by_rows}. {pin_remedy}")
        raise_errors(read_off_the_file(parser, pin_remedy))
    return file


def _find_columns(path: Path, kind: Kind, asked: InitOptions, naming: Naming) -> tuple[list[str], Sequence[str], bool]:
    """The columns of the ids, those of a stated time, and whether the file has a header."""
    options = ReadOptions(**asked.stated(TextFormat), sheet=next(iter(asked.sheet), None))
    wanted, rows = LINK_COLUMNS[kind], [] if asked.no_header else first_rows(path, options)
    if asked.source:
        ids, time = [*asked.source, *filter(None, [asked.edge_type]), *asked.target], AND.join(asked.edge_time)
        names = [*ids, *([time] if any(find_name(time, row.names) for row in rows) else filter(None, time.split(AND)))]
        if len(set(names)) < len(names):
            raise ConfigError(f"A column is named twice: {listed(names)}.")
        has_header = not all(map(str.isdecimal, names))
        if not has_header and (header := columns.header_over_numbers(rows, wanted, is_stated=asked.header)):
            names, has_header = columns.under(header, names, path), True
        return names[: len(ids)], names[len(ids) :], has_header
    if header := header_of(rows, wanted):
        return columns.usual_names(header, wanted, path, naming), (), True
    if asked.header or (rows and rows[0].line == 0):  # Parquet and its like keep their names apart from their rows
        found = number_repeats(max(rows, key=lambda row: len(row.names)).names) if rows else []
        order = naming(*(one.name.upper() for one in wanted))
        raise DataError(f"{path}: cannot tell which of the columns {listed(found)} is which. Name them: {order}.")
    return [str(number) for number, one in enumerate(wanted, 1) if one.needed], (), False


def _with_time(parser: TableParser, time: tuple[str, ...], asked: InitOptions) -> TableParser:
    """With the time as one plain column of a known type, and without the copies of events."""
    parser, name, stated = _with(parser, unquote=time), time[0], next(iter(asked.type.values()), None)
    if time[1:]:
        name = day_of(parts := stated_parts(parser, time))
        parser = _with(parser, time_parts={name: parts})
    if stated != "number" and (digits := clock_digits(parser.table.stored[name])):
        parser = _with(parser, clock_digits={name: digits})
    kind = "date" if (stated or parser.guess_time_type(name)) == "date" else "number"
    parser = _with(parser, time=name, time_type=kind)
    if isinstance(parser.mapping, LinkSource) and parser.mapping.kind == "events":  # a pair counts once anyway
        return _with(parser, **Repeats().find(parser, Hints(asked.changed(edge_time=name))))
    return parser


def _with(parser: TableParser, **entries: Any) -> TableParser:
    mapping = parser.mapping.model_copy(update=entries)
    return TableParser(reshaped(parser.table, mapping), mapping)


def _decided_by_rows(parser: TableParser, found: LinkSource, asked: InitOptions) -> Iterator[str]:
    table = parser.table
    has_usual_time = found.kind == "triples" or [*found.time_columns] == TIME.among(table.file_names)
    if not found.header:
        yield from ["header", "columns"] if not (asked.no_header and asked.source) else []
        yield from (key for key in ("separator", "sheet") if getattr(table, key) and not getattr(asked, key))
    elif asked.source[0].isdecimal() if asked.source else not has_usual_time:
        yield "columns"
    if found.clock_digits:
        yield "clock_digits"
    elif found.time and found.time_type == "date" and not asked.type:
        # It cannot matter that times were taken for dates if none is a number, or if their order is the same.
        cells = table.columns[found.time]
        numbers, dates = parser.try_numbers(cells).values, parser.try_dates(cells, found.time).values
        ranks = [np.unique(one, return_inverse=True)[1] for one in (numbers, dates)]
        if not (np.isnan(numbers).all() or np.array_equal(ranks[0], ranks[1])):
            yield "time_type"
