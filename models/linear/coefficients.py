"""A linear model's coefficients in the columns' own units, with 95% intervals."""

import csv
import io
import logging
import math
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from fedatlas.datasets.preprocessor import class_names, label_of
from fedatlas.features.phrases import unlogged
from fedatlas.models.linear.families import Family
from fedatlas.models.linear.inputs import Design, named_inputs
from fedatlas.models.linear.newton import Estimates, State
from fedatlas.schema.columns import feature_names
from fedatlas.schema.definition import Column

COEFFICIENTS_FILE = "coefficients.csv"
_Z = float(special.ndtri(0.975))
_LARGEST_EXPONENT = 700
#: It goes before a number's name, to name the part below its knot. No column's name has this character.
_BELOW = "\0"

logger = logging.getLogger(__name__)


class Term(NamedTuple):
    """One row of the table: a comparison of two examples that differ in one column."""

    column: str
    change: str
    #: By how much each input differs between the two, by its name.
    inputs: Mapping[str, float]


def coefficients_csv(
    family: Family, state: State, blocks: Sequence[Estimates], preprocessing: Mapping[str, Any], design: Design
) -> str:
    """A term that the data say nothing of has no row."""
    label = label_of(preprocessing)
    names, columns = named_inputs(preprocessing, int(design.read.max()) + 1)
    read = [names[index] for index in design.read]
    places = {name: place for place, name in enumerate([*read, *(_BELOW + read[knot] for knot in design.knots)])}
    means = dict(zip(places, state.centre.tolist(), strict=True))
    outcomes = family.outcomes(class_names(preprocessing, family.outputs), label.name if label else "label")
    scale = label.spread if label else 1.0
    ratios = [family.ratio, f"{family.ratio}_low", f"{family.ratio}_high"] if family.ratio else []
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(["outcome", "column", "change", "coefficient", "std_error", "low", "high", *ratios, "l2", "shrunk"])
    for block, estimates in enumerate(blocks):
        if not estimates.converged:
            logger.warning("The linear model has not converged, so it has no intervals. Extend the run.")
        for vector in range(len(family.tie)):
            start = family.intercepts + vector * family.inputs
            own = {name: start + place for name, place in places.items()}
            for term, contrast in _contrasts(columns, own, estimates, means):
                value, shrunk = scale * contrast @ estimates.values, scale * contrast @ state.fitted[block]
                error = scale * _std_error(contrast, estimates)
                ends = [value - _Z * error, value + _Z * error]
                powers = [math.exp(min(one, _LARGEST_EXPONENT)) for one in (value, *ends)] if ratios else []
                figures = (value, error, *ends, *powers, estimates.l2, shrunk)
                cells = ["" if math.isnan(figure) else f"{figure:.7g}" for figure in figures]
                writer.writerow([outcomes[block + vector], term.column, term.change, *cells])
    return text.getvalue()


def _contrasts(
    columns: Sequence[Column], places: Mapping[str, int], estimates: Estimates, means: Mapping[str, float]
) -> Iterator[tuple[Term, np.ndarray]]:
    """Each term that can be estimated, with its weights on the parameters."""

    def estimable(terms: Iterator[Term]) -> list[tuple[Term, np.ndarray]]:
        found = []
        for term in (term for term in terms if term.inputs.keys() <= places.keys()):
            contrast = np.zeros(len(estimates.values))
            contrast[[places[name] for name in term.inputs]] = list(term.inputs.values())
            if np.linalg.norm(contrast @ estimates.unknown) < 0.01 * np.linalg.norm(contrast):
                found.append((term, contrast))
        return found

    for column in columns:
        # A category's reference is its first value that some row has. Under privacy, where a rare one would blur every
        # comparison, the means are known and it is the commonest.
        shares = [means.get(name, 0) for name in feature_names(column)[: max(len(column.values), 1)]]
        tries = (
            estimable(_terms(column, reference, places)) for reference in np.argsort(np.negative(shares), kind="stable")
        )
        yield from next(filter(None, tries), [])
    of_columns = {name for column in columns for name in (*feature_names(column), _BELOW + column.name)}
    yield from estimable(Term(name, "per 1, as scaled", {name: 1}) for name in places if name not in of_columns)


def _terms(column: Column, reference: int, read: Container[str]) -> Iterator[Term]:
    """A text has none, since its inputs mean nothing one by one."""
    name, inputs = column.name, feature_names(column)
    if column.type == "category":
        values = [*column.values, "(other)", "missing"][: len(inputs)]
        for value, own in zip(values, inputs, strict=True):
            if own != inputs[reference]:
                yield Term(name, f"{value} vs {values[reference]}", {own: 1, inputs[reference]: -1})
    elif column.type == "boolean":
        yield Term(name, "yes vs no", {name: 2})
        yield from (Term(name, "missing vs no", {name: 1, flag: 1}) for flag in inputs[1:])
    elif column.type != "text":
        change, step = "per day" if column.type == "date" else "per 1", 1 / column.spread
        if column.scale == "log":
            change, step = f"per doubling of ({column.unit:g} + value)", math.log(2) * step
        if _BELOW + name in read:
            yield Term(name, f"{change} below {_centre(column)}", {_BELOW + name: step})
            change += f" above {_centre(column)}"
        yield Term(name, change, {name: step})
        yield from (Term(name, "missing vs a central value", {flag: 1}) for flag in inputs[1:])


def _centre(column: Column) -> str:
    """As a value of the column."""
    if column.type == "date":
        return str(np.datetime64(round(column.center), "D"))
    return f"{unlogged(column.center, column.unit) if column.scale == 'log' else column.center:.6g}"


def _std_error(contrast: np.ndarray, estimates: Estimates) -> float:
    if not estimates.converged:
        return math.nan
    used = np.flatnonzero(contrast)
    return math.sqrt(
        max(0, *(contrast[used] @ one[np.ix_(used, used)] @ contrast[used] for one in estimates.covariances))
    )
