"""What the loader gives for every kind of tables: a Database and its examples."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from fedatlas.datasets.owners import Owners
from fedatlas.datasets.preprocessor import Preprocessor, Rehearsal
from fedatlas.datasets.tables import SiteTables
from fedatlas.datasets.unseen import Unseen
from fedatlas.features.database import Database, Examples
from fedatlas.features.inputs import input_names
from fedatlas.features.records import Records
from fedatlas.schema.definition import Schema
from fedatlas.targets import target_of


@dataclass(frozen=True, eq=False, kw_only=True)
class SiteExamples(ABC):
    """The examples are the rows of a database's table, the nodes of a graph, or the transactions of a log."""

    schema: Schema
    database: Database
    examples: Examples
    #: Of each example, in the file's order.
    ids: np.ndarray
    labels: np.ndarray
    notes: tuple[str, ...] = ()
    #: Whose each row is, after `owned_by`.
    owners: Owners | None = None

    @property
    def scored_labels(self) -> np.ndarray:
        """Those of the examples that get a score."""
        return self.labels

    @cached_property
    def label_counts(self) -> str:
        return target_of(self.schema.label).counts(self.scored_labels)

    @classmethod
    @abstractmethod
    def parse(cls, tables: SiteTables, schema: Schema, *, labelled: bool = True) -> Self:
        """A bad cell reads as missing, and its fault is noted in `tables`."""

    @abstractmethod
    def with_labels(self, tables: SiteTables) -> Self:
        """With the labels that the tables hold. No input changes."""

    def with_label_times(self, tables: SiteTables) -> Self:
        """With the times of `--label-time`, if the tables have them."""
        return self

    @abstractmethod
    def owned_by(self, tables: SiteTables, columns: Sequence[str]) -> Self:
        """With the owners that the columns of `dataset.owner` name."""

    @abstractmethod
    def records(self, rehearsal: Rehearsal | None = None, index: int = 0) -> tuple[Records, np.ndarray]:
        """All that the site holds, or that one part of a rehearsal would, and each account's row in its table."""

    def bare_records(self) -> Records:
        """The examples' ids, labels, times and people. A database's features are not computed."""
        return self.records()[0]

    @abstractmethod
    def sizes(self) -> str:
        """Say in a sentence or two how much the site holds."""

    def width(self) -> str:
        """Say how much a model reads of each example."""
        return f"{len(input_names(self.schema)):,} model inputs"

    @abstractmethod
    def to_score(self, preprocessor: Preprocessor) -> Unseen:
        """As a saved model reads them."""

    def in_one_unit(self, tables: SiteTables) -> Self:
        """Without the labels of examples that no one person's privacy would cover."""
        return self
