"""Pulling replies without ever waiting for one.

Flower's `pull_messages` waits for the rest of a reply that has begun to arrive: for three minutes, if its relay died.
"""

import threading
import time
from collections.abc import Collection
from concurrent.futures import Future

from flwr.app import Message
from flwr.serverapp import Grid

SHORTEST_POLL, LONGEST_POLL = 0.25, 2


class Puller:
    """A thread for each reply, so that one that is stuck holds up neither the others nor the deadline."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._replies: dict[str, Future[Message]] = {}

    def pull_messages(self, message_ids: Collection[str]) -> list[Message]:
        """Return the replies that have arrived. An id that is no longer named is given up."""
        for message_id in self._replies.keys() - set(message_ids):
            del self._replies[message_id]
        for message_id in message_ids:
            if message_id not in self._replies:
                reply = self._replies[message_id] = Future()
                threading.Thread(target=self._poll, args=(message_id, reply), daemon=True).start()
        return [self._replies.pop(one).result() for one in message_ids if self._replies[one].done()]

    def _poll(self, message_id: str, reply: Future[Message]) -> None:
        started = time.monotonic()
        while message_id in self._replies and not reply.done():
            time.sleep(min(max((time.monotonic() - started) / 5, SHORTEST_POLL), LONGEST_POLL))
            try:
                for message in self._grid.pull_messages([message_id]):
                    reply.set_result(message)
            except BaseException as error:  # it is raised where the reply is awaited
                reply.set_exception(error)
