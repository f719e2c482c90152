"""One strategy's requests to train and to score, and the scores and updates that come of the replies."""

from collections.abc import Mapping, Sequence
from typing import Any

from fedatlas.protocol.messages import Reply, Request, RequestHeader, RequestType, Score, Shapes
from fedatlas.server_app.federation import Federation
from fedatlas.server_app.rounds.history import History
from fedatlas.server_app.rounds.updates import Update, aggregate, checked_update
from fedatlas.strategies.evidence import Validation
from fedatlas.strategies.server import ServerStrategy

Outcome = tuple[dict[str, Score], list[Update]]


class Dispatcher:
    def __init__(self, federation: Federation, history: History, strategy: ServerStrategy) -> None:
        self._federation, self._history, self._strategy = federation, history, strategy
        #: The requests whose replies are still to be read, each with what the upload was to be like when it went.
        self.pending: dict[str, tuple[RequestHeader, Shapes]] = {}

    def train(self, types: Mapping[str, RequestType], sampled: list[str], **header: Any) -> dict[str, Score]:
        """One round. The strategy is given its groups' means."""
        scores, updates = self.ask(types, sampled, **header)
        aggregate(self._strategy, updates)
        return scores

    def ask(self, types: Mapping[str, RequestType], voters: list[str] | None, **header: Any) -> Outcome:
        requests = self.requests(types, **header)
        return self.read(self._federation.exchange.ask(requests, self._federation.settings.quorum, voters))

    def requests(self, types: Mapping[str, RequestType], **header: Any) -> dict[str, Request]:
        # Under differential privacy the scores that a simulation reads are for research, and steer nothing.
        best_round = None if self._federation.settings.private_form else self._history.best_round
        header |= {"job": self._federation.job, "best_round": best_round}
        headers = {one: RequestHeader(type=one, **header) for one in set(types.values())}
        shapes = self._strategy.upload_shapes()
        sites = [site for site in self._federation.sites if site in types]
        self.pending |= {site: (headers[types[site]], shapes) for site in sites}
        self._history.requests.update(site for site in sites if types[site] is RequestType.TRAIN)
        return {site: Request(headers[types[site]], self._strategy.configure(site)) for site in sites}

    def read(self, replies: Mapping[str, Reply]) -> Outcome:
        """The scores and the sound updates. A site whose reply is not sound is named."""
        settings, roster = self._federation.settings, self._federation.roster
        scores, updates = {}, []
        for site, reply in replies.items():
            header, shapes = self.pending.pop(site)
            round_number = min(header.round, settings.rounds)
            if failure := reply.header.failure:
                roster.fail(site, round_number, failure)
                if failure.code == "budget_spent":
                    roster.out_of_budget.add(site)
                continue
            if reply.header.score:
                scores[site] = reply.header.score
            if header.type is RequestType.TRAIN:
                try:
                    updates.append(self._update(site, reply, header.round, shapes))
                    roster.failing.pop(site, None)
                    roster.updates[site] += not header.scratch
                except ValueError as error:
                    roster.fail(site, round_number, str(error))
        return scores, updates

    def _update(self, site: str, reply: Reply, round_number: int, shapes: Shapes) -> Update:
        return checked_update(self._strategy, self._federation.roster.members[site], reply, round_number, shapes)

    def probe(self, candidate: ServerStrategy, sites: Sequence[str], rounds: int) -> Validation | None:
        """Throwaway rounds, by which a strategy tries a choice before it makes it. The sites keep nothing of them."""
        trial, first = Dispatcher(self._federation, self._history, candidate), self._history.rounds_closed + 1
        sites = [site for site in sites if site not in self.pending]
        trainers = list(filter(set(sites).__contains__, self._federation.trainers))
        for number in range(first, first + rounds):
            _, updates = trial.ask(dict.fromkeys(trainers, RequestType.TRAIN), trainers, round=number, scratch=True)
            aggregate(candidate, updates)
        types = dict.fromkeys(sites, RequestType.EVALUATE)
        scores, _ = trial.ask(types, sites, round=first + rounds, score=True, scratch=True)
        return Validation.of(scores.values(), self._federation.settings.metric)
