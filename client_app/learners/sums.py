"""Learning by sums, from which the server fits joint trees or a linear model."""

import logging
from abc import abstractmethod
from pathlib import Path
from typing import ClassVar

import numpy as np

from fedatlas.client_app.dp.gradients import owners_of
from fedatlas.client_app.dp.release import release_trainer, released
from fedatlas.client_app.fitting.candidates import Fitter, beside_sums, with_network
from fedatlas.client_app.learners.base import Learner, Outcome, Turn
from fedatlas.client_app.trainer import Trainer
from fedatlas.data.graph import SiteData, Split
from fedatlas.errors import ConfigError, RunError
from fedatlas.models.ensemble import Ensemble, Scorer, Trees
from fedatlas.models.linear.member import Linear
from fedatlas.privacy.contributions import Contributions
from fedatlas.privacy.fixed_point import MASKED_FIELD, payload, step_of, whole_steps
from fedatlas.protocol.messages import LEAST_SCORE, Arrays, FinalMetrics, Reply, ReplyHeader, RequestType, Score
from fedatlas.report.site_verdict import Candidate
from fedatlas.settings.dataset import DataSpec
from fedatlas.settings.run import Settings
from fedatlas.solvers import scale_of_sums
from fedatlas.tasks.base import build_task

#: The sums grow with the classes, or labels.
MAX_CLASSES = 32
#: Where the store keeps the last model that came. Stored jobs have it under this name.
_LAST_MODEL = "trees"

logger = logging.getLogger(__name__)


class SumsLearner(Learner):
    """Under differential privacy all that it sends has passed the mechanism, and no failure of its own models shows."""

    #: What the model is called in a message.
    noun: ClassVar[str]

    def __init__(self, settings: Settings, trained_on: SiteData, own: SiteData) -> None:
        """The two differ only if the strategy pools data."""
        self.settings, self._trained_on, self._own = settings, trained_on, own
        self._seen, self._columns = self._readable(settings, trained_on)
        self._task = build_task(settings.chosen_task, settings.dataset.metric)

    @classmethod
    def spec_for(cls, settings: Settings, data: SiteData) -> DataSpec:
        """The data's layout, with the number of inputs that the joint model reads."""
        count = len(cls._readable(settings, data)[1])
        if not count:
            raise ConfigError(
                f"Under privacy.unit={settings.unit} the {cls.noun} could read no column: use privacy.unit=transaction."
            )
        if data.spec.num_classes > MAX_CLASSES:
            raise ConfigError(
                f"model={settings.model.name} sends sums for each class or label, so it takes up to {MAX_CLASSES}, and "
                f"the data has {data.spec.num_classes}. Use a network, such as model=gcn."
            )
        return data.spec.model_copy(update={"tree_inputs": count})

    @abstractmethod
    def member(self, values: np.ndarray) -> Trees | Linear:
        """Turn the server's `model` array into one of the site's models."""

    def join(self, turn: Turn, earlier_model: Path | None) -> Arrays:
        """A strategy's summary describes the data, so any network will do to hold it."""
        if not self.settings.form.summary_fields:
            return {}
        if mechanism := turn.context.mechanism:
            describer = release_trainer(with_network(self.settings), self._own)
            describer.mechanism = mechanism
            return describer.client({}).summary()
        return Trainer(with_network(self.settings), self._trained_on).client({}).summary()

    def answer_round(self, turn: Turn) -> Reply:
        header, training = turn.request.header, turn.request.header.type is RequestType.TRAIN
        if not self.settings.strategy.shared_roles():
            return Reply(arrays={"update": np.empty(0, np.float32)} if training else {})
        values = self._checked(turn.request.arrays["model"].astype(np.float32))
        turn.state[_LAST_MODEL] = {"values": values}
        score = self._score(values) if header.score and turn.context.sends_exact_scores else None
        return Reply(ReplyHeader(score=score), self._update(turn, values) if training else {})

    def fit(self, turn: Turn) -> tuple[Fitter, FinalMetrics]:
        if not self.settings.strategy.shared_roles():
            return beside_sums(self.settings, self._own, None), FinalMetrics()
        values, kept_round = self._last(turn)
        shared = self.member(values)
        test = self._score_on(self._trained_on.test, shared)
        run = FinalMetrics(round=kept_round, val=self._validation_score(values), test=test)
        return beside_sums(self.settings, self._own, shared), run

    def conclude(self, turn: Turn, outcome: Outcome) -> Reply:
        try:
            final, files = outcome()
            files |= self.files(self._last(turn)[0]) if self.settings.strategy.shared_roles() else {}
            turn.keep_outcome(final, files, {})
        except Exception:
            if turn.context.sends_exact_scores or not self.settings.unit:
                raise
            logger.exception("The site's own model could not be made.")
            return Reply()
        return Reply(ReplyHeader(final=final if turn.context.sends_exact_scores else None))

    def size_in_bytes(self, data_bytes: int) -> int:
        """Half of `data_bytes` is for the scaled copy that a network reads."""
        return data_bytes // 2

    @staticmethod
    def _input_count(spec: DataSpec) -> int:
        """Return how many inputs the model has if it may read them all."""
        return spec.num_features

    @abstractmethod
    def _checked(self, values: np.ndarray) -> np.ndarray:
        """The server's values, once it is known that they fit the job."""

    @abstractmethod
    def _sums(self, values: np.ndarray) -> np.ndarray:
        """Return the exact sums over the training examples."""

    @abstractmethod
    def _contributions(self, values: np.ndarray, owners: np.ndarray | None) -> Contributions:
        """Return what each unit adds to the sums under privacy. The mechanism clips each to a length of 1."""

    @abstractmethod
    def _kept(self, values: np.ndarray, best_round: int | None) -> tuple[np.ndarray, int]:
        """Return the values of the model to keep and its round, given the last values."""

    def files(self, values: np.ndarray) -> dict[str, bytes]:
        """Return the files that the site writes about the joint model, besides the model itself."""
        return {}

    def _validation_score(self, values: np.ndarray) -> float | None:
        return self._score_on(self._trained_on.val, self.member(values))

    def _score(self, values: np.ndarray) -> Score:
        """R² has no lower bound, and a score that is sent has."""
        value = self._validation_score(values)
        return Score(value=value and max(value, LEAST_SCORE), count=len(self._trained_on.val))

    @classmethod
    def _readable(cls, settings: Settings, data: SiteData) -> tuple[SiteData, np.ndarray]:
        """The data as joint training may see it, and which of the model's inputs it may read."""
        data, own = released(settings, data)
        return data, np.arange(cls._input_count(data.spec)) if own is None else np.flatnonzero(own)

    def _update(self, turn: Turn, values: np.ndarray) -> Arrays:
        """The server weights a site by its examples, so it sends the mean."""
        context, masks = turn.context, turn.context.masks
        weight = max(context.count_to_send(len(self._own.train)), 1)
        if mechanism := context.mechanism:
            rows = self._contributions(values, owners_of(self._seen.train, self.settings.unit))
            if masks:
                steps, _ = mechanism.noised_share(rows, 1, len(masks.cohort.peers))
            else:
                sums = scale_of_sums(self.settings) * mechanism.noised("update", rows, 1).numpy()
        else:
            sums = self._sums(values)
            if masks:
                steps = whole_steps(sums, step_of(self.settings, masks.round), len(masks.cohort.peers))
        if masks:
            return {MASKED_FIELD: context.masked(payload(steps, weight))}
        return {"update": (sums / weight).astype(np.float32)}

    def _last(self, turn: Turn) -> tuple[np.ndarray, int]:
        if not (stored := turn.store.get(_LAST_MODEL)):
            raise RunError("it completed no round, so it has no model")
        return self._kept(stored["values"], turn.request.header.best_round)

    def _score_on(self, split: Split, member: Trees | Linear) -> float | None:
        ensemble = Ensemble(self._own.spec, self._task, {Candidate.SHARED: member})
        return self._task.score(
            Scorer(ensemble, split.graph, split.nodes).probabilities(Candidate.SHARED), split.labels
        )
