"""About how many bytes of a GPU a network of nodes takes on a whole graph. The estimate errs on the high side."""

from typing import NamedTuple

import numpy as np

from fedatlas.data.graph import Graph
from fedatlas.settings.dataset import DataSpec
from fedatlas.settings.model import ModelSettings

#: In numbers of 4 bytes. An edge takes most while both its directions are sorted.
_FOR_AN_EDGE, _FOR_A_DENSE_INPUT, _FOR_A_SPARSE_INPUT, _FOR_A_LAYERS_INPUT = 40, 4, 16, 2
#: A network whose needs are unknown is taken to form a message for each direction of each edge, as PyG's layers do.
_FOR_A_MESSAGES_UNIT = 8
#: Under FedStar: for a node's structure code, and for each unit of the structure features that its loss forms.
_FOR_A_CODE, _FOR_A_STRUCTURE_UNIT = 200, 10


class Extent(NamedTuple):
    """The size of the graph that a network reads. Of a database, it may read the linked rows too."""

    nodes: int
    edges: int
    #: The numbers that its inputs take on a GPU.
    inputs: int

    @classmethod
    def of(cls, model: ModelSettings, spec: DataSpec, graph: Graph) -> "Extent":
        parts = [part() for part in graph.linked.parts] if graph.linked and model.reads_linked_rows(spec) else []
        own = _FOR_A_DENSE_INPUT if isinstance(graph.features, np.ndarray) and not parts else _FOR_A_SPARSE_INPUT
        return cls(
            graph.num_nodes + sum(one.features.shape[0] for one in parts),
            graph.edges.shape[1] + sum(one.to_examples.nnz + one.to_rows.nnz for one in parts),
            own * graph.features.size + _FOR_A_SPARSE_INPUT * sum(one.features.nnz for one in parts),
        )


def scoring_bytes(model: ModelSettings, spec: DataSpec, graph: Graph, structure_width: int | None) -> int:
    """For the prepared graph and one layer at a time. It is 0 where the examples are not nodes."""
    if spec.level != "node":
        return 0
    nodes, edges, inputs = Extent.of(model, spec, graph)
    for_a_unit = _for_a_unit(model, spec) + _FOR_A_LAYERS_INPUT
    for_a_node = for_a_unit * (model.width + spec.num_classes) + _FOR_A_CODE * bool(structure_width)
    for_an_edge = _FOR_AN_EDGE + (0 if model.values_for_a_unit else _FOR_A_MESSAGES_UNIT * model.width)
    return 4 * (inputs + for_an_edge * edges + nodes * for_a_node)


def step_bytes(model: ModelSettings, spec: DataSpec, graph: Graph, structure_width: int | None) -> int | None:
    """A step keeps every layer for its backward pass. None if the network's needs are unknown."""
    if not model.values_for_a_unit:
        return None
    units = model.width * (model.layers + model.head - 1) + spec.num_classes
    for_a_node = _for_a_unit(model, spec) * units + _FOR_A_STRUCTURE_UNIT * (structure_width or 0)
    return scoring_bytes(model, spec, graph, structure_width) + 4 * Extent.of(model, spec, graph).nodes * for_a_node


def _for_a_unit(model: ModelSettings, spec: DataSpec) -> int:
    return model.values_for_a_unit * (spec.neighbour_parts + (model.root or bool(spec.relations)))
