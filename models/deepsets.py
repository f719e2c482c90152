"""FedDK's descriptor: ρ(Σ φ(x)), the same for any order of a site's examples (Zaheer et al. 2017)."""

import torch
from torch import Tensor
from torch.nn import functional

from models.inputs import GraphInputs

#: The weight of the inputs' mean beside the per-class part, which has length 1.
INPUT_WEIGHT = 0.5


def _by_example(codes: Tensor, inputs: GraphInputs) -> Tensor:
    return functional.normalize(codes if inputs.graph.sizes is None else inputs.pool.mean @ codes, dim=1)


class DeepSets:
    """φ is one random ReLU layer from a public seed, so it is the same at every site and needs no training."""

    def __init__(self, num_features: int, width: int, seed: int) -> None:
        self._weight = torch.randn(num_features, 2 * width, generator=torch.Generator().manual_seed(seed))

    def encode(self, inputs: GraphInputs) -> Tensor:
        """φ of each example, at length 1: of a node with its neighbourhood's mean, or of a graph's nodes together."""
        own, around = inputs.features.project(self._weight.to(inputs.device)).chunk(2, dim=1)
        return _by_example((own + inputs.undirected_mean @ around).relu(), inputs)

    def shape_of(self, inputs: GraphInputs) -> Tensor:
        """(1, width): the mean of φ over the nodes' structure columns."""
        own, _ = (inputs.structure @ self._weight.to(inputs.device)).chunk(2, dim=1)
        return functional.normalize(own.relu(), dim=1).sum(dim=0, keepdim=True) / max(len(own), 1)

    def encode_alone(self, inputs: GraphInputs) -> Tensor:
        """φ of each node without its neighbours, at length 1.

        A row's own mean is taken off: all rows have that part in common, and it would use up most of the length.
        """
        own = inputs.features.project(self._weight.to(inputs.device).chunk(2, dim=1)[0].contiguous()).relu()
        return _by_example(own - own.mean(dim=1, keepdim=True), inputs)

    @staticmethod
    def pool(encoded: Tensor, labelled: Tensor, labels: Tensor, classes: int) -> Tensor:
        """(1 + classes, width): the mean of all nodes, then how each class's examples differ from the average example.

        Without the class rows, sites with the same inputs and opposite labels would look alike.
        """
        examples = encoded[labelled]
        deviations = examples - examples.sum(dim=0) / max(len(examples), 1)
        by_class = functional.one_hot(labels, classes).to(encoded).T @ deviations
        overall = functional.normalize(encoded.mean(dim=0, keepdim=True), dim=1)
        return torch.cat([INPUT_WEIGHT * overall, by_class / by_class.norm().clamp_min(1e-3)])
