"""One column's values as model inputs, scaled by the schema alone."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from fedatlas.data.tables.schema import Column
from fedatlas.io.spelling import fold

#: No input lies further from its centre than this many spreads, so one wild value cannot swamp a model.
CLIP = 6.0
#: The length of the inputs for a long text or an image.
LONG_TEXT = 6.0
WORD = r"\w+"


def feature_names(column: Column) -> list[str]:
    if column.type == "text":
        return [
            f"{column.name} #{bucket}" for bucket in range(column.encoder.width if column.encoder else column.buckets)
        ]
    names = [column.name]
    if column.type == "category":
        names = [f"{column.name}={value}" for value in (*column.values, "(other)")]
    return names + [f"{column.name} missing"] * column.missing_flag


def signed_log(values: np.ndarray, unit: float) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.sign(values) * np.log1p(np.abs(values) / unit)


def standardised(values: np.ndarray, center: float, spread: float) -> np.ndarray:
    """NaN stays NaN."""
    with np.errstate(over="ignore"):
        return np.clip((values - center) / spread, -CLIP, CLIP)


def scaled(column: Column, values: np.ndarray) -> np.ndarray:
    """A number, date or boolean as one input, with NaN where it is missing."""
    if column.type == "boolean":
        return 2 * values - 1
    if column.scale == "log":
        values = signed_log(values, column.unit)
    return standardised(values, column.center, column.spread)


def encode(column: Column, values: np.ndarray) -> sparse.csr_array:
    """A row for each value and a column for each of `feature_names`."""
    if column.type == "text":
        return _hashed(values, column)
    positions, entries, width = _one_entry_each(column, values)
    return sparse.csr_array((entries, positions, np.arange(len(values) + 1)), shape=(len(values), width))


def encoded_columns(column: Column, values: np.ndarray) -> Iterator[np.ndarray]:
    """The same, dense and one column at a time."""
    if column.type == "text":
        block = _hashed(values, column).tocsc()
        return (block[:, [index]].toarray().ravel() for index in range(column.buckets))
    positions, entries, width = _one_entry_each(column, values)
    return (np.where(positions == index, entries, 0) for index in range(width))


def _one_entry_each(column: Column, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    width = len(feature_names(column))
    if column.type == "category":
        missing, positions, entries = values < 0, values, np.ones(len(values), np.float32)
    else:
        missing, positions, entries = (
            np.isnan(values),
            np.zeros_like(values, np.int32),
            scaled(column, values),
        )
    positions = np.where(missing, width - 1, positions)
    entries = np.where(missing, float(column.missing_flag), entries).astype(np.float32)
    return positions, entries, width


def _hashed(texts: np.ndarray, column: Column) -> sparse.csr_array:
    """Neither way needs a vocabulary. Character n-grams need no word boundaries either, so any script works."""
    from sklearn.feature_extraction.text import HashingVectorizer

    distinct = {"": 0}
    rows = np.fromiter((distinct.setdefault(text, len(distinct)) for text in texts), np.int64, len(texts))
    way: dict[str, Any] = {"analyzer": "char_wb", "ngram_range": (2, 4)}
    if column.tokens == "words":
        way = {"token_pattern": WORD, "binary": True}
    hasher = HashingVectorizer(n_features=column.buckets, preprocessor=fold, dtype=np.float32, **way)
    # Rows have unit length. Doubling gives a short text the weight of a few numeric columns.
    return sparse.csr_array((LONG_TEXT if column.tokens == "words" else 2) * hasher.transform(distinct))[rows]
