"""A round under secure aggregation. Each group is a cohort, and one that loses a site tries again without it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from fedatlas.errors import RunError
from fedatlas.protocol.messages import LEAST_PEER_WEIGHT, Cohort, Peer, Reply, RequestType, Score, Shapes
from fedatlas.seeds import derive_seed
from fedatlas.server_app.exchange.secure import SecureExchange
from fedatlas.server_app.federation import Federation
from fedatlas.server_app.roster import needed
from fedatlas.server_app.rounds.dispatcher import Dispatcher
from fedatlas.server_app.rounds.history import History
from fedatlas.server_app.rounds.updates import Update, checked_upload
from fedatlas.strategies.server import GroupUpdate, ServerStrategy, Upload

#: Attempts that lose no site. A resumed server may have to pass those that it made before it died.
MAX_REPEATS = 12
#: A site that keeps failing would use up the others' spare attempts, so it sits out 1, 4, 16, ... rounds.
BACKOFF = 4
#: Of the root mean square of a model's weights.
NUDGE = 1e-3

Members = dict[int, list[str]]


class SecureDispatcher(Dispatcher):
    def __init__(self, federation: Federation, history: History, strategy: ServerStrategy) -> None:
        super().__init__(federation, history, strategy)
        self._settings, self._roster = federation.settings, federation.roster
        self._smallest = self._settings.privacy.smallest_cohort
        self._exchange = SecureExchange(federation.exchange, self._settings, strategy.update_size)
        self._dropouts, self._back_in = Counter[str](), dict[str, int]()

    def train(self, types: Mapping[str, RequestType], sampled: list[str], **header: Any) -> dict[str, Score]:
        round_number, members = header["round"], self._first_cohorts(sampled, header["round"])
        scoring = dict.fromkeys(types if header["score"] else (), RequestType.EVALUATE)
        scores, means, uploads = dict[str, Score](), dict[int, GroupUpdate](), dict[str, Upload]()
        for attempt in range(MAX_REPEATS + len(self._federation.sites)):
            training = dict.fromkeys((site for sites in members.values() for site in sites), RequestType.TRAIN)
            cohorts = {group: self._cohort(sites, attempt) for group, sites in members.items()}
            replies, summed = self._exchange.ask(self.requests(scoring | training, **header), cohorts, round_number)
            codes = {site: reply.header.failure.code for site, reply in replies.items() if reply.header.failure}
            sound = {
                site: one for site, one in replies.items() if codes.get(site) not in ("used_mask", "second_cohort")
            }
            more_scores, updates = self.read(sound)
            self.pending.clear()
            scores, means, scoring = scores | more_scores, means | summed, {}
            uploads |= {update.site: update.upload for update in updates}
            lost = {site for site in sound if site in training and site in self._roster.failing}
            unsummed = {group: sites for group, sites in members.items() if group not in summed}
            if not (members := self._next_cohorts(unsummed, lost, sampled, round_number)):
                break
            for group, sites in members.items():
                if sites != unsummed[group] or "second_cohort" in map(codes.get, sites):
                    self._nudge(group, round_number, attempt)
        else:
            raise RunError(f"The masks did not cancel in round {round_number}: do all sites run the same release?")
        if means:
            self._strategy.observe(uploads)
            self._strategy.aggregate(means)
        elif not self._roster.out_of_budget:
            missing = self._roster.reasons(self._roster.failing)
            raise RunError(f"No cohort of {self._smallest} sites answered in round {round_number}.{missing}")
        return scores

    def _first_cohorts(self, sampled: list[str], round_number: int) -> Members:
        """Sites that are known to be away are left out at no cost, unless the round cannot do without them."""
        trainers, idle = self._federation.trainers, self._federation.exchange.idle()
        present = [site for site in trainers if site in idle and self._back_in.get(site, 0) <= round_number]
        members = self._filled(sampled, present, round_number)
        if not members or not self._has_quorum(sampled, set(trainers) - set(present)):
            return self._filled(sampled, trainers, round_number)
        for site in sampled:
            if site not in present:
                self._roster.fail(site, round_number, self._roster.failing.get(site, "it is not connected"))
        return members

    def _filled(self, sampled: list[str], available: list[str], round_number: int) -> Members:
        """Each group's sampled sites, with others of the group where those are too few."""
        members, chosen, groups = {}, set(sampled), self._strategy.groups
        for group in sorted({groups[site] for site in sampled}):
            own = [site for site in available if groups[site] == group]
            ranked = sorted(own, key=lambda site: (site not in chosen, derive_seed(round_number, site)))
            taken = set(ranked[: max(self._smallest, len(chosen.intersection(own)))])
            if len(taken) >= self._smallest:
                members[group] = [site for site in own if site in taken]
        return members

    def _next_cohorts(self, unsummed: Members, lost: set[str], sampled: list[str], round_number: int) -> Members:
        for site in lost:
            self._back_in[site] = round_number + BACKOFF ** self._dropouts[site]
            self._dropouts[site] += 1
        if not self._has_quorum(sampled, set(self._roster.failing) & lost):
            return {}
        left = {group: [site for site in sites if site not in lost] for group, sites in unsummed.items()}
        return {group: sites for group, sites in left.items() if len(sites) >= self._smallest}

    def _has_quorum(self, sampled: list[str], missing: set[str]) -> bool:
        voters = set(sampled) - self._roster.out_of_budget
        return not self._settings.quorum or len(voters - missing) >= needed(self._settings.quorum, len(voters))

    def _cohort(self, sites: Sequence[str], attempt: int) -> Cohort:
        examples = {site: self._roster.members[site].examples for site in sites}
        factors = {site: self._strategy.weight(site, count) / count for site, count in examples.items()}
        most, keys = max(factors.values()), self._federation.keys
        weights = {site: 1 if self._settings.unit else max(factors[site] / most, LEAST_PEER_WEIGHT) for site in sites}
        return Cohort(attempt=attempt, peers=tuple(Peer(name=one, key=keys[one], weight=weights[one]) for one in sites))

    def _nudge(self, group: int, round_number: int, attempt: int) -> None:
        """Without DP a site answers one cohort for a model, so another cohort needs another model."""
        if not self._settings.unit:
            values = self._strategy.models[group].adjustable
            seed = derive_seed(self._settings.seed, "nudge", group, round_number, attempt)
            noise = torch.randn(len(values), generator=torch.Generator().manual_seed(seed))
            values += NUDGE * values.square().mean().sqrt() * noise

    def _update(self, site: str, reply: Reply, round_number: int, shapes: Shapes) -> Update:
        return Update(site, 0, np.empty(0), checked_upload(self._strategy, reply, round_number, shapes))
