"""The private track: the release model on the raw graph. It is as sensitive as the data, and nothing flows back."""

import logging
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from fedatlas.client_app.dp.release import ReleaseTrainer
from fedatlas.client_app.fitting.best import Fitted
from fedatlas.client_app.fitting.networks import BROAD, GENTLE, LocalTrainer, finetune, pulled, train_alone
from fedatlas.client_app.snapshots import Snapshot, steadier
from fedatlas.client_app.trainer import Trainer
from fedatlas.data.graph import SiteData
from fedatlas.models.settings import GcnSettings
from fedatlas.privacy.fields import HISTOGRAM_FIELD
from fedatlas.protocol.messages import Arrays
from fedatlas.settings.privacy import OWN_ROW_UNITS, DpSettings, PrivacySettings
from fedatlas.settings.run import Settings
from fedatlas.tasks import score_histograms

#: How much of the noised embeddings each try at fine-tuning keeps.
_LINK_SHARES = (1.0, 0.2)

logger = logging.getLogger(__name__)


class Trained(NamedTuple):
    """How a run's own network ended: a trainer that holds it, its round, and what has been trained beside it."""

    trainer: Trainer
    snapshot: Snapshot
    finetuned: Fitted[Trainer] | None = None
    alone: Fitted[Trainer] | None = None


class PrivateTrack:
    def __init__(self, release: ReleaseTrainer, data: SiteData) -> None:
        # Where both tracks read the same graph, its features go to the device once.
        is_alike = release.data.train.graph is data.train.graph is data.val.graph is data.test.graph
        self._trainer = LocalTrainer(release.settings, data, None, release if is_alike else None)
        self._blind = release.blind.to(self._trainer.device)
        self._pulls = GENTLE if release.settings.unit in OWN_ROW_UNITS else BROAD

    def validation_score(self, release: np.ndarray) -> float | None:
        """It never raises: a failure here would show in the reply."""
        try:
            return self.holding(release).score(self._trainer.data.val)
        except Exception:
            logger.exception("The private track could not score this round.")
            return None

    def trained(self, last: Snapshot, best: Snapshot) -> Trained:
        """The shared model is the last release. The site's own best round was picked on raw data, and is private."""
        settings, data = self._trainer.settings, self._trainer.data
        if not settings.strategy.shared_roles():
            alone = self.alone()
            return Trained(alone.model, last, alone=alone)
        start = steadier(best, last, len(data.val))
        finetuned = self.finetuned(start.parameters)
        rival = self.alone() if settings.compare_alone else None
        return Trained(self.holding(last.parameters), replace(last, round=start.round), finetuned, rival)

    def finetuned(self, release: np.ndarray) -> Fitted[Trainer]:
        shared = self.holding(release)
        return pulled(shared, shared.data, shared.settings.model, self._pulls.fine_tuning)

    def alone(self) -> Fitted[Trainer]:
        trainer = self._trainer
        lender = Trainer(trainer.settings, trainer.data.reading(())) if trainer.data.cross_site else trainer
        return pulled(lender, lender.data, lender.settings.model, self._pulls.alone)

    def holding(self, release: np.ndarray) -> Trainer:
        self._trainer.restore(release)
        self._trainer.parameters.values.masked_fill_(self._blind, 0)
        return self._trainer


class LinkTrack(PrivateTrack):
    """Both the fine-tuned model and the one alone read the whole graph, and train as they would without privacy."""

    def finetuned(self, release: np.ndarray) -> Fitted[Trainer]:
        shared = self.holding(release)
        tries = [finetune(shared, shared.data, self._as_without_privacy(), share) for share in _LINK_SHARES]
        return max(tries, key=lambda one: one.outputs[0])

    def alone(self) -> Fitted[Trainer]:
        return train_alone(self._as_without_privacy(), self._trainer.data, twin=self._trainer)

    def _as_without_privacy(self) -> Settings:
        settings = self._trainer.settings
        assert isinstance(settings.privacy, DpSettings)
        model = settings.model
        if settings.unit == "entity" and model.name == "sage":  # only the release track needs a plain mean
            model = GcnSettings(**model.model_dump() | {"name": "gcn"})
        return settings.replaced(privacy=PrivacySettings(), model=model, rounds=settings.privacy.tuning_steps)


def track_for(release: ReleaseTrainer, data: SiteData) -> PrivateTrack:
    return (LinkTrack if data.spec.level == "link" else PrivateTrack)(release, data)


def noised_score(release: ReleaseTrainer) -> Arrays:
    """Return the noised histogram of the release model's scores on the test examples."""
    test, metric = release.data.test, release.settings.dataset.metric
    probabilities = release.task.probabilities(release.release_logits(test).double()).cpu().numpy()
    rows = torch.from_numpy(score_histograms.example_rows(metric, probabilities, test.labels))
    one_group = torch.zeros(len(rows), dtype=torch.int64)
    counts, _ = release.mechanisms_for(test).noised_sums("metric", rows, one_group, 1, nonnegative=True)
    shape = score_histograms.histogram_shape(metric, release.data.spec.num_classes)
    return {HISTOGRAM_FIELD: counts.reshape(shape).astype(np.float32)}
