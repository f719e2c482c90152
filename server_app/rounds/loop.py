"""The round loop. It is the same for every strategy and wherever the sites are, and takes one exchange a round."""

from collections.abc import Callable

import numpy as np

from fedatlas.protocol.messages import RequestType, Score
from fedatlas.seeds import derive_seed
from fedatlas.server_app.federation import Federation
from fedatlas.server_app.rounds.dispatcher import Dispatcher
from fedatlas.server_app.rounds.history import History


class RoundLoop:
    """A round's request also has the site score the model of the round before; one closing exchange scores the last.

    It is no Flower `Strategy`, whose loop carries one global model and takes two exchanges a round.
    """

    def __init__(self, federation: Federation, history: History, dispatcher: Dispatcher | None = None) -> None:
        self.federation, self.history = federation, history
        self.settings, self.strategy = federation.settings, federation.strategy
        self.exchange, self.roster = federation.exchange, federation.roster
        self.dispatcher = dispatcher or Dispatcher(federation, history, self.strategy)
        self.trained = 0

    def run(self, checkpoint: Callable[[int], None], resumed_at: int | None = None) -> None:
        """`checkpoint` is called when a round is prepared and not yet sent; the closing exchange counts as a round."""
        self.trained = resumed_at - 1 if resumed_at else self.trained
        patience, interval = self.settings.patience, self.settings.scoring_interval
        while self.trained < self.settings.rounds and not self.history.has_stalled(patience, interval):
            if self.trained + 1 != resumed_at:
                self.federation.welcome_newcomers()
                self._prepare()
                checkpoint(self.trained + 1)
            self._advance()
        checkpoint(self.trained + 1)
        self.roster.failing.clear()
        scores = self._score()
        self.roster.require_quorum(self.federation.sites, self.settings.quorum, "in scoring the last round")
        self.history.close_round(self.trained, scores, self.strategy.groups)

    def try_out(self, rounds: int) -> dict[str, Score]:
        """The first rounds, with no checkpoint, and their last model's scores. `run` goes on from there."""
        while self.trained < rounds:
            self._prepare()
            self._advance()
        return self._score(scratch=True)

    def _prepare(self) -> None:
        self.strategy.prepare(self.trained + 1, self._sample(self.trained + 1), self.dispatcher.probe)
        self.federation.merge_small_groups()

    def _advance(self) -> None:
        scores = self._train(self.trained + 1)
        if self.trained:
            self.history.close_round(self.trained, scores, self.strategy.groups)
        self.history.note_exchange(self.exchange.traffic())
        self.trained += 1

    def _score(self, *, scratch: bool = False) -> dict[str, Score]:
        types = dict.fromkeys(self.federation.sites, RequestType.EVALUATE)
        return self.dispatcher.ask(types, None, round=self.trained + 1, score=True, scratch=scratch)[0]

    def _sample(self, round_number: int) -> list[str]:
        trainers = self.federation.trainers
        return self._draw(trainers, self.settings.sample_size(len(trainers)), round_number)

    def _draw(self, sites: list[str], count: int, round_number: int) -> list[str]:
        if count >= len(sites):
            return sites
        order = np.random.default_rng(derive_seed(self.settings.seed, "sample", round_number)).permutation(len(sites))
        return [sites[index] for index in sorted(order[:count])]

    def _train(self, round_number: int) -> dict[str, Score]:
        sampled, when = self._sample(round_number), f"in round {round_number}"
        scoring = round_number > 1 and (round_number - 1) % self.settings.scoring_interval == 0
        types = dict.fromkeys(self.federation.sites if scoring else (), RequestType.EVALUATE)
        types |= dict.fromkeys(sampled, RequestType.TRAIN)
        scores = self.dispatcher.train(types, sampled, round=round_number, score=scoring)
        if trainers := self.federation.trainers:
            self.roster.stop_if_all_failed(trainers, when)
        voters = [site for site in sampled if site not in self.roster.out_of_budget]
        self.roster.require_quorum(voters, self.settings.quorum, when)
        return scores
