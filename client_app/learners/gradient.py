"""Learning by plain gradient steps."""

from pathlib import Path

import numpy as np

from fedatlas.client_app.descent import Optimisers
from fedatlas.client_app.dp.track import Trained
from fedatlas.client_app.fitting.candidates import Fitter, beside_network
from fedatlas.client_app.fitting.networks import fit_personal
from fedatlas.client_app.learners.base import Learner, Outcome, Turn
from fedatlas.client_app.link_metrics import conclude_links
from fedatlas.client_app.snapshots import Snapshot, Snapshots, steadier
from fedatlas.client_app.trainer import Trainer
from fedatlas.client_app.warm_start import warm_start
from fedatlas.data.graph import SiteData
from fedatlas.errors import RunError
from fedatlas.models.device_rows import on_host
from fedatlas.privacy.fixed_point import MASKED_FIELD, payload, step_of, whole_steps
from fedatlas.privacy.masks import Masks
from fedatlas.protocol import compression
from fedatlas.protocol.messages import LEAST_SCORE, Arrays, FinalMetrics, Reply, ReplyHeader, RequestType, Score
from fedatlas.strategies.client import ClientStrategy


class GradientLearner(Learner):
    def __init__(self, trainer: Trainer, data: SiteData) -> None:
        """`data` is the site's own. The trainer has the same, unless the strategy pools data."""
        self.settings, self.trainer, self.data = trainer.settings, trainer, data
        #: Whether the site holds its last model beside its best.
        self.keeps_last = self.settings.aggregation == "async"

    def join(self, turn: Turn, earlier_model: Path | None) -> Arrays:
        client = self.trainer.client({})
        client.start()
        summary = client.summary()
        if earlier_model:
            warm_start(self.trainer, earlier_model)
        turn.state |= {"memory": client.memory, "personal": {"values": self.trainer.parameters.part("personal")}}
        self._count_passes(turn)
        return summary

    def answer_round(self, turn: Turn) -> Reply:
        header, offer, parameters = turn.request.header, turn.request.arrays, self.trainer.parameters
        if parameters.sizes["personal"]:
            parameters.load(personal=turn.store.get("personal")["values"])
        client = self.trainer.client(turn.store.get("memory"))
        client.receive(offer if client.on_device else {name: on_host(array) for name, array in offer.items()})
        if header.catch_up:
            self._catch_up(client)
        score = self._score(turn)
        if client.memory:
            turn.state["memory"] = client.memory
        arrays = self._train(turn, client) if header.type is RequestType.TRAIN else {}
        if header.scratch:
            turn.state.clear()
        self._count_passes(turn)
        return Reply(ReplyHeader(score=score if turn.context.sends_exact_scores else None), arrays)

    def fit(self, turn: Turn) -> tuple[Fitter, FinalMetrics]:
        trainer, snapshot, finetuned, alone = self._trained(turn)
        run = FinalMetrics(round=snapshot.round, val=snapshot.val, test=trainer.score(trainer.data.test))
        return beside_network(trainer, self.data, finetuned, alone), run

    def conclude(self, turn: Turn, outcome: Outcome) -> Reply:
        self._restore_best(turn)
        figures = self._figures(turn)
        final, files = self._outcome(turn, outcome)
        turn.keep_outcome(final, files, figures)
        return Reply(ReplyHeader(final=final if turn.context.sends_exact_scores else None))

    def size_in_bytes(self, data_bytes: int) -> int:
        return data_bytes + 3 * self.trainer.parameters.decays.nbytes

    def _restore_best(self, turn: Turn) -> Snapshot:
        best, last = self._best_and_last(turn)
        self.trainer.restore(steadier(best, last, len(self.trainer.data.val)).parameters)
        return best

    def _trained(self, turn: Turn) -> Trained:
        return Trained(self.trainer, self._restore_best(turn))

    def _outcome(self, turn: Turn, outcome: Outcome) -> tuple[FinalMetrics, dict[str, bytes]]:
        return conclude_links(*self._trained(turn)) if self.data.spec.level == "link" else outcome()

    def _catch_up(self, client: ClientStrategy) -> None:
        fit_personal(self.trainer, client)

    def _validation_score(self) -> float | None:
        return self.trainer.score(self.trainer.data.val)

    def _score(self, turn: Turn) -> Score | None:
        """Score the model as received, if asked, and hold it in case it turns out to be the best."""
        header, trainer, snapshots = turn.request.header, self.trainer, Snapshots(turn.store)
        picks_round = self.settings.sites_pick_round or not turn.context.sends_exact_scores
        if not picks_round:
            snapshots.settle(header.best_round)
        if not header.score:
            return None
        trainer.recalibrate()
        value = self._validation_score()
        if not header.scratch:
            parts = trainer.parameters.part("shared"), trainer.parameters.part("personal")
            snapshots.add(header.round - 1, value, *parts, pick_here=picks_round)
            if self.keeps_last:
                snapshots.add(header.round - 1, value, *parts, pick_here=False)
        return Score(value=value and max(value, LEAST_SCORE), count=len(trainer.data.val))

    def _train(self, turn: Turn, client: ClientStrategy) -> Arrays:
        trainer, store = self.trainer, turn.store
        optimisers = trainer.optimisers(store.get("personal_adam"), store.get("shared_adam"))
        if masks := turn.context.masks:
            arrays = {MASKED_FIELD: turn.context.masked(payload(*self._summand(turn, masks, client, optimisers)))}
        else:
            arrays = self._packed(turn, trainer.update(client, optimisers, turn.request.header.round))
        if trainer.parameters.sizes["personal"]:
            turn.state["personal"] = {"values": trainer.parameters.part("personal")}
            turn.state["personal_adam"] = optimisers.personal
        if optimisers.shared:
            turn.state["shared_adam"] = optimisers.shared
        return arrays | client.upload()

    def _summand(
        self, turn: Turn, masks: Masks, client: ClientStrategy, optimisers: Optimisers
    ) -> tuple[np.ndarray, float]:
        """The weighted update in whole steps, and its weight."""
        update = on_host(self.trainer.update(client, optimisers, masks.round))
        weight = masks.weight * turn.context.count_to_send(len(self.data.train))
        return whole_steps(update, step_of(self.settings, masks.round) / weight, len(masks.cohort.peers)), weight

    def _packed(self, turn: Turn, update: np.ndarray) -> Arrays:
        """What Top-k leaves out is added to the next update, so that it is delayed and not lost."""
        if (share := self.settings.strategy.top_k) == 1:
            return compression.pack(update, share)
        update = on_host(update) + turn.store.get("unsent").get("values", 0)
        packed = compression.pack(update, share)
        turn.state["unsent"] = {"values": update - compression.unpack(packed, update.size, share)}
        return packed

    def _best_and_last(self, turn: Turn) -> tuple[Snapshot, Snapshot]:
        snapshots = Snapshots(turn.store)
        best = snapshots.chosen(turn.request.header.best_round)
        last = snapshots.latest() if self.keeps_last else best
        if best is None or last is None:
            raise RunError("it completed no round, so it has no model")
        return best, last

    def _figures(self, turn: Turn) -> Arrays:
        figures = self.trainer.network.personal_figures() | {"passes": turn.store.get("passes").get("count", [0])[0]}
        return {name: np.array([value], np.float64) for name, value in figures.items()}

    def _count_passes(self, turn: Turn) -> None:
        before = turn.store.get("passes").get("count", np.zeros(1, np.int64))
        turn.state["passes"], self.trainer.passes = {"count": before + self.trainer.passes}, 0
