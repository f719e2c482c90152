"""The variables that describe a cohort. Each puts an example in one cell, and the schema alone decides the cells."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, cast

import numpy as np

from fedatlas.errors import ConfigError, suggest
from fedatlas.features.records import Records
from fedatlas.schema.definition import NODE_TYPE, Column, Label, Schema
from fedatlas.schema.public import signed_log
from fedatlas.targets import target_of
from fedatlas.targets.amounts import as_amounts

MISSING = "(missing)"
#: How many spreads the grid reaches from the centre, and its steps in one spread. Noise calls for fewer cells.
_EXACT_GRID, _NOISED_GRID = (8, 10), (3, 2)
#: In spreads. It only keeps a sum of squares within 64 bits.
_FURTHEST = 1e6


@dataclass(frozen=True)
class Variable(ABC):
    """Its last cell is for the examples that lack a value."""

    name: str
    is_outcome: bool
    #: How many sums it has beside its cells when there is no noise.
    moments: ClassVar[int] = 0

    @property
    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def cells(self, values: np.ndarray) -> np.ndarray: ...

    def moment_sums(self, values: np.ndarray) -> list[float]:
        return []


@dataclass(frozen=True)
class Category(Variable):
    """A value is the position of a level, and NaN or negative where it is missing."""

    levels: tuple[str, ...]

    @property
    def size(self) -> int:
        return len(self.levels) + 1

    def cells(self, values: np.ndarray) -> np.ndarray:
        return np.where(values >= 0, values, len(self.levels)).astype(np.int64)


@dataclass(frozen=True)
class Number(Variable):
    """A value counts at the first point of the grid that is not below it. One more cell takes those above the last."""

    scale: Column | Label
    grid: tuple[float, ...]
    is_date: bool = False
    moments: ClassVar[int] = 4

    @classmethod
    def of(cls, scale: Column | Label, *, noised: bool) -> "Number":
        reach, steps = _NOISED_GRID if noised else _EXACT_GRID
        if scale.scale == "log":
            # Every number of two digits, so that small counts are points of the grid.
            logs = scale.center + scale.spread * np.linspace(-reach, reach, 2 * reach * (steps if noised else 200) + 1)
            points = np.sign(logs) * scale.unit * np.expm1(np.abs(logs).clip(max=600))
            grid = sorted({0.0, *(float(f"{point:.2g}") for point in points)})
        else:
            step = _round_step(scale.spread / steps)
            ends = (round((scale.center + side * reach * scale.spread) / step) for side in (-1, 1))
            grid = sorted({float(f"{step * index:.15g}") for index in range(next(ends), next(ends) + 1)})
        is_column = isinstance(scale, Column)
        return cls(scale.name, not is_column, scale, tuple(grid), getattr(scale, "type", "") == "date")

    @property
    def size(self) -> int:
        return len(self.grid) + 2

    @property
    def frame(self) -> tuple[float, float]:
        """An origin and a unit near the values, from which their moments are taken."""
        return self.grid[len(self.grid) // 2], (self.grid[-1] - self.grid[0]) / 16 or 1.0

    def cells(self, values: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(values), self.size - 1, np.searchsorted(self.grid, values))

    def on_scale(self, values: np.ndarray) -> np.ndarray:
        """As the model reads them, in spreads from the centre."""
        scale = self.scale
        return ((signed_log(values, scale.unit) if scale.scale == "log" else values) - scale.center) / scale.spread

    def moment_sums(self, values: np.ndarray) -> list[float]:
        """The sums of the values and of their squares, in `frame` and then on the schema's scale."""
        known = values[~np.isnan(values)].astype(np.float64)
        forms = ((known - self.frame[0]) / self.frame[1], self.on_scale(known))
        return [float((form.clip(-_FURTHEST, _FURTHEST) ** power).sum()) for form in forms for power in (1, 2)]


@dataclass(frozen=True)
class FollowUp(Variable):
    """How each example's follow-up ended, in each group: in which interval of the grid, and whether by its event.

    A value is (group, event, duration). Those who were followed past the grid count in one more interval.
    """

    groups: tuple[str, ...]
    grid: tuple[float, ...]

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.groups), len(self.grid) + 1, 2

    @property
    def size(self) -> int:
        return math.prod(self.shape) + 1

    def cells(self, values: np.ndarray) -> np.ndarray:
        groups, events, times = np.nan_to_num(values).T
        cells = np.ravel_multi_index(
            (groups.astype(int), np.searchsorted(self.grid, times), events.astype(int)), self.shape
        )
        return np.where(np.isnan(values).any(axis=1), self.size - 1, cells)


def _round_step(most: float) -> float:
    power = 10.0 ** math.floor(math.log10(most))
    return max(step for step in (power, 2 * power, 5 * power) if step <= most * (1 + 1e-9))


@dataclass(frozen=True)
class Variables:
    """Under noise, a column that was computed from other rows is left out, and there are only the cells."""

    schema: Schema
    noised: bool
    #: The category by which the outcome is also given.
    by: str | None = None

    def __post_init__(self) -> None:
        names = [column.name for column in self.columns if column.type in ("category", "boolean")]
        if self.by is not None and not self.schema.label.grid:
            raise ConfigError("--by draws survival curves, so it needs sites from `fedatlas init --task survival`.")
        if self.by is not None and self.by not in names:
            raise ConfigError(f"--by needs a column of categories, and '{self.by}' is none. {suggest(self.by, names)}")

    @property
    def columns(self) -> list[Column]:
        schema = self.schema
        return [
            column
            for column in schema.example_columns
            if column.of in (None, *schema.scored_types)
            and column.name != NODE_TYPE
            and (column.role == "own" or not self.noised)
        ]

    def listed(self) -> list[Variable]:
        no_rows = {column.name: np.empty(0) for column in self.columns}
        return [one for one, _ in self._with_values(target_of(self.schema.label).unknown(0), no_rows)]

    def of(self, records: Records, hidden: frozenset[str]) -> Iterator[tuple[Variable, np.ndarray]]:
        """Each variable with its value for each example. The columns in `hidden` count as missing."""
        rows, held = examples_of(records), records.example_values
        values = {
            column.name: np.full(len(rows), np.nan) if column.name in hidden else _numbers(held[column.name][rows])
            for column in self.columns
        }
        return self._with_values(records.example_labels[rows], values)

    def _with_values(self, labels: np.ndarray, values: dict[str, np.ndarray]) -> Iterator[tuple[Variable, np.ndarray]]:
        label = self.schema.label
        for outcome in target_of(label).outcomes(labels):
            if outcome.classes:
                yield Category(outcome.name, True, outcome.classes), outcome.values
            elif label.grid:
                yield self._follow_up(outcome.name, np.column_stack([labels[:, 0], outcome.values]), values)
            else:
                yield Number.of(label, noised=self.noised), as_amounts(label, outcome.values.astype(np.float64))
        for column in self.columns:
            yield self._variable(column), values[column.name]

    def _follow_up(self, name: str, ends: np.ndarray, values: dict[str, np.ndarray]) -> tuple[Variable, np.ndarray]:
        names, groups = cast(tuple[str, ...], ("",)), np.zeros(len(ends))
        for by in (self._variable(column) for column in self.columns if column.name == self.by):
            assert isinstance(by, Category)
            names, groups = (*by.levels, MISSING), by.cells(values[by.name])
        return FollowUp(name, True, names, self.schema.label.grid), np.column_stack([groups, ends])

    def _variable(self, column: Column) -> Variable:
        if column.type in ("number", "date"):
            return Number.of(column, noised=self.noised)
        levels = {"category": (*column.values, "(other)"), "boolean": ("no", "yes"), "text": ("(any text)",)}
        return Category(column.name, False, levels[column.type])


def examples_of(records: Records) -> np.ndarray:
    """The rows that are described, with a label or without. A transaction that two sites hold counts at one."""
    if records.edge_labels is not None:
        counted = records.edge_counted
        return np.arange(len(records.edge_labels)) if counted is None else np.flatnonzero(counted)
    return np.arange(records.num_accounts) if records.is_scored is None else np.flatnonzero(records.is_scored)


def _numbers(values: np.ndarray) -> np.ndarray:
    return np.where(values != "", 0.0, np.nan) if values.dtype == object else values
