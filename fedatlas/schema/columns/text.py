"""Columns of free text. They are hashed, so the schema holds none of their values."""

import math
import re
from typing import Any

import numpy as np
from scipy import sparse

from fedatlas.io.cells import Cells, blank, convert, matches, sample
from fedatlas.io.faults import listed
from fedatlas.io.numbers import Parsed, filled
from fedatlas.io.spelling import fold
from fedatlas.schema.columns.base import ColumnType, Entry, Parser, Sample, sound
from fedatlas.schema.columns.number import why_no_number
from fedatlas.schema.definition import Column
from fedatlas.schema.shapes.cells import list_lengths

#: The length of the inputs for a long text or an image.
LONG_TEXT = 6.0
WORD = r"\w+"
_LONG_TEXT_WORDS, _MOST_BUCKETS = 12, 4096


class Text(ColumnType):
    """Its values are strings, and missing is the empty one."""

    name = "text"

    def infer(self, sample: Sample) -> Entry:
        cells = sample.cells
        all_differ = len(sample.spellings) > 0.9 * len(cells)
        if not sample.is_stated and len(list_lengths(filled(cells, 2000))) > 1:
            return str(why_no_number(sample.parser, sample.name))
        if sample.is_stated or not (all_differ and matches(cells, r"^[[:graph:]]*\d[[:graph:]]*$").mean() > 0.8):
            return {}
        what = "it is neither quantities nor dates"
        if matches(cells, r"^\d+$").all() and matches(cells, r"^0\d").any():
            what = "its digits have leading zeros"
        as_ids = f"{what}, and nearly all values differ, as ids do ({listed(sample.texts[:3])})"
        return why_no_number(sample.parser, sample.name) or as_ids

    def parse(self, parser: Parser, source: str, column: Column) -> Parsed:
        return sound(convert(parser.cells(source, column.name), str, object))

    def encode(self, column: Column, values: np.ndarray) -> sparse.csr_array:
        """Neither way needs a vocabulary. Character n-grams need no word boundaries either, so any script works."""
        from sklearn.feature_extraction.text import HashingVectorizer

        distinct = {"": 0}
        rows = np.fromiter((distinct.setdefault(text, len(distinct)) for text in values), np.int64, len(values))
        way: dict[str, Any] = {"analyzer": "char_wb", "ngram_range": (2, 4)}
        if column.tokens == "words":
            way = {"token_pattern": WORD, "binary": True}
        hasher = HashingVectorizer(n_features=column.buckets, preprocessor=fold, dtype=np.float32, **way)
        # Rows have unit length. Doubling gives a short text the weight of a few numeric columns.
        return sparse.csr_array((LONG_TEXT if column.tokens == "words" else 2) * hasher.transform(distinct))[rows]

    def input_names(self, column: Column) -> list[str]:
        width = column.encoder.width if column.encoder else column.buckets
        return [f"{column.name} #{bucket}" for bucket in range(width)]

    def missing(self, count: int) -> np.ndarray:
        return np.full(count, "", object)


def by_words(column: Column, whole: Cells) -> Column:
    """Hash a long text by its words, since a few buckets of characters would blur it."""
    texts = [re.findall(WORD, fold(text)) for text in sample(whole.filter(~blank(whole)), 5000).to_pylist()]
    if np.mean(list(map(len, texts))) < _LONG_TEXT_WORDS:
        return column
    buckets = 2 ** math.ceil(math.log2(2 * len({word for text in texts for word in text})))
    return Column.model_validate({**column.model_dump(), "tokens": "words", "buckets": min(buckets, _MOST_BUCKETS)})
