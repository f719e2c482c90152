"""A file of links, read as its mapping says."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedatlas.data.link_graph import Triples
from fedatlas.datasets.keys import bare_ids, note_rounded_ids
from fedatlas.datasets.splits import TEST, TRAIN, VAL
from fedatlas.errors import DataError
from fedatlas.io.cells import as_numpy, blank, matches, positions_of, rewrite_non_ascii
from fedatlas.io.clock import Clock
from fedatlas.io.dates import ORDERS
from fedatlas.io.faults import counted, listed, quoted, raise_errors
from fedatlas.io.reading import read_table
from fedatlas.schema.mapping import LinkSource
from fedatlas.schema.names import LINK_COLUMNS
from fedatlas.schema.parser import TableParser
from fedatlas.schema.pins import pins
from fedatlas.schema.shapes import reshaped

_LIST_OF_IDS = r"^[\[{].*,.*[\]}]$|^\pL?\d+([ ,]+\pL?\d+)+$|^\S+([;|] ?\S+)+$"
#: Fewer are likelier to be odd names.
_SHARE_OF_LISTS = 0.05


@dataclass(frozen=True, eq=False)
class LinkFile:
    #: By name. Only a knowledge graph has relations; the others have the one relation ''.
    links: Triples
    #: Only their order matters.
    times: np.ndarray | None
    #: Under it, each row is read as it was here, whatever the others hold.
    mapping: LinkSource
    #: Where a vocabulary or a catalogue may lie: in these folders, or beside these files.
    places: tuple[Path, ...]
    #: Which columns were taken, and what is in them.
    notes: tuple[str, ...]
    #: These quote the data.
    warnings: tuple[str, ...]
    #: If a folder has a file for each split: the split of each link.
    parts: np.ndarray | None = None


def open_links(path: Path, mapping: LinkSource, more: Sequence[str] = (), *, row_by_row: bool = False) -> TableParser:
    """`more` are columns that the file must have, besides those of the mapping."""
    keys = (*mapping.id_columns, *mapping.time_columns, *more)
    if not len(table := read_table(path, keys, mapping, row_by_row=row_by_row, may_spill=True)):
        raise DataError(f"{path} has no rows. Export it again.")
    return TableParser(reshaped(table, mapping), mapping)


def parse_links(parser: TableParser) -> LinkFile:
    table, mapping = parser.table, parser.mapping
    assert isinstance(mapping, LinkSource)
    if (mapping.kind == "triples") != bool(mapping.type_column) or (mapping.kind == "events" and not mapping.time):
        raise DataError("In mapping.yaml, triples and only they need a `type_column`, and events need a `time`.")
    roles = (one.name for one in LINK_COLUMNS[mapping.kind])
    _check_ids(parser, ids := dict(zip(roles, map(table.require, mapping.id_columns), strict=False)))
    taken = {role: (name, counted(len(pc.unique(table.columns[name])), "value")) for role, name in ids.items()}
    times = None
    if mapping.time:
        times, span = _times(parser, table.require(mapping.time), Clock(mapping.time_type or "date"))
        taken["time"] = table.require(mapping.time), span
    raise_errors(parser.faults)
    heads, *relations, tails = (as_numpy(table.columns[name]) for name in ids.values())
    links = Triples(heads, relations[0] if relations else np.full(len(table), "", object), tails)
    notes, pinned = (_summary(parser, taken), *table.notes), mapping.model_copy(update=pins(parser))
    return LinkFile(links, times, pinned, (table.path,), notes, tuple(map(str, parser.faults)))


def joined(files: list[LinkFile], place: Path) -> LinkFile:
    """A site's one file, or those for training, maybe validation, and testing. `place` names the site."""
    first = replace(files[0], places=(place, *files[0].places))
    if len(files) == 1:
        return first
    return replace(
        first,
        links=Triples(*np.hstack([(file.links.heads, file.links.relations, file.links.tails) for file in files])),
        notes=tuple(note for file in files for note in file.notes),
        warnings=tuple(warning for file in files for warning in file.warnings),
        parts=np.repeat([TRAIN, VAL, TEST] if files[2:] else [TRAIN, TEST], [len(file.links) for file in files]),
    )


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


def _times(parser: TableParser, name: str, clock: Clock) -> tuple[np.ndarray, str]:
    """The times, and their span in words."""
    before = len(parser.faults)
    times = parser.times(name, clock.kind)
    faults = parser.faults[before:] or parser.table.fault(name, np.isnan(times), "The time is blank.", "Fill it in.")
    # Only the order of links matters, so the zone that an abbreviation stands for does not.
    parser.faults[before:] = [fault for fault in faults if "--time-zone" not in fault.remedy]
    times = np.nan_to_num(times)
    span = " to ".join(map(clock.show, (times.min(), times.max())))
    return times, ", ".join([span, *(way for way, _ in parser.ways.values() if way in ORDERS)])


def _summary(parser: TableParser, taken: dict[str, tuple[str, str]]) -> str:
    """`taken` has, by role, a column and what it holds."""
    table, shown = parser.table, quoted if parser.mapping.header else "column {}".format
    parts = ", ".join(f"{shown(name)} as the {role} ({held})" for role, (name, held) in taken.items())
    unread = [name for name in parser.spare_columns(()) if not blank(table.stored[name]).all()]
    sheet = f"the sheet {quoted(table.sheet)} of " if table.sheet else ""
    rest = f" Not read: {listed(unread)}." if unread else ""
    return f"Read {counted(len(table), 'row')} of {sheet}{table.path.name}, with {parts}.{rest}"
