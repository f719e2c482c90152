"""The seam between DP-SGD and the ways to find each unit's gradient."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from fedatlas.client_app.trainer import Trainer
from fedatlas.data.graph import Split
from fedatlas.models.per_example.batches import MAX_ROWS, Batch, Batches, by_entity, finite_scaled, isolated
from fedatlas.models.per_example.clipping import Losses
from fedatlas.privacy.contributions import UnitBatch
from fedatlas.settings.privacy import EDGELESS_UNITS, Unit

#: Where every example's gradient is formed, a batch holds about this many of their values.
_GRADIENT_VALUES = 2**22


def owners_of(split: Split, unit: Unit | None) -> np.ndarray | None:
    """The number of the unit that each example belongs to, or None if each example is a unit of its own."""
    if unit != "entity":
        return None
    assert split.entities is not None
    return split.entities


class PerExampleGradients(ABC):
    def __init__(self, trainer: Trainer) -> None:
        self.trainer, self.network, self.parameters = trainer, trainer.network, trainer.parameters
        self.spec, self.device, self.stacks_on = trainer.data.spec, trainer.device, trainer.stacks_on
        assert trainer.settings.unit
        self.unit, self.edgeless = trainer.settings.unit, trainer.settings.unit in EDGELESS_UNITS

    @abstractmethod
    def batches(self, split: Split) -> Batches:
        """Return batches in which one unit changes one example's loss and no other."""

    @abstractmethod
    def of(self, batch: Batch, losses: Losses) -> Iterator[UnitBatch]:
        """The gradient of each of the batch's units, for all parameters as one flat vector."""

    @abstractmethod
    def masks(self, own_columns: np.ndarray | None) -> tuple[Tensor, Tensor]:
        """The weights that get a gradient, and those that read the columns that `own_columns` does not mark.

        Both are found on generated rows, so that they cannot depend on the data. The first does not depend on
        `own_columns` either, since every site must add its share of the noise to the same weights.
        """

    def isolated(self, split: Split, most: int) -> Batches:
        scaled = finite_scaled(split.graph.features[split.nodes], self.trainer.settings.model.scaling, self.device)
        parts = self.spec.neighbour_parts
        if (owners := owners_of(split, self.unit)) is not None:
            return by_entity(scaled, owners, parts, self.device, most, self.stacks_on)
        return isolated(scaled, parts, self.device, most)

    @property
    def gradients_that_fit(self) -> int:
        return min(MAX_ROWS, _GRADIENT_VALUES // (len(self.parameters.values) + self.network.patch_values))

    def no_weights(self) -> Tensor:
        return torch.zeros_like(self.parameters.values, dtype=torch.bool)
