"""A label that is an amount: the scale that it is fitted on, and the way back to the user's units."""

import math
import re
import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

import numpy as np
import pyarrow as pa

from fedatlas.errors import DataError
from fedatlas.io.clock import STEPS
from fedatlas.io.faults import quoted, raise_errors
from fedatlas.schema.definition import Label
from fedatlas.schema.layout import CellType
from fedatlas.schema.parser import TableParser
from fedatlas.schema.public import log_unit, number_scale, scale_of, signed_log
from fedatlas.targets.base import Doubt, LabelHints, Outcome, Splits, Target, label_columns, refusal

if TYPE_CHECKING:
    from fedatlas.datasets.tables import SiteTables

LabelScale = Literal["linear", "log"]

#: In spreads. It only keeps a squared error within float32.
_FURTHEST = 1e6
_LARGEST_EXPONENT = 600
#: In spreads.
_WILD = 10


class Amount(Target):
    @classmethod
    def draft(cls, hints: LabelHints) -> Label:
        parser = hints.parser
        name = label_columns(parser)[0]
        trial = parser.afresh()  # the faults are noted when the label is read
        amounts = trial.numbers(name, name)[hints.rows]
        amounts, people = amounts[np.isfinite(amounts)], hints.people[np.isfinite(amounts)]
        if len(values := np.unique(amounts)) < 2:
            raise_errors(trial.faults)
            raise refusal(parser, "--task regression needs amounts that differ.")
        if not hints.is_stated and (text := _placeholder(values)):
            raise refusal(
                parser,
                f"{text} stands apart from the other amounts, as a code for 'unknown' does. If it is one, add "
                f"--unlabelled={text}. If it is an amount, add --type {shlex.quote(f'{name}=number')}.",
            )
        return amount_label(name, amounts, hints.asked.label_scale, people)

    def read(self, parser: TableParser) -> np.ndarray:
        return as_labels(self.label, parser.numbers(label_columns(parser)[0], self.label.name))

    def unlisted(self, text: str) -> np.ndarray:
        if math.isnan(amount := STEPS.read(text)):
            raise DataError(f"--unlisted {quoted(text)}: give a number for an amount.")
        return as_labels(self.label, np.array([amount]))[0]

    def unknown(self, count: int) -> np.ndarray:
        return np.full((count, 1), np.nan, np.float32)

    def as_cells(self, labels: np.ndarray) -> Iterator[tuple[str, CellType, pa.Array]]:
        yield self.label.name, "number", pa.array(as_amounts(self.label, labels[:, 0].astype(float)))

    def outcomes(self, labels: np.ndarray) -> Iterator[Outcome]:
        yield Outcome(self.label.name, labels[:, 0])

    def tally(self, labels: np.ndarray) -> str:
        least, median, most = as_written(self.label, np.quantile(labels, [0, 0.5, 1]))
        return f"{len(labels):,} amounts from {least:.6g} to {most:.6g}, with a median of {median:.4g}"

    def describe(self, tables: "SiteTables") -> Iterator[str]:
        other = "log" if self.label.scale == "linear" else "linear"
        yield f"It is an amount, fitted on a {self.label.scale} scale. For the other, give --label-scale {other}."

    def doubts(self, splits: Splits) -> Iterator[Doubt]:
        yield from super().doubts(splits)
        if wild := sum(int((np.abs(labels) > _WILD).sum()) for labels in splits.values()):
            remedy = "Check their unit, mark a placeholder with --unlabelled, or see --label-scale."
            yield f"{wild:,} of the amounts lie over {_WILD} spreads from the schema's centre.", remedy


def _placeholder(values: np.ndarray) -> str | None:
    """Of the sorted, distinct amounts: a -1 or -99 that is the only negative one, or a 999 far above the rest."""
    if len(values) < 10:
        return None
    low, high = (f"{end:.12g}" for end in values[[0, -1]])
    if re.fullmatch("-1|-9+", low) and (values[1] >= 0 or values[0] < 5 * min(values[1], -values[-1])):
        return low
    return high if re.fullmatch("99+", high) and values[-1] > 5 * np.abs(values[:-1]).max() else None


def amount_label(name: str, amounts: np.ndarray, scale: LabelScale | None, people: np.ndarray | None = None) -> Label:
    """By default on a log scale if that shortens a long tail. Without `people`, each amount is another person's."""
    least = 0.0 if amounts.min() >= 0 else None
    people = np.arange(len(amounts)) if people is None else people
    if (scale or number_scale(amounts, people).get("scale")) != "log":
        return Label(name=name, task="regression", least=least, **scale_of(amounts, people).model_dump())
    unit = log_unit(amounts, people, 0.01)
    logs = scale_of(signed_log(amounts, unit), people)
    return Label(name=name, task="regression", scale="log", unit=unit, least=least, **logs.model_dump())


def as_labels(label: Label, amounts: np.ndarray) -> np.ndarray:
    """NaN stays NaN."""
    values = signed_log(amounts, label.unit) if label.scale == "log" else amounts
    with np.errstate(over="ignore"):
        return np.clip((values - label.center) / label.spread, -_FURTHEST, _FURTHEST).astype(np.float32)[:, None]


def as_amounts(label: Label, outputs: np.ndarray) -> np.ndarray:
    values = outputs * label.spread + label.center
    if label.scale == "linear":
        return values
    return np.sign(values) * label.unit * np.expm1(np.abs(values).clip(max=_LARGEST_EXPONENT))


def as_written(label: Label, labels: np.ndarray) -> np.ndarray:
    """True labels in the user's units, without the digits that float32 added."""
    amounts = as_amounts(label, labels.astype(np.float64))
    dust = 1e-6 * (label.unit if label.scale == "log" else label.spread)
    return np.array([float(f"{amount:.6g}") + 0.0 for amount in amounts * (np.abs(amounts) > dust)])


def scale_notes(label: Label | None) -> tuple[str, ...]:
    if label is None or label.scale == "linear":
        return ()
    return (
        f"'{label.name}' is fitted, and R² is measured, on a log scale. Predictions are in its own units, and are "
        "nearer to a median than to a mean.",
    )
