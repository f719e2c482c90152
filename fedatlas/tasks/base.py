"""The task seam. A task holds no data, so the same one trains at a site and scores from a saved model.

Torch is imported where a network is used, so that trees and linear models score without it.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar

import numpy as np
from scipy import special

from fedatlas.data.graph import Split
from fedatlas.errors import ConfigError, DivergedError
from fedatlas.report.site_scores import Scores
from fedatlas.settings.dataset import Metric, TaskLevel
from fedatlas.settings.task import TaskSettings
from fedatlas.tasks import metrics
from fedatlas.tasks.calibration import Bin, Calibration, Fit, log_odds, reliability, scores_and_hits

if TYPE_CHECKING:
    from torch import Tensor

    from fedatlas.models.base import Network
    from fedatlas.models.inputs import GraphInputs
    from fedatlas.schema.definition import Label
    from fedatlas.tasks.loaders import Examples, Loader

SettingsT = TypeVar("SettingsT", bound=TaskSettings)


class Task(Generic[SettingsT]):
    """The network gives one logit for each class. A task says what they cost, and may change the rest."""

    #: By the level of the examples, and for a network's inputs: the paths of the classes that training uses.
    loaders: ClassVar[Mapping[TaskLevel, str]] = {
        "node": "fedatlas.tasks.loaders:NodeLoader",
        "record": "fedatlas.tasks.loaders:RecordLoader",
        "graph": "fedatlas.tasks.loaders:GraphLoader",
    }
    inputs_class: ClassVar[str] = "fedatlas.models.inputs:GraphInputs"
    #: Private trees send the second derivative this many times as large, to share the noise well between the two.
    stretch: ClassVar[float] = 3.0
    #: The task's words: what the model does, what a reason's weight measures, and what `calibrate` adds to the scores.
    goal: ClassVar[str] = "names each {example}'s '{name}', of {count} classes"
    weight_scale: ClassVar[str] = "the score's log-odds"
    calibrated_columns: ClassVar[str] = "`probability`"
    #: What `labels.rare_count` counts.
    scarce: ClassVar[str] = "labels outside its commonest class"

    def __init__(self, settings: SettingsT, metric: Metric) -> None:
        self.settings, self.metric = settings, metric

    @property
    def ranks_positives(self) -> bool:
        """Whether the score goes by the order of the positives, and `weighted_score` takes fractional weights."""
        return False

    @property
    def counts_predictions(self) -> bool:
        """Whether the score goes by each row's label and likeliest class alone, and `weighted_score` by any weights."""
        return False

    def is_binary(self, classes: int) -> bool:
        """Whether the outputs are the chances of a no and of a yes."""
        return self.settings.target == "classification" and classes == 2

    def losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        """One loss for each example, from its own row alone: DP-SGD clips them one by one."""
        raise NotImplementedError

    def loss(self, logits: Tensor, batch: Examples, loader: Loader) -> Tensor:
        return self.losses(logits.index_select(0, batch.nodes), batch.labels) @ self.shares(batch, loader)

    def shares(self, batch: Examples, loader: Loader) -> Tensor:
        """Each example's share of the batch's loss. Where the labels are classes, a rare one may count more."""
        labels = batch.labels
        if labels.is_floating_point():
            return labels.new_full((len(labels),), 1 / max(len(labels), 1))
        weights = loader.class_weights.index_select(0, labels)
        return weights.div_(weights.sum())

    @property
    def stacks(self) -> bool:
        """Whether a loss and a score go row by row, so that many sites' rows can be taken at once."""
        return all(getattr(type(self), name) is getattr(Task, name) for name in ("loss", "predict", "evaluate"))

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(dim=1)

    def score(self, probabilities: np.ndarray, labels: np.ndarray) -> float | None:
        """At most 1, and higher is better. None means that these labels give no score."""
        return metrics.score(self.metric, probabilities, labels)

    def columns(self, probabilities: np.ndarray) -> dict[str, np.ndarray]:
        """What `fedatlas predict` writes besides the id, the prediction and the scores."""
        return {}

    def roc_auc(self, outputs: np.ndarray, labels: np.ndarray) -> float | None:
        """What a site's report shows beside a ranking metric."""
        return None if self.metric == "accuracy" else metrics.score("roc_auc", outputs, labels)

    def calibrate(self, outputs: np.ndarray, labels: np.ndarray) -> Fit | None:
        """From validation rows. None means that they are too few."""
        return Calibration.fitted(*scores_and_hits(outputs, labels))

    def reliability(self, outputs: np.ndarray, labels: np.ndarray, fit: Any) -> list[Bin]:
        """How often what is stated comes true on these rows. `fit` is from `calibrate`, or None for raw outputs."""
        scores, hits = scores_and_hits(outputs, labels)
        return reliability(fit(scores) if fit else scores, hits)

    def scores(
        self, ids: np.ndarray, outputs: np.ndarray, classes: tuple[Any, ...], label: Label | None, fit: Any = None
    ) -> Scores:
        """The outputs as users get them. `label` is the schema's, and `fit` is from `calibrate`."""
        scores = Scores(ids, outputs, classes, extra=self.columns(outputs))
        return replace(scores, calibrated=fit(scores.scores)) if fit else scores

    def at_horizon(self, horizon: float, label: Label | None) -> Self:
        """The task with scores and reasons for the risk by this time."""
        raise ConfigError("--horizon is for a model that was trained with --task survival.")

    def explained(self, outputs: np.ndarray) -> np.ndarray:
        """For each row, the output that its reasons are for."""
        return np.ones(len(outputs), np.intp) if self.is_binary(outputs.shape[1]) else outputs.argmax(axis=1)

    def strength(self, outputs: np.ndarray) -> np.ndarray:
        """Outputs on the scale on which reasons are weighed."""
        return log_odds(outputs)

    def steady_merits(self, probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Each row's say in a stopping point or a penalty. The best of many by `score` is mostly the luckiest."""
        return metrics.brier_merits(probabilities, labels)

    def shifted(self, outputs: np.ndarray, shift: np.ndarray) -> np.ndarray:
        """The outputs, had `shift` been added to their logits."""
        factors = np.exp(shift)
        scaled = outputs * factors
        return np.asarray(np.divide(scaled, (outputs @ factors)[:, None], out=scaled))

    def of_trees(self, logits: np.ndarray) -> np.ndarray:
        """As `probabilities`, for what boosted trees add up."""
        return np.asarray(special.softmax(logits, axis=1))

    def derivatives(self, outputs: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first and second derivative of each row's loss by its logits. Each is (rows, classes)."""
        return outputs - (labels[:, None] == np.arange(outputs.shape[1])), outputs * (1 - outputs)

    def derivative_bound(self, classes: int) -> float:
        """Private trees cut a row's derivatives, with the second one stretched, to this L2 norm."""
        # With more than two classes, the row's own class and the one that it is mistaken for can each be off by 1.
        return 1.0 if classes == 2 else 2**0.5

    def tally_size(self, classes: int) -> int:
        return classes

    def tally(self, labels: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray]:
        """Each row's cells among `tally_size` totals, and what it adds there: nothing negative, of a norm up to 1."""
        return labels[:, None], np.ones((len(labels), 1))

    def baseline(self, totals: np.ndarray) -> np.ndarray:
        """The logits that the joint trees start from. The totals of `tally` may be noised."""
        logs = np.log(totals.clip(0.5))
        return np.asarray(logs - logs[0])

    def weighted_score(self, probabilities: np.ndarray, labels: np.ndarray) -> metrics.WeightedScore:
        def score(counts: np.ndarray) -> float:
            rows = np.repeat(np.arange(len(labels)), counts.astype(np.int64))
            return self.score(probabilities[rows], labels[rows]) or 0.0

        return lambda weights: np.array(list(map(score, weights.T)))

    def predict(self, network: Network, inputs: GraphInputs, rows: np.ndarray) -> np.ndarray:
        """In float64, so that confident scores do not round to a tie."""
        import torch

        with torch.no_grad():
            return self.probabilities(network(inputs).logits[torch.tensor(rows)].double()).cpu().numpy()

    def evaluate(self, network: Network, inputs: GraphInputs, split: Split) -> float | None:
        return self.score(finite(self.predict(network, inputs, split.nodes)), split.labels)


def build_task(settings: TaskSettings, metric: Metric = "accuracy") -> Task[Any]:
    return resolve_name(settings.task_class)(settings, metric)


def finite(probabilities: np.ndarray) -> np.ndarray:
    if not np.isfinite(probabilities).all():
        raise DivergedError
    return probabilities
