"""Both apps in this process: no daemon, and the quickest start."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

from fedatlas.runtimes.environment import NO_CALLING_OUT

os.environ.update(NO_CALLING_OUT)  # Flower reads these as it is imported

import numpy as np
import torch
from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid

from fedatlas.client_app.app import app as client_app
from fedatlas.client_app.gate import guarded
from fedatlas.client_app.lockstep import side_by_side
from fedatlas.client_app.simulated import answer_simulated
from fedatlas.client_app.site_cache import own_cache
from fedatlas.client_app.store import Store
from fedatlas.protocol import flower_internals
from fedatlas.protocol.messages import Reply, Request
from fedatlas.report.watchers import Watcher, watching
from fedatlas.seeds import derive_seed
from fedatlas.server_app.app import app as server_app
from fedatlas.server_app.exchange.direct import DirectGrid
from fedatlas.settings.run import Settings

RUN_ID = 1
#: On the virtual clock, a site's time varies by this share either way.
JITTER = 0.2


def direct_grid(count: int) -> DirectGrid:
    """Sites that are asked without Flower's messages, whose encoding takes a small site longer than its step."""
    stores = [Store() for _ in range(count)]

    def answer(requests: Mapping[int, Request]) -> list[Reply]:
        calls = (partial(answer_simulated, site, stores[site], request) for site, request in requests.items())
        return side_by_side([partial(guarded, call, simulated=True) for call in calls])

    return DirectGrid(count, answer)


class InProcessGrid(flower_internals.PlainGrid):
    """Calls the ClientApp as each message is pushed. Every node has its own context, as in Flower's simulation."""

    deployed = False

    def __init__(self, app: ClientApp, count: int) -> None:
        self._app = app
        self._replies: dict[str, Message] = {}
        first = flower_internals.SERVER_NODE_ID + 1
        self.contexts = {
            node: Context(RUN_ID, node, {"partition-id": node - first, "num-partitions": count}, RecordDict(), {})
            for node in range(first, first + count)
        }

    def get_node_ids(self) -> Iterable[int]:
        return list(self.contexts)

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        calls = {flower_internals.give_id(message): partial(self.deliver, message) for message in messages}
        self._replies |= zip(calls, side_by_side(list(calls.values())), strict=True)
        return list(calls)

    def deliver(self, message: Message) -> Message:
        return self._app(message, self.contexts[message.metadata.dst_node_id])

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        return [self._replies.pop(message_id) for message_id in message_ids if message_id in self._replies]


class VirtualClock:
    """Time that passes only while the server waits."""

    def __init__(self) -> None:
        self.now = 0.0
        #: When each reply that is on its way arrives, by message id.
        self.arrivals: dict[str, float] = {}

    def monotonic(self) -> float:
        return self.now

    def sleep(self, seconds: float) -> None:
        """Advance the clock to the next reply, however soon the server meant to look again."""
        self.now = max(self.now, min(self.arrivals.values(), default=self.now + seconds))


class VirtualGrid(InProcessGrid):
    """To train or score takes a typical site about one simulated second, and a slow one `slowdown` times that."""

    def __init__(self, app: ClientApp, settings: Settings) -> None:
        super().__init__(app, settings.site_count)
        self.clock, self._rng = VirtualClock(), np.random.default_rng(derive_seed(settings.seed, "delays"))
        slow = self._rng.permutation(len(self.contexts)) < round(settings.runtime.slow_share * len(self.contexts))
        self._seconds = dict(zip(self.contexts, np.where(slow, settings.runtime.slowdown, 1.0).tolist(), strict=True))

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        messages = list(messages)
        ids = super().push_messages(messages)
        for message, message_id in zip(messages, ids, strict=True):
            metadata = message.metadata
            seconds = self._seconds[metadata.dst_node_id] * self._rng.uniform(1 - JITTER, 1 + JITTER)
            self.clock.arrivals[message_id] = self.clock.now + seconds * (metadata.message_type != "query")
        return ids

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        arrivals = self.clock.arrivals
        due = [message_id for message_id in message_ids if arrivals[message_id] <= self.clock.now]
        for message_id in due:
            del arrivals[message_id]
        return super().pull_messages(due)


def launch(settings: Settings, watcher: Watcher, grid: Grid | None = None) -> None:
    flower_internals.claim_server_identity(RUN_ID)
    run_config = {"settings": settings.replaced(sites=settings.site_count).model_dump_json()}
    context = Context(RUN_ID, flower_internals.SERVER_NODE_ID, {}, RecordDict(), dict(run_config))
    if grid is None:
        slow = settings.runtime.slow_share
        grid = VirtualGrid(client_app, settings) if slow else direct_grid(settings.site_count)
    with _threads_restored(), own_cache(), watching(watcher):
        server_app(grid, context)


def launch_side_by_side(runs: Sequence[Callable[[], bool]]) -> list[bool]:
    """Each call launches a run. Their small sites share stacks, and a run that has none ends before the next."""
    with _threads_restored():
        return side_by_side(runs)


@contextmanager
def _threads_restored() -> Iterator[None]:
    threads = torch.get_num_threads()
    try:
        yield
    finally:
        torch.set_num_threads(threads)
