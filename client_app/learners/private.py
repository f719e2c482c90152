"""Learning under differential privacy. The release track makes all that leaves, and the private track the rest."""

import logging
from pathlib import Path

import numpy as np

from fedatlas.client_app.descent import Optimisers
from fedatlas.client_app.dp.release import ReleaseTrainer
from fedatlas.client_app.dp.track import Trained, noised_score, track_for
from fedatlas.client_app.learners.base import Outcome, Turn
from fedatlas.client_app.learners.gradient import GradientLearner
from fedatlas.data.graph import SiteData
from fedatlas.privacy.masks import Masks
from fedatlas.protocol.messages import Arrays, Reply, ReplyHeader
from fedatlas.strategies.client import ClientStrategy

logger = logging.getLogger(__name__)


class PrivateLearner(GradientLearner):
    trainer: ReleaseTrainer

    def __init__(self, trainer: ReleaseTrainer, data: SiteData) -> None:
        super().__init__(trainer, data)
        self.track, self.keeps_last = track_for(trainer, data), True

    def join(self, turn: Turn, earlier_model: Path | None) -> Arrays:
        """The release track may hold nothing that was fitted without noise, so it takes no earlier model."""
        return super().join(self._noised(turn), None)

    def answer_round(self, turn: Turn) -> Reply:
        return super().answer_round(self._noised(turn))

    def conclude(self, turn: Turn, outcome: Outcome) -> Reply:
        context = self._noised(turn).context
        _, last = self._best_and_last(turn)
        self.trainer.restore(last.parameters)
        figures = self._figures(turn)
        arrays = noised_score(self.trainer) if context.sends_noised_score else {}
        try:
            final, files = self._outcome(turn, outcome)
        except Exception:
            if context.sends_exact_scores:
                raise
            logger.exception("The site's own model could not be made.")  # the server must not learn even of that
            return Reply(arrays=arrays)
        turn.keep_outcome(final, files, figures)
        return Reply(ReplyHeader(final=final if context.sends_exact_scores else None), arrays)

    def size_in_bytes(self, data_bytes: int) -> int:
        return 2 * super().size_in_bytes(data_bytes)

    def _trained(self, turn: Turn) -> Trained:
        best, last = self._best_and_last(turn)
        return self.track.trained(last, best)

    def _noised(self, turn: Turn) -> Turn:
        assert turn.context.mechanism
        self.trainer.mechanism = turn.context.mechanism
        return turn

    def _summand(
        self, turn: Turn, masks: Masks, client: ClientStrategy, optimisers: Optimisers
    ) -> tuple[np.ndarray, float]:
        """No weight applies: it would scale this site's share of the noise."""
        return self.trainer.noised_share(client, optimisers, masks.round, len(masks.cohort.peers))

    def _catch_up(self, client: ClientStrategy) -> None:
        """The private track is fine-tuned in any case."""

    def _validation_score(self) -> float | None:
        return self.track.validation_score(self.trainer.snapshot())
