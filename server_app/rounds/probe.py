"""The probe: a few rounds of each of several settings, after which the best of them trains on."""

import math
import secrets
import statistics
from collections.abc import Callable
from dataclasses import dataclass

from fedatlas.errors import ConfigError, DataError, RunError
from fedatlas.models.memory import refuse_too_large_for_server
from fedatlas.protocol.messages import Arrays, Score, Trial
from fedatlas.server_app.federation import Federation
from fedatlas.server_app.lifecycle.enrolment import welcome_arrays
from fedatlas.server_app.lifecycle.greeting import greet, refuse_unlike_specs
from fedatlas.server_app.roster import Roster
from fedatlas.server_app.rounds.history import History, mean_score
from fedatlas.server_app.rounds.loop import RoundLoop
from fedatlas.server_app.rounds.trials import (
    Changes,
    allowed,
    changed,
    is_special_case,
    merged,
    stages,
    starting_changes,
)
from fedatlas.settings.adapt import TRIAL_ROUNDS
from fedatlas.settings.run import Settings
from fedatlas.storage.results import RoundRecord
from fedatlas.strategies.evidence import Validation

#: A fast rate makes scores swing, so those of a few rounds in a row are averaged.
_SMOOTHED_ROUNDS = 3


@dataclass
class Tried:
    loop: RoundLoop
    #: All that it differs in from the settings as given.
    changes: Changes
    records: list[RoundRecord]
    scores: dict[str, Score]

    def going_on(self, record: Callable[[RoundRecord], None]) -> RoundLoop:
        for one in self.records:
            record(one)
        self.loop.history.record = record
        return self.loop

    @property
    def merit(self) -> float:
        """A run keeps its best round, so a trial counts at its best too."""
        means = (*(one.val.mean for one in self.records), mean_score(self.scores).mean)
        curve = [mean for mean in means if mean is not None]
        width = math.ceil(_SMOOTHED_ROUNDS / self.loop.settings.scoring_interval)
        return max(statistics.mean(curve[start : start + width]) for start in range(max(1, len(curve) - width + 1)))

    @property
    def scored(self) -> set[str]:
        return {site for site, score in self.scores.items() if score.value is not None}


class Probe:
    def __init__(self, federation: Federation) -> None:
        """No site has joined `federation`."""
        self._given, self._sites = federation, list(federation.roster.members.values())
        self._settings, self._open = federation.settings.replaced(adapt=()), federation.settings.adapt
        self._centres: dict[str, Arrays] = {}
        self._clock: History | None = None

    def best_trial(self) -> Tried:
        """The sites are left in it."""
        given = self._given.settings
        start: Changes = {}
        for changes in starting_changes(given, self._sites):
            start = self._fitting(start, changes) or start
        self._given.roster.say("Trying a few settings first.")
        best, told = self._try(start, None), []
        for stage in stages(given) if best.scored else ():
            base = best
            for changes, margin in stage(given, base.loop.settings, self._sites):
                if whole := self._fitting(base.changes, changes):
                    best, outcome = self._better(best, whole, margin)
                    told.append(f"{_as_typed(changes)[0]} {outcome}")
        self._return_to(best)
        if best.changes or told:
            self._note_choice(best, told)
        return best

    def _fitting(self, before: Changes, changes: Changes) -> Changes | None:
        if not (more := allowed(changes, self._open)):
            return None
        try:
            settings = self._with(merged(before, more))
            refuse_unlike_specs(settings, self._sites)
            refuse_too_large_for_server(settings, self._sites[0].spec)
        except (ConfigError, DataError):
            return None
        return merged(before, more)

    def _with(self, changes: Changes) -> Settings:
        settings = changed(self._settings, changes)
        return settings.replaced(strategy=settings.strategy.fitted_to([site.spec for site in self._sites]))

    def _better(self, best: Tried, changes: Changes, margin: float) -> tuple[Tried, str]:
        """Also says how the new trial did. One that cannot run, as when it diverges, only loses."""
        try:
            new = self._try(changes, best)
        except (RunError, ConfigError):
            return best, "failed"
        validation = Validation.of(new.scores.values(), self._settings.metric)
        if new.scored != best.scored or validation is None:
            return best, "failed"
        gain = new.merit - best.merit
        return new if gain > margin * validation.error else best, f"{gain:+.3f}"

    def _try(self, changes: Changes, best: Tried | None) -> Tried:
        given, settings, records = self._given, self._with(changes), list[RoundRecord]()
        roster = Roster(lambda _: None, given.roster.members, list(given.roster.failures)) if best else given.roster
        trial = Trial(id=secrets.token_hex(8), keep=best and _id_of(best))
        federation = Federation(settings, given.job, given.exchange, roster, self._welcome(settings), given.notes)
        federation.trial = trial
        federation.found()
        history = History(
            records.append, given.exchange.clock.monotonic, seconds=self._clock.seconds if self._clock else 0
        )
        self._clock, loop = self._clock or history, RoundLoop(federation, history)
        return Tried(loop, changes, records, loop.try_out(TRIAL_ROUNDS))

    def _welcome(self, settings: Settings) -> Arrays:
        """The sites are asked for their means only if a trial needs them."""
        given, scaling = self._given, settings.model.scaling
        if settings.model.centre and scaling not in self._centres:
            nodes = [given.exchange.nodes[site] for site in given.roster.members]
            greetings = greet(settings, given.job, nodes, given.exchange, Roster(lambda _: None))
            if not any(one.info.examples for one in greetings.values()):
                raise RunError("No site sent the mean of its features.")
            hellos = {name: one.reply for name, one in greetings.items()}
            self._centres[scaling] = welcome_arrays(settings, hellos, given.roster)
        return self._centres[scaling] if settings.model.centre else {}

    def _return_to(self, best: Tried) -> None:
        """A site that does not come back to it is a newcomer when it next connects."""
        federation = best.loop.federation
        federation.trial, federation.roster.say = Trial(id=_id_of(best)), self._given.roster.say
        federation.take_in(sites := federation.sites)
        federation.roster.stop_if_all_failed(sites, "after the probe")
        for site in federation.roster.failing.keys() & sites:
            del federation.strategy.groups[site]

    def _note_choice(self, best: Tried, told: list[str]) -> None:
        chosen = " ".join(_as_typed(best.changes)) or "the settings as given"
        notes = [f"The probe chose {chosen}."]
        if told:
            notes.append(f"Each trial's gain in validation score, within {TRIAL_ROUNDS} rounds: {', '.join(told)}.")
        if is_special_case(settings := best.loop.settings):
            notes.append(
                f"{settings.strategy.name} gained nothing clear over its special case, so it trains as fedadam does. "
                "adapt=false gives its source's form."
            )
        self._given.notes.extend(notes)


def _id_of(tried: Tried) -> str:
    assert tried.loop.federation.trial
    return tried.loop.federation.trial.id


def _as_typed(changes: Changes) -> list[str]:
    texts = {key: "null" if value is None else str(value).lower() for key, value in changes.items()}
    return [f"{key.removesuffix('.name')}={text}" for key, text in texts.items()]
