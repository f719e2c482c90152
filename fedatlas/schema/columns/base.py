"""What every type of column does, and the sample of cells from which `init` infers one."""

import shlex
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from fedatlas.io.cells import Cells, as_numpy, at, distinct, filled_rows, is_numeric, matches, text_of
from fedatlas.io.faults import Fault
from fedatlas.io.numbers import BOUND, MARKS, SPREADSHEET_ERROR, Parsed, missing_cells, parse_numbers
from fedatlas.io.spelling import fold
from fedatlas.schema.definition import Column
from fedatlas.schema.public import signed_log

if TYPE_CHECKING:
    from fedatlas.schema.parser import TableParser

Parser: TypeAlias = "TableParser"
#: A column's keys in the schema, or the reason to leave it out.
Entry: TypeAlias = dict[str, Any] | str

#: No input lies further from its centre than this many spreads, so one wild value cannot swamp a model.
CLIP = 6.0
OR_MISSING = "or name what means 'missing' with --missing, or under `missing` in mapping.yaml."
_SAMPLE = 100_000
#: Letters stand only in an exponent, or before a dollar sign.
_COULD_BE_A_NUMBER = r"^[^A-Za-z:]*([eE][-+]?\d+[^A-Za-z]*|[A-Z]{1,3}\$.*)?$"


class Sample:
    """Some filled cells of a column, as text. `people` says whose each row of the table is."""

    def __init__(self, parser: Parser, name: str, people: np.ndarray, *, is_stated: bool, is_public: bool) -> None:
        self.parser, self.name, self.is_stated, self.is_public = parser, name, is_stated, is_public
        self.whole, self.all_people = parser.stored(name, name), people
        stored = at(self.whole, rows := filled_rows(self.whole, _SAMPLE))
        self.cells = text_of(stored)
        has_value = ~as_numpy(missing_cells(self.cells)).astype(bool)
        #: The cells that are no word for "missing", as text and as they are stored, and whose each is.
        self.filled, self.stored = self.cells.filter(has_value), stored.filter(has_value)
        self.people = people[rows[has_value]]

    @cached_property
    def texts(self) -> list[str]:
        return distinct(self.filled)[0]

    @cached_property
    def no_number(self) -> np.ndarray:
        """Which filled cells are no number under either decimal mark."""
        if is_numeric(self.stored):
            return parse_numbers(self.stored, None).bad
        texts = pc.unique(self.filled)
        numbers = open_texts = pa.chunked_array([texts.filter(matches(texts, f"{_COULD_BE_A_NUMBER}|{BOUND}"))])
        for mark in MARKS:
            open_texts = open_texts.filter(parse_numbers(open_texts, mark, pinned=True).bad)
        return as_numpy(pc.or_(pc.invert(pc.is_in(self.filled, numbers)), pc.is_in(self.filled, open_texts)))

    @cached_property
    def spellings(self) -> Counter[str]:
        return commonest_spellings(self.cells)

    @property
    def has_missing(self) -> bool:
        return bool(as_numpy(missing_cells(self.whole)).any())


class ColumnType(ABC):
    """`source` is always the file's name of a column, and `column` its entry in the schema."""

    name: ClassVar[str]

    @abstractmethod
    def infer(self, sample: Sample) -> Entry | None:
        """Draft the column, or give None if it is of another type. A stated type is not questioned."""

    @abstractmethod
    def parse(self, parser: Parser, source: str, column: Column) -> Parsed:
        """Read every cell. One that does not fit is missing, and is marked as bad."""

    def check(self, parser: Parser, source: str, column: Column, parsed: Parsed) -> Iterable[Fault]:
        """The faults of the cells that were parsed, each with its remedy."""
        return ()

    @abstractmethod
    def encode(self, column: Column, values: np.ndarray) -> sparse.csr_array:
        """The model's inputs, of shape (values, inputs). They rest on the schema alone."""

    @abstractmethod
    def input_names(self, column: Column) -> list[str]:
        """A name for each input."""

    @abstractmethod
    def missing(self, count: int) -> np.ndarray:
        """So many missing values."""


class Numeric(ColumnType):
    """A type whose values are floats, with NaN for missing. It gives one input, and maybe a flag for missing."""

    def scaled(self, column: Column, values: np.ndarray) -> np.ndarray:
        values = signed_log(values, column.unit) if column.scale == "log" else values
        return standardised(values, column.center, column.spread)

    def encode(self, column: Column, values: np.ndarray) -> sparse.csr_array:
        places = np.where(np.isnan(values), -1, 0)
        return one_entry_each(column, places, self.scaled(column, values), len(self.input_names(column)))

    def input_names(self, column: Column) -> list[str]:
        return [column.name, f"{column.name} missing"] if column.missing_flag else [column.name]

    def missing(self, count: int) -> np.ndarray:
        return np.full(count, np.nan)


class Written(Numeric):
    """A type that is written in several ways, of which a mapping pins one: a decimal mark, or an order of dates."""

    ways: ClassVar[tuple[str, ...]]
    #: What a cell that does not fit is, and what to do about it.
    misfit: ClassVar[tuple[str, str]]

    @abstractmethod
    def read(self, parser: Parser, cells: Cells, source: str) -> Parsed:
        """Read the cells as the mapping pins it, or else as the file shows it."""

    @abstractmethod
    def read_as(self, parser: Parser, cells: Cells, way: Any) -> Parsed:
        """Read each cell on its own, in this way."""

    def parse(self, parser: Parser, source: str, column: Column) -> Parsed:
        parsed = self.read(parser, cells := parser.stored(source, column.name), source)
        if parsed.way:
            parser.ways[source] = parsed.way, text_of(cells)
        return parsed

    def read_pinned(self, parser: Parser, cells: Cells, pin: str) -> Parsed:
        """Release 0.1.0 wrote one format for a whole file, and read a column that it did not fit the other way."""
        parsed = self.read_as(parser, cells, pin)
        if parser.mapping.pinned or not parsed.bad.any() or pin not in self.ways[:2]:
            return parsed
        other = self.read_as(parser, cells, self.ways[pin == self.ways[0]])
        changed = ~np.isnan(parsed.values) & (parsed.values != other.values)
        return other if (parsed.bad & ~other.bad).sum() > changed.sum() else parsed

    def check(self, parser: Parser, source: str, column: Column, parsed: Parsed) -> Iterator[Fault]:
        """A cell that another way would read is told apart from one that none would."""
        table, pin = parser.table, parser.pin(source, self.ways)
        if parsed.way and pin not in (None, parsed.way):
            problem = f"Most values do not fit the format in mapping.yaml, so the column is read with {parsed.way!r}."
            remedy = "If that is right, `fedatlas check --pin` records it."
            yield Fault(table.file_of(source), problem, remedy, source, is_error=False)
        if not (unread := np.isnan(parsed.values)).any():
            return
        cells, bad, (problem, remedy) = parser.stored(source, column.name), parsed.bad.copy(), self.misfit
        unread[unread] = matches(text_of(cells.filter(unread)), SPREADSHEET_ERROR)
        lost = "A spreadsheet's error counts as missing: {}.", "Correct it if a value belongs there."
        yield from table.fault(source, unread, *lost, is_error=False)
        used = pin or parsed.way
        for way in (way for way in self.ways if used and way != used and bad.any()):
            fits = np.zeros(len(bad), bool)
            fits[bad] = ~self.read_as(parser, cells.filter(bad), way).bad
            bad &= ~fits
            shown = f"the decimal mark {used!r}" if used in MARKS else repr(used)
            yield from table.fault(
                source,
                fits,
                f"{problem}: {{}}. The column is read with {shown}.",
                f"{remedy}. If the whole column is written so, give `fedatlas init` --format "
                f"{shlex.quote(f'{source}={way}')}, or name it under `formats` in mapping.yaml.",
            )
        yield from table.fault(source, bad, f"{problem}: {{}}.", f"{remedy}, {OR_MISSING}")


def commonest_spellings(cells: Cells) -> Counter[str]:
    """How often each value occurs, under the commonest of its spellings."""
    texts, positions = distinct(cells)
    counts = np.bincount(positions, minlength=len(texts)).tolist()
    spelling: dict[str, str] = {}
    totals: Counter[str] = Counter()
    for text, count in sorted(zip(texts, counts, strict=True), key=lambda item: (-item[1], item[0])):
        totals[spelling.setdefault(fold(text), " ".join(text.split()))] += count
    return totals


def mostly_fit(bad: np.ndarray) -> bool:
    """A few bad cells are faults for `fedatlas check` to name, and no reason to give up on the type."""
    return bool(len(bad) and (bad.sum() <= 0.2 * len(bad) or (bad.sum() == 1 and len(bad) > 2)))


def sound(values: np.ndarray) -> Parsed:
    """The result of a parse in which every cell fits."""
    none = np.zeros(len(values), bool)
    return Parsed(values, none, none)


def standardised(values: np.ndarray, center: float, spread: float) -> np.ndarray:
    """NaN stays NaN."""
    with np.errstate(over="ignore"):
        return np.clip((values - center) / spread, -CLIP, CLIP)


def one_entry_each(column: Column, places: np.ndarray, entries: np.ndarray | float, width: int) -> sparse.csr_array:
    """A matrix with one entry in each row. The place -1 stands for missing, which only a flag marks."""
    entries = np.where(places < 0, float(column.missing_flag), entries).astype(np.float32)
    places = np.where(places < 0, width - 1, places).astype(np.int32)
    return sparse.csr_array((entries, places, np.arange(len(places) + 1)), shape=(len(places), width))
