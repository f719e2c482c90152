"""A file of links, read as an edge table whose mapping comes from the settings, its pins and its header."""

import re
import shlex
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedatlas.data.link_graph import Kind, Triples
from fedatlas.datasets.keys import bare_ids, note_rounded_ids
from fedatlas.datasets.links import columns as choosing
from fedatlas.datasets.links.columns import (
    AND,
    COLUMNS,
    TIME,
    Names,
    doubt_about,
    flat,
    has_words_over_figures,
    setting,
)
from fedatlas.datasets.links.files import link_files, pinned_format
from fedatlas.datasets.origin import stamps
from fedatlas.errors import DataError
from fedatlas.io.cells import as_numpy, blank, matches, positions_of, rewrite_non_ascii
from fedatlas.io.clock import Clock
from fedatlas.io.faults import Fault, counted, listed, quoted, raise_errors
from fedatlas.io.numbers import MARKS
from fedatlas.io.reading import Header, ReadOptions, first_rows, read_table
from fedatlas.io.table import RawTable, number_repeats
from fedatlas.schema.mapping import EdgeMapping
from fedatlas.schema.options import InitOptions
from fedatlas.schema.parser import TableParser
from fedatlas.schema.pins import read_off_the_file
from fedatlas.schema.plain import Wanted, header_of
from fedatlas.schema.shapes import Hints, reshaped
from fedatlas.schema.shapes.cells import clock_digits
from fedatlas.schema.shapes.repeats import Repeats
from fedatlas.schema.shapes.times import day_of, stated_parts
from fedatlas.settings.formats import CellFormat
from fedatlas.settings.task_datasets import LinkFormat

_TIME_REMEDY = (
    "Write it like 2024-01-31 14:05:00, or as a number. If it is misread, give dataset.date_order, dataset.last_year, "
    "dataset.decimal or dataset.time_type. If an odd date is meant, give dataset.as_written=true."
)
_LIST_OF_IDS = r"^[\[{].*,.*[\]}]$|^\pL?\d+([ ,]+\pL?\d+)+$|^\S+([;|] ?\S+)+$"
#: Fewer are likelier to be odd names.
_SHARE_OF_LISTS = 0.05


@dataclass(frozen=True, eq=False)
class LinkFile:
    #: By name. Only a knowledge graph has relations; the others have the one relation ''.
    links: Triples
    #: Only their order matters.
    times: np.ndarray | None
    #: What was stated, with the date order or decimal mark that was found, for the files that a model scores later.
    kept_format: LinkFormat
    #: All that was stated or found. Under it, each row is read as it was here, whatever the others hold.
    whole_format: LinkFormat
    #: Which columns were taken, and what is in them.
    notes: tuple[str, ...]
    #: These quote the data.
    warnings: tuple[str, ...]
    #: If a folder has a file for each split: the split of each link.
    parts: np.ndarray | None = None


def read_links(path: Path, kind: Kind, stated: LinkFormat, is_new: bool = False, row_by_row: bool = False) -> LinkFile:
    """Read a file or a folder. The last one read is kept, since every site of a rehearsal asks for it."""
    files = {part: file for part, file in enumerate(link_files(path, kind)) if file}
    parts = tuple((part, file, pinned_format(file).over(stated)) for part, file in files.items())
    return _read_parts(parts, kind, is_new, row_by_row, stamps(*files.values()))


@lru_cache(maxsize=1)
def _read_parts(
    parts: tuple[tuple[int, Path, LinkFormat], ...], kind: Kind, is_new: bool, row_by_row: bool, _stamps: object
) -> LinkFile:
    files = [read_link_file(file, kind, stated, is_new or part > 0, row_by_row) for part, file, stated in parts]
    if len(files) == 1:
        return files[0]
    return replace(
        files[0],
        links=Triples(*np.hstack([(file.links.heads, file.links.relations, file.links.tails) for file in files])),
        notes=tuple(note for file in files for note in file.notes),
        warnings=tuple(warning for file in files for warning in file.warnings),
        parts=np.repeat([part for part, *_ in parts], [len(file.links) for file in files]),
    )


def read_link_file(path: Path, kind: Kind, stated: LinkFormat, is_new: bool, row_by_row: bool = False) -> LinkFile:
    """A file that `is_new` to a trained model may be too small to look plausible, so a doubt is only a warning.

    With `row_by_row`, it is an error if anything but the header and `stated` has decided how a row is read.
    """
    parser, names, skips_first = _open(path, COLUMNS[kind], stated, row_by_row)
    if not (stated.columns or parser.mapping.header) and (doubt := doubt_about(parser.table, COLUMNS[kind])):
        if not is_new or doubt.startswith("cannot tell"):
            raise DataError(f"{path}: {doubt}")
        parser.note(f"It is read as the training file was, but {doubt.partition('. ')[0]}.", "")
    ids = {role: some[0] for role, some in names.items() if role != "time"}
    if kind != "triples" and not stated.columns:
        names |= _unstated_time(parser, flat(names), kind == "events")
    if kind == "events" and "time" not in names:
        raise DataError(f"{path} has no column of times. Name it: {setting(*flat(names), 'TIME')}.")
    digits = _undo_shapes(parser, names["time"], stated, kind) if "time" in names else None
    _check_ids(parser, ids)
    times, span, found = _times(parser, names["time"][0], stated) if "time" in names else (None, "", {})
    raise_errors(replace(fault, remedy=_with_settings(fault.remedy)) for fault in parser.faults)
    table, kept = parser.table, stated.model_copy(update={key: found[key] for key in found.keys() - {"time_type"}})
    found |= {key: getattr(table, key) for key in ("separator", "sheet", "encoding")} | {"clock_digits": digits}
    found |= {"columns": tuple(map(AND.join, names.values())), "header": parser.mapping.header or skips_first}
    whole = stated.model_copy(update=found)
    if row_by_row:
        raise_errors(list(_unpinned(parser, kind, names, stated, whole)))
    heads, *relations, tails = (as_numpy(table.columns[name]) for name in ids.values())
    links = Triples(heads, relations[0] if relations else np.full(len(table), "", object), tails)
    notes = (_summary(parser, names, span), *table.notes)
    return LinkFile(links, times, kept, whole, notes, tuple(map(str, parser.faults)))


def _with_settings(remedy: str) -> str:
    """A link file has no `init`, so a run's settings stand for its flags."""
    remedy = re.sub(r"`fedatlas init` --as-written .*", "dataset.as_written=true.", remedy)
    return re.sub(r"--(totals|repeats) ", r"dataset.\1=", remedy.replace("run `fedatlas init` with", "give"))


def _unpinned(parser: TableParser, kind: Kind, names: Names, stated: LinkFormat, whole: LinkFormat) -> Iterator[Fault]:
    table, time = parser.table, names.get("time", ())
    remedy = f"Privacy needs that pinned: fedatlas check {shlex.quote(str(table.path))} --kind {kind} --pin"
    keys = ["clock_digits"] if parser.mapping.header else ["header", "columns", "separator", "sheet", "clock_digits"]
    is_numbered = bool(stated.columns) and all(name.isdecimal() for name in stated.columns)
    is_time_guessed = kind != "triples" and not stated.columns and list(time) != TIME.among(list(table.columns))
    if parser.mapping.header and (is_numbered or is_time_guessed):
        keys.append("columns")
    if whole.time_type == "date" and not stated.time_type and not _is_ordered_as_numbers(parser, time):
        keys.append("time_type")
    if open_keys := [key for key in keys if getattr(whole, key) not in (None, getattr(stated, key))]:
        yield Fault(table.path, f"Its rows decide how it is read: {', '.join(open_keys)}.", remedy)
    yield from read_off_the_file(parser, remedy)


def _is_ordered_as_numbers(parser: TableParser, time: tuple[str, ...]) -> bool:
    """Whether it cannot matter that times were taken for dates: none is a number, or their order is the same."""
    cells = parser.table.columns[parser.table.require(time[0])]
    numbers = parser.try_numbers(cells).values
    if np.isnan(numbers).any() or len(time) > 1:
        return bool(np.isnan(numbers).all())
    dates = parser.try_dates(cells, time[0]).values
    return np.array_equal(np.unique(numbers, return_inverse=True)[1], np.unique(dates, return_inverse=True)[1])


def _open(
    path: Path, wanted: Sequence[Wanted], stated: LinkFormat, row_by_row: bool
) -> tuple[TableParser, Names, bool]:
    """Also whether a first row of unusual names was passed over."""
    options = ReadOptions(**stated.model_dump(include={"separator", "sheet", "encoding", "totals"}))
    rows = [] if stated.header is False else first_rows(path, options)
    if stated.columns:
        names = choosing.stated_names(stated.columns, wanted, rows)
        has_header = not all(name.isdecimal() for name in flat(names))
        if not has_header and (header := choosing.header_over_numbers(rows, wanted, len(flat(names)))):
            names, has_header = choosing.under(header, names, path), True
    elif header := header_of(rows, wanted):
        names, has_header = choosing.usual_names(header, wanted, path), True
    else:
        names = {one.name: (str(number),) for number, one in enumerate(wanted, 1) if one.needed}
        has_header = False
        if stated.header or (rows and rows[0].line == 0):
            found = number_repeats(max(rows, key=lambda row: len(row.names)).names) if rows else []
            order = setting(*(one.name.upper() for one in wanted))
            raise DataError(f"{path}: cannot tell which of the columns {listed(found)} is which. Name them: {order}.")
    options = options.model_copy(update={"header": has_header})
    table = read_table(path, flat(names), options, row_by_row=row_by_row, may_spill=True)
    if skips_first := bool(stated.columns) and not has_header and _first_is_header(table, stated, rows):
        table = table.without(np.arange(len(table)) == 0, "the header")
    if not len(table):
        raise DataError(f"{path} has no rows. Export it again.")
    names = {role: tuple(map(table.require, some)) for role, some in names.items()}
    source, *_, target = (some for role, some in names.items() if role != "time")
    entries = options.model_dump() | stated.model_dump(include=set(CellFormat.model_fields))
    meant = tuple(table.columns) if stated.as_written else ()
    mapping = EdgeMapping(source=source, target=target, pinned=True, as_written=meant, **entries)
    return TableParser(table, mapping), names, skips_first


def _first_is_header(table: RawTable, stated: LinkFormat, rows: Sequence[Header]) -> bool:
    """Parquet and its like keep their names apart from their rows."""
    return bool(rows and rows[0].line) and (stated.header or has_words_over_figures(table))


def _unstated_time(parser: TableParser, taken: list[str], needs_time: bool) -> Names:
    time, others = choosing.find_time(parser, taken)
    if others:
        problem = f"has no column of times by a usual name or place, but times in {listed(others)}."
        remedy = f"Give {setting(*taken, others[0])}"
        if needs_time:
            raise DataError(f"{parser.table.path} {problem} {remedy}.")
        parser.note(f"It {problem} They are not read.", f"{remedy}, so that the latest links are the test.")
    return {"time": time} if time else {}


def _check_ids(parser: TableParser, ids: dict[str, str]) -> None:
    table = parser.table
    for role, name in ids.items():
        remedy = "Fill it in, or delete the row."
        parser.faults += table.fault(name, blank(table.columns[name]), f"The {role} is blank.", remedy)
    note_rounded_ids(parser, tuple(ids.values()))
    nodes = [name for role, name in ids.items() if role != "relation"]
    for names in ([name] for name in nodes) if "user" in ids else [nodes]:
        _note_twins(parser, names)
    if "relation" in ids:
        _note_twins(parser, [ids["relation"]])
    for name in nodes:
        if (lists := matches(table.columns[name], _LIST_OF_IDS)).mean() > _SHARE_OF_LISTS:
            problem, remedy = "This looks like a list, and is read as one id: {}.", "Write one link a row."
            parser.faults += table.fault(name, lists, problem, remedy, is_error=False)


def _note_twins(parser: TableParser, names: list[str]) -> None:
    """Among the ids of these columns, the shortest spelling is taken to be the right one."""
    table = parser.table
    ids = pc.unique(pa.chunked_array([chunk for name in names for chunk in table.columns[name].chunks], pa.string()))
    ids = ids.take(pc.sort_indices(pc.binary_length(ids)))
    narrow = rewrite_non_ascii(pa.chunked_array([ids]), lambda text: unicodedata.normalize("NFKC", text))
    bare = bare_ids(pc.utf8_lower(narrow.combine_chunks()))
    originals = ids.take(pc.index_in(bare, bare))
    twins, originals = (one.filter(pc.not_equal(ids, originals)) for one in (ids, originals))
    for name in names if len(twins) else ():
        places = positions_of(table.columns[name], twins)
        if len(found := places[places >= 0]):
            pair = f"{quoted(twins[found[0]].as_py())} looks like {quoted(originals[found[0]].as_py())}"
            problem = f"An id that is another but for its case, width, leading zeros or decimal point: {{}}. {pair}."
            remedy = "They count as two. If a spreadsheet changed them, export again with ids as text."
            parser.faults += table.fault(name, places >= 0, problem, remedy, is_error=False)


def _undo_shapes(parser: TableParser, time: tuple[str, ...], stated: LinkFormat, kind: Kind) -> int | None:
    """Make the time one plain column, and drop the copies of events. Return the digits of a clock that ran on."""

    def undo(**shapes: Any) -> None:
        parser.table = reshaped(parser.table, parser.mapping.model_copy(update=shapes))

    undo(unquote=time)
    if time[1:]:
        parts = stated_parts(parser, time)
        undo(time_parts={day_of(parts): parts})
    name, before = parser.table.require(time[0]), len(parser.table.warnings)
    digits = None if stated.time_type == "number" else stated.clock_digits or clock_digits(parser.table.stored[name])
    undo(clock_digits={name: digits} if digits else {})
    if kind == "events":  # a pair or a fact counts once anyway
        timed = TableParser(parser.table, parser.mapping.model_copy(update={"time": name}))
        try:
            undo(time=name, **Repeats().find(timed, Hints(InitOptions(edge_time=(name,), repeats=stated.repeats))))
        except DataError as error:
            raise DataError(_with_settings(str(error))) from None
        parser.faults += parser.table.warnings[before:]
    return digits


def _times(parser: TableParser, column: str, stated: LinkFormat) -> tuple[np.ndarray, str, dict[str, Any]]:
    """The times, their span in words, and the format that they needed."""
    name, before = parser.table.require(column), len(parser.faults)
    times = parser.times(name, kind := stated.time_type or parser.guess_time_type(name))
    faults = parser.faults[before:] or parser.table.fault(name, np.isnan(times), "The time is blank.", "")
    # Only the order of links matters, so the zone that an abbreviation stands for does not.
    parser.faults[before:] = [
        replace(fault, remedy=_TIME_REMEDY) for fault in faults if "--time-zone" not in fault.remedy
    ]
    ways = {"decimal" if way in MARKS else "date_order": way for way, _ in parser.ways.values()}
    times = np.nan_to_num(times)
    span = " to ".join(map(Clock(kind).show, (times.min(), times.max())))
    return times, ", ".join(filter(None, [span, ways.get("date_order")])), {"time_type": kind, **ways}


def _summary(parser: TableParser, names: Names, span: str) -> str:
    table, parts = parser.table, []
    for role, some in names.items():
        held = span if role == "time" else counted(len(pc.unique(table.columns[some[0]])), "value")
        column = quoted(AND.join(some)) if parser.mapping.header else f"column {AND.join(some)}"
        parts.append(f"{column} as the {role} ({held})")
    unread = [name for name in table.columns if name not in flat(names) and not blank(table.columns[name]).all()]
    sheet = f"the sheet {quoted(table.sheet)} of " if table.sheet else ""
    rest = f" Not read: {listed(unread)}." if unread else ""
    return f"Read {counted(len(table), 'row')} of {sheet}{table.path.name}, with {', '.join(parts)}.{rest}"
