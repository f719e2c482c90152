"""Columns of cells, and ways to work on millions of them. A column is text, unless its format stores a type."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Cells: TypeAlias = pa.ChunkedArray

PADDING = " \t\r\n\x00\u00a0\u2007\u202f\u3000\u200b\ufeff"
LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


def cells_of(texts: list[str]) -> Cells:
    return pa.chunked_array([texts], pa.string())


def as_numpy(array: Cells) -> np.ndarray:
    return np.asarray(array.to_numpy(zero_copy_only=False))


def matches(cells: Cells, pattern: str) -> np.ndarray:
    return as_numpy(pc.match_substring_regex(cells, pattern)).astype(bool)


def is_text(cells: Cells) -> bool:
    return bool(pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type))


def is_numeric(cells: Cells) -> bool:
    return bool(pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type) or pa.types.is_decimal(cells.type))


def is_dated(cells: Cells) -> bool:
    return bool(pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type))


def blank(cells: Cells) -> np.ndarray:
    return as_numpy(pc.equal(cells, "") if is_text(cells) else pc.is_null(cells, nan_is_null=True)).astype(bool)


def replaced(cells: Cells, rows: np.ndarray, text: str | None) -> Cells:
    """With this text, or a null, in the rows of the mask. A column with no such row is not copied."""
    return pc.if_else(rows, text, cells) if rows.any() else cells


def distinct(cells: Cells) -> tuple[list[str], np.ndarray]:
    """The different texts, and the position of each cell among them."""
    texts = pc.unique(cells)
    return texts.to_pylist(), as_numpy(pc.index_in(cells, texts)).astype(np.int32, copy=False)


def positions_of(texts: Cells | np.ndarray | Sequence[str], among: Cells | np.ndarray | Sequence[str]) -> np.ndarray:
    """The position of each text in `among`, or -1."""
    own, others = (
        one if isinstance(one, pa.Array | pa.ChunkedArray) else pa.array(one, pa.large_string())
        for one in (texts, among)
    )
    return as_numpy(pc.index_in(own, others).fill_null(-1)).astype(np.int64)


def convert(cells: Cells, function: Callable[[str], Any], dtype: type) -> np.ndarray:
    """`function` of every cell, called once for each different text."""
    texts, positions = distinct(cells)
    return np.array([function(text) for text in texts], dtype)[positions]


def rewrite_non_ascii(cells: Cells, function: Callable[[str], str]) -> Cells:
    if not is_text(cells):
        return cells
    chunks = [
        chunk
        if pc.all(pc.string_is_ascii(chunk), min_count=0).as_py()
        else pa.array([function(text) for text in chunk.to_pylist()], pa.string())
        for chunk in cells.chunks
    ]
    return pa.chunked_array(chunks, pa.string())


def evenly(count: int, most: int = 20_000) -> np.ndarray:
    """At most `most` of so many rows, the same every time."""
    return np.arange(count) if count <= most else np.sort(np.random.default_rng(0).choice(count, most, replace=False))


def at(cells: Cells, rows: np.ndarray) -> Cells:
    """The cells of some rising rows. `take` would first copy the whole column."""
    chosen = np.zeros(len(cells), bool)
    chosen[rows] = True
    return cells.filter(chosen)


def sample(cells: Cells, most: int) -> Cells:
    return cells if len(cells) <= most else at(cells, evenly(len(cells), most))


def filled_rows(cells: Cells, most: int) -> np.ndarray:
    """At most so many of the rows that are not blank."""
    if not (is_blank := blank(cells)).any():
        return evenly(len(cells), most)
    rows = np.flatnonzero(~is_blank)
    return rows[evenly(len(rows), most)]


def text_of(cells: Cells) -> Cells:
    """The column as text, in which a null is blank."""
    return cells if is_text(cells) else pa.chunked_array(list(map(as_text, cells.chunks)), pa.string())


def as_text(values: pa.Array) -> pa.Array:
    """Write each cell on its own, so that no other changes how an id or a category is written."""
    if isinstance(values.type, LISTS):
        return _lists_as_text(values)
    if pa.types.is_floating(values.type):
        # pandas stores whole numbers with gaps as floats with NaN, and Arrow would print 1.2e+10 for an id.
        numbers = as_numpy(values.cast(pa.float64()))
        whole = (numbers == np.floor(numbers)) & (np.abs(numbers) < 2.0**63)
        integers = pa.array(np.where(whole, numbers, 0).astype(np.int64)).cast(pa.string())
        values = pc.if_else(whole, integers, pc.if_else(np.isnan(numbers), None, values.cast(pa.string())))
    try:
        text = values.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raw = values.to_pylist()
        text = pa.array(
            [_bytes_as_text(cell) if isinstance(cell, bytes) else cell and str(cell) for cell in raw], pa.string()
        )
    return pc.utf8_trim(text.fill_null(""), PADDING)


def as_stored(values: pa.Array) -> pa.Array:
    """Numbers, lists of numbers, dates and booleans keep their type. Anything else becomes text."""
    members = values.flatten() if isinstance(values.type, LISTS) else values
    keeps_type = is_numeric(members) or is_dated(values) or pa.types.is_boolean(values.type)
    return values if keeps_type else as_text(values)


def joined(chunks: list[pa.Array]) -> Cells:
    """One column from its chunks. It is text if they differ in type."""
    kinds = {chunk.type for chunk in chunks}
    return pa.chunked_array(chunks) if len(kinds) == 1 else pa.chunked_array(list(map(as_text, chunks)), pa.string())


def _lists_as_text(lists: pa.Array) -> pa.Array:
    """As in `[1, 2.5, nan]`. An empty list is `[]`, and a null is blank."""
    members, lengths = as_text(lists.flatten()), as_numpy(pc.list_value_length(lists).fill_null(0))
    offsets = pa.array(np.concatenate([[0], np.cumsum(lengths)]), pa.int32())
    inside = pc.binary_join(pa.ListArray.from_arrays(offsets, pc.if_else(pc.equal(members, ""), "nan", members)), ", ")
    return pc.if_else(lists.is_null(), "", pc.binary_join_element_wise("[", inside, "]", ""))


def _bytes_as_text(cell: bytes) -> str:
    try:
        return cell.decode()
    except UnicodeError:
        return cell.hex()
