"""The types of column. Each is one class that infers, parses, checks and encodes its cells."""

import re
import shlex

import numpy as np
from scipy import sparse

from fedatlas.io.cells import matches
from fedatlas.io.spelling import fold, words
from fedatlas.schema.columns.base import CLIP, ColumnType, Numeric, Parser, Sample, commonest_spellings, standardised
from fedatlas.schema.columns.boolean import Boolean
from fedatlas.schema.columns.category import Category, positions_in, widely_held
from fedatlas.schema.columns.date import Date, could_be_dates
from fedatlas.schema.columns.number import Number, placeholders_in, why_no_number
from fedatlas.schema.columns.text import LONG_TEXT, WORD, Text, by_words
from fedatlas.schema.definition import Column

__all__ = [
    "BOOLEAN", "CLIP", "DATE", "LONG_TEXT", "NUMBER", "TYPES", "WORD", "ColumnType", "by_words", "commonest_spellings",
    "could_be_dates", "draft_column", "encode", "feature_names", "missing_values", "placeholders_in",
    "positions_in", "scaled", "standardised", "why_no_number", "widely_held",
]  # fmt: skip

BOOLEAN, DATE, NUMBER = Boolean(), Date(), Number()
#: In the order in which `init` tries them.
TYPES: dict[str, ColumnType] = {one.name: one for one in (BOOLEAN, DATE, NUMBER, Category(), Text())}

_IMAGE_FILE = r"(?i)\.(png|jpe?g|bmp|gif|tiff?|webp)$"
_SPLITS = frozenset({"train", "training", "val", "valid", "validation", "dev", "test"})
_RELATIONAL_NAME = re.compile(
    r"degree|neighbou?r|counterpart|pagerank|centrality|transactions|transfers|payments|turnover|volume"
    r"|betweenness|closeness|eccentricity|eigen|clustering|triangle|modularity|louvain|leiden|coreness|node2vec"
    r"|component[ _]?(number|id|size)|community[ _]?(id|size)|^(authority|hub)([ _]?score)?$"
    r"|(^|[ _])(txn?s?|total|sum|sent|received|inflow|outflow)($|[ _])",
    re.IGNORECASE,
)


def draft_column(
    parser: Parser, name: str, people: np.ndarray, stated: str | None, *, on_edges: bool, is_public: bool
) -> Column | str:
    """A column's entry in the schema, or the reason to leave it out. `people` says whose each row is.

    A `stated` type is not questioned. If the values are public, a category lists them however few people have them.
    """
    stated = stated or ("number" if name in parser.vector_members else None)
    sample = Sample(parser, name, people, is_stated=bool(stated), is_public=is_public)
    if not len(sample.cells):
        return "it is empty"
    if not stated and (reason := _why_no_input(sample)):
        return reason
    kinds = [TYPES[stated]] if stated else TYPES.values()
    kind, entry = next((kind, entry) for kind in kinds if (entry := kind.infer(sample)) is not None)
    if isinstance(entry, str):
        return f"{entry}. To keep it, give its type, as in --type {shlex.quote(f'{name}={kind.name}')}"
    role = "relational" if on_edges or _RELATIONAL_NAME.search(name) else "own"
    return Column.model_validate({"name": name, "type": kind.name, "role": role, **entry})


def _why_no_input(sample: Sample) -> str | None:
    named, word = set(words(sample.name)), shlex.quote(sample.name)
    if sample.name == sample.parser.mapping.row_id:
        return "it is the id of each row"
    if matches(sample.cells, _IMAGE_FILE).mean() > 0.8:
        return f"it names image files. To use them, give --encode {word}=MODEL"
    is_mask = named & _SPLITS and named - _SPLITS and named <= _SPLITS | {"mask", "is", "in", "set", "split"}
    names_splits = 1 < len(sample.texts) <= 4 and {*map(fold, sample.texts)} <= _SPLITS
    if names_splits or (is_mask and BOOLEAN.infer(sample) is not None):
        remedy = f"To keep it, give its type, as in --type {word}=category"
        return f"it marks a split into training and test rows, and a run makes its own. {remedy}"
    return None


def feature_names(column: Column) -> list[str]:
    return TYPES[column.type].input_names(column)


def missing_values(column: Column, count: int) -> np.ndarray:
    return TYPES[column.type].missing(count)


def encode(column: Column, values: np.ndarray) -> sparse.csr_array:
    """A row for each value and a column for each of `feature_names`."""
    return TYPES[column.type].encode(column, values)


def scaled(column: Column, values: np.ndarray) -> np.ndarray:
    """A number, date or boolean as one input, with NaN where it is missing."""
    kind = TYPES[column.type]
    assert isinstance(kind, Numeric)
    return kind.scaled(column, values)
