"""A PyG module on whole graphs. Unless it pools by itself, a graph's logits are the mean of its nodes'."""

import torch

from fedatlas.models.base import Generators, Network, Output, glorot
from fedatlas.models.inputs import GraphInputs
from fedatlas.models.pyg.adapter import PygNetwork
from fedatlas.models.pyg.settings import PygModelSettings
from fedatlas.models.rng import StepRng
from fedatlas.models.structure import StructureEncoder
from fedatlas.settings.dataset import DataSpec
from fedatlas.settings.model import Role


class PygGraphClassifier(Network):
    def __init__(
        self, settings: PygModelSettings, spec: DataSpec, encoder: StructureEncoder | None, generators: Generators
    ) -> None:
        super().__init__()
        self.ends, self.encoder, classes = settings.personal_ends, encoder, spec.num_classes
        if self.ends:  # the module stands between two layers of the site's own, and is alike at every site
            ends, width = generators("ends"), settings.width
            self.embedding = self.declare("embedding", glorot(spec.num_features, width, ends), Role.PERSONAL)
            self.head = self.declare("head", glorot(width, classes, ends), Role.PERSONAL)
            self.bias = self.declare("bias", torch.zeros(classes), Role.PERSONAL)
            spec = spec.model_copy(update={"num_features": width, "num_classes": width})
        self.inner = PygNetwork(settings, spec, generators("task"))
        self._weight = settings.vote
        if encoder:
            role = Role.PERSONAL if self.ends else Role.HEAD
            self.vote = self.declare("vote", torch.zeros(encoder.width, classes), role)

    def forward(self, inputs: GraphInputs, rng: StepRng | None = None) -> Output:
        given, mean = inputs.pyg, inputs.pool.mean
        logits = self.inner.run(given._replace(x=given.x @ self.embedding) if self.ends else given, rng)
        logits = logits if self.inner.trace.pools else mean @ logits
        logits = logits.relu() @ self.head + self.bias if self.ends else logits
        if self.encoder is None:
            return Output(logits)
        structure = self.encoder(inputs)
        return Output(
            torch.addmm(logits, mean @ structure.code, structure.weight @ (self._weight * self.vote)), structure
        )
