"""How a model input is put into words for a reason, and how to find the rows that it was computed from."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from string import Template
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from fedatlas.datasets.preprocessor import Preprocessor
from fedatlas.io.clock import DATES
from fedatlas.io.faults import quoted
from fedatlas.schema.columns import CLIP, feature_names
from fedatlas.schema.definition import Column
from fedatlas.schema.mapping import EdgeMapping, FileMapping

Side = Literal["in", "out", "all", "pair", "path"]
Pick = Literal["latest", "value", "code", "fraud", "nearest", "outside", "burst", "partners", "two-way"]
#: Whose row holds a column's cell.
Holder = Literal["account", "transaction", "payer", "payee"]

_PLURAL = re.compile(r"^( (?:new |other )?(?:time|paye[er]|hop|amount|counterpart|linked node))(ies|s)\b")
_VECTOR_PART = re.compile(r"\[\d+\]$")
#: A second phrase is told only if it lies this far from the typical one, in the inputs' scale.
_WORTH_TELLING = 0.5


class EvidenceQuery(NamedTuple):
    """Which edges an input was computed from, and which of them to show first."""

    side: Side = "all"
    pick: Pick = "latest"
    #: Of a transaction: 0 is its payer and 1 its payee.
    end: int = 0
    #: How far back, in days or steps.
    span: float = math.inf
    column: str = ""
    code: int = -1


def number(value: float, digits: int = 3) -> str:
    if not abs(value) < 1e18:
        return f"{value:.{min(digits, 6)}g}"
    return format(Decimal(f"{value + 0.0:.{digits}g}"), ",f")  # adding 0 takes the sign off -0


def in_full(value: float) -> str:
    """A cell as it was written, but for what converting a currency added."""
    return number(round(float(value), 2), 15) if abs(value) >= 100 else number(value, 6)


def whole(value: float) -> str:
    return f"{round(value):,}" if abs(value) < 1e18 else number(value)


def percent(share: float) -> str:
    return f"{number(100 * share, 2) if abs(share) < 0.1 else whole(100 * share)}%"


def yes_or_no(flag: float) -> str:
    return "yes" if flag > 0 else "no"


def day(days: float) -> str:
    return DATES.day(days + 0.01)


def clock(share_of_day: float) -> str:
    return "{:02d}:{:02d}".format(*divmod(round(share_of_day * 1440) % 1440, 60))


def duration(length: float, *, dated: bool) -> str:
    """A length of time, which is in days if times are dates, and else in steps."""
    units = [("day", 1), ("hour", 24), ("minute", 1440)] if dated else [("step", 1)]
    unit, count = next((one for one in units if length * one[1] >= 0.995), units[0 if length < 1e-4 else -1])
    text = number(round(length * count, 2))
    return f"{text} {unit}" if text == "1" else f"{text} {unit}s"


class Phrase(NamedTuple):
    """One input in words. `group` and `text` may have `$names` for words that depend on the site's own files."""

    #: The name of the reason that it is part of.
    group: str
    #: The first {} takes the value. An input with no text counts for its group, and is never quoted.
    text: str = ""
    #: From the input to the user's units, or to NaN if it stands for no value.
    read: Callable[..., float] = float
    show: Callable[[float], str] = number
    query: EvidenceQuery | None = None
    #: What to say if no input of the group has a value.
    otherwise: str = "none"
    #: How many inputs `read` takes, from `place` on.
    width: int = 1
    place: int = -1

    @property
    def inputs(self) -> slice:
        return slice(self.place, self.place + self.width)

    def filled(self, **words: str) -> Self:
        group, text = (Template(one).safe_substitute(words) for one in (self.group, self.text))
        return self._replace(group=group, text=text)

    def value(self, row: np.ndarray) -> float:
        return self.read(*row[self.inputs].tolist())

    def told(self, row: np.ndarray, typical: np.ndarray) -> str:
        text, usual = self.show(self.value(row)), self.value(typical)
        text = _bound(float(row[self.place])) + text if text[0].isdigit() or text[0] == "-" else text
        start, _, end = self.text.partition("{}")
        end = _PLURAL.sub(lambda noun: f"{noun[1]}y" if noun[2] == "ies" else noun[1], end) if text == "1" else end
        shown = text if math.isnan(usual) else self.show(usual)
        return start + text + end + ("" if shown == text else f" (typically {shown})")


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
    """The inputs that follow from one thing which the user knows by name. A reason is about one group."""

    name: str
    inputs: tuple[int, ...]
    phrases: tuple[Phrase, ...] = ()
    cell: Cell | None = None
    #: What to say when no phrase has a value.
    otherwise: str = "none"

    def leads(self, row: np.ndarray, typical: np.ndarray) -> list[Phrase]:
        """The one or two phrases that lie furthest from the typical."""
        gaps = np.abs(row - typical).tolist()
        leads = list[Phrase]()
        for one in sorted(self.phrases, key=lambda one: -max(gaps[one.inputs])):
            if (count := len(leads) + bool(self.cell)) and (count == 2 or max(gaps[one.inputs]) <= _WORTH_TELLING):
                break
            leads += [] if math.isnan(one.value(row)) else [one]
        return leads

    def told(self, row: np.ndarray, typical: np.ndarray, leads: Sequence[Phrase], exact: Any = None) -> str:
        parts = [self.cell.told(row, typical, exact)] if self.cell else []
        parts += [one.told(row, typical) for one in leads]
        return f"{self.name}: {', '.join(parts) or self.otherwise}"


def grouped(groups: Iterable[FeatureGroup], phrases: Iterable[Phrase]) -> list[FeatureGroup]:
    """Add each phrase to the group that it names, which is made if there is none."""
    by_name: dict[str, FeatureGroup] = {}
    for group in groups:  # two columns of the schema may be read from one of the file
        earlier = by_name.get(group.name)
        by_name[group.name] = replace(earlier, inputs=earlier.inputs + group.inputs) if earlier else group
    for phrase in phrases:
        group = by_name.get(phrase.group) or FeatureGroup(phrase.group, (), otherwise=phrase.otherwise)
        worded = (*group.phrases, phrase) if phrase.text else group.phrases
        by_name[group.name] = replace(group, inputs=(*group.inputs, phrase.place), phrases=worded)
    return list(by_name.values())


def column_groups(
    columns: Iterable[Column], start: int, holder: Holder, preprocessor: Preprocessor, prefix: str = ""
) -> list[FeatureGroup]:
    """A group for each column, whose inputs lie side by side from `start`. The parts of a vector make one."""
    groups, parts = list[FeatureGroup](), list[Phrase]()
    mapping = preprocessor.mapping.edges if holder == "transaction" else preprocessor.mapping.nodes
    for column in columns:
        cell, name = (
            Cell(holder, column, start, own_codes(column, mapping)),
            own_name(column.name, mapping, preprocessor),
        )
        name = column.plain_name if name == column.name and _VECTOR_PART.search(name) else name
        if mapping and (vector := _VECTOR_PART.sub("", name)) in mapping.vectors:
            parts.append(Phrase(prefix + vector, f"{{}} in {name}", unscaled(column), place=start))
            parts += [Phrase(prefix + vector, place=place) for place in cell.inputs[1:]]
        else:
            groups.append(FeatureGroup(prefix + name, tuple(cell.inputs), cell=cell))
        start += len(cell.inputs)
    return grouped(groups, parts)


def own_name(name: str, mapping: FileMapping | None, preprocessor: Preprocessor) -> str:
    """A schema column's name in the site's file. Its values may have been turned into the common currency."""
    converted = preprocessor.agreed.edges.rates and isinstance(mapping, EdgeMapping) and name in mapping.currencies
    own = mapping.columns.get(name, name) if mapping else name
    return f"{own} (converted)" if converted else own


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
    """The inverse of `as_input`."""
    return 1 / (1 + math.exp(-2 * value))


def _without_dust(value: float, scale: float) -> float:
    """What float32 leaves of a zero."""
    return 0.0 if abs(value) < 1e-5 * scale else value


def _bound(value: float) -> str:
    return {CLIP: "at least ", -CLIP: "at most "}.get(value, "")
