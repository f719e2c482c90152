"""FedDK's descriptor: ρ(Σ φ(x)), the same for any order of a site's examples (Zaheer et al. 2017)."""

from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional

from fedatlas.models.inputs import GraphInputs

#: The weight of the inputs' mean beside the per-class part, which has length 1.
INPUT_WEIGHT = 0.5
#: A class with so many labels counts half as much as one with very many.
_FEW_LABELS = 3
#: On a large graph φ is computed a few units at a time, twice over.
_VALUES_AT_ONCE = 2**25


def _by_example(codes: Tensor, inputs: GraphInputs) -> Tensor:
    return codes if inputs.graph.sizes is None else inputs.pool.mean @ codes


def _mean(rows: Tensor) -> Tensor:
    """As one row. It is 0 for a site that has no graph to train on."""
    return rows.sum(dim=0, keepdim=True) / max(len(rows), 1)


@lru_cache(1)  # every site of a simulation draws the same one
def _random_layer(inputs: int, width: int, seed: int) -> Tensor:
    return torch.randn(inputs, 2 * width, generator=torch.Generator().manual_seed(seed))


class DeepSets:
    """φ is one random ReLU layer from a public seed, so it is the same at every site and needs no training."""

    def __init__(self, num_features: int, width: int, seed: int) -> None:
        self._weight = _random_layer(num_features, width, seed)

    def describe(self, inputs: GraphInputs, labelled: Tensor, labels: Tensor, classes: int) -> Tensor:
        """(1 + classes, width): the mean φ of all examples, then how each class differs from the average labelled one.

        Without the class rows, sites with the same inputs and opposite labels would look alike.
        """
        blocks = self._blocks(inputs)
        codes = lru_cache(1)(lambda block: self._codes(inputs, blocks[block]))
        lengths = torch.stack([codes(block).square().sum(dim=1) for block in range(len(blocks))]).sum(dim=0).sqrt()
        counts, pooled = torch.bincount(labels, minlength=classes)[:, None], []
        for block in range(len(blocks)):
            encoded = codes(block) / lengths.clamp_min(1e-12)[:, None]
            sums = encoded.new_zeros(classes, encoded.shape[1]).index_add_(0, labels, encoded[labelled])
            pooled.append(torch.cat([_mean(encoded), sums - counts * sums.sum(dim=0) / max(len(labels), 1)]))
        overall, by_class = torch.cat(pooled, dim=1).split([1, classes])
        return torch.cat([INPUT_WEIGHT * functional.normalize(overall), by_class / by_class.norm().clamp_min(1e-3)])

    def class_means(self, inputs: GraphInputs, labelled: Tensor, labels: Tensor, classes: int) -> Tensor:
        """(1 + classes, width + 1): the mean of all nodes and of each class, each with a weight from 0 to 1 at its end.

        A node is a random linear map of its row plus its neighbours' mean, which keeps the angles between means.
        """
        counts, parts = torch.bincount(labels, minlength=classes)[:, None], []
        for units in self._blocks(inputs):
            own = inputs.features.project(self._weight[:, units].to(inputs.device))
            codes = (inputs.undirected_mean @ own).add_(own)
            sums = codes.new_zeros(classes, len(units)).index_add_(0, labels, codes[labelled])
            parts.append(torch.cat([_mean(codes), sums / counts.clamp_min(1)]))
        weights = functional.pad(counts / (counts + _FEW_LABELS), (0, 0, 1, 0), value=1.0)
        return torch.cat([*parts, weights], dim=1)

    def _blocks(self, inputs: GraphInputs) -> tuple[Tensor, ...]:
        return torch.arange(self._weight.shape[1] // 2).split(max(8, _VALUES_AT_ONCE // (inputs.graph.num_nodes or 1)))

    def _codes(self, inputs: GraphInputs, units: Tensor) -> Tensor:
        """Some units of φ, before its length is set to 1: of a node with its neighbours' mean, or of a whole graph."""
        own, around = (half[:, units].to(inputs.device) for half in self._weight.chunk(2, dim=1))
        codes = (inputs.undirected_mean @ inputs.features.project(around)).add_(inputs.features.project(own)).relu_()
        return _by_example(codes, inputs)

    def shape_of(self, inputs: GraphInputs) -> Tensor:
        """(1, width): the mean of φ over the nodes' structure columns."""
        own, _ = (inputs.structure @ self._weight.to(inputs.device)).chunk(2, dim=1)
        return _mean(functional.normalize(own.relu(), dim=1))

    def encode_alone(self, inputs: GraphInputs) -> Tensor:
        """φ of each node without its neighbours, at length 1.

        A row's own mean is taken off: all rows have that part in common, and it would use up most of the length.
        """
        own = inputs.features.project(self._weight.to(inputs.device).chunk(2, dim=1)[0].contiguous()).relu()
        return functional.normalize(_by_example(own - own.mean(dim=1, keepdim=True), inputs), dim=1)
