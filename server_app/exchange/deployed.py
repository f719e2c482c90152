"""Real sites behind a SuperLink. They come late, go away and come back, and their messages can be lost."""

import time
from collections.abc import Callable, Iterable, Mapping
from typing import ClassVar

from flwr.app import Error, Message
from flwr.serverapp import Grid

from fedatlas.errors import ConfigError, RunError
from fedatlas.protocol.channel import SITE_UNREACHABLE
from fedatlas.protocol.messages import SIMULATION_REQUESTS, Reply, Request
from fedatlas.server_app.exchange.base import CANNOT_MOVE, Exchange
from fedatlas.server_app.exchange.receipts import ReceiptRecorder
from fedatlas.server_app.exchange.unblocking import Puller
from fedatlas.server_app.roster import needed
from fedatlas.settings.allow_list import refuse_unlisted
from fedatlas.settings.run import Settings
from fedatlas.storage.journal import current_operator
from fedatlas.storage.records import CoordinatorRecords

#: Flower can lose a message without a word when a process dies. A real site answers a repeat from its store.
#: The wait doubles, to spare a slow site's line.
FIRST_REPEAT_SECONDS, DOUBLINGS = 120, 4
#: Between two looks at who is connected, while replies are awaited.
LOOK_SECONDS = 3
OFFLINE = 5
#: With a quorum connected, how long the other sites are waited for. They can still come in later.
GRACE_SECONDS = 90
#: How long a node that could not come in is left alone, and one whose operator has yet to approve the job.
KNOCK_SECONDS, HELD_SECONDS = 300, 20


class DeployedExchange(Exchange):
    recorder: ReceiptRecorder
    sites_keep_state = sites_recover = True
    retry_seconds = 2
    how_to_add_a_site = "Admit the new site's key, and start it"
    passing_errors: ClassVar[Mapping[int, str]] = {
        3: "the request was lost",
        4: "the reply was lost",
        OFFLINE: "it went offline",
        8: "its relay died",
        SITE_UNREACHABLE: "its site process does not answer",
    }

    def __init__(self, grid: Grid, settings: Settings) -> None:
        super().__init__(grid, settings)
        #: When each node last connected, as it is now and as it was when the node was asked.
        self._sessions, self._asked_in = dict[int, str](), dict[int, str | None]()
        self._looked_at = self.clock.monotonic()
        # Threads cannot keep a virtual clock's time.
        self._source = Puller(grid) if self.clock is time else grid
        self._knocked: dict[int, float] = {}
        self.recorder = ReceiptRecorder(settings, CoordinatorRecords.here())

    def placed(self) -> Settings:
        settings = self._settings
        if (settings.resume or settings.join) and settings.runtime.name != "deployed":
            raise ConfigError(CANNOT_MOVE)
        if settings.strategy.pools_data:
            raise ConfigError(f"{settings.strategy.name} needs all data in one place, so it is for simulations.")
        refuse_unlisted(settings)
        real = {"name": "deployed", "slow_share": 0, "address": None}
        real["operator"] = settings.runtime.operator or current_operator()
        return settings.replaced(runtime=settings.runtime.model_copy(update=real))

    def starting_nodes(self, say: Callable[[str], None]) -> list[int]:
        settings, timeout, started, told = self._settings, self._settings.round_timeout, self.clock.monotonic(), None
        wanted = settings.sites or settings.dataset.fixed_site_count() or 1
        while len(nodes := self._online()) < wanted:
            waited, count = self.clock.monotonic() - started, f"{len(nodes)} of {wanted}"
            if len(nodes) >= needed(settings.quorum, wanted) and waited > min(GRACE_SECONDS, timeout):
                say(f"Going on with {count} sites. The others are taken in when they connect.")
                break
            if waited > timeout:
                raise RunError(f"Only {count} sites connected within round_timeout={timeout:g} seconds.")
            if told != count:
                told = count
                say(f"Waiting for sites: {count} are connected.")
            self.clock.sleep(1)
        return sorted(nodes)

    def new_nodes(self, inside: Iterable[str]) -> list[int]:
        now, strangers = self.clock.monotonic(), self._online() - {self.nodes[site] for site in inside}
        due = [node for node in sorted(strangers) if now >= self._knocked.get(node, now)]
        self._knocked |= dict.fromkeys(due, now + KNOCK_SECONDS)
        return due

    def knock_later(self, node: int, *, soon: bool) -> None:
        self._knocked[node] = self.clock.monotonic() + (HELD_SECONDS if soon else KNOCK_SECONDS)

    def ask(
        self, requests: Mapping[str, Request], quorum: float = 0, voters: Iterable[str] | None = None
    ) -> dict[str, Reply]:
        """Ask the sites. Requests for a site's files or state are dropped, since a real site keeps those itself."""
        allowed = {site: one for site, one in requests.items() if one.header.type not in SIMULATION_REQUESTS}
        return super().ask(allowed, quorum, voters)

    def _pull(self, message_ids: list[str]) -> Iterable[Message]:
        return self._source.pull_messages(message_ids)

    def _online(self) -> set[int]:
        nodes = list(self._grid.get_nodes())
        self._sessions, self._looked_at = {one.node_id: one.last_activated_at for one in nodes}, self.clock.monotonic()
        return self.recorder.meet(nodes)

    def _push(self, requests: Mapping[int, Request]) -> None:
        super()._push(requests)
        self._asked_in |= {node: self._sessions.get(node) for node in requests}

    def _collect(self) -> None:
        """A request is sent again to a relay that has restarted, or is silent. Its first copy stays awaited."""
        super()._collect()
        now, again = self.clock.monotonic(), {}
        if not self._in_flight or now < self._looked_at + LOOK_SECONDS:
            return
        online = self._online()
        for node, flight in list(self._in_flight.items()):
            silent = now > flight.last_sent + FIRST_REPEAT_SECONDS * 2 ** min(len(flight.message_ids) - 1, DOUBLINGS)
            if node not in online:  # Flower says so too, but not of a reply that had begun to arrive
                del self._in_flight[node]
                self._unread[node] = Error(OFFLINE)
            elif silent or self._asked_in[node] != self._sessions[node]:
                again[node] = flight.request
        self._push(again)
