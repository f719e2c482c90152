"""Requests that wait at the same time are answered as one, since most of a request's cost is then shared."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from fedatlas.serving.messages import MOST_AT_ONCE, Transactions

_Waiting = tuple[Transactions, Future[Any]]


class Queue:
    def __init__(self, answer: Callable[[list[Transactions]], list[Any] | None], lock: threading.Lock) -> None:
        """`answer` is called under the lock. It gives None for requests that it needs in smaller groups."""
        self._answer, self._lock, self._worker = answer, lock, ThreadPoolExecutor(1)
        self._waiting, self._unanswered = deque[_Waiting](), set[Future[Any]]()
        #: The most requests that were open at once since the last group began, and until when to wait for as many.
        self._expected, self._deadline = 0, 0.0

    def submit(self, request: Transactions) -> Future[Any]:
        """No thread waits for the answer, so a group may have any number of requests."""
        answer = Future[Any]()
        answer.set_running_or_notify_cancel()  # a client that hangs up cannot take it out of its group
        answer.add_done_callback(self._unanswered.discard)
        self._unanswered.add(answer)
        self._expected = max(self._expected, min(len(self._unanswered), MOST_AT_ONCE // len(request.transactions)))
        self._waiting.append((request, answer))
        self._worker.submit(self._settle_next)
        return answer

    def _settle_next(self) -> None:
        # Clients that have just been answered are about to ask again. Without them, two groups would take turns.
        while 0 < len(self._waiting) < self._expected and time.monotonic() < self._deadline:
            time.sleep(0.002)
        with self._lock:
            group, room, start = list[_Waiting](), MOST_AT_ONCE, time.monotonic()
            while self._waiting and (room := room - len((request := self._waiting[0][0]).transactions)) >= 0:
                if group and (request.reasons, request.alerts_only) != (group[0][0].reasons, group[0][0].alerts_only):
                    break
                group.append(self._waiting.popleft())
            if group:
                self._expected = len(group)
                self._settle(group)
                self._deadline = time.monotonic() + (time.monotonic() - start) / 2

    def _settle(self, group: Sequence[_Waiting]) -> None:
        """Give each request its answer or its error. One that fails does not take the others with it."""
        try:
            answers = self._answer([request for request, _ in group])
        except Exception as error:
            if len(group) == 1:
                return group[0][1].set_exception(error)
            answers = None
        if answers is None:  # by halves, since one by one a single bad row would stall hundreds of good ones
            self._settle(group[: len(group) // 2])
            return self._settle(group[len(group) // 2 :])
        for (_, future), answer in zip(group, answers, strict=True):
            future.set_result(answer)
        return None
