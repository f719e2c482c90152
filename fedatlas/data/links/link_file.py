"""One file of links, read with the parser and the checks of tables."""

import shlex
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedatlas.data.links import columns as choosing
from fedatlas.data.links.columns import AND, CLOCK, TIME, Names, flat, setting
from fedatlas.data.links.doubts import doubt_about, has_words_over_figures
from fedatlas.data.tables.linking import bare_ids, note_rounded_ids
from fedatlas.data.tables.mapping import FileMapping
from fedatlas.data.tables.shapes import clock_digits, reshaped
from fedatlas.data.tables.splits import show_time
from fedatlas.errors import DataError
from fedatlas.io.cells import as_numpy, blank, matches, rewrite_non_ascii
from fedatlas.io.faults import Fault, counted, listed, quoted, raise_errors
from fedatlas.io.numbers import MARKS, Parsed
from fedatlas.io.reading import Header, first_rows, read_table
from fedatlas.io.table import RawTable, number_repeats
from fedatlas.schema.columns.date import Date
from fedatlas.schema.parser import TableParser
from fedatlas.schema.pins import read_off_the_file
from fedatlas.schema.plain import Wanted, header_of
from fedatlas.settings.task_datasets import LinkFormat

_OF_A_MAPPING = {"separator", "sheet", "encoding", "decimal", "date_order", "last_year"}
_LIST_OF_IDS = r"^[\[{].*,.*[\]}]$|^\pL?\d+([ ,]+\pL?\d+)+$|^\S+([;|] ?\S+)+$"
#: Fewer are likelier to be odd names.
_SHARE_OF_LISTS = 0.05


@dataclass(frozen=True)
class Reading:
    """What was made of a file."""

    #: With the order of day and month or the decimal mark that was found, for the files that a model scores later.
    pinned: LinkFormat
    #: Which columns were taken, and what is in them.
    notes: tuple[str, ...]
    #: These quote the data.
    warnings: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class LinkFile:
    #: By role.
    ids: dict[str, np.ndarray]
    #: Only their order matters.
    times: np.ndarray | None
    reading: Reading
    #: All that was stated or found. Under it, each row is read as it was here, whatever the others hold.
    whole_format: LinkFormat


class _LinkMapping(FileMapping):
    #: The columns by which the header is told from any title above it.
    keys: tuple[str, ...] = ()

    @property
    def reserved(self) -> tuple[str | None, ...]:
        return self.keys


def read_link_file(
    path: Path,
    wanted: Sequence[Wanted],
    stated: LinkFormat,
    *,
    needs_time: bool = False,
    is_new: bool = False,
    row_by_row: bool = False,
) -> LinkFile:
    """A file that `is_new` to a trained model may be too small to look plausible, so a doubt is only a warning.

    With `row_by_row`, it is an error if anything but the header and `stated` has decided how a row is read.
    """
    parser, names, skips_first = _open(path, wanted, stated, row_by_row)
    if not (stated.columns or parser.mapping.header) and (doubt := doubt_about(parser.table, wanted)):
        if not is_new or doubt.startswith("cannot tell"):
            raise DataError(f"{path}: {doubt}")
        parser.note(f"It is read as the training file was, but {doubt.partition('. ')[0]}.", "")
    if TIME in wanted and not stated.columns:
        names |= _unstated_time(parser, flat(names), needs_time)
    if needs_time and "time" not in names:
        raise DataError(f"{path} has no column of times. Name it: {setting(*flat(names), 'TIME')}.")
    ids = {role: some[0] for role, some in names.items() if role != "time"}
    _check_ids(parser, ids)
    times, span, found = _times(parser, names["time"], stated) if "time" in names else (None, "", {})
    raise_errors(parser.faults)
    table, ways = parser.table, {key: found[key] for key in found.keys() & {"date_order", "decimal"}}
    found |= {
        "columns": tuple(AND.join(some) for some in names.values()),
        "header": parser.mapping.header or skips_first,
    }
    whole = stated.model_copy(update=found | {key: getattr(table, key) for key in ("separator", "sheet", "encoding")})
    if row_by_row:
        raise_errors(list(_unpinned(parser, wanted, names, stated, whole)))
    texts = {role: as_numpy(parser.table.columns[name]) for role, name in ids.items()}
    notes = (_summary(parser, names, span), *parser.table.notes)
    return LinkFile(texts, times, Reading(stated.model_copy(update=ways), notes, tuple(map(str, parser.faults))), whole)


def _unpinned(
    parser: TableParser, wanted: Sequence[Wanted], names: Names, stated: LinkFormat, whole: LinkFormat
) -> Iterator[Fault]:
    table, time = parser.table, names.get("time", ())
    kind = "triples" if "relation" in names else "interactions" if "user" in names else "events"
    remedy = f"Privacy needs that pinned: fedatlas check {shlex.quote(str(table.path))} --kind {kind} --pin"
    keys = ["clock_digits"] if parser.mapping.header else ["header", "columns", "separator", "sheet", "clock_digits"]
    is_numbered = bool(stated.columns) and all(name.isdecimal() for name in stated.columns)
    is_time_guessed = TIME in wanted and not stated.columns and list(time) != TIME.among(list(table.columns))
    if parser.mapping.header and (is_numbered or is_time_guessed):
        keys.append("columns")
    if whole.time_type == "date" and not stated.time_type and not _is_ordered_as_numbers(parser, time):
        keys.append("time_type")
    if open_keys := [key for key in keys if getattr(whole, key) not in (None, getattr(stated, key))]:
        yield Fault(table.path, f"Its rows decide how it is read: {', '.join(open_keys)}.", remedy)
    yield from read_off_the_file(parser, remedy)


def _is_ordered_as_numbers(parser: TableParser, time: tuple[str, ...]) -> bool:
    """Whether it cannot matter that times were taken for dates: none is a number, or their order is the same."""
    cells = parser.table.columns[time[0]]
    numbers = parser.try_numbers(cells).values
    if np.isnan(numbers).any() or len(time) > 1:
        return bool(np.isnan(numbers).all())
    dates = parser.try_dates(cells, time[0]).values
    return np.array_equal(np.unique(numbers, return_inverse=True)[1], np.unique(dates, return_inverse=True)[1])


def _open(
    path: Path, wanted: Sequence[Wanted], stated: LinkFormat, row_by_row: bool
) -> tuple[TableParser, Names, bool]:
    """Also whether a first row of unusual names was passed over."""
    mapping = _LinkMapping.checked(
        {"file": str(path), "pinned": True, **stated.model_dump(include=_OF_A_MAPPING)}, "dataset"
    )
    rows = [] if stated.header is False else first_rows(path, mapping)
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
    mapping = mapping.model_copy(update={"header": has_header, "keys": tuple(flat(names))})
    table = read_table(path, flat(names), mapping, row_by_row=row_by_row, may_spill=True)
    if skips_first := bool(stated.columns) and not has_header and _first_is_header(table, stated, rows):
        table = table.without(np.arange(len(table)) == 0, "the header")
    if not len(table):
        raise DataError(f"{path} has no rows. Export it again.")
    names = {role: tuple(map(table.require, some)) for role, some in names.items()}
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
        places = as_numpy(pc.index_in(table.columns[name], twins).fill_null(-1))
        if len(found := places[places >= 0]):
            pair = f"{quoted(twins[found[0]].as_py())} looks like {quoted(originals[found[0]].as_py())}"
            problem = f"An id that is another but for its case, width, leading zeros or decimal point: {{}}. {pair}."
            remedy = "They count as two. If a spreadsheet changed them, export again with ids as text."
            parser.faults += table.fault(name, places >= 0, problem, remedy, is_error=False)


def _times(parser: TableParser, names: tuple[str, ...], stated: LinkFormat) -> tuple[np.ndarray, str, dict[str, Any]]:
    """Also their span in words, and the format that they needed."""
    name = names[0]
    digits = _take_apart(parser, name, stated)
    table, is_date = parser.table, (stated.time_type or parser.guess_time_type(name)) == "date"
    key, cells = "date_order" if is_date else "decimal", table.columns[name]
    found: dict[str, Any] = {"time_type": "date" if is_date else "number", "clock_digits": digits}
    parsed = parser.try_dates(cells, name) if is_date else parser.try_numbers(cells, name)
    ways = "day-first, month-first or year-first" if is_date else "a point or a comma"
    otherwise = " If these are no dates, give dataset.time_type=number." * bool(
        is_date and matches(cells[:1], r"^\d+$").all()
    )
    remedy = f"Give dataset.{key}: {ways}.{otherwise}"
    parser.faults += table.fault(name, parsed.ambiguous, "The time {} can be read in two ways.", remedy)
    times = _sound(parser, name, parsed, f"Write it like 2024-01-31 14:05:00, or as a number.{otherwise}")
    if is_date and not parsed.ambiguous.any():
        remedy = "If it is misread, give dataset.date_order, and for years of two digits dataset.last_year."
        parser.faults += (
            replace(one, remedy=remedy, is_error=False)
            for one in Date(are_past=True).implausible(parser, name, parsed.values)
        )
    span = " to ".join(show_time(end, is_date) for end in (times.min(), times.max()))
    if len(names) > 1:
        times = np.floor(times) + _share_of_day(parser, names[1])
    found |= {"decimal" if way in MARKS else "date_order": way for way, _ in parser.ways.values()}
    return times, f"{span}, {parsed.way}" if is_date and parsed.way else span, found


def _take_apart(parser: TableParser, time: str, stated: LinkFormat) -> int | None:
    """Take off a time's quotes, and part its clock from its day. Gives the clock's digits, if it had to be parted."""
    parser.table = reshaped(parser.table, FileMapping(file="", unquote=(time,)))
    if stated.time_type == "number":
        return None
    if digits := stated.clock_digits or clock_digits(parser.table.columns[time]):
        parser.table = reshaped(parser.table, FileMapping(file="", clock_digits={time: digits}))
    return digits


def _share_of_day(parser: TableParser, name: str) -> np.ndarray:
    """Only the order matters, so 1700 need not be told from a count of seconds."""
    cells = parser.table.columns[name]
    if matches(cells, CLOCK).any():
        parsed = parser.try_dates(pc.binary_join_element_wise("1970-01-01", cells, " "))
        return _sound(parser, name, parsed, "Write it like 14:05:00.")
    values = _sound(parser, name, parser.try_numbers(cells, name), "Write it like 14:05:00 or 1405.")
    return (values - values.min()) / (np.ptp(values) + 1)


def _sound(parser: TableParser, name: str, parsed: Parsed, remedy: str) -> np.ndarray:
    unread = ~np.isfinite(parsed.values)
    if parsed.way:
        parser.ways[name] = parsed.way, parser.table.columns[name]
    parser.faults += parser.table.fault(name, unread & ~parsed.ambiguous, "Not a time: {}.", remedy)
    return np.where(unread, 0, parsed.values)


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
