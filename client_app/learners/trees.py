"""Learning by sums, from which the server grows boosted trees."""

import logging
from functools import cached_property
from pathlib import Path

import numpy as np

from fedatlas.client_app.final_metrics import kept_outcome
from fedatlas.client_app.learners.base import Learner, Turn
from fedatlas.client_app.private.gradients import owners_of
from fedatlas.client_app.private.release import release_trainer, released
from fedatlas.client_app.trainer import Trainer
from fedatlas.client_app.verdict.contenders import contenders_of_trees, with_network
from fedatlas.data.graph import SiteData, Split
from fedatlas.errors import ConfigError, RunError
from fedatlas.growers import build_grower, scale_of_sums
from fedatlas.models.forest import Forest, input_count, tree_inputs
from fedatlas.models.trees.boosting import BinnedRows, Boosting
from fedatlas.models.trees.histograms import HistogramGrower
from fedatlas.models.trees.random_splits import RandomGrower
from fedatlas.privacy.fixed_point import MASKED_FIELD, payload, step_of, whole_steps
from fedatlas.protocol.messages import Arrays, FinalMetrics, Reply, ReplyHeader, RequestType, Score
from fedatlas.settings.dataset import DataSpec
from fedatlas.settings.run import Settings

#: The sums grow with the classes, or labels.
MAX_CLASSES = 32

logger = logging.getLogger(__name__)


def spec_for(settings: Settings, data: SiteData) -> DataSpec:
    if settings.model.by_gradient:
        return data.spec
    count = len(_readable(settings, data)[1])
    if not count:
        raise ConfigError(
            f"Under privacy.unit={settings.unit} the trees could read no column: use privacy.unit=transaction."
        )
    if data.spec.num_classes > MAX_CLASSES:
        raise ConfigError(
            f"model=trees sends sums for each class or label, so it takes up to {MAX_CLASSES}, and the data has "
            f"{data.spec.num_classes}. Use a network, such as model=gcn."
        )
    return data.spec.model_copy(update={"tree_inputs": count})


def _readable(settings: Settings, data: SiteData) -> tuple[SiteData, np.ndarray]:
    """The data as joint training may see it, and which of the trees' inputs it may read."""
    data, own = released(settings, data)
    return data, np.arange(input_count(data.spec)) if own is None else np.flatnonzero(own)


class TreeLearner(Learner):
    def __init__(self, settings: Settings, trained_on: SiteData, own: SiteData) -> None:
        """The two differ only if the strategy pools data."""
        self.settings, self._trained_on, self._own = settings, trained_on, own
        self._seen, self._columns = _readable(settings, trained_on)
        self._grower = build_grower(settings, spec_for(settings, trained_on))

    def join(self, turn: Turn, earlier_model: Path | None) -> Arrays:
        """A strategy's summary describes the data, so any network will do to hold it."""
        return self._describer(turn).client({}).summary() if self.settings.form.summary_fields else {}

    def answer_round(self, turn: Turn) -> Reply:
        header, training = turn.request.header, turn.request.header.type is RequestType.TRAIN
        if not self.settings.strategy.shared_roles():
            return Reply(arrays={"update": np.empty(0, np.float32)} if training else {})
        trees = self._grower.trees(turn.request.arrays["model"].astype(np.float32))
        turn.state["trees"] = {"values": trees.values}
        score = self._score(trees) if header.score and turn.context.sends_exact_scores else None
        return Reply(ReplyHeader(score=score), self._update(turn, trees) if training else {})

    def conclude(self, turn: Turn) -> Reply:
        final, files = self._outcome(turn)
        turn.keep_outcome(final, files, {})
        return Reply(ReplyHeader(final=final if turn.context.sends_exact_scores else None))

    def size_in_bytes(self, data_bytes: int) -> int:
        """Half of `data_bytes` is for the scaled copy that a network reads."""
        return data_bytes // 2 + 5 * len(self._columns) * (len(self._seen.train) + len(self._seen.val))

    def _describer(self, turn: Turn) -> Trainer:
        return Trainer(with_network(self.settings), self._trained_on)

    def _update(self, turn: Turn, trees: Boosting) -> Arrays:
        """The server weights a site by its examples, so it sends the mean."""
        assert isinstance(self._grower, HistogramGrower)
        sums = self._grower.sums(trees, self._training)
        weight = max(turn.context.count_to_send(len(self._own.train)), 1)
        if masks := turn.context.masks:
            steps = whole_steps(sums, step_of(self.settings, masks.round), len(masks.cohort.peers))
            return {MASKED_FIELD: turn.context.masked(payload(steps, weight))}
        return {"update": (sums / weight).astype(np.float32)}

    def _score(self, trees: Boosting) -> Score:
        rows = self._validation
        return Score(value=trees.task.score(rows.follow(trees), rows.labels), count=len(rows.labels))

    def _outcome(self, turn: Turn) -> tuple[FinalMetrics, dict[str, bytes]]:
        forest, final = None, FinalMetrics()
        if self.settings.strategy.shared_roles():
            if not (stored := turn.store.get("trees")):
                raise RunError("it completed no round, so it has no model")
            trees = self._grower.trees(stored["values"])
            if (best := turn.request.header.best_round) is not None:
                trees.take_back(trees.step - best, self._grower.settings.kept_trees)
            forest = trees.forest(self._columns)
            final = FinalMetrics(round=trees.step, val=self._score(trees).value, test=self._test_score(forest))
        return kept_outcome(contenders_of_trees(self.settings, self._own, forest), self._own, self.settings, final)

    def _test_score(self, forest: Forest) -> float | None:
        test, task = self._trained_on.test, self._grower.task
        logits = forest.logits(tree_inputs(test.graph, test.nodes, self._own.spec))
        return task.score(task.of_trees(logits), test.labels)

    @cached_property
    def _training(self) -> BinnedRows:
        return self._rows(self._seen.train)

    @cached_property
    def _validation(self) -> BinnedRows:
        return self._rows(self._trained_on.val)

    def _rows(self, split: Split) -> BinnedRows:
        inputs = tree_inputs(split.graph, split.nodes, self._own.spec)
        return BinnedRows(inputs if inputs.shape[1] == len(self._columns) else inputs[:, self._columns], split.labels)


class PrivateTreeLearner(TreeLearner):
    """All that it sends has passed the mechanism, and not even a failure of its own models shows."""

    def conclude(self, turn: Turn) -> Reply:
        try:
            return super().conclude(turn)
        except Exception:
            if turn.context.sends_exact_scores:
                raise
            logger.exception("The site's own model could not be made.")
            return Reply()

    def _describer(self, turn: Turn) -> Trainer:
        assert turn.context.mechanism
        trainer = release_trainer(with_network(self.settings), self._own)
        trainer.mechanism = turn.context.mechanism
        return trainer

    def _update(self, turn: Turn, trees: Boosting) -> Arrays:
        mechanism = turn.context.mechanism
        assert mechanism
        assert isinstance(self._grower, RandomGrower)
        rows = self._grower.contributions(trees, self._training, owners_of(self._seen.train, self.settings.unit))
        if masks := turn.context.masks:
            steps, _ = mechanism.noised_share(rows, 1, len(masks.cohort.peers))
            return {MASKED_FIELD: turn.context.masked(payload(steps, mechanism.declared_size))}
        sums = scale_of_sums(self.settings) * mechanism.noised("update", rows, 1)
        return {"update": (sums / mechanism.declared_size).float().numpy()}
