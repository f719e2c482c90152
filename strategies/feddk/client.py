"""A site describes its data once, when it joins."""

import torch
from torch import Tensor

from fedatlas.data.labels import strata
from fedatlas.models.deepsets import DeepSets
from fedatlas.protocol.messages import Arrays
from fedatlas.seeds import derive_seed
from fedatlas.strategies.client import ClientStrategy
from fedatlas.strategies.feddk.settings import FedDKSettings, describes_shape


class FedDKClient(ClientStrategy[FedDKSettings]):
    on_device = True

    def summary(self) -> Arrays:
        training, spec = self.site.training, self.site.spec
        self.site.count_passes(len(training.nodes))
        if describes_shape(self.site.model, spec):
            descriptor = DeepSets(training.inputs.structure.shape[1], *self._width_and_seed()).shape_of(training.inputs)
        else:
            descriptor = self._deep_sets().describe(training.inputs, training.nodes, self._strata(), spec.num_strata)
        summary = {"descriptor": descriptor}
        if self.settings.compares_labels(spec):
            deep_sets, classes = self._deep_sets(), self._strata()
            summary["class_means"] = deep_sets.class_means(training.inputs, training.nodes, classes, spec.num_strata)
        return {name: self.site.blur(values.cpu().numpy()) for name, values in summary.items()}

    def _strata(self) -> Tensor:
        labels = self.site.training.labels
        return torch.as_tensor(strata(labels.cpu().numpy()), device=labels.device)

    def _deep_sets(self) -> DeepSets:
        return DeepSets(self.site.spec.num_features, *self._width_and_seed())

    def _width_and_seed(self) -> tuple[int, int]:
        return self.settings.descriptor_width, derive_seed(self.site.seed, "deep sets")
