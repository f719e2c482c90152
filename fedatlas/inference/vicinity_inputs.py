"""What a network reads of a vicinity. As in a sampled batch, each layer gives the first rows of the one before."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from fedatlas.models.base import Network
from fedatlas.models.ensemble import Gnn
from fedatlas.models.euclidean import EuclideanGNN
from fedatlas.models.features import NodeFeatures, scale
from fedatlas.models.inputs import GraphInputs
from fedatlas.models.lorentz import LorentzGNN
from fedatlas.models.perceptron import Perceptron
from fedatlas.models.sparse import CPU, SparseMatrix
from fedatlas.models.structure import WithStructure
from fedatlas.models.topology import walk_columns
from fedatlas.settings.model import Weighting

if TYPE_CHECKING:
    from fedatlas.inference.vicinity import Vicinity


def graph_layers(gnn: Gnn) -> int | None:
    """None for a PyG module or a plug-in, which may read any node."""
    network = gnn.network.task if isinstance(gnn.network, WithStructure) else gnn.network
    if type(network) not in (EuclideanGNN, LorentzGNN, Perceptron):
        return None
    return gnn.settings.layers if gnn.settings.passes_messages and gnn.settings.neighbours else 0


class VicinityNetworks:
    """Networks that read a vicinity alike share their inputs."""

    def __init__(self, vicinity: "Vicinity") -> None:
        self._vicinity, self._inputs = vicinity, dict[Any, _Inputs]()

    def of(self, gnn: Gnn) -> tuple[Network, GraphInputs]:
        settings = gnn.settings
        key = (graph_layers(gnn), settings.weighting, settings.scaling, None if gnn.centre is None else id(gnn.centre))
        if key not in self._inputs:
            self._inputs[key] = _Inputs(self._vicinity, gnn)
        return gnn.network, cast(GraphInputs, self._inputs[key])


class _Inputs:
    """It takes the place of `GraphInputs`."""

    def __init__(self, vicinity: "Vicinity", gnn: Gnn) -> None:
        self._vicinity, self._hops, self._weighting = vicinity, graph_layers(gnn) or 0, gnn.settings.weighting
        rows = scale(vicinity.features[: vicinity.within[self._hops]], gnn.settings.scaling)
        self.features = NodeFeatures(rows, gnn.centre, CPU)
        self._matrices: dict[int, list[SparseMatrix]] = {}

    @cached_property
    def undirected_mean(self) -> SparseMatrix:
        return SparseMatrix(self._vicinity.around.mean(*self._vicinity.within[:2]), CPU)

    @cached_property
    def structure(self) -> Tensor:
        around, (near, far) = self._vicinity.around, self._vicinity.within[1:3]
        own = walk_columns(torch.from_numpy(around.degrees[:far]), torch.as_tensor(self._vicinity.returns)[:far])
        return torch.hstack([own[:near], SparseMatrix(around.mean(near, far), CPU) @ own])

    def neighbours(self, weighting: Weighting, depth: int = 0) -> list[SparseMatrix]:
        if (hops := self._hops - depth) > 0 and hops not in self._matrices:
            sides = range(len(self._vicinity.sides))
            self._matrices[hops] = [SparseMatrix(self._matrix(side, hops), CPU) for side in sides]
        return self._matrices.get(hops, [])

    def _matrix(self, side: int, hops: int) -> sparse.csr_array:
        """From the nodes within `hops` to those within one hop less, with the whole graph's weights."""
        own, other = self._vicinity.sides[side], self._vicinity.sides[-1 - side]
        rows, columns = self._vicinity.within[hops - 1 : hops + 1]
        if self._weighting == "mean":
            return own.mean(rows, columns)
        starts, counts = own.starts[: rows + 1], own.degrees[:rows] + 1
        nodes = np.insert(own.nodes[: starts[-1]], starts[:-1], np.arange(rows))
        weights = (1 / np.sqrt(other.degrees[:columns] + 1, dtype=np.float32)).take(nodes)
        starts = starts + np.arange(rows + 1, dtype=starts.dtype)
        totals = np.add.reduceat(weights, starts[:-1]) if self._weighting == "centroid" else np.sqrt(counts)
        weights /= np.repeat(totals.astype(np.float32), counts)
        return sparse.csr_array((weights, nodes, starts), (rows, columns))
