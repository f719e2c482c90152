"""One class for each node, record or graph, by cross-entropy."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fedatlas.settings.task import ClassificationSettings
from fedatlas.tasks import metrics
from fedatlas.tasks.base import Task

if TYPE_CHECKING:
    from torch import Tensor


class Classification(Task[ClassificationSettings]):
    @property
    def ranks_positives(self) -> bool:
        return self.metric == "average_precision"

    @property
    def counts_predictions(self) -> bool:
        return self.metric in ("accuracy", "macro_f1")

    def losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        from torch.nn import functional

        return functional.cross_entropy(logits, labels, reduction="none")

    def weighted_score(self, probabilities: np.ndarray, labels: np.ndarray) -> metrics.WeightedScore:
        return metrics.weighted_score(self.metric, probabilities, labels)
