"""The server's line to the sites: one exchange at a time, with a deadline, and the bytes counted."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping

from flwr.app import Message
from flwr.serverapp import Grid

from fedatlas_core.errors import FedAtlasError, RunError
from fedatlas_core.protocol import wire
from fedatlas_core.protocol.messages import Ask, Failure, Reply, ReplyHeader, Request

POLL_SECONDS = 0.01
NODE_WAIT_SECONDS = 60
#: Nodes register one by one, so the list is taken once it has stood still for this long.
NODE_SETTLE_SECONDS = 0.5


def failed(detail: str) -> Reply:
    return Reply(ReplyHeader(failure=Failure(code="crashed", detail=detail)))


class Link:
    def __init__(self, grid: Grid, timeout: float) -> None:
        self.grid, self.timeout = grid, timeout
        self.bytes_down: Counter[int] = Counter()
        self.bytes_up: Counter[int] = Counter()
        #: Message id to node. A node gets nothing new until it answers: two at once could lose its state.
        self._in_flight: dict[str, int] = {}
        self._senders: dict[str, int] = {}

    def messages(self, requests: Mapping[int, Request]) -> list[Message]:
        return [
            Message(
                wire.encode(request),
                node,
                wire.message_type(request.header.ask),
                group_id=str(request.header.round),
            )
            for node, request in requests.items()
        ]

    def ask(self, requests: Mapping[int, Request]) -> dict[int, Reply]:
        """Each node's reply. One that is missing or unreadable comes back as a failure."""
        # An export is no part of the federated traffic: only a simulation has it.
        counted = all(request.header.ask is not Ask.EXPORT for request in requests.values())
        return self.read(requests, self.exchange(self.messages(requests), counted=counted))

    def exchange(self, messages: Iterable[Message], *, counted: bool = True) -> list[Message]:
        self._collect()  # late answers to earlier rounds only free their nodes
        busy = set(self._in_flight.values())
        outgoing = [message for message in messages if message.metadata.dst_node_id not in busy]
        if counted:
            self.bytes_down.update({one.metadata.dst_node_id: wire.size_in_bytes(one.content) for one in outgoing})
        ids = self.grid.push_messages(outgoing) if outgoing else []
        sent = dict(zip(ids, (message.metadata.dst_node_id for message in outgoing), strict=True))
        self._in_flight.update(sent)

        replies: list[Message] = []
        deadline = time.monotonic() + self.timeout
        while True:
            replies += [reply for reply in self._collect() if reply.metadata.reply_to_message_id in sent]
            if len(replies) == len(sent) or time.monotonic() > deadline:
                break
            time.sleep(POLL_SECONDS)
        self._senders = sent
        if counted:
            self.bytes_up.update(
                {self._sender(reply): wire.size_in_bytes(reply.content) for reply in replies if reply.has_content()}
            )
        return replies

    def read(self, nodes: Iterable[int], replies: Iterable[Message]) -> dict[int, Reply]:
        """The last exchange's replies, decoded, in the order of `nodes` whatever the order of arrival."""
        by_node = {self._sender(reply): reply for reply in replies}
        return {node: self._decode(by_node.get(node)) for node in nodes}

    def _sender(self, reply: Message) -> int:
        # For a node that is offline, the reply's own source is the SuperLink.
        return self._senders[reply.metadata.reply_to_message_id]

    def _collect(self) -> list[Message]:
        replies = list(self.grid.pull_messages(list(self._in_flight))) if self._in_flight else []
        for reply in replies:
            del self._in_flight[reply.metadata.reply_to_message_id]
        return replies

    def _decode(self, message: Message | None) -> Reply:
        if message is None:
            return failed(f"no reply within round_timeout={self.timeout:g} seconds")
        if message.has_error():
            return failed(f"Flower error {message.error.code}: {message.error.reason}")
        try:
            return wire.decode_reply(message.content)
        except (FedAtlasError, ValueError, KeyError, TypeError, EOFError) as error:
            return failed(f"unreadable reply: {error}")


def wait_for_nodes(grid: Grid, expected: int | None) -> list[int]:
    deadline = time.monotonic() + NODE_WAIT_SECONDS
    nodes = sorted(grid.get_node_ids())
    while len(nodes) != expected:
        time.sleep(NODE_SETTLE_SECONDS)
        previous, nodes = nodes, sorted(grid.get_node_ids())
        if nodes and nodes == previous:
            break
        if time.monotonic() > deadline:
            raise RunError(f"No steady set of nodes connected within {NODE_WAIT_SECONDS} seconds.")
    return nodes
