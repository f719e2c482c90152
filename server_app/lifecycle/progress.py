"""What a running job leaves in its folder: checkpoints to resume from, and its status."""

import time

import numpy as np

from fedatlas.errors import RunError
from fedatlas.protocol.messages import Arrays, Request, RequestHeader, RequestType
from fedatlas.server_app.federation import Federation
from fedatlas.server_app.lifecycle.run_folder import RunFolder
from fedatlas.server_app.rounds.history import History
from fedatlas.storage.packing import Tree
from fedatlas.storage.status import SiteStatus, Status

STATUS_SECONDS = 1


class Progress:
    def __init__(self, federation: Federation, history: History, folder: RunFolder) -> None:
        self._federation, self._history, self._folder = federation, history, folder
        self._exchange = federation.exchange
        self._site_states: dict[str, Arrays] = {}
        self._round, self._status_time = 0, -float("inf")
        self._awaited: list[str] = []
        self._exchange.on_wait = self._waiting

    def before_round(self, round_number: int) -> None:
        settings = self._federation.settings
        self._round, self._awaited = min(round_number, settings.rounds), []
        due = 1 < round_number <= settings.rounds and (round_number - 1) % settings.checkpoint_every == 0
        if due and not self._exchange.sites_keep_state:
            self._save_sites()
        if due or self._exchange.sites_keep_state:
            self._folder.checkpoints.save({"round": round_number, "site_states": self._site_states, **self.state()})
        if self._exchange.sites_keep_state or time.monotonic() > self._status_time + STATUS_SECONDS:
            self.write_status()

    def state(self) -> Tree:
        return {**self._federation.state(), "history": self._history.state()}

    def restore(self, checkpoint: Tree, present: list[str]) -> None:
        self._history.restore(checkpoint["history"])
        self._folder.cut_rounds_after(self._history.rounds_closed)
        self._site_states, self._round = checkpoint["site_states"], checkpoint["round"]
        header = RequestHeader(type=RequestType.RESTORE, job=self._federation.job)
        states = {site: self._site_states[site] for site in present if site in self._site_states}
        for site, reply in self._exchange.ask({one: Request(header, state) for one, state in states.items()}).items():
            if reply.header.failure:
                raise RunError(f"{site} could not take its state back: {reply.header.failure.reason}")

    def write_status(self) -> None:
        federation, online = self._federation, self._exchange.online()
        roster, self._status_time = federation.roster, time.monotonic()
        problems = roster.failing | dict.fromkeys(self._awaited, "the round is waiting for it")
        sites = [
            SiteStatus(
                name=name, connected=name in online, updates=roster.updates[name], problem=problems.get(name, "")
            )
            for name in roster.members
        ]
        rounds = federation.settings.rounds
        Status(job=federation.job, round=min(self._round, rounds), rounds=rounds, sites=sites).write(self._folder.path)

    def _save_sites(self) -> None:
        """A site that is at work keeps the state that it last gave."""
        federation, busy = self._federation, self._exchange.occupied()
        request = Request(RequestHeader(type=RequestType.SAVE, job=federation.job))
        replies = self._exchange.ask({site: request for site in federation.sites if site not in busy})
        known: dict[tuple[object, ...], np.ndarray] = {}

        def shared(array: np.ndarray) -> np.ndarray:
            """The sites of a group hold the same models, and the checkpoint needs one copy."""
            first = known.setdefault((array.dtype, array.shape, array.ravel()[-64:].tobytes()), array)
            return first if first is array or np.array_equal(first, array) else array

        for site, reply in replies.items():
            if not reply.header.failure:
                self._site_states[site] = {name: shared(array) for name, array in reply.arrays.items()}

    def _waiting(self, awaited: list[str]) -> None:
        if awaited != self._awaited:
            self._awaited = awaited
            self._federation.roster.say(f"Waiting for {', '.join(awaited)}.")
            self.write_status()
