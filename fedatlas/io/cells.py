"""Columns of text cells, and ways to work on millions of them."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Cells: TypeAlias = pa.ChunkedArray


def cells_of(texts: list[str]) -> Cells:
    return pa.chunked_array([texts], pa.string())


def as_numpy(array: Cells) -> np.ndarray:
    return np.asarray(array.to_numpy(zero_copy_only=False))


def matches(cells: Cells, pattern: str) -> np.ndarray:
    return as_numpy(pc.match_substring_regex(cells, pattern)).astype(bool)


def blank(cells: Cells) -> np.ndarray:
    return as_numpy(pc.equal(cells, "")).astype(bool)


def distinct(cells: Cells) -> tuple[list[str], np.ndarray]:
    """The different texts, and the position of each cell among them."""
    texts = pc.unique(cells)
    return texts.to_pylist(), as_numpy(pc.index_in(cells, texts)).astype(np.int32, copy=False)


def convert(cells: Cells, function: Callable[[str], Any], dtype: type) -> np.ndarray:
    """`function` of every cell, called once for each different text."""
    texts, positions = distinct(cells)
    return np.array([function(text) for text in texts], dtype)[positions]


def rewrite_non_ascii(cells: Cells, function: Callable[[str], str]) -> Cells:
    chunks = [
        chunk
        if pc.all(pc.string_is_ascii(chunk), min_count=0).as_py()
        else pa.array([function(text) for text in chunk.to_pylist()], pa.string())
        for chunk in cells.chunks
    ]
    return pa.chunked_array(chunks, pa.string())


def sample(cells: Cells, most: int) -> Cells:
    if len(cells) <= most:
        return cells
    return cells.take(np.sort(np.random.default_rng(0).choice(len(cells), most, replace=False)))
