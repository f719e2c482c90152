"""What a linear model reads: the names of a site's inputs, and the numbers whose slope may change at a knot."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fedatlas.data.arrays import dense
from fedatlas.data.graph import Features
from fedatlas.datasets.preprocessor import Preprocessor
from fedatlas.features.inputs import input_names
from fedatlas.features.transactions.log import Layout
from fedatlas.models.linear.member import Linear
from fedatlas.models.linear.settings import LinearSettings
from fedatlas.schema.definition import Column
from fedatlas.settings.model import ModelSettings

#: More knots than this would be too many slopes to estimate.
MOST_KNOTS = 128


def named_inputs(preprocessing: Mapping[str, Any], count: int) -> tuple[Sequence[str], Sequence[Column]]:
    """The name of each input, and the columns that they come from. A graph with no schema has only numbers."""
    if "agreed" not in preprocessing:
        return [f"input {index}" for index in range(count)], []
    preprocessor = Preprocessor.model_validate(preprocessing)
    schema = preprocessor.agreed
    if schema.predict == "nodes":
        scales = schema.edges.summaries.items()
        summaries = [Column(name=name, type="number", spread=scale.spread) for name, scale in scales]
        return input_names(schema), [*schema.columns, *summaries]
    ends = [
        one.model_copy(update={"name": f"{end} {one.name}"}) for end in ("payer", "payee") for one in schema.columns
    ]
    return Layout(preprocessor).names, [*schema.edges.columns, *ends]


def knotted(columns: Sequence[Column]) -> set[str]:
    """Return the names of the numbers that get a knot: all, or else a person's own, or else none.

    It does not depend on which inputs a model reads, so a site's own model has every knot that the shared one has.
    """
    numbers = [column for column in columns if column.type in ("number", "date")]
    own = [column for column in numbers if column.role == "own"]
    chosen = numbers if len(numbers) <= MOST_KNOTS else own if len(own) <= MOST_KNOTS else []
    return {column.name for column in chosen}


class Design(NamedTuple):
    """The design matrix. A number with a knot is two of its columns: the part above its centre, and the part below.

    The two parts together are as long as the number, so under privacy a row needs no more noise than without knots.
    """

    #: The inputs that the model reads.
    read: np.ndarray
    #: The places, among those, of the numbers with a knot. Their lower parts follow all the others.
    knots: np.ndarray

    @classmethod
    def of(cls, model: ModelSettings, preprocessing: Mapping[str, Any], read: np.ndarray) -> "Design":
        """It follows from the run's model and the public schema alone."""
        if not (isinstance(model, LinearSettings) and model.knots):
            return cls(read, read[:0])
        names, columns = named_inputs(preprocessing, int(read.max()) + 1)
        numbers = knotted(columns)
        return cls(read, np.flatnonzero([names[index] in numbers for index in read]))

    @property
    def width(self) -> int:
        return len(self.read) + len(self.knots)

    def matrix(self, rows: Features) -> np.ndarray:
        inputs = dense(rows[:, self.read])
        if not len(self.knots):
            return inputs
        below = np.minimum(inputs[:, self.knots], 0)
        inputs[:, self.knots] -= below
        return np.hstack([inputs, below])

    def on_inputs(self, model: Linear, count: int) -> Linear:
        """Turn a model of the design matrix into one of all `count` inputs."""
        (weights, bends), read = np.zeros((2, count, len(model.intercepts))), len(self.read)
        weights[self.read] = model.weights[:read]
        bends[self.read[self.knots]] = model.weights[read:] - model.weights[self.knots]
        return Linear(weights, model.intercepts, bends if len(self.knots) else None)
