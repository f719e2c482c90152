"""Sites in the server's own process. Requests and replies pass as they are, and count the bytes of their messages."""

from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from fedatlas.protocol import wire
from fedatlas.protocol.flower_internals import PlainGrid
from fedatlas.protocol.messages import SIMULATION_REQUESTS, Reply, Request, RequestType
from fedatlas.server_app.exchange.simulated import SimulatedExchange

Sent = TypeVar("Sent", Request, Reply)


class DirectGrid(PlainGrid):
    """A node's id is its site's index. `answer` gives the replies in the order of the requests."""

    def __init__(self, count: int, answer: Callable[[Mapping[int, Request]], list[Reply]]) -> None:
        self._count, self.answer = count, answer

    def get_node_ids(self) -> Iterable[int]:
        return range(self._count)

    push_messages = pull_messages = PlainGrid._no_superlink


class DirectExchange(SimulatedExchange):
    _grid: DirectGrid

    def _push(self, requests: Mapping[int, Request]) -> None:
        replies = self._grid.answer({node: _copied(request) for node, request in requests.items()})
        headers = {id(request.header): request.header for request in requests.values()}
        sizes = {key: wire.header_bytes(header) for key, header in headers.items()}
        for (node, request), reply in zip(requests.items(), replies, strict=True):
            self._unread[node] = reply if request.header.type is RequestType.EXPORT else _copied(reply)
            if request.header.type not in SIMULATION_REQUESTS:
                self._bytes_down[node] += sizes[id(request.header)] + wire.array_bytes(request.arrays)
                self._bytes_up[node] += wire.header_bytes(reply.header) + wire.array_bytes(reply.arrays)


def _copied(sent: Sent) -> Sent:
    """Either side may write to its arrays later, except to the files that a site exports."""
    return type(sent)(sent.header, {name: array.copy() for name, array in sent.arrays.items()})
