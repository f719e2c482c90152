"""Comparing a site's models: validation data chooses, and test data only measures."""

from typing import Any

import numpy as np

from fedatlas.client_app.verdict.bootstrap import interval, resampled_scores
from fedatlas.client_app.verdict.choice import DROWNED_SHARE, choose
from fedatlas.client_app.verdict.trees import tree_sample
from fedatlas.data.graph import SiteData, Split
from fedatlas.data.labels import rare_count
from fedatlas.inference import thresholds as alerts
from fedatlas.models.ensemble import Ensemble, Scorer
from fedatlas.privacy.fine_print import disclosures
from fedatlas.report.site_verdict import (
    ENOUGH_TO_CHOOSE,
    ENOUGH_TO_JUDGE,
    TRAINING_LUCK,
    TREES_READING,
    Alerts,
    Contender,
    Difference,
    ModelScores,
    Outcome,
    SplitSize,
    Verdict,
)
from fedatlas.seeds import derive_seed
from fedatlas.settings.run import Settings
from fedatlas.settings.tables import RecordsSettings
from fedatlas.tasks.base import finite

Probabilities = dict[Contender, np.ndarray]


class ModelComparison:
    def __init__(self, ensemble: Ensemble, data: SiteData, settings: Settings) -> None:
        self._data, self._settings, self._metric = data, settings, settings.dataset.metric
        self.task = ensemble.task
        self.val, self.test = _probabilities(ensemble, data.val), _probabilities(ensemble, data.test)
        self._merits = {name: self.task.merit(val, data.val.labels) for name, val in self.val.items()}
        self._shared_is_unfit = False
        if Contender.BLEND in self.val:
            sample, _ = tree_sample(data.train, settings.seed)
            fitted = Scorer(ensemble, sample.graph, sample.nodes).probabilities(Contender.SHARED)
            # Trees are not trained with the classes balanced.
            balance = settings.balance * settings.model.by_gradient
            self._shared_is_unfit = self.task.is_unfit(fitted, sample.labels, balance)
        if settings.private_form and self._metric != "accuracy" and Contender.FINETUNED in self._merits:
            # Fine-tuning has already weighed the noised shared model, as its step 0, and by a steadier measure.
            shared = self._merits.pop(Contender.SHARED)
            self._shared_is_unfit |= shared < DROWNED_SHARE * self._merits.get(Contender.LOCAL_BLEND, 0)
        self.chosen = choose(self._merits, data.val.labels, shared_is_unfit=self._shared_is_unfit)
        local = {name: merit for name, merit in self._merits.items() if name.is_local}
        #: What the site would keep if it had not joined.
        self.baseline = choose(local, data.val.labels) if local else None

        self._budget, self.thresholds = None, {}
        if data.spec.is_binary and self._metric != "accuracy":
            asked = settings.dataset.alert_budget if isinstance(settings.dataset, RecordsSettings) else None
            self._budget = asked or alerts.default_budget(data)
            seen = self.val if len(data.val) else _probabilities(ensemble, data.train)
            self.thresholds = {str(name): alerts.threshold(seen[name][:, 1], self._budget) for name in seen}

    def test_score(self, name: Contender) -> float | None:
        return self._score(self.test[name], self._data.test) if name in self.test else None

    def verdict(self) -> Verdict:
        data, settings = self._data, self._settings
        models = {name: self._model_scores(name) for name in self.test}
        resampled = {}
        if models[self.chosen].test is not None:
            seed = derive_seed(settings.seed, "bootstrap")
            scores = resampled_scores(self.task, list(self.test.values()), data.test.labels, seed)
            resampled = dict(zip(self.test, scores, strict=True))
        for name, own in resampled.items():
            models[name].interval = interval(own)

        local = [name for name in self._merits if name.is_local]
        joint = {name: score for name, score in self._merits.items() if not name.is_local}
        compared = bool(local and joint) and settings.site_count > 1

        def difference(first: Contender, second: Contender) -> Difference:
            value = (models[first].test or 0.0) - (models[second].test or 0.0)
            bounds = interval(resampled[first] - resampled[second])
            return Difference(joint=first, local=second, value=value, interval=bounds)

        differences, shared_gain, credits = {}, None, {}
        if compared and resampled:
            differences = {name: difference(choose(joint, data.val.labels), name) for name in local}
            credits = {source: difference(*pair) for source, pair in self._credited().items()}
            if Contender.SHARED in resampled and not settings.across.sources:
                twin = Contender.ALONE if settings.model.by_gradient else Contender.TREES
                shared_gain = difference(Contender.SHARED, twin)
        # A noised model is expected to be poor until it is fine-tuned.
        found = outcome(list(differences.values()), None if settings.private_form else shared_gain, data.test.labels)
        return Verdict(
            site=data.name,
            strategy=settings.strategy.name,
            dataset=settings.dataset.name,
            generated=settings.dataset.generated,
            example="transaction" if data.spec.transactions else "node",
            metric=settings.metric,
            outcome=found if compared else "not_compared",
            chosen=self.chosen,
            chosen_on_validation=rare_count(data.val.labels) >= ENOUGH_TO_CHOOSE,
            shared_is_unfit=self._shared_is_unfit,
            gain=differences.get(self.baseline) if self.baseline else None,
            differences=list(differences.values()),
            shared_gain=shared_gain,
            credits=credits,
            models=models,
            splits={"train": self._size(data.train), "val": self._size(data.val), "test": self._size(data.test)},
            alerts=self._alerts(),
            notes=[*data.notes, *disclosures(settings)],
        )

    def _credited(self) -> dict[Any, tuple[Contender, Contender]]:
        """For each source of gain, a model that has it and one that lacks only it."""
        pairs: dict[Any, tuple[Contender, Contender]] = {
            sources[0]: (name, Contender.TREES)
            for name, sources in TREES_READING.items()
            if len(sources) == 1 and {name, Contender.TREES} <= self._merits.keys()
        }
        joint, rest = (
            {name: one for name, one in self._merits.items() if name.is_joint is kind} for kind in (True, False)
        )
        if joint:
            pairs["training"] = choose(joint, self._data.val.labels), choose(rest, self._data.val.labels)
        return pairs

    def _score(self, probabilities: np.ndarray, split: Split) -> float | None:
        return self.task.score(probabilities, split.labels) if len(split) else None

    def _model_scores(self, name: Contender) -> ModelScores:
        labels, probabilities = self._data.test.labels, self.test[name]
        scores = ModelScores(val=self._score(self.val[name], self._data.val), test=self.test_score(name))
        scores.roc_auc = self.task.roc_auc(probabilities, labels)
        if self._budget and labels.any():
            count = alerts.alert_count(self._budget, len(labels))
            caught = alerts.caught(probabilities[:, 1], labels, count)
            scores.precision, scores.recall = caught / count, caught / int(labels.sum())
        return scores

    def _alerts(self) -> Alerts | None:
        if self._budget is None:
            return None
        labels, threshold = self._data.test.labels, self.thresholds[self.chosen]
        raised = self.test[self.chosen][:, 1] > threshold
        return Alerts(
            budget=self._budget,
            count=alerts.alert_count(self._budget, len(labels)),
            threshold=threshold,
            raised=int(raised.sum()),
            caught=int(labels[raised].sum()),
        )

    def _size(self, split: Split) -> SplitSize:
        positives = int(split.labels.sum()) if self._budget else None
        return SplitSize(labelled=len(split), rare=rare_count(split.labels), positives=positives)


def outcome(differences: list[Difference], shared_gain: Difference | None, test_labels: np.ndarray) -> Outcome:
    """A gain must be clear against every local model: a local pick that was merely unlucky proves nothing."""
    if rare_count(test_labels) < ENOUGH_TO_JUDGE:
        return "too_few"
    if shared_gain and shared_gain.interval[1] < 0:  # fine-tuning a bad start can still end well, by luck
        return "no_evidence"
    return "gain" if all(difference.interval[0] > TRAINING_LUCK for difference in differences) else "no_evidence"


def _probabilities(ensemble: Ensemble, split: Split) -> Probabilities:
    scorer = Scorer(ensemble, split.graph, split.nodes)
    return {name: finite(scorer.probabilities(name)) for name in Contender if name in ensemble.members}
