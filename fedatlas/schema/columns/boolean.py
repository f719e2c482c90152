"""Columns of yes and no, in any of their spellings."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from fedatlas.io.cells import Cells, as_numpy, convert, text_of
from fedatlas.io.faults import Fault
from fedatlas.io.numbers import Parsed, missing_cells
from fedatlas.io.spelling import truth
from fedatlas.schema.columns.base import OR_MISSING, Entry, Numeric, Parser, Sample, sound
from fedatlas.schema.definition import Column


class Boolean(Numeric):
    """Its values are 0 and 1, and the model sees -1 and 1."""

    name = "boolean"

    def infer(self, sample: Sample) -> Entry | None:
        fits = bool(sample.texts) and all(truth(text) is not None for text in sample.texts)
        return {"missing_flag": sample.has_missing} if fits or sample.is_stated else None

    def parse(self, parser: Parser, source: str, column: Column) -> Parsed:
        cells = parser.stored(source, column.name)
        if pa.types.is_boolean(cells.type):
            return sound(as_numpy(cells.cast(pa.float64())))
        return truths(text_of(cells))

    def check(self, parser: Parser, source: str, column: Column, parsed: Parsed) -> list[Fault]:
        remedy = f"Give its meaning under `codes`, change the column's type in the schema, {OR_MISSING}"
        return parser.table.fault(source, parsed.bad, "Neither true nor false: {}.", remedy)

    def scaled(self, column: Column, values: np.ndarray) -> np.ndarray:
        return 2 * values - 1


def truths(cells: Cells, meaning: Callable[[str], bool | None] = truth) -> Parsed:
    """A yes is 1 and a no is 0. A cell that is neither, and no word for "missing", is bad."""
    values, missing = convert(cells, meaning, float), as_numpy(missing_cells(cells))
    return sound(np.where(missing, np.nan, values))._replace(bad=np.isnan(values) & ~missing)
