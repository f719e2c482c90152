"""What a factor adds to a score: how far the log-odds fall when its inputs are set to typical values.

It needs only scores, so it serves trees, networks, blends and plug-ins alike. For an amount, the model's output
takes the place of the log-odds, and of several labels the likeliest one is explained.
"""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from fedatlas.data.graph import Graph, simple_adjacency
from fedatlas.inference.changes import Change, Inputs, Versions, changed_copies, without
from fedatlas.inference.stars import Stars, most_copies
from fedatlas.inference.wiring import WholeWiring, Wired, outputs_of, reach_of
from fedatlas.models.ensemble import Ensemble, Gnn

if TYPE_CHECKING:
    from fedatlas.models.inputs import GraphInputs

#: A star's copies count for more if they have over so many inputs.
_ROWS_AT_ONCE, _USUAL_WIDTH = 100_000, 128


class Occlusion:
    def __init__(self, ensemble: Ensemble, member: str, graph: Graph, passes: int = 8) -> None:
        """For a network that may read any node, linked rows are changed in different passes, up to so many."""
        self._member, self._most_passes = member, passes
        members = {name: _on_cpu(one) if isinstance(one, Gnn) else one for name, one in ensemble.members.items()}
        self._ensemble, self._graph = replace(ensemble, members=members, device="cpu"), graph
        self._wiring = graph.wiring if isinstance(graph, Wired) else None
        if self._wiring is None and graph.edges.size:
            self._wiring = WholeWiring(graph, directed=ensemble.spec.directed)
            self._graph = Wired.of(graph, self._wiring) if reach_of(ensemble, member) else graph

    def of_factors(
        self, rows: np.ndarray, groups: Sequence[Inputs], typical: np.ndarray, counterparty: np.ndarray
    ) -> np.ndarray:
        """Return the falls for each group, and one more column for the counterparties if the rows have any."""
        others = [Change(range(len(typical)), counterparty, "others")] if self._wiring and counterparty.size else []
        return self.falls(rows, [*(Change(inputs, typical) for inputs in groups), *others])

    def falls(self, rows: np.ndarray, changes: Sequence[Change]) -> np.ndarray:
        """Return (rows, changes): how far each row's score falls when a change is made for that row alone."""
        if not len(rows):
            return np.empty((0, len(changes)))
        changes, task = [Change((), np.empty(0)), *changes], self._ensemble.task
        by_passes = self._wiring and not isinstance(self._graph, Wired)
        outputs = (self._by_passes if by_passes else self._by_copies)(rows, changes)
        odds = task.strength(outputs[np.arange(len(rows)), :, task.explained(outputs[:, 0])])
        return np.asarray(odds[:, :1] - odds[:, 1:])

    def neighbours(self, row: int) -> np.ndarray:
        assert self._wiring
        return self._wiring.around.of(row)

    def _by_copies(self, rows: np.ndarray, changes: Sequence[Change]) -> np.ndarray:
        """Return (rows, changes, outputs), by scoring a copy of each row for each change."""
        graph, sizes = self._graph, np.full(len(rows), len(changes))
        if isinstance(graph, Wired):
            sizes *= most_copies(graph.wiring, rows) * (1 + graph.features.shape[1] // _USUAL_WIDTH)
            if not graph.products:
                outputs_of(self._ensemble, self._member, graph, rows)
        blocks = np.split(rows, np.flatnonzero(np.diff(sizes.cumsum() // _ROWS_AT_ONCE)) + 1)
        return np.concatenate([self._of_block(one, changes) for one in blocks]).reshape(len(rows), len(changes), -1)

    def _of_block(self, rows: np.ndarray, changes: Sequence[Change]) -> np.ndarray:
        if isinstance(graph := self._graph, Wired):
            copies: Graph = Stars.around(graph, rows, Versions(changes, graph.features.shape[1]))
        else:
            copies = changed_copies(graph, rows, len(rows), changes)
        return outputs_of(self._ensemble, self._member, copies, np.arange(len(rows) * len(changes)))

    def _by_passes(self, rows: np.ndarray, changes: Sequence[Change]) -> np.ndarray:
        """Return the same, by scoring the whole graph for each change. All other nodes count as neighbours."""
        networks = {name: one for name, one in self._ensemble.members.items() if isinstance(one, Gnn)}
        networks = {name: replace(one, prepared=partial(self._inputs, one)) for name, one in networks.items()}
        ensemble = replace(self._ensemble, members={**self._ensemble.members, **networks})
        graph, score = self._graph, partial(outputs_of, ensemble, self._member)
        outputs = score(graph, rows)[:, None].repeat(len(changes), axis=1)
        for together in self._passes(rows):
            for place, (inputs, typical, of) in enumerate(changes):
                nodes = rows[together] if of == "own" else np.setdiff1d(np.arange(graph.num_nodes), rows[together])
                if (graph.features[np.ix_(nodes, np.asarray(inputs, np.intp))] != typical[list(inputs)]).any():
                    outputs[together, place] = score(without(graph, nodes, inputs, typical), rows[together])
        return outputs

    def _passes(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Deal the rows to passes. Each joins the first pass in which it has the fewest neighbours."""
        linked = simple_adjacency(self._graph.edges, self._graph.num_nodes)[rows][:, rows]
        colours = np.full(len(rows), self._most_passes)
        for node in np.argsort(-np.diff(linked.indptr), kind="stable"):
            near = colours[linked.indices[linked.indptr[node] : linked.indptr[node + 1]]]
            colours[node] = np.bincount(near, minlength=self._most_passes + 1)[:-1].argmin()
        return (np.flatnonzero(colours == colour) for colour in np.unique(colours))

    def _inputs(self, gnn: Gnn, graph: Graph) -> "GraphInputs":
        """Keep the matrices, which are dear to build, since only the features change from pass to pass."""
        assert isinstance(self._wiring, WholeWiring)
        self._wiring.inputs = self._wiring.inputs.refilled(graph, scaling=gnn.settings.scaling, centre=gnn.centre)
        return self._wiring.inputs


def _on_cpu(gnn: Gnn) -> Gnn:
    is_there = next(gnn.network.parameters()).is_cpu
    return replace(gnn, network=gnn.network if is_there else copy.deepcopy(gnn.network).cpu(), prepared=None)
