"""What a factor adds to a score: how far the log-odds fall when its inputs are set to typical values.

It needs only scores, so it serves trees, networks, blends and plug-ins alike. For an amount, the model's output
takes the place of the log-odds, and of several labels the likeliest one is explained.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from fedatlas.data.graph import Graph, Patch, simple_adjacency
from fedatlas.inference.vicinity import scorer_of
from fedatlas.models.ensemble import Ensemble, Gnn

if TYPE_CHECKING:
    from fedatlas.models.inputs import GraphInputs

Inputs = Sequence[int]

_ROWS_AT_ONCE = 50_000


class Occlusion:
    def __init__(self, ensemble: Ensemble, member: str, graph: Graph, rows: np.ndarray, passes: int = 8) -> None:
        """Rows that are linked are reset in different passes over the graph, up to so many."""
        self._most_passes = passes
        self._member, self._graph, self._rows = member, graph, rows
        self._latest: GraphInputs | None = None
        members = {
            name: replace(one, prepared=partial(self._inputs, one)) if isinstance(one, Gnn) else one
            for name, one in ensemble.members.items()
        }
        self._ensemble = replace(ensemble, members=members)
        probabilities = self._probabilities(graph, rows)
        self._classes, self._scale = ensemble.task.explained(probabilities), ensemble.task.strength
        self.odds = self._scale(probabilities[np.arange(len(rows)), self._classes])

    def of_factors(self, groups: Sequence[Inputs], typical: np.ndarray, counterparty: np.ndarray) -> np.ndarray:
        """A column for each group, and if the rows have counterparties, one more for all of their inputs."""
        falls = self._of_own(groups, typical)
        if not (self._graph.edges.size and counterparty.size):
            return falls
        return np.hstack([falls, self.of_others([range(len(typical))], counterparty, np.arange(len(self._rows)))])

    def _of_own(self, groups: Sequence[Inputs], typical: np.ndarray) -> np.ndarray:
        """(rows, groups): the fall when a row's own inputs of one group are typical."""
        if self._graph.edges.size:
            return self._of_nodes(groups, typical, np.arange(len(self._rows)), around=False)
        falls = np.empty((len(self._rows), len(groups)))
        step = max(1, _ROWS_AT_ONCE // len(groups))
        for start in range(0, len(self._rows), step):  # with no edges, a copy for each group is scored at once
            chosen = np.arange(start, min(start + step, len(self._rows)))
            copies = _writable(self._graph.rows(np.tile(self._rows[chosen], len(groups))))
            for place, inputs in enumerate(groups):
                _reset(copies, np.arange(len(chosen)) + place * len(chosen), inputs, typical)
            odds = self._odds(copies, np.arange(copies.num_nodes), np.tile(chosen, len(groups)))
            falls[chosen] = self.odds[chosen, None] - odds.reshape(len(groups), -1).T
        return falls

    def of_others(self, groups: Sequence[Inputs], typical: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """(chosen, groups): the fall when those inputs are typical at every node but the row's own."""
        return self._of_nodes(groups, typical, chosen, around=True)[chosen]

    def _of_nodes(
        self, groups: Sequence[Inputs], typical: np.ndarray, chosen: np.ndarray, *, around: bool
    ) -> np.ndarray:
        falls = np.zeros((len(self._rows), len(groups)))
        for together in self._passes(chosen) if len(chosen) else ():
            nodes = self._rows[together]
            nodes = np.setdiff1d(np.arange(self._graph.num_nodes), nodes) if around else nodes
            for place, inputs in enumerate(groups):
                falls[together, place] = self._fall(together, nodes, inputs, typical)
        return falls

    def _fall(self, chosen: np.ndarray, nodes: np.ndarray, inputs: Inputs, typical: np.ndarray) -> np.ndarray:
        if (self._graph.features[np.ix_(nodes, np.asarray(inputs, np.intp))] == typical[list(inputs)]).all():
            return np.zeros(len(chosen))
        graph = without(self._graph, nodes, inputs, typical)
        return np.asarray(self.odds[chosen] - self._odds(graph, self._rows[chosen], chosen))

    def _passes(self, chosen: np.ndarray) -> Iterator[np.ndarray]:
        """A greedy colouring. Past the last colour, a row joins the pass in which it has the fewest neighbours."""
        nodes = self._rows[chosen]
        edges = self._graph.edges[:, np.isin(self._graph.edges, nodes).all(axis=0)]
        linked = simple_adjacency(edges, self._graph.num_nodes)[nodes][:, nodes]
        colours = np.full(len(nodes), self._most_passes)
        for node in np.argsort(-np.diff(linked.indptr), kind="stable"):
            near = colours[linked.indices[linked.indptr[node] : linked.indptr[node + 1]]]
            colours[node] = np.bincount(near, minlength=self._most_passes + 1)[:-1].argmin()
        return (chosen[colours == colour] for colour in np.unique(colours))

    def _inputs(self, gnn: Gnn, graph: Graph) -> GraphInputs:
        """Only features change from pass to pass, and the rest is the dearer part."""
        from fedatlas.models.inputs import GraphInputs

        if self._latest and graph.edges.size:
            self._latest = self._latest.refilled(graph, scaling=gnn.settings.scaling, centre=gnn.centre)
        else:
            device = next(gnn.network.parameters()).device
            self._latest = GraphInputs.for_model(gnn.settings, self._ensemble.spec, graph, gnn.centre, device)
        return self._latest

    def _odds(self, graph: Graph, nodes: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        return self._scale(self._probabilities(graph, nodes)[np.arange(len(nodes)), self._classes[chosen]])

    def _probabilities(self, graph: Graph, nodes: np.ndarray) -> np.ndarray:
        return scorer_of(self._ensemble, graph, nodes).probabilities(self._member)


def without(graph: Graph, nodes: np.ndarray, inputs: Inputs, typical: np.ndarray) -> Graph:
    """A copy in which these inputs of these nodes are typical."""
    graph = _writable(graph)
    _reset(graph, nodes, inputs, typical)
    return graph


def _writable(graph: Graph) -> Graph:
    patches = {
        source: Patch(at, None if alone is None else alone.copy()) for source, (at, alone) in graph.patches.items()
    }
    return replace(graph, features=graph.features.copy(), patches=patches)


def _reset(graph: Graph, nodes: np.ndarray, inputs: Inputs, typical: np.ndarray) -> None:
    """Also in what the site would have alone, which some members read in place of what crossed."""
    graph.features[np.ix_(nodes, np.asarray(inputs, np.intp))] = typical[list(inputs)]
    for columns, alone in graph.patches.values():
        if alone is not None:
            held = np.flatnonzero(np.isin(columns, inputs))
            alone[np.ix_(nodes, held)] = typical[columns[held]]
