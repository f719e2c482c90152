"""The figures of a model card that need the training data: what drives the scores, and scores by slice."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fedatlas.data.arrays import dense
from fedatlas.data.graph import Graph, Split
from fedatlas.data.labels import rare_count, strata
from fedatlas.features.phrases import Cell, FeatureGroup, unscaled
from fedatlas.inference.memory import Slice
from fedatlas.inference.occlusion import Occlusion
from fedatlas.inference.reasons import COUNTERPARTIES, Typical
from fedatlas.io.cells import evenly
from fedatlas.io.clock import DATES, STEPS
from fedatlas.models.ensemble import Ensemble
from fedatlas.tasks.base import Task

#: With fewer labels of the rarer kind than this, the card gives no ROC AUC or average precision.
FEWEST_TO_RANK = 5
_ROWS_A_CLASS = 250
_MOST_EDGES = 20_000
#: Each factor costs a copy of the sample's rows and their neighbours.
_MOST_FACTORS = 100
_COLUMNS, _VALUES, _PERIODS = 4, 8, 6


def drivers(
    ensemble: Ensemble, member: str, split: Split, factors: Sequence[FeatureGroup], typical: Typical
) -> dict[str, float]:
    """Weigh each factor, the strongest first. All classes or strata count alike, so that a rare one has a say."""
    if not len(split) or len(factors) > _MOST_FACTORS:
        return {}
    classes = strata(split.labels)
    of_classes = (split.nodes[classes == one] for one in np.unique(classes))
    samples = [nodes[evenly(len(nodes), _ROWS_A_CLASS)] for nodes in of_classes]
    weights = np.concatenate([np.full(len(nodes), 1 / len(nodes) / len(samples)) for nodes in samples])
    graph, rows = _around(split.graph, np.concatenate(samples))
    occlusion, names = Occlusion(ensemble, member, graph, passes=1), [factor.name for factor in factors]
    falls = occlusion.of_factors(rows, [factor.inputs for factor in factors], *typical.as_inputs())
    found = zip([*names, COUNTERPARTIES], (weights @ np.abs(falls)).tolist(), strict=False)
    return dict(sorted(found, key=lambda one: -one[1]))


def _around(graph: Graph, rows: np.ndarray) -> tuple[Graph, np.ndarray]:
    """Cut a large graph down to these rows and a sample of their edges."""
    if graph.edges.shape[1] > _MOST_EDGES or not isinstance(graph.features, np.ndarray):
        touching = np.flatnonzero(np.isin(graph.edges, rows).any(axis=0))
        graph = graph.with_edges(touching[evenly(len(touching), _MOST_EDGES)])
    nodes = np.union1d(rows, graph.edges)
    around = replace(graph.rows(nodes), edges=np.searchsorted(nodes, graph.edges))
    return around.with_dense_features(), np.searchsorted(nodes, rows)


@dataclass(frozen=True, eq=False)
class Tested:
    split: Split
    probabilities: np.ndarray
    task: Task[Any]
    threshold: float | None

    def segments(self, factors: Sequence[FeatureGroup]) -> list[Slice]:
        """Slice the test rows by the first few columns, with categories before numbers."""
        kinds = ("category", "boolean", "number", "date")
        named = [(one.name, one.cell) for kind in kinds for one in factors if one.cell and one.cell.column.type == kind]
        named = [(name, cell) for name, cell in named if self._varies(cell)]
        return [
            self._slice(f"{name}: {value}", rows)
            for name, cell in (named[:_COLUMNS] if len(self.split) else ())
            for value, rows in self._groups(cell)
        ]

    def periods(self, *, dated: bool) -> list[Slice]:
        times = self.split.times
        if times is None or np.isnan(times).all():
            return []
        groups = _by_quantile(np.floor(times) if dated else times, _PERIODS)
        return [self._slice(_between(*map((DATES if dated else STEPS).show, ends)), rows) for *ends, rows in groups]

    def _varies(self, cell: Cell) -> bool:
        """In a typed graph, most columns are of other types than the one that is scored."""
        graph = self.split.graph
        if not (graph.relations and len(self.split)):
            return True
        return bool(np.ptp(dense(graph.features[np.ix_(self.split.nodes, np.array(cell.inputs))]), axis=0).any())

    def _groups(self, cell: Cell) -> Iterator[tuple[str, np.ndarray]]:
        features, nodes = self.split.graph.features, self.split.nodes
        inputs = dense(features[np.ix_(nodes, np.array(cell.inputs))])

        def text(row: int) -> str:
            is_central = cell.column.type in ("number", "date") and not inputs[row].any()
            exact = unscaled(cell.column)(0) if is_central else None
            return cell.text_of(dense(features[nodes[[row]]])[0], exact)

        if cell.column.type == "category":
            codes = np.where(inputs.any(axis=1), inputs.argmax(axis=1), len(cell.inputs))
            commonest = np.argsort(-np.bincount(codes), kind="stable")[:_VALUES]
            groups = (np.flatnonzero(codes == code) for code in commonest)
            yield from ((text(rows[0]), rows) for rows in groups if len(rows))
            return
        # A blank is 0, and so is a number at the column's centre. The flag for blanks tells them apart.
        is_blank = (inputs[:, 0] == 0) & (cell.column.type == "boolean" or inputs[:, -1] > 0)
        values = np.where(is_blank, np.nan, inputs[:, 0])
        for *_, rows in _by_quantile(values, 4) if not np.isnan(values).all() else ():
            yield _between(text(rows[values[rows].argmin()]), text(rows[values[rows].argmax()])), rows

    def _slice(self, name: str, rows: np.ndarray) -> Slice:
        labels, probabilities = self.split.labels[rows], self.probabilities[rows]
        is_luck = self.task.metric != "accuracy" and rare_count(labels) < FEWEST_TO_RANK
        found = Slice(name=name, rows=len(rows), metric=None if is_luck else self.task.score(probabilities, labels))
        if self.threshold is None:
            return found
        raised = probabilities[:, 1] > self.threshold
        counts = {"positives": labels.sum(), "alerts": raised.sum(), "caught": labels[raised].sum()}
        return found.model_copy(update={key: int(count) for key, count in counts.items()})


def _by_quantile(values: np.ndarray, count: int) -> Iterator[tuple[float, float, np.ndarray]]:
    """Yield the least and greatest value of each group, and its rows. Equal values stay together."""
    starts = np.unique(np.nanquantile(values, np.arange(count) / count, method="lower"))
    if len(starts) == 1 and (above := values[values > starts[0]]).size:
        starts = np.append(starts, above.min())
    for first, end in itertools.pairwise([*starts, np.inf]):
        rows = np.flatnonzero((values >= first) & (values < end))
        yield float(first), float(values[rows].max()), rows


def _between(first: str, last: str) -> str:
    return first if first == last else f"{first} to {last}"
