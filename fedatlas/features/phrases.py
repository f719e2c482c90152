"""A factor is the inputs that follow from one thing that the user knows by name, and the words for their values."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from fedatlas.data.tables.encoding import CLIP, feature_names
from fedatlas.data.tables.faults import quoted
from fedatlas.data.tables.mapping import EdgeMapping, FileMapping
from fedatlas.data.tables.recipe import Recipe
from fedatlas.data.tables.schema import Column, EdgeTime

Side = Literal["in", "out", "all", "pair", "path"]
Pick = Literal["latest", "value", "code", "fraud", "nearest", "outside", "burst", "partners", "two-way"]
#: Whose row holds a column's cell.
Holder = Literal["account", "transaction", "payer", "payee"]

_PLURAL = re.compile(r"^( (?:new |other )?(?:time|paye[er]|hop|amount|counterpart))(ies|s)\b")
_VECTOR_PART = re.compile(r"\[\d+\]$")
#: A second measure is told only if it lies this far from the typical one, in the inputs' scale.
_WORTH_TELLING = 0.5


class EvidenceQuery(NamedTuple):
    """Which transactions a measure was taken from, and which of them to show first."""

    side: Side
    pick: Pick = "latest"
    #: Of a transaction: 0 is its payer and 1 its payee.
    end: int = 0
    #: How far back, in days or steps.
    span: float = math.inf
    column: str = ""
    code: int = -1


def number(value: float, digits: int = 3) -> str:
    whole, point, decimals = np.format_float_positional(abs(value), digits, fractional=False, trim="-").partition(".")
    return f"{'-' if value < 0 else ''}{int(whole):,}{point}{decimals}"


def in_full(value: float) -> str:
    """A cell as it was written, but for what converting a currency added."""
    return number(round(value, 2) if abs(value) >= 100 else value, 15 if abs(value) >= 100 else 6)


def whole(value: float) -> str:
    return f"{round(value):,}"


def percent(share: float) -> str:
    return f"{number(100 * share, 2) if abs(share) < 0.1 else whole(100 * share)}%"


def yes_or_no(flag: float) -> str:
    return "yes" if flag > 0 else "no"


def day(days: float) -> str:
    return str(np.datetime64(math.floor(days + 0.01), "D"))


def clock(share_of_day: float) -> str:
    return "{:02d}:{:02d}".format(*divmod(round(share_of_day * 1440) % 1440, 60))


def duration(time: EdgeTime) -> Callable[[float], str]:
    def show(length: float) -> str:
        units = [("step", 1)] if time.type == "number" else [("day", 1), ("hour", 24), ("minute", 1440)]
        unit, count = next((one for one in units if length * one[1] >= 0.995), units[0 if length < 1e-4 else -1])
        text = number(round(length * count, 2))
        return f"{text} {unit}{'s' * (text != '1')}"

    return show


class Phrase(NamedTuple):
    """One input in words."""

    place: int
    #: The first {} takes the value. Any text of the user's comes after it.
    phrase: str
    #: From the input, and any in `also`, to the user's units: NaN if it stands for no value.
    read: Callable[..., float] = float
    show: Callable[[float], str] = number
    behind: EvidenceQuery | None = None
    also: tuple[int, ...] = ()

    def value(self, row: np.ndarray) -> float:
        return self.read(*row[[self.place, *self.also]].tolist())

    def told(self, row: np.ndarray, typical: np.ndarray) -> str:
        text, usual = self.show(self.value(row)), self.value(typical)
        text = _bound(float(row[self.place])) + text if text[0].isdigit() or text[0] == "-" else text
        start, _, end = self.phrase.partition("{}")
        end = _PLURAL.sub(lambda noun: noun[1] + "y" * (noun[2] == "ies"), end) if text == "1" else end
        same = math.isnan(usual) or self.show(usual) == text
        return start + text + end + ("" if same else f" (typically {self.show(usual)})")


class Cell(NamedTuple):
    """A column of the user's, as the row's own cell."""

    holder: Holder
    column: Column
    start: int
    #: The schema's codes in the site's own spelling.
    codes: Sequence[str]

    @property
    def inputs(self) -> range:
        return range(self.start, self.start + len(feature_names(self.column)))

    def told(self, row: np.ndarray, typical: np.ndarray, exact: Any = None) -> str:
        """Inputs are clipped and rounded, so the cell itself is used where the caller has it."""
        own, usual = self.text_of(row, exact), self.text_of(typical, digits=3)
        return own + ("" if usual in (own, "not known") else f" (typically {usual})")

    def text_of(self, row: np.ndarray, exact: Any = None, digits: int = 5) -> str:
        column, inputs = self.column, row[self.inputs]
        if column.type == "text":
            return quoted(exact) if exact else "not known" if exact is None else "blank"
        if (column.missing_flag and inputs[-1] > 0) or (isinstance(exact, float) and math.isnan(exact)):
            return "blank"
        if exact is None and not inputs.any():
            return "not known"
        if column.type == "category":
            return self.codes[int(inputs.argmax())] if inputs.any() else "blank"
        if column.type == "boolean":
            return yes_or_no(inputs[0])
        value = unscaled(column)(float(inputs[0])) if exact is None else exact
        text = day(value) if column.type == "date" else number(value, digits) if exact is None else in_full(value)
        return text if exact is not None else _bound(float(inputs[0])) + text


@dataclass(frozen=True, eq=False)
class FeatureGroup:
    name: str
    inputs: tuple[int, ...]
    measures: tuple[Phrase, ...] = ()
    cell: Cell | None = None
    #: What to say when no measure has a value.
    otherwise: str = "none"

    def leads(self, row: np.ndarray, typical: np.ndarray) -> list[Phrase]:
        """The one or two measures that lie furthest from the typical."""
        known = [one for one in self.measures if not math.isnan(one.value(row))]
        gaps = np.array([np.abs(row - typical)[[one.place, *one.also]].max() for one in known])
        order = np.argsort(-gaps, kind="stable")[: 1 if self.cell else 2]
        return [known[at] for place, at in enumerate(order) if gaps[at] > _WORTH_TELLING or not (place or self.cell)]

    def told(self, row: np.ndarray, typical: np.ndarray, exact: Any = None) -> str:
        parts = [self.cell.told(row, typical, exact)] if self.cell else []
        parts += [one.told(row, typical) for one in self.leads(row, typical)]
        return f"{self.name}: {', '.join(parts) or self.otherwise}"


def group_of(name: str, measures: Iterable[Phrase], silent: Iterable[int] = ()) -> FeatureGroup:
    """`silent` inputs belong to the factor, and have no words."""
    measures = tuple(measures)
    return FeatureGroup(name, (*(index for one in measures for index in (one.place, *one.also)), *silent), measures)


def column_groups(
    columns: Iterable[Column], start: int, holder: Holder, recipe: Recipe, prefix: str = ""
) -> list[FeatureGroup]:
    """A factor for each column, whose inputs lie side by side from `start`. The parts of a vector make one."""
    factors: dict[str, FeatureGroup] = {}
    mapping = recipe.mapping.edges if holder == "transaction" else recipe.mapping.nodes
    for column in columns:
        inputs, name = tuple(range(start, start + len(feature_names(column)))), own_name(column.name, mapping, recipe)
        name = column.plain_name if name == column.name and _VECTOR_PART.search(name) else name
        if mapping and (vector := _VECTOR_PART.sub("", name)) in mapping.vectors:
            part = Phrase(start, f"{{}} in {name}", unscaled(column))
            earlier = factors.get(vector, FeatureGroup(prefix + vector, ()))
            factors[vector] = replace(earlier, inputs=earlier.inputs + inputs, measures=(*earlier.measures, part))
        else:
            factors[name] = FeatureGroup(
                prefix + name, inputs, cell=Cell(holder, column, start, own_codes(column, mapping))
            )
        start += len(inputs)
    return list(factors.values())


def completed(factors: Iterable[FeatureGroup], names: Sequence[str]) -> list[FeatureGroup]:
    """An input that no factor claims is one by itself, so that nothing which moves a score goes unnamed."""
    factors = [factor for factor in factors if factor.inputs]
    left = sorted(set(range(len(names))).difference(*(factor.inputs for factor in factors)))
    return factors + [group_of(names[index], [Phrase(index, "{} as the model reads it")]) for index in left]


def own_name(name: str, mapping: FileMapping | None, recipe: Recipe) -> str:
    """A schema column's name in the site's file. Its values may have been turned into the common currency."""
    converted = recipe.agreed.edges.rates and isinstance(mapping, EdgeMapping) and name in mapping.currencies
    return (mapping.columns.get(name, name) if mapping else name) + " (converted)" * bool(converted)


def own_codes(column: Column, mapping: FileMapping | None) -> list[str]:
    codes = mapping.codes.get(column.name, {}) if mapping else {}
    spellings = ([own for own, agreed in codes.items() if agreed == value] or [value] for value in column.values)
    return [*(" or ".join(map(quoted, own)) for own in spellings), "a code outside the schema"]


def unscaled(column: Column) -> Callable[[float], float]:
    def read(value: float) -> float:
        value = value * column.spread + column.center
        return unlogged(value, column.unit) if column.scale == "log" else _without_dust(value, column.spread)

    return read


def unlogged(value: float, unit: float) -> float:
    return _without_dust(math.copysign(unit * math.expm1(min(abs(value), 600)), value), unit)


def as_score(value: float) -> float:
    """The inverse of `border.as_input`."""
    return 1 / (1 + math.exp(-2 * value))


def _without_dust(value: float, scale: float) -> float:
    """What float32 leaves of a zero."""
    return 0.0 if abs(value) < 1e-5 * scale else value


def _bound(value: float) -> str:
    return {CLIP: "at least ", -CLIP: "at most "}.get(value, "")
