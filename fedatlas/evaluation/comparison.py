"""Measuring a site's models once the choice is made, and its verdict on joining."""

from functools import cached_property
from typing import Any

import numpy as np

from fedatlas.data.graph import Split
from fedatlas.data.labels import rare_count
from fedatlas.evaluation.bootstrap import interval, resampled_scores
from fedatlas.evaluation.calibration import calibration
from fedatlas.evaluation.pooling import site_estimate
from fedatlas.evaluation.weighing import Weighing
from fedatlas.inference import thresholds
from fedatlas.models.ensemble import Blend
from fedatlas.privacy.fine_print import disclosures
from fedatlas.protocol.evidence import Evidence, Gain
from fedatlas.report.site_verdict import (
    TRAINING_LUCK,
    TREES_READING,
    Alerts,
    Candidate,
    Comparison,
    Difference,
    ModelScores,
    Outcome,
    SplitSize,
)
from fedatlas.seeds import derive_seed
from fedatlas.settings.run import Settings
from fedatlas.settings.tables import RecordsSettings

#: Resampling a handful of positives understates the error, so this much over their number is added to it.
_ERROR_OF_ONE_POSITIVE = 0.15


class Assessment:
    """A site's choice under the consortium's evidence, and what its held-out rows say of that choice."""

    def __init__(self, weighing: Weighing, settings: Settings, evidence: Evidence) -> None:
        self.chosen, self.baseline, self._pooled = weighing.keep(evidence), weighing.baseline, evidence.gain
        fitted, data = weighing.fitted, weighing.data
        self._data, self._settings, self._members = data, settings, fitted.ensemble.members
        self.task, self.val, self.test = fitted.ensemble.task, fitted.val, fitted.test
        self._is_compared = bool(self.baseline and weighing.joint) and settings.site_count > 1
        self._budget, self.thresholds = None, {}
        if data.spec.is_binary and settings.dataset.metric != "accuracy":
            asked = settings.dataset.alert_budget if isinstance(settings.dataset, RecordsSettings) else None
            self._budget = asked or thresholds.default_budget(data)
            seen = self.val if len(data.val) else fitted.train
            self.thresholds = {str(name): thresholds.threshold(seen[name][:, 1], self._budget) for name in seen}

    def test_score(self, name: str) -> float | None:
        return self._score(self.test[name], self._data.test.labels) if name in self.test else None

    def gain(self, *, with_validation: bool = False) -> Gain | None:
        """Of the kept model over the baseline. Validation rows count through their cross-validated outputs."""
        splits = [(self.test, self._data.test), (self.val, self._data.val)][: 1 + with_validation]
        labels = np.concatenate([split.labels for _, split in splits])
        if not (self._is_compared and self.baseline and len(self._data.train)):
            return None
        pair = [np.vstack([outputs[name] for outputs, _ in splits]) for name in (self.chosen, self.baseline)]
        kept, alone = (self._score(outputs, labels) for outputs in pair)
        if kept is None or alone is None:
            return None
        spread = np.subtract(*resampled_scores(self.task, pair, labels, self._seed)).std()
        return Gain(value=kept - alone, error=np.hypot(spread, _ERROR_OF_ONE_POSITIVE / max(rare_count(labels), 1)))

    def comparison(self) -> Comparison:
        data, settings, kept = self._data, self._settings, self._members[self.chosen]
        local = [name for name in self._models if name.is_local]
        measured = self._is_compared and bool(self._resampled)
        differences = {name: self._difference(self.chosen, name) for name in local if measured}
        twins = {"linear": Candidate.LINEAR, "trees": Candidate.TREES}
        twin = Candidate.ALONE if settings.model.by_gradient else twins.get(settings.model.name)
        has_twins = measured and {Candidate.SHARED, twin} <= self._models.keys() and not settings.across.sources
        is_left_out, estimate = settings.leave_out is not None and not len(data.train) and bool(self._resampled), None
        if self._is_compared and not self.chosen.is_local:
            estimate = site_estimate(self.gain(with_validation=True), self._pooled)
        return Comparison(
            site=data.name,
            strategy=settings.strategy.name,
            dataset=settings.dataset.name,
            generated=settings.dataset.generated,
            example="transaction" if data.spec.transactions else "node",
            metric=settings.metric,
            outcome=outcome(self.chosen, estimate, list(differences.values())) if self._is_compared else "not_compared",
            chosen=self.chosen,
            weights=dict(zip(kept.parts, kept.weights, strict=True)) if isinstance(kept, Blend) else {},
            estimate=estimate,
            pooled_gain=self._pooled,
            gain=differences.get(self.baseline) if self.baseline else None,
            differences=[one for one in differences.values() if one.local != one.joint],
            shared_gain=self._difference(Candidate.SHARED, twin) if twin and has_twins else None,
            credits=self._credits() if measured else {},
            models=self._models,
            splits={"train": self._size(data.train), "val": self._size(data.val), "test": self._size(data.test)},
            calibration=calibration(self.task, self.test[self.chosen], data.test.labels) if is_left_out else {},
            alerts=self._alerts(),
            notes=[*data.notes, *disclosures(settings)],
        )

    @property
    def _seed(self) -> int:
        return derive_seed(self._settings.seed, "bootstrap")

    @cached_property
    def _resampled(self) -> dict[str, np.ndarray]:
        if self.test_score(self.chosen) is None:
            return {}
        scores = resampled_scores(self.task, list(self.test.values()), self._data.test.labels, self._seed)
        return dict(zip(self.test, scores, strict=True))

    @cached_property
    def _models(self) -> dict[Candidate, ModelScores]:
        return {name: self._model_scores(name) for name in Candidate if name in self.test}

    def _difference(self, joint: Candidate, local: Candidate) -> Difference:
        value = (self._models[joint].test or 0.0) - (self._models[local].test or 0.0)
        bounds = interval(self._resampled[joint] - self._resampled[local])
        return Difference(joint=joint, local=local, value=value, interval=bounds)

    def _credits(self) -> dict[Any, Difference]:
        """For each source of gain, a model that has it less one that lacks only it."""
        crossed = {sources: name for name, sources in TREES_READING.items() if name in self._models}
        pairs: dict[str, tuple[Candidate, Candidate]] = {
            sources[0]: (name, Candidate.TREES)
            for sources, name in crossed.items()
            if len(sources) == 1 and Candidate.TREES in self._models
        }
        if Candidate.SHARED in self._models and self.baseline:
            pairs["training"] = self.chosen, crossed.get(self._settings.across.sources, self.baseline)
        return {source: self._difference(*pair) for source, pair in pairs.items()}

    def _score(self, outputs: np.ndarray, labels: np.ndarray) -> float | None:
        return self.task.score(outputs, labels) if len(labels) else None

    def _model_scores(self, name: Candidate) -> ModelScores:
        labels, outputs = self._data.test.labels, self.test[name]
        scores = ModelScores(val=self._score(self.val[name], self._data.val.labels), test=self.test_score(name))
        scores.roc_auc = self.task.roc_auc(outputs, labels)
        scores.interval = interval(self._resampled[name]) if self._resampled else None
        if self._budget and labels.any():
            count = thresholds.alert_count(self._budget, len(labels))
            caught = thresholds.caught(outputs[:, 1], labels, count)
            scores.precision, scores.recall = caught / count, caught / int(labels.sum())
        return scores

    def _alerts(self) -> Alerts | None:
        if self._budget is None:
            return None
        labels, threshold = self._data.test.labels, self.thresholds[self.chosen]
        raised, count = self.test[self.chosen][:, 1] > threshold, thresholds.alert_count(self._budget, len(labels))
        return Alerts(
            budget=self._budget, count=count, threshold=threshold, raised=raised.sum(), caught=labels[raised].sum()
        )

    def _size(self, split: Split) -> SplitSize:
        positives = int(split.labels.sum()) if self._budget else None
        return SplitSize(labelled=len(split), rare=rare_count(split.labels), positives=positives)


def outcome(chosen: Candidate, estimate: Gain | None, differences: list[Difference]) -> Outcome:
    """A gain must be clear of zero and of the luck of training, and no local model may be clearly better."""
    if estimate is None:
        return "no_evidence" if chosen.is_local else "too_few"
    is_clear = estimate.interval[0] > 0 and estimate.value > TRAINING_LUCK
    return "gain" if is_clear and all(one.interval[1] >= 0 for one in differences) else "no_evidence"
