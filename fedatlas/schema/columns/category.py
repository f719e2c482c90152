"""Columns with a few values that the schema lists."""

import shlex
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy import sparse

from fedatlas.io.cells import Cells, blank, convert, matches, text_of
from fedatlas.io.faults import Fault
from fedatlas.io.numbers import Parsed
from fedatlas.io.spelling import MISSING_WORDS, fold, truth
from fedatlas.schema.columns.base import ColumnType, Entry, Parser, Sample, one_entry_each, sound
from fedatlas.schema.columns.number import unread_quantities
from fedatlas.schema.definition import Column
from fedatlas.schema.public import FEWEST_PEOPLE, count_people

UNKNOWN = -2
_MOST_VALUES = 40
_PROSE = r"\S\s+\S+\s+\S|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{6}"


class Category(ColumnType):
    """Its values are places in `Column.values`, with one past the end for any other, and -1 for missing."""

    name = "category"

    def infer(self, sample: Sample) -> Entry | None:
        counts, size, table = sample.spellings, len(sample.cells), sample.parser.table
        if not sample.is_stated and len(sample.filled) and (reason := unread_quantities(sample.name, sample.filled)):
            word = shlex.quote(sample.name)
            remedy = f"Correct the file, or give --missing VALUE, --type {word}=category or --ignore {word}."
            problem = f"{reason[0].upper()}{reason[1:]}."
            sample.parser.faults.append(
                Fault(table.file_of(sample.name), problem, remedy, sample.name, needs_option=True)
            )
        is_prose = len(counts) > min(_MOST_VALUES, size / 2) and matches(sample.cells, _PROSE).mean() > 0.5

        def covers_most(values: list[str]) -> bool:
            return sample.is_stated or (not is_prose and sum(counts[text] for text in values) >= size / 2)

        values = sorted(counts, key=lambda text: (-counts[text], text))[:_MOST_VALUES]
        if covers_most(values) and not sample.is_public:
            values = widely_held(values, text_of(sample.whole), sample.all_people)
        return (
            {"missing_flag": bool(blank(sample.whole).any()), "values": sorted(values)} if covers_most(values) else None
        )

    def parse(self, parser: Parser, source: str, column: Column) -> Parsed:
        places = positions_in(parser.cells(source, column.name), column.values)
        return sound(np.where(places == UNKNOWN, len(column.values), places).astype(np.int32))

    def encode(self, column: Column, values: np.ndarray) -> sparse.csr_array:
        return one_entry_each(column, values, 1.0, len(self.input_names(column)))

    def input_names(self, column: Column) -> list[str]:
        names = [f"{column.name}={value}" for value in (*column.values, "(other)")]
        return [*names, f"{column.name} missing"] if column.missing_flag else names

    def missing(self, count: int) -> np.ndarray:
        return np.full(count, -1, np.int32)


def positions_in(cells: Cells, values: tuple[str, ...], *, words_mean_missing: bool = False) -> np.ndarray:
    """The position of each cell in `values`: -1 if it is blank, and -2 if it is not there."""
    positions, by_truth = _spellings(values, words_mean_missing)
    return convert(cells, lambda text: positions.get(fold(text), by_truth.get(truth(text), UNKNOWN)), np.int32)


def widely_held(texts: Sequence[str], cells: Cells, people: np.ndarray) -> list[str]:
    """Those of `texts` that enough people have, in any spelling, for a public schema to list them."""
    counts = count_people(positions_in(cells, tuple(texts)), people, len(texts))
    return [text for text, count in zip(texts, counts, strict=True) if count >= FEWEST_PEOPLE]


@lru_cache(maxsize=256)
def _spellings(values: tuple[str, ...], words_mean_missing: bool) -> tuple[dict[str, int], dict[bool | None, int]]:
    positions = dict.fromkeys(MISSING_WORDS if words_mean_missing else [""], -1)
    positions |= {fold(value): position for position, value in enumerate(values)}
    # Where the values are a yes and a no, any way to write those will do.
    truths = [truth(value) for value in values]
    by_truth = {meaning: position for position, meaning in enumerate(truths)} if set(truths) == {True, False} else {}
    return positions, by_truth
