"""Scoring a few nodes of a large graph from the nodes around them, with the result that the whole graph would give."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import sparse

from fedatlas.data.graph import Graph
from fedatlas.models.ensemble import Blend, Ensemble, Gnn, Member, Scorer, Trees

if TYPE_CHECKING:
    from fedatlas.inference.vicinity_inputs import VicinityNetworks

#: Those of `neighbour_aggregates`, and of `StructureEncoder` with its inputs.
_TREE_HOPS = _STRUCTURE_HOPS = 2


class Neighbours(NamedTuple):
    """Those of a vicinity's inner nodes, in CSR form and in the whole graph's order, so that sums round alike."""

    starts: np.ndarray
    nodes: np.ndarray
    #: How many every node of the vicinity has in the whole graph.
    degrees: np.ndarray

    def mean(self, rows: int, columns: int) -> sparse.csr_array:
        """The matrix that averages the neighbours of the first nodes."""
        counts = self.degrees[:rows]
        weights = np.repeat(1 / np.maximum(counts, 1), counts).astype(np.float32)
        return sparse.csr_array((weights, self.nodes[: len(weights)], self.starts[: rows + 1]), (rows, columns))


@dataclass(frozen=True, eq=False, kw_only=True)
class Vicinity(Graph):
    """The nodes to score, which are its roots, and then those that each hop adds. `edges` has only the roots' own."""

    #: How many nodes lie within 0, 1, 2... hops. All but those of the last hop are inner.
    within: tuple[int, ...]
    #: In either direction.
    around: Neighbours
    #: The incoming and the outgoing ones, or in an undirected graph `around` alone.
    sides: tuple[Neighbours, ...]
    #: Each node's `return_probabilities` in the whole graph, if a member reads them.
    returns: np.ndarray | None


class Reach(NamedTuple):
    """What can bear on the score of a node."""

    hops: int
    #: Whether the return probabilities of the nodes within those hops do.
    walks: bool = False


def reach_of(ensemble: Ensemble, name: str) -> Reach | None:
    """None for a member that may read any node."""
    member, found = ensemble.members[name], list[Reach | None]([Reach(0)])
    if isinstance(member, Blend):
        found += [reach_of(ensemble, part) for part in member.parts]
    elif isinstance(member, Trees):
        found += [Reach(_TREE_HOPS), reach_of(ensemble, member.fed_by) if member.fed_by else Reach(0)]
    elif isinstance(member, Gnn):
        from fedatlas.inference.vicinity_inputs import graph_layers  # it needs torch, which the other members do not

        found.append(None if (layers := graph_layers(member)) is None else Reach(layers))
        found.append(Reach(0) if member.structure_width is None else Reach(_STRUCTURE_HOPS, walks=True))
    return None if None in found else Reach(*map(max, zip(*filter(None, found), strict=True)))


def scorer_of(ensemble: Ensemble, graph: Graph, nodes: np.ndarray) -> Scorer:
    return (_VicinityScorer if isinstance(graph, Vicinity) else Scorer)(ensemble, graph, nodes)


class _VicinityScorer(Scorer):
    """Its nodes are roots."""

    _graph: Vicinity

    @cached_property
    def _aggregates(self) -> np.ndarray:
        graph = self._graph
        (roots, near, far), features = graph.within[: _TREE_HOPS + 1], np.asarray(graph.features)
        one_hop = [side.mean(roots, near) @ features[:near] for side in graph.sides]
        two_hops = graph.around.mean(roots, near) @ (graph.around.mean(near, far) @ features[:far])
        return np.hstack([features[:roots], *one_hop, two_hops])[self._nodes]

    @cached_property
    def _networks(self) -> "VicinityNetworks":
        from fedatlas.inference.vicinity_inputs import VicinityNetworks

        return VicinityNetworks(self._graph)

    def _score(self, member: Member) -> np.ndarray:
        if isinstance(member, Gnn):
            return self._ensemble.task.predict(*self._networks.of(member), self._nodes)
        return super()._score(member)
