"""The strongest reasons for the scores of chosen rows, from inputs that are already built."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from fedatlas.data.arrays import dense
from fedatlas.data.graph import Graph
from fedatlas.features.phrases import Cell, EvidenceQuery, FeatureGroup
from fedatlas.inference.occlusion import Change, Occlusion
from fedatlas.io.cells import evenly
from fedatlas.io.faults import quoted
from fedatlas.models.ensemble import Ensemble
from fedatlas.settings.base import StrictModel

COUNTERPARTIES = "Counterparties"
MOST_SHOWN = 5
#: In log-odds. Less than this changes the odds by under 1%.
_LEAST_WEIGHT = 0.01
_MOST_ROWS, _MOST_VALUES = 20_000, 2**23

#: Given a column and a row of the graph, it returns the cell itself, or None.
Exact = Callable[[Cell, int], Any]


class Typical(StrictModel):
    """The inputs of an ordinary row, and of an ordinary account's ordinary counterparty."""

    row: tuple[float, ...]
    counterparty: tuple[float, ...] = ()

    @classmethod
    def of(cls, graph: Graph, count: int, factors: Sequence[FeatureGroup], scored: np.ndarray | None = None) -> Self:
        """Take medians and the commonest categories, over the first `count` rows or those that are `scored`."""
        nodes, width = np.arange(count) if scored is None else scored, graph.features.shape[1]
        most = min(_MOST_ROWS, _MOST_VALUES // width)
        rows = dense(graph.features[nodes[evenly(len(nodes), most)]]) if len(nodes) else np.zeros((1, width))
        row = np.quantile(rows, 0.5, axis=0, method="lower")
        for factor in factors:
            if factor.cell and factor.cell.column.type == "category":
                inputs = list(factor.inputs)
                row[inputs] = np.arange(len(inputs)) == rows[:, inputs].sum(axis=0).argmax()
        if scored is not None:  # nodes of several types have no ordinary counterparty
            return cls(row=row.tolist())
        edges = graph.edges[:, evenly(graph.edges.shape[1])]
        # A mean, since models average their neighbours.
        others = graph.features[edges[edges[::-1] < count]]
        return cls(row=row.tolist(), counterparty=others.mean(axis=0).tolist() if others.shape[0] else ())

    def as_inputs(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.row, np.float32), np.array(self.counterparty, np.float32)


class Reason(NamedTuple):
    #: The same words for the same cause in every alert.
    factor: str
    #: The factor with its values, in the user's units.
    text: str
    #: How far the score's log-odds fall when the factor is typical.
    weight: float
    #: Where to look for its transactions, and whether it lies above the typical.
    query: EvidenceQuery | None = None
    is_high: bool = True
    #: For the counterparties as a reason: those that stand out, as rows of the graph.
    nodes: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class Explainer:
    """It gives reasons for rows of inputs that are already built."""

    ensemble: Ensemble
    member: str
    factors: Sequence[FeatureGroup]
    #: Without it, the typical values are taken from the graph that is explained.
    typical: Typical | None

    def reasons(self, graph: Graph, rows: np.ndarray, count: int, exact: Exact = lambda *_: None) -> list[list[Reason]]:
        """Give each row up to `count` reasons, the strongest first. A factor that lowers the score is left out."""
        if not len(rows):
            return []
        graph = graph.with_dense_features()
        own = graph.num_nodes if self.typical else int((graph.features[:, -1] == 0).sum())  # the last marks outsiders
        typical = self.typical or Typical.of(graph, own, self.factors)
        row, other = typical.as_inputs()
        occlusion, sources = Occlusion(self.ensemble, self.member, graph), self.ensemble.reads.get(self.member)
        groups = [factor.inputs for factor in self.factors]
        weights = occlusion.of_factors(rows, groups, row, other)
        strongest = zip(np.argsort(-weights, kind="stable")[:, :count].tolist(), weights.tolist(), strict=True)
        named = [[at for at in places if own[at] >= _LEAST_WEIGHT] for places, own in strongest]

        teller = _Teller(graph if sources is None else graph.reading(sources), row, other, exact)
        around = np.flatnonzero([len(groups) in own for own in named])
        theirs = occlusion.falls(rows[around], [Change(inputs, other, "neighbours") for inputs in groups])
        leading = dict(zip(around, theirs.argmax(axis=1), strict=True))

        def told(place: int, at: int) -> Reason:
            node, weight = int(rows[place]), float(weights[place, at])
            if at < len(groups):
                return teller.of_own(self.factors[at], node, weight)
            return teller.of_counterparties(self.factors[leading[place]], occlusion.neighbours(node), weight)

        return [[told(place, at) for at in own] for place, own in enumerate(named)]


class _Teller(NamedTuple):
    graph: Graph
    typical: np.ndarray
    counterparty: np.ndarray
    exact: Exact

    def of_own(self, factor: FeatureGroup, node: int, weight: float) -> Reason:
        row = np.asarray(self.graph.features[node])
        leads = factor.leads(row, self.typical)
        text = factor.told(row, self.typical, leads, self.exact(factor.cell, node) if factor.cell else None)
        if not leads:
            return Reason(factor.name, text, weight)
        query, place = leads[0].query, leads[0].place
        return Reason(factor.name, text, weight, query, is_high=bool(row[place] >= self.typical[place]))

    def of_counterparties(self, factor: FeatureGroup, near: np.ndarray, weight: float) -> Reason:
        """Name the counterparties that lie furthest out in `factor`, the one of their factors that adds most."""
        if not len(near):  # a plug-in's network may read more than a node's neighbours
            return Reason(COUNTERPARTIES, "The other accounts", weight)
        inputs = np.array(factor.inputs)
        gaps = np.asarray(self.graph.features[np.ix_(near, inputs)]) - self.counterparty[inputs]
        leaning = gaps @ gaps.mean(axis=0)
        nodes = near[np.argsort(-leaning, kind="stable")[: np.clip((leaning > 0).sum(), 1, MOST_SHOWN)]].tolist()
        name = nodes[0] if self.graph.ids is None else quoted(str(self.graph.ids[nodes[0]]))
        text = f"{COUNTERPARTIES}, above all {name}. {self.of_own(factor, nodes[0], weight).text}"
        return Reason(COUNTERPARTIES, text, weight, nodes=tuple(nodes))
