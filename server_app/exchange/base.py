"""The seam between a job and its sites. The job is given an Exchange, and never asks where it runs."""

import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import ClassVar

from flwr.app import Array, Error, Message
from flwr.serverapp import Grid

from fedatlas.errors import FedAtlasError
from fedatlas.protocol import wire
from fedatlas.protocol.channel import OTHER_RELEASE
from fedatlas.protocol.messages import SIMULATION_REQUESTS, Failure, ProtocolError, Reply, ReplyHeader, Request
from fedatlas.server_app.exchange.receipts import ReceiptRecorder
from fedatlas.server_app.roster import needed
from fedatlas.settings.run import Settings
from fedatlas.storage.audit import code_hash

SHORTEST_POLL, LONGEST_POLL = 0.01, 0.25
CANNOT_MOVE = "A simulation cannot go on at real sites, nor a run at real sites in a simulation."


@dataclass
class Flight:
    """A request that has not been answered. It may have been sent more than once, and any copy's reply will do."""

    request: Request
    message_ids: list[str]
    last_sent: float


class Exchange(ABC):
    """Carries requests and replies by the site's name. Every request gets a reply, if only one that names a failure."""

    #: Whether a site that failed may be mended while the job waits, and how soon it is asked again.
    sites_recover: ClassVar[bool] = False
    retry_seconds: ClassVar[float] = 0
    #: The error codes after which a node may well answer if it is asked again, with what each means.
    passing_errors: ClassVar[Mapping[int, str]] = {}
    how_to_add_a_site: ClassVar[str]

    def __init__(self, grid: Grid, settings: Settings) -> None:
        self._grid, self._settings, self.clock = grid, settings, getattr(grid, "clock", time)
        #: Each site's Flower node. A name outlasts a node's id.
        self.nodes: dict[str, int] = {}
        #: Called with the sites that are being waited for and cannot be reached.
        self.on_wait: Callable[[list[str]], None] = lambda sites: None
        self.too_late = f"no reply within round_timeout={settings.round_timeout:g} seconds"
        self._bytes_up, self._bytes_down = Counter[int](), Counter[int]()
        #: What to call a node that is no site of the job, if the coordinator has no name for its key.
        self.labels: dict[int, str] = {}
        self._in_flight: dict[int, Flight] = {}
        self._unread: dict[int, Reply | Error] = {}
        #: At real sites only.
        self.recorder: ReceiptRecorder | None = None

    @property
    @abstractmethod
    def sites_keep_state(self) -> bool:
        """Such sites store their own state and replies, and cannot go back. The others' is in the checkpoint."""

    @abstractmethod
    def placed(self) -> Settings:
        """The settings as they are stored and sent. Raises ConfigError for a job that cannot run here."""

    def starting_nodes(self, say: Callable[[str], None]) -> list[int]:
        return sorted(self._online())

    def new_nodes(self, inside: Iterable[str]) -> list[int]:
        """Return the nodes to greet between rounds, given the sites that are in the job."""
        return []

    def knock_later(self, node: int, *, soon: bool) -> None:  # noqa: B027
        """Put off greeting a node that has turned the job down, or with `soon` one that has yet to decide."""

    def ask(
        self, requests: Mapping[str, Request], quorum: float = 0, voters: Iterable[str] | None = None
    ) -> dict[str, Reply]:
        """The replies, in the order of the requests. The quorum is of the `voters`, or else of all that are asked."""
        nodes = None if voters is None else [self.nodes[site] for site in voters]
        return dict(zip(requests, self.ask_nodes(self._by_node(requests), quorum, nodes).values(), strict=True))

    def ask_nodes(
        self, requests: Mapping[int, Request], quorum: float, voters: Collection[int] | None = None
    ) -> dict[int, Reply]:
        """Wait, up to the deadline, for every node that is at work on its request.

        One that cannot be reached is tried again for as long as the quorum is short. One that is still busy with an
        earlier request is waited for only then, or if no `voters` are named.
        """
        patient, voters = voters is None, requests if voters is None else voters
        unsent, started, retry_at = set(requests), self.clock.monotonic(), 0.0
        working, absent = set[int](), set[int]()
        replies: dict[int, Reply | Error] = {}
        while True:
            self._collect()
            if unsent and (now := self.clock.monotonic()) >= retry_at:
                absent = unsent - self._online()
                ready = unsent - self._busy() - absent
                self._push({node: request for node, request in requests.items() if node in ready})
                unsent, working, retry_at = unsent - ready, working | ready, now + self.retry_seconds
                self._collect()
            for node in working & self._unread.keys():
                working.remove(node)
                reply = replies[node] = self._unread.pop(node)
                if isinstance(reply, Error) and reply.code in self.passing_errors:
                    unsent.add(node)
            answered = sum(node in replies and node not in unsent for node in voters)
            awaited = working or (patient and unsent & self._busy())
            if (not awaited and (not unsent or answered >= needed(quorum, len(voters)))) or self._overdue(started):
                break
            if not awaited:
                self.on_wait(self.names_of(node for node in requests if node in unsent))
            self._pause(started)
        replies = dict.fromkeys(absent, _failed("it is not connected")) | replies
        return {node: self._or_failure(replies.get(node) or _failed(self.too_late)) for node in requests}

    def send(self, requests: Mapping[str, Request]) -> None:
        """Send requests to sites that are `idle`, without waiting for the replies."""
        self._push(self._by_node(requests))

    def first_replies(self, sites: Collection[str], count: int) -> dict[str, Reply]:
        """Return these sites' replies to `send`, once `count` of them have answered or the deadline has passed."""
        started = self.clock.monotonic()
        while True:
            self._collect()
            arrived = [site for site in sites if self.nodes[site] in self._unread]
            if len(arrived) >= count or self._overdue(started):
                return {site: self._or_failure(self._unread.pop(self.nodes[site])) for site in arrived}
            self._pause(started)

    def online(self) -> set[str]:
        return self._sites_at(self._online())

    def idle(self) -> set[str]:
        return self._sites_at(self._online() - self._busy())

    def occupied(self) -> set[str]:
        """Return the sites that are busy, or whose reply has not been read."""
        return self._sites_at(self._busy() | self._unread.keys())

    def names_of(self, nodes: Iterable[int]) -> list[str]:
        names, admitted = {node: site for site, node in self.nodes.items()}, self.recorder and self.recorder.name_of
        return [
            names.get(node) or (admitted and admitted(node)) or self.labels.get(node, f"node {node}") for node in nodes
        ]

    def bind(self, site: str, node: int | None) -> None:
        """Move a site to a node, or with None to no node. Its count of bytes moves with it."""
        node = no_node(list(self.nodes).index(site)) if node is None else node
        for counts in (self._bytes_up, self._bytes_down):
            counts.update({node: counts.pop(self.nodes.get(site, node), 0)})
        self.nodes[site] = node

    def restore(self, site: str, node: int, bytes_up: int, bytes_down: int) -> None:
        self.nodes[site], self._bytes_up[node], self._bytes_down[node] = node, bytes_up, bytes_down

    def traffic(self, site: str | None = None) -> tuple[int, int]:
        """The bytes up and down, of one site or of all."""
        up, down = self._bytes_up, self._bytes_down
        return (up.total(), down.total()) if site is None else (up[self.nodes[site]], down[self.nodes[site]])

    def _push(self, requests: Mapping[int, Request]) -> None:
        made: dict[object, Array] = {}
        if self.recorder:
            requests = {node: self.recorder.sending(node, request) for node, request in requests.items()}
        messages = [
            Message(wire.encode(one, made), node, wire.message_type(one.header.type), group_id=str(one.header.round))
            for node, one in requests.items()
        ]
        now, ids = self.clock.monotonic(), self._grid.push_messages(messages) if messages else []
        for (node, request), message, message_id in zip(requests.items(), messages, ids, strict=True):
            self._unread.pop(node, None)  # a late reply to an earlier request only frees its node
            copies = self._in_flight[node].message_ids if node in self._in_flight else []
            self._in_flight[node] = Flight(request, [*copies, message_id], now)
            if request.header.type not in SIMULATION_REQUESTS:
                self._bytes_down[node] += wire.size_in_bytes(message.content)

    def _collect(self) -> None:
        nodes = {one: node for node, flight in self._in_flight.items() for one in flight.message_ids}
        for message in sorted(self._pull(list(nodes)), key=Message.has_error):
            # Not the message's source: for a node that is offline, that is the SuperLink.
            node = nodes[message.metadata.reply_to_message_id]
            if flight := self._in_flight.pop(node, None):
                reply = message.error if message.has_error() else _reply_in(message)
                heard = self.recorder.heard(node, reply) if self.recorder and isinstance(reply, Reply) else reply
                self._unread[node] = heard
                if flight.request.header.type not in SIMULATION_REQUESTS and message.has_content():
                    self._bytes_up[node] += wire.size_in_bytes(message.content)

    def _pull(self, message_ids: list[str]) -> Iterable[Message]:
        return self._grid.pull_messages(message_ids) if message_ids else []

    def _or_failure(self, reply: Reply | Error) -> Reply:
        if isinstance(reply, Reply):
            return reply
        if reply.code == OTHER_RELEASE:
            detail = (
                f"the site runs the code {(reply.reason or '')[:12]} and does not allow the coordinator's, "
                f"{code_hash()}. Install one release on both, or have the site allow it with `fedatlas releases`"
            )
            return Reply(ReplyHeader(failure=Failure(code="other_protocol", detail=detail)))
        return _failed(self.passing_errors.get(reply.code) or f"Flower error {reply.code}: {reply.reason}")

    def _online(self) -> set[int]:
        return set(self._grid.get_node_ids())

    def _busy(self) -> set[int]:
        """A node gets nothing new until it answers: two requests at once could lose its state."""
        return set(self._in_flight)

    def _by_node(self, requests: Mapping[str, Request]) -> dict[int, Request]:
        return {self.nodes[site]: request for site, request in requests.items()}

    def _sites_at(self, nodes: Collection[int]) -> set[str]:
        return {site for site, node in self.nodes.items() if node in nodes}

    def _overdue(self, started: float) -> bool:
        return self.clock.monotonic() > started + self._settings.round_timeout

    def _pause(self, since: float) -> None:
        self.clock.sleep(min(max((self.clock.monotonic() - since) / 20, SHORTEST_POLL), LONGEST_POLL))


def no_node(number: int) -> int:
    """An id that no node has. Flower's are random and 64 bits wide; it keeps 1 for the SuperLink."""
    return 2**64 - 1 - number


def _reply_in(message: Message) -> Reply:
    try:
        return wire.decode_reply(message.content)
    except ProtocolError as error:
        return Reply(ReplyHeader(failure=Failure(code="other_protocol", detail=str(error))))
    except (FedAtlasError, ValueError, KeyError, TypeError, EOFError) as error:
        return _failed(f"unreadable reply: {error}")


def _failed(detail: str) -> Reply:
    return Reply(ReplyHeader(failure=Failure(code="crashed", detail=detail)))
