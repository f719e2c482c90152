"""Buffered asynchronous aggregation (FedBuff, Nguyen et al. 2022): a round ends when enough updates are in."""

from dataclasses import replace

from fedatlas.errors import RunError
from fedatlas.models.device_rows import on_host
from fedatlas.protocol.messages import RequestType, Score
from fedatlas.server_app.federation import Federation
from fedatlas.server_app.rounds.dispatcher import Outcome
from fedatlas.server_app.rounds.history import History
from fedatlas.server_app.rounds.loop import RoundLoop
from fedatlas.server_app.rounds.updates import Update, aggregate


class AsyncLoop(RoundLoop):
    """A site gets the current model when it is idle at a round's start, so it trains at most once a round."""

    def __init__(self, federation: Federation, history: History) -> None:
        super().__init__(federation, history)
        self._at_work = self.dispatcher.pending
        self._last_scored: dict[str, int] = {}
        self._latest: dict[str, Update] = {}

    def _sample(self, round_number: int) -> list[str]:
        """Draw as many idle sites as bring those at work up to `fraction`."""
        reachable, idle = self.exchange.idle(), []
        for site in self.federation.trainers:
            if site not in self._at_work and site in reachable:
                idle.append(site)
            elif site not in self._at_work and site not in self.roster.failing:
                self.roster.fail(site, round_number, "it is not connected")
        return self._draw(idle, max(self._sample_size() - len(self._at_work), 0), round_number)

    def _train(self, round_number: int) -> dict[str, Score]:
        scores, updates = self._send_and_read(round_number)
        deadline = self.exchange.clock.monotonic() + self.settings.round_timeout
        while not updates and (trainers := self.federation.trainers):  # an empty round would only use up the run
            if not self.exchange.sites_recover:
                self.roster.stop_if_all_failed(trainers, f"in round {round_number}")
            if self.exchange.clock.monotonic() > deadline:
                failing = [site for site in trainers if site in self.roster.failing]
                raise RunError(f"No update came in round {round_number}.{self.roster.reasons(failing)}")
            self.exchange.clock.sleep(self.exchange.retry_seconds)
            more_scores, updates = self._send_and_read(round_number)
            scores |= more_scores
        aggregate(self.strategy, self._counted(round_number, updates) if updates else [])
        return scores

    def _counted(self, round_number: int, updates: list[Update]) -> list[Update]:
        """Return the updates of a round. A site still at work counts with its last, so slow sites are not forgotten."""
        fresh = {update.site: update for update in updates}
        self._latest = {site: one for site, one in self._latest.items() if site in self._at_work} | fresh
        counted = [self._latest[site] for site in self.federation.sites if site in self._latest]
        fading = [(1 + round_number - one.upload.round) ** -self.settings.staleness_power for one in counted]
        return [replace(one, delta=on_host(one.delta) * share) for one, share in zip(counted, fading, strict=True)]

    def _sample_size(self) -> int:
        return self.settings.sample_size(len(self.federation.trainers))

    def _send_and_read(self, round_number: int) -> Outcome:
        sampled, interval = self._sample(round_number), self.settings.scoring_interval
        due = {site for site in sampled if round_number - self._last_scored.get(site, 1) >= interval}
        self._last_scored |= dict.fromkeys(due, round_number)
        for sites, score in ((due, True), (set(sampled) - due, False)):
            types = dict.fromkeys(sites, RequestType.TRAIN)
            self.exchange.send(self.dispatcher.requests(types, round=round_number, score=score))
        awaited = [site for site in self.federation.sites if site in self._at_work]
        enough = max(1, int(self.settings.buffer * self._sample_size() + 1e-9))
        replies = self.exchange.first_replies(awaited, min(enough, len(awaited)))
        for site, (header, _) in () if replies else self._at_work.items():
            self.roster.fail(site, header.round, self.exchange.too_late)
        return self.dispatcher.read(replies)
