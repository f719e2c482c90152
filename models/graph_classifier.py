"""Classifying whole graphs: embed the nodes, pass messages, pool each graph, and read the class off the result."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedatlas.models.base import Generators, LayerPlan, Network, Output, activate, glorot
from fedatlas.models.batch_norm import BatchNorm
from fedatlas.models.euclidean import GraphLayer
from fedatlas.models.features import affine
from fedatlas.models.inputs import GraphInputs
from fedatlas.models.lorentz import Curved, LorentzLayer
from fedatlas.models.lorentz_math import centroid, exponential_map
from fedatlas.models.rng import StepRng
from fedatlas.models.sparse import SparseMatrix
from fedatlas.models.structure import StructureEncoder, StructureInput
from fedatlas.settings.dataset import DataSpec
from fedatlas.settings.model import ModelSettings, Role

#: Sizes are taken relative to a graph of this many nodes.
USUAL_SIZE = 25
#: In standard deviations. A unit that hardly varied in training can be hundreds out on an unusual graph, and an
#: amount, unlike a probability, would follow it all the way.
_FURTHEST_FOR_AN_AMOUNT = 5.0


class GraphClassifier(Network):
    stacks = True

    def __init__(
        self, settings: ModelSettings, spec: DataSpec, encoder: StructureEncoder | None, generators: Generators
    ) -> None:
        super().__init__()
        self.settings, width = settings, settings.width
        # The ends have their own generator, so that the layers between start alike whatever a site's columns.
        ends, middle = generators("ends"), generators("task")
        first, last = (Role.PERSONAL, Role.PERSONAL) if settings.personal_ends else (Role.FEATURES, Role.HEAD)
        self.embedding = self.declare("embedding", torch.randn(spec.num_features, width, generator=ends) / 4, first)
        self.structure = encoder and StructureInput(encoder, width, settings.vote, generators("structure input"))
        root = settings.root or settings.name != "gcn"
        passing = LayerPlan(width, width, 1 + spec.directed, root, Role.FEATURES)
        self.layers = nn.ModuleList(self._layer(passing, middle) for _ in range(settings.layers))
        self.readout = self._layer(LayerPlan(width, width, 0, True, Role.FEATURES), middle)
        self.norms = nn.ModuleList(BatchNorm(width) for _ in range((settings.layers + 1) * settings.batch_norm))
        self._furthest = _FURTHEST_FOR_AN_AMOUNT if spec.target == "regression" else None
        self.size_weight = self.declare("size_weight", 4 * glorot(1, width, middle), Role.FEATURES)
        self.head = self._layer(LayerPlan(width, spec.num_classes, 0, True, last), ends)

    def forward(self, inputs: GraphInputs, rng: StepRng | None = None) -> Output:
        hidden, structure = inputs.features.project(self.embedding, rng, self.settings.input_dropout), None
        if self.structure:
            hidden, structure = self.structure(hidden, inputs)
        hidden, neighbours, pool = self._enter(hidden), inputs.neighbours(self.settings.weighting), inputs.pool
        for index, layer in enumerate(self.layers):
            hidden = hidden + self._normed(self._through(layer, hidden, neighbours), pool.real_nodes, index, rng).relu()
        # Between a mean, which hides a graph's size, and a sum, which lets large graphs swamp the rest.
        relative = pool.sizes / USUAL_SIZE
        pooled = self._normed(self._pooled(pool.mean, hidden), pool.real_graphs, -1, rng) * relative**0.25
        hidden = affine(self._through(self.readout, pooled, []), relative.log(), self.size_weight)
        return Output(self._through(self.head, activate(hidden, rng, self.settings.dropout), []), structure)

    def _normed(self, rows: Tensor, real: Tensor | None, index: int, rng: StepRng | None) -> Tensor:
        if not self.norms:
            return functional.layer_norm(rows, rows.shape[-1:])
        normed = self.norms[index](rows, real, training=rng is not None)
        return normed.clamp(-self._furthest, self._furthest) if self._furthest and rng is None else normed

    def _layer(self, plan: LayerPlan, generator: torch.Generator) -> nn.Module:
        raise NotImplementedError

    def _through(self, layer: Any, hidden: Tensor, neighbours: list[SparseMatrix]) -> Tensor:
        raise NotImplementedError

    def _enter(self, hidden: Tensor) -> Tensor:
        return hidden

    def _pooled(self, mean: SparseMatrix, hidden: Tensor) -> Tensor:
        return mean @ hidden


class EuclideanClassifier(GraphClassifier):
    def _layer(self, plan: LayerPlan, generator: torch.Generator) -> nn.Module:
        return GraphLayer(plan, self.settings.personal_bias, generator)

    def _through(self, layer: GraphLayer, hidden: Tensor, neighbours: list[SparseMatrix]) -> Tensor:
        return layer(hidden @ layer.weight, neighbours)


class LorentzClassifier(GraphClassifier, Curved):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.open_space()

    def _layer(self, plan: LayerPlan, generator: torch.Generator) -> nn.Module:
        return LorentzLayer(plan, generator)

    def _through(self, layer: LorentzLayer, hidden: Tensor, neighbours: list[SparseMatrix]) -> Tensor:
        return layer(hidden, neighbours, self.k)

    def _enter(self, hidden: Tensor) -> Tensor:
        return hidden * exponential_map(torch.linalg.vector_norm(hidden, dim=-1, keepdim=True), self.k)[1]

    def _pooled(self, mean: SparseMatrix, hidden: Tensor) -> Tensor:
        return centroid(mean, hidden, self.k)
