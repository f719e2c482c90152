"""Scoring with a graph's averaging matrices kept apart from its features.

A few nodes of a large graph can then be scored from the nodes around them, with the result that the whole graph would
give. Reasons use the products of that scoring again.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self, cast

import numpy as np
from scipy import sparse

from fedatlas.data.graph import Graph, simple_adjacency
from fedatlas.models.ensemble import Blend, Columns, Ensemble, Gnn, Scorer, Trees
from fedatlas.settings.model import Weighting

if TYPE_CHECKING:
    from torch import Tensor

    from fedatlas.models.base import Network
    from fedatlas.models.inputs import GraphInputs

#: How far `neighbour_aggregates` reads, and `StructureEncoder` with its inputs.
_TREE_HOPS = _STRUCTURE_HOPS = 2


class Reach(NamedTuple):
    """The part of a graph on which the score of a node depends."""

    hops: int
    #: Whether it also depends on the return probabilities of the nodes within those hops.
    walks: bool = False


def reach_of(ensemble: Ensemble, name: str) -> Reach | None:
    """Return None for a member that may read any node."""
    member, found = ensemble.members[name], list[Reach | None]([Reach(0)])
    if isinstance(member, Blend):
        found += [reach_of(ensemble, part) for part in member.parts]
    elif isinstance(member, Trees):
        found += [Reach(_TREE_HOPS), reach_of(ensemble, member.fed_by) if member.fed_by else Reach(0)]
    elif isinstance(member, Gnn):
        from fedatlas.inference.wired_inputs import graph_layers  # it needs torch, which the other members do not

        found.append(None if (layers := graph_layers(member)) is None else Reach(layers))
        found.append(Reach(0) if member.structure_width is None else Reach(_STRUCTURE_HOPS, walks=True))
    return None if None in found else Reach(*map(max, zip(*filter(None, found), strict=True)))


class Neighbours(NamedTuple):
    """The neighbours of the first nodes, in CSR form and in the whole graph's order, so that sums round alike."""

    starts: np.ndarray
    nodes: np.ndarray
    #: The number of neighbours that each node has in the whole graph.
    degrees: np.ndarray

    def of(self, node: int) -> np.ndarray:
        return self.nodes[self.starts[node] : self.starts[node + 1]]

    def mean(self, rows: int, columns: int) -> sparse.csr_array:
        """Return the matrix that averages the neighbours of the first nodes."""
        counts = self.degrees[:rows]
        weights = np.repeat((1 / np.maximum(counts, 1)).astype(np.float32), counts)
        return sparse.csr_array((weights, self.nodes[: len(weights)], self.starts[: rows + 1]), (rows, columns))


class Wiring:
    """A vicinity: the nodes to score, and then those that each hop adds.

    As in a sampled batch, a matrix leads from the nodes within some hops to those within one hop less.
    """

    def __init__(self, within: list[int], neighbours: list[Neighbours], returns: np.ndarray | None = None) -> None:
        """`within` counts the nodes within 0, 1, 2... hops, and `returns` has their `return_probabilities`.

        `neighbours` are those in either direction, and in a directed graph then the incoming and the outgoing ones.
        """
        self._within, self._returns = within, returns
        self.around, self.sides = neighbours[0], neighbours[1:] or neighbours
        self._matrices: dict[tuple[str, int], list[sparse.csr_array]] = {}

    def within(self, hops: int) -> int:
        return self._within[min(hops, len(self._within) - 1)]

    @cached_property
    def two_hops(self) -> list[sparse.csr_array]:
        """The means over either direction, from two hops out to one, and from there to the nodes to score."""
        return [self.around.mean(self.within(hops - 1), self.within(hops)) for hops in (2, 1)]

    @cached_property
    def one_hop(self) -> list[sparse.csr_array]:
        return [side.mean(self.within(0), self.within(1)) for side in self.sides]

    def matrices(self, weighting: Weighting, hops: int) -> list[sparse.csr_array]:
        """Return the matrices of a layer that has so many hops to go, with the weights of the whole graph."""
        if (key := (weighting, hops)) not in self._matrices:
            pairs = zip(self.sides, self.sides[::-1], strict=True)
            self._matrices[key] = [self._matrix(own, other, weighting, hops) for own, other in pairs]
        return self._matrices[key]

    def _matrix(self, own: Neighbours, other: Neighbours, weighting: Weighting, hops: int) -> sparse.csr_array:
        rows, columns = self.within(hops - 1), self.within(hops)
        if weighting == "mean":
            return own.mean(rows, columns)
        starts, counts = own.starts[: rows + 1], own.degrees[:rows] + 1
        nodes = np.insert(own.nodes[: starts[-1]], starts[:-1], np.arange(rows))
        weights = (1 / np.sqrt(other.degrees[:columns] + 1, dtype=np.float32)).take(nodes)
        starts = starts + np.arange(rows + 1, dtype=starts.dtype)
        totals = np.add.reduceat(weights, starts[:-1]) if weighting == "centroid" else np.sqrt(counts)
        weights /= np.repeat(totals.astype(np.float32), counts)
        return sparse.csr_array((weights, nodes, starts), (rows, columns))

    @cached_property
    def structure(self) -> "Tensor":
        from fedatlas.inference.wired_inputs import structure_of

        return structure_of(self.around.degrees, np.asarray(self._returns), self.two_hops[0])


class WholeWiring(Wiring):
    """All nodes of a graph. Its networks get their usual matrices, so it may have types."""

    def __init__(self, graph: Graph, *, directed: bool) -> None:
        count, self._graph, self._directed = graph.num_nodes, graph, directed
        linked = [simple_adjacency(graph.edges, count, symmetric=not graph.one_way)]
        linked += [simple_adjacency(graph.edges[::way], count, symmetric=False) for way in (1, -1) if directed]
        super().__init__([count], [Neighbours(one.indptr, one.indices, np.diff(one.indptr)) for one in linked])

    @cached_property
    def inputs(self) -> "GraphInputs":
        from fedatlas.models.inputs import GraphInputs

        bare = replace(self._graph, features=self._graph.features[:, :0])
        return GraphInputs(bare, scaling="none", directed=self._directed)

    def matrices(self, weighting: Weighting, hops: int) -> list[sparse.csr_array]:
        return [matrix.host for matrix in self.inputs.neighbours(weighting)]

    @cached_property
    def structure(self) -> "Tensor":
        return self.inputs.structure


#: It gives the product of a matrix and some values, by the kernel that a whole graph would get.
Multiply = Callable[[], np.ndarray]


@dataclass(frozen=True, eq=False, kw_only=True)
class Wired(Graph):
    """A graph whose `wiring` stands for its edges. Its features are dense.

    A model reads it through these methods alone, so that `Stars` can answer them for changed copies of its nodes.
    """

    wiring: Wiring
    #: Each matrix that a scoring has used, in order, with its product.
    products: list[tuple[sparse.csr_array, np.ndarray]] = field(default_factory=list)

    @classmethod
    def of(cls, graph: Graph, wiring: Wiring, **more: Any) -> Self:
        return cls(graph.features, graph.edges, graph.ids, patches=graph.patches, wiring=wiring, **more)

    def within(self, hops: int) -> np.ndarray:
        """Return the features of the nodes within so many hops."""
        return np.asarray(self.features[: self.wiring.within(hops)])

    def hear(self, matrix: sparse.csr_array, values: np.ndarray, multiply: Multiply) -> np.ndarray:
        """Return what the matrix's rows hear of the values."""
        self.products.append((matrix, heard := multiply()))
        return heard

    #: The same for values that depend on no input.
    hear_fixed = hear

    def fixed(self, values: np.ndarray) -> np.ndarray:
        """Return this graph's rows of values that the wiring's nodes have, and that depend on no input."""
        return values

    def rows_of(self, blocks: list[np.ndarray], nodes: np.ndarray, inputs: Columns = slice(None)) -> np.ndarray:
        """Return the rows of these nodes in some blocks, side by side. Each block has these inputs, or their means."""
        return np.hstack([block[nodes] for block in blocks])


def outputs_of(ensemble: Ensemble, member: str, graph: Graph, nodes: np.ndarray) -> np.ndarray:
    return (_WiredScorer if isinstance(graph, Wired) else Scorer)(ensemble, graph, nodes).probabilities(member)


class _WiredScorer(Scorer):
    _graph: Wired

    def _own_inputs(self) -> np.ndarray:
        return self._graph.rows_of([self._graph.within(0)], self._nodes)

    def _aggregated(self, columns: Columns) -> np.ndarray:
        """Compute `neighbour_aggregates` through the wiring."""
        graph, (inner, outer) = self._graph, self._graph.wiring.two_hops
        near, far = graph.within(1)[:, columns], graph.within(2)[:, columns]

        def mean(matrix: sparse.csr_array, values: np.ndarray) -> np.ndarray:
            return graph.hear(matrix, values, lambda: matrix @ values)

        blocks = [near, *(mean(side, near) for side in graph.wiring.one_hop), mean(outer, mean(inner, far))]
        return graph.rows_of(blocks, self._nodes, columns)

    def _placed(self, gnn: Gnn) -> tuple["Network", "GraphInputs"]:
        from fedatlas.inference.wired_inputs import WiredInputs, graph_layers

        settings, centre = gnn.settings, None if gnn.centre is None else gnn.centre.tobytes()
        if (key := (graph_layers(gnn), settings.scaling, centre)) not in self._inputs:
            self._inputs[key] = cast("GraphInputs", WiredInputs(self._graph, gnn))
        return gnn.network, self._inputs[key]
