"""Several labels for each node or graph, each a yes or a no. One that is unknown costs nothing and is not scored."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from fedatlas.report.site_scores import Scores
from fedatlas.settings.task import MultilabelSettings
from fedatlas.tasks import metrics
from fedatlas.tasks.base import Task
from fedatlas.tasks.calibration import Bin, LabelCalibrations, reliability

if TYPE_CHECKING:
    from torch import Tensor


#: Private trees size their noise for a row that has this many labels wholly wrong. A worse row counts for less.
_WRONG_AT_ONCE = 4


class SeveralLabels(Scores):
    """`probabilities` has a column for each label, and its rows need not add up to 1."""

    @property
    def scores(self) -> np.ndarray:
        return self.probabilities.max(axis=1)

    @property
    def predictions(self) -> np.ndarray:
        """The labels that are likelier than not, with | between them."""
        names = np.array(list(map(str, self.classes)), object)
        return np.array(["|".join(names[row]) for row in self.probabilities > 0.5], object)

    def columns(self) -> dict[str, np.ndarray]:
        each = {f"score_{name}": scores for name, scores in zip(self.classes, self.probabilities.T, strict=True)}
        return {"id": self.ids, "prediction": self.predictions, "score": self.scores, **each, **self.extra}

    def label_columns(self, labels: np.ndarray) -> dict[str, np.ndarray]:
        cells = np.array(["0", "1", ""], object)[np.nan_to_num(labels, nan=2).astype(np.intp)]
        return {f"label_{name}": column for name, column in zip(self.classes, cells.T, strict=True)}

    def captions(self) -> list[str]:
        rows = zip(self.scores, self.probabilities.argmax(axis=1), self.predictions, strict=True)
        return [f"Score {score:.3f} for {self.classes[at]} · predicted {names or 'none'}" for score, at, names in rows]


class Multilabel(Task[MultilabelSettings]):
    goal = "scores each {example} for {count} labels"
    weight_scale = "the log-odds of a row's likeliest label"
    calibrated_columns = "`probability_LABEL`"
    scarce = "labels with the rarer answer"

    def losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        from torch.nn import functional

        known = (~labels.isnan()).to(logits.dtype)
        return functional.binary_cross_entropy_with_logits(logits, labels.nan_to_num(), known, reduction="none").sum(1)

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def of_trees(self, logits: np.ndarray) -> np.ndarray:
        return np.asarray(special.expit(logits))

    def derivatives(self, outputs: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        known = ~np.isnan(labels)
        return np.where(known, outputs - labels, 0), known * outputs * (1 - outputs)

    def derivative_bound(self, classes: int) -> float:
        return float(min(classes, _WRONG_AT_ONCE) ** 0.5)

    def tally_size(self, classes: int) -> int:
        return 2 * classes

    def tally(self, labels: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray]:
        """Each label has a total of its noes and one of its yeses."""
        return 2 * np.arange(classes) + (labels == 1), ~np.isnan(labels) / classes**0.5

    def baseline(self, totals: np.ndarray) -> np.ndarray:
        noes, yeses = (totals * (len(totals) / 2) ** 0.5).clip(0.5).reshape(-1, 2).T
        return np.asarray(np.log(yeses / noes))

    def score(self, probabilities: np.ndarray, labels: np.ndarray) -> float | None:
        return metrics.mean_over_labels("average_precision", probabilities, labels)

    def roc_auc(self, outputs: np.ndarray, labels: np.ndarray) -> float | None:
        return metrics.mean_over_labels("roc_auc", outputs, labels)

    def calibrate(self, outputs: np.ndarray, labels: np.ndarray) -> LabelCalibrations | None:
        return LabelCalibrations.fitted(outputs, labels)

    def reliability(self, outputs: np.ndarray, labels: np.ndarray, fit: LabelCalibrations | None) -> list[Bin]:
        """Each known label of a row counts as a row."""
        known = ~np.isnan(labels)
        return reliability((fit(outputs) if fit else outputs)[known], labels[known] == 1)

    def scores(
        self, ids: np.ndarray, outputs: np.ndarray, classes: tuple[Any, ...], label: object, fit: Any = None
    ) -> Scores:
        each = {f"probability_{name}": one for name, one in zip(classes, fit(outputs).T, strict=True)} if fit else {}
        return SeveralLabels(ids, outputs, classes, extra=each | self.columns(outputs))

    def steady_merits(self, probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.asarray(-np.nansum((probabilities - labels) ** 2, axis=1))

    def shifted(self, outputs: np.ndarray, shift: np.ndarray) -> np.ndarray:
        return self.of_trees(special.logit(outputs) + shift)

    def weighted_score(self, probabilities: np.ndarray, labels: np.ndarray) -> metrics.WeightedScore:
        by_label = metrics.label_scores("average_precision", probabilities, labels)

        def mean(weights: np.ndarray) -> np.ndarray:
            with np.errstate(invalid="ignore"):  # a resample may lack a rare label's positives
                scores = np.ma.masked_invalid([score(weights) for score in by_label])
            return np.asarray(scores.mean(axis=0).filled(0))

        return mean
