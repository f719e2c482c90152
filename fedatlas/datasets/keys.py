"""Columns of ids: reading them, and the faults that they can have."""

import hashlib
import re
import shlex
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedatlas.io.cells import Cells, as_numpy, blank, distinct, matches, replaced
from fedatlas.io.faults import Fault, quoted
from fedatlas.io.table import RawTable
from fedatlas.schema import names
from fedatlas.schema.definition import NODE_TYPE, RELATION
from fedatlas.schema.parser import TableParser
from fedatlas.schema.shapes.repeats import ranks_within

_NULLS = ("NULL", "null", "\\N", "NaN", "nan", "<NA>")
_ROUNDED = r"^\d([.,]\d+)?[Ee]\+\d+$"
#: As becomes of the gene SEPT2, or of 3-12.
_MADE_A_DATE = r"^\d\d?-(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)$"


def key_cells(parser: TableParser, columns: tuple[str, ...]) -> Cells:
    """pandas writes the id 7 as 7.0 once another is missing."""
    parts = []
    for cells in (parser.key((column,)) for column in columns):
        has_point = pc.any(pc.ends_with(cells, ".0")).as_py()
        cells = pc.replace_substring_regex(cells, r"^(\d+)\.0$", r"\1") if has_point else cells
        parts.append(replaced(cells, as_numpy(pc.is_in(cells, pa.array(_NULLS))), ""))
    if len(parts) == 1:
        return parts[0]
    return pc.if_else(np.any(list(map(blank, parts)), axis=0), "", pc.binary_join_element_wise(*parts, ":"))


def ids_by_content(table: RawTable) -> np.ndarray:
    """For rows with no id: a hash of each one's cells, and which copy of those it is.

    Adding or removing a row adds or removes one of these ids, and changes no other.
    """
    hashes, copies = hashed_rows(table.columns[name] for name in sorted(table.columns) if not names.is_row_number(name))
    return np.array([f"{hashes[one]}-{rank}" for one, rank in zip(copies, ranks_within(copies), strict=True)], object)


def hashed_rows(columns: Iterable[Cells]) -> tuple[list[str], np.ndarray]:
    """Return a hash of each different row of these texts, and each row's position among the hashes."""
    texts, copies = distinct(pc.binary_join_element_wise(*columns, "\x1f"))
    return [hashlib.blake2b(text.encode(), digest_size=16).hexdigest() for text in texts], copies


def unique_keys(parser: TableParser, columns: tuple[str, ...]) -> Cells:
    """The ids of a table in which every row needs one of its own."""
    keys, remedy = parser.key(columns), "Give the row an id, or delete it if it is not data, such as a row of units."
    parser.faults += parser.table.fault(parser.table.require(columns[-1]), blank(keys), "The id is blank.", remedy)
    note_rounded_ids(parser, columns)
    remedy = "Keep one row an id, or add the column that tells them apart with a second --id."
    note_repeats(parser, keys, columns, remedy)
    return keys


def note_repeats(parser: TableParser, keys: Cells, columns: tuple[str, ...], remedy: str) -> None:
    if len(pc.unique(keys)) == len(keys):
        return
    table, positions = parser.table, distinct(keys)[1]
    firsts = np.unique(positions, return_index=True)[1][positions]
    if len(repeats := np.flatnonzero((firsts < np.arange(len(keys))) & ~blank(keys))):
        column, name = table.require(columns[-1]), keys[repeats[0]].as_py()
        first = table.place([firsts[repeats[0]]])
        problem = f"Duplicate id: {table.examples(column, repeats)}. {quoted(name)} is also on {first}."
        if re.search(_ROUNDED, name):
            remedy = "A spreadsheet has rounded long ids: export the file again with the ids as text."
        path, repeats = table.file_at(repeats)
        parser.faults.append(Fault(path, problem, remedy, column, table.place(repeats)))


def one_spelling(ids: Cells) -> np.ndarray:
    """Two spellings of one person would be two units. Two people taken for one are only protected together."""
    return as_numpy(bare_ids(pc.utf8_lower(ids)))


def spelt_like(ids: Cells, keys: Cells) -> np.ndarray:
    """Which ids are one of the keys, but for their case, leading zeros or decimal point."""
    return as_numpy(pc.is_in(bare_ids(pc.utf8_lower(ids)), bare_ids(pc.utf8_lower(keys)).combine_chunks())).astype(bool)


def bare_ids(ids: pa.Array) -> pa.Array:
    unpadded = pc.replace_substring_regex(ids.cast(pa.string()), r"(^|:)'?0*([^:])", r"\1\2")
    return pc.replace_substring_regex(unpadded, r"\.0+($|:)", r"\1")


def note_rounded_ids(parser: TableParser, key: tuple[str, ...]) -> None:
    """A spreadsheet shows a long number as 1.23E+11, and keeps only 15 of its digits. So does a column of floats."""
    table = parser.table
    for column in (name for name in map(table.require, key) if not parser.is_as_written(name)):
        ids = cells = table.columns[column]
        if {NODE_TYPE, RELATION} & table.columns.keys():
            ids = cells = pc.replace_substring_regex(cells, r"^[^:]*:", "")
        ids = ids.filter(pc.greater(pc.binary_length(ids), pc.if_else(pc.ascii_is_decimal(ids), 15, 4)))
        changed = pc.unique(ids.filter(matches(ids, f"{_ROUNDED}|{_MADE_A_DATE}")))
        ids = ids.filter(pc.greater(pc.binary_length(ids), 15))
        long, is_float = (
            pc.unique(ids.filter(matches(ids, r"^[1-9]\d{15,}$"))),
            table.stored[column].type == pa.float64(),
        )
        if not len(changed) and (is_float or (len(long) >= 5 and matches(long, r"^\d{15}0+$").all())):
            changed = long.filter(as_numpy(long.cast(pa.float64())) > 2.0**53) if is_float else long
        if len(changed):
            what = "made a date of" if matches(changed, _MADE_A_DATE).all() else "rounded"
            problem = f"{'A column of floats' if is_float else 'A spreadsheet'} has {what} the id: {{}}."
            remedy = (
                "Different ids may have become one. Export the file again with the ids as text. If they are meant, "
                f"give `fedatlas init` --as-written {shlex.quote(column)}."
            )
            parser.faults += table.fault(column, as_numpy(pc.is_in(cells, changed)), problem, remedy, needs_option=True)


def key_fault(
    parser: TableParser, key: tuple[str, ...], mask: np.ndarray, problem: str, remedy: str, *, is_error: bool = False
) -> list[Fault]:
    """As `RawTable.fault`, but an id in parts is shown whole."""
    if not mask.any():
        return []
    name = ":".join(map(parser.table.require, key))
    return replace(parser.table, columns={name: parser.key(key)}).fault(name, mask, problem, remedy, is_error=is_error)
