"""The round loop, as a Flower Strategy. It is the same for every strategy, and takes one exchange a round."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from fedatlas_core.protocol import compression
from fedatlas_core.protocol.messages import Ask, Reply, Request, RequestHeader, Score
from fedatlas_core.protocol.settings import Settings
from fedatlas_core.seeds import derive_seed
from server_app.history import History, mean_score
from server_app.link import Link
from server_app.roster import Roster, check_arrays
from strategies.server import ServerHalf, Update

#: Adam squares an update, and past this the square is infinite in float32.
MAX_UPDATE_ENTRY = 1e18
MAX_LISTED_SITES = 20


class RoundLoop(Strategy):
    """A round's request also has the site score the model of the round before; one closing exchange scores the last.

    Flower's own `start` carries one global model and takes two exchanges a round. Here the models live in the
    strategy's server half, so the `arrays` and `config` arguments go unused.
    """

    def __init__(
        self,
        settings: Settings,
        job: str,
        half: ServerHalf,
        link: Link,
        roster: Roster,
        history: History,
        checkpoint: Callable[[int], None],
    ) -> None:
        self.settings, self.job, self.half = settings, job, half
        self.link, self.roster, self.history, self.checkpoint = link, roster, history, checkpoint
        self.sites = [site for site in roster.members if site in half.groups]
        self.trainers = [site for site in self.sites if roster.members[site].card.examples]
        if settings.strategy.pools_data:
            self.trainers = self.sites[:1]
        self._asked: dict[str, Request] = {}

    def start(self, grid: Grid, initial_arrays: ArrayRecord, num_rounds: int = 3, *_: Any, **__: Any) -> Result:
        self.summary()
        config = ConfigRecord()
        for server_round in range(1, num_rounds + 1):
            messages = self.configure_train(server_round, initial_arrays, config, grid)
            self.aggregate_train(server_round, self.link.exchange(messages))
            if server_round % self.settings.checkpoint_every == 0 or server_round == num_rounds:
                self.checkpoint(server_round)
        messages = self.configure_evaluate(num_rounds, initial_arrays, config, grid)
        self.aggregate_evaluate(num_rounds, self.link.exchange(messages))
        return Result()

    @property
    def best_round(self) -> int | None:
        """Under differential privacy the scores that a simulation reads are for research, and steer nothing."""
        return None if self.settings.private_form else self.history.best_round

    def summary(self) -> None:
        settings = self.settings
        generated = " (generated data)" if settings.dataset.generated else ""
        self.roster.say(
            f"{settings.strategy.name} with {settings.model.name} on {settings.dataset.name}{generated}: "
            f"{len(self.sites)} sites, {settings.rounds} rounds, privacy {settings.privacy.name}."
        )
        by_device: dict[str, list[str]] = {}
        for site in self.sites:
            by_device.setdefault(self.roster.members[site].card.device, []).append(site)
        for device, sites in by_device.items():
            self.roster.say(
                f"On {device}: {', '.join(sites) if len(sites) <= MAX_LISTED_SITES else f'{len(sites)} sites'}"
            )

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        sampled = self._sample(server_round)
        self.half.prepare(server_round, sampled, self._trial)
        scoring = server_round > 1 and (server_round - 1) % self.settings.scoring_interval == 0
        asks = dict.fromkeys(self.sites if scoring else (), Ask.EVALUATE) | dict.fromkeys(sampled, Ask.TRAIN)
        return self._messages(self.half, asks, round=server_round, score=scoring)

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> tuple[None, None]:
        scores = self._fold(self.half, replies)
        self.roster.stop_if_all_failed(self.trainers, f"in round {server_round}")
        if server_round > 1:
            self.history.close_round(server_round - 1, scores, self.half.groups)
        self.history.note_traffic(self.link)
        return None, None

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        return self._messages(self.half, dict.fromkeys(self.sites, Ask.EVALUATE), round=server_round + 1, score=True)

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord | None:
        self.history.close_round(server_round, self._fold(self.half, replies), self.half.groups)
        return None

    def _sample(self, server_round: int) -> list[str]:
        count = max(1, math.floor(self.settings.fraction * len(self.trainers) + 0.5))
        order = np.random.default_rng(derive_seed(self.settings.seed, "sample", server_round)).permutation(
            len(self.trainers)
        )
        return [self.trainers[index] for index in sorted(order[:count])]

    def _trial(self, half: ServerHalf, sites: Sequence[str], rounds: int) -> float | None:
        first = self.history.rounds_closed + 1
        training = dict.fromkeys(set(sites) & set(self.trainers), Ask.TRAIN)
        for round_number in range(first, first + rounds):
            self._fold(half, self.link.exchange(self._messages(half, training, round=round_number, scratch=True)))
        scoring = self._messages(
            half, dict.fromkeys(sites, Ask.EVALUATE), round=first + rounds, scratch=True, score=True
        )
        return mean_score(self._fold(half, self.link.exchange(scoring))).weighted

    def _messages(self, half: ServerHalf, asks: dict[str, Ask], **header: Any) -> list[Message]:
        header |= {"job": self.job, "best_round": self.best_round}
        self._asked = {
            site: Request(RequestHeader(ask=asks[site], **header), half.offer(site))
            for site in self.sites
            if site in asks
        }
        return self.link.messages({self.roster.members[site].node: request for site, request in self._asked.items()})

    def _fold(self, half: ServerHalf, messages: Iterable[Message]) -> dict[str, Score]:
        """Hand the sound updates to `half`, name the sites whose reply is not, and give the scores."""
        replies = self.link.read((self.roster.members[site].node for site in self._asked), messages)
        scores, updates = {}, []
        for (site, request), reply in zip(self._asked.items(), replies.values(), strict=True):
            round_number = min(request.header.round, self.settings.rounds)
            if reply.header.failure:
                self.roster.fail(site, round_number, reply.header.failure)
                continue
            if reply.header.score:
                scores[site] = reply.header.score
            if request.header.ask is Ask.TRAIN:
                try:
                    updates.append(self._checked_update(half, site, reply))
                    self.roster.failing.pop(site, None)
                except ValueError as error:
                    self.roster.fail(site, round_number, str(error))
        if updates:
            half.absorb(updates)
        return scores

    def _checked_update(self, half: ServerHalf, site: str, reply: Reply) -> Update:
        delta = compression.unpack(reply.arrays, half.model_size, self.settings.strategy.top_k)
        if delta.size and not -MAX_UPDATE_ENTRY < delta.min() <= delta.max() < MAX_UPDATE_ENTRY:
            raise ValueError("non-finite update")
        check_arrays(reply.arrays, half.upload_shapes())
        upload = {name: reply.arrays[name] for name in half.upload_shapes()}
        half.check_upload(upload)
        # The site that holds pooled data may have no training label of its own.
        return Update(site, max(self.roster.members[site].card.examples, 1), torch.from_numpy(delta), upload)
