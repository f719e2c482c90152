"""What the label of every task can do."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from fedatlas.data.labels import is_labelled
from fedatlas.errors import DataError
from fedatlas.io.faults import quoted
from fedatlas.io.spelling import fold
from fedatlas.schema.definition import Label
from fedatlas.schema.layout import CellType
from fedatlas.schema.options import InitOptions
from fedatlas.schema.parser import TableParser

if TYPE_CHECKING:
    from fedatlas.datasets.tables import SiteTables

#: With fewer labels of a kind than this in a split, its score is mostly luck.
FEWEST_IN_A_SPLIT = 20
FEWEST_TO_LEARN = 5
_SHOWN = 20

#: The labels of each split, by its name. Training comes first.
Splits = Mapping[str, np.ndarray]
#: A problem and its remedy.
Doubt = tuple[str, str]


class LabelHints(NamedTuple):
    """What a draft knows of the label besides its cells."""

    asked: InitOptions
    tables: "SiteTables"
    #: The table that has the label.
    parser: TableParser
    #: The rows of the label's table that are in use, and the person whose each is.
    rows: np.ndarray
    people: np.ndarray
    #: By `--type`: the values are what the task says, whatever they look like.
    is_stated: bool
    #: By `--public`: the schema may list values that few people have.
    is_public: bool


class Outcome(NamedTuple):
    """One thing that is predicted, for the search for leaks."""

    name: str
    #: For each example, NaN where it is unknown.
    values: np.ndarray
    #: The name of each value. An amount has none.
    classes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Target(ABC):
    """`labels` are arrays in the task's form, as `fedatlas.data.labels` describes it."""

    label: Label

    @classmethod
    @abstractmethod
    def draft(cls, hints: LabelHints) -> Label:
        """The schema's entry. A label that can be read in two ways is a DataError that names the option."""

    @abstractmethod
    def read(self, parser: TableParser) -> np.ndarray:
        """A label for each row. A bad cell is noted in `parser`, and counts as unknown."""

    @abstractmethod
    def unlisted(self, text: str) -> np.ndarray | int:
        """The label that `--unlisted` gives to the rows that a file of labels lacks."""

    @abstractmethod
    def unknown(self, count: int) -> np.ndarray:
        """So many rows with no label."""

    @abstractmethod
    def as_cells(self, labels: np.ndarray) -> Iterator[tuple[str, CellType, pa.Array]]:
        """The label as columns of the examples' table, for later examples to read."""

    @abstractmethod
    def outcomes(self, labels: np.ndarray) -> Iterator[Outcome]: ...

    @abstractmethod
    def tally(self, labels: np.ndarray) -> str:
        """How many of these labels, which are all known, are of each kind."""

    @abstractmethod
    def describe(self, tables: "SiteTables") -> Iterator[str]:
        """What the cells were taken for, so that a wrong guess is seen at once."""

    def doubts(self, splits: Splits) -> Iterator[Doubt]:
        """What would make a score on these splits unreliable."""
        if min(map(len, splits.values())) < FEWEST_IN_A_SPLIT:
            yield f"Under {FEWEST_IN_A_SPLIT} labelled rows in a split, a score is mostly luck.", "Label more rows."

    def counts(self, labels: np.ndarray) -> str:
        known = is_labelled(labels)
        tally = self.tally(labels[known]) if known.any() else "none known"
        return f"Labels of {quoted(self.label.name)}: {tally}; {(~known).sum():,} unknown."


def label_columns(parser: TableParser) -> list[str]:
    return [parser.table.require(name) for name in (parser.mapping.label or "", *parser.mapping.more_labels)]


def name_of_label(parser: TableParser) -> str:
    """What a draft calls the label, or all the labels together."""
    first, *others = sorted(label_columns(parser), key=fold)
    return f"{first} and {len(others)} more" if others else first


def refusal(parser: TableParser, problem: str) -> DataError:
    column = label_columns(parser)[0]
    return DataError(f"{parser.table.file_of(column)}, column {quoted(column)}: {problem}")


def shortened(texts: Sequence[str]) -> str:
    rest = f" and {len(texts) - _SHOWN:,} more" if len(texts) > _SHOWN else ""
    return ", ".join(texts[:_SHOWN]) + rest or "nothing"
