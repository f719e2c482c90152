"""Sites that one process hosts take their turns side by side, so that like work is done for all of them at once.

Each site's code is written for that site alone. It runs in a greenlet, which pauses at `together` until the other sites
have come as far. Nothing runs in parallel, and the order is the same in every run. The calls may also be
whole runs. Then the sites of one run pause it in turn, and their work is done with that of the other runs' sites.
"""

import contextvars
import gc
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from greenlet import getcurrent, greenlet

from fedatlas.client_app.site_cache import cache

Item = TypeVar("Item")
Result = TypeVar("Result")
#: What a paused site holds is no garbage. A collection that it set off would search every loaded site for nothing.
_OBJECTS_A_SITE = 200


class _Pause(NamedTuple):
    work: Callable[[list[Any]], Sequence[Any]]
    key: Hashable
    item: Any
    room: float


class _Runner(greenlet):
    """It takes one call after another, so sites that never pause all share one."""

    company: int


def company() -> int:
    """How many sites are answering side by side, this one included."""
    return runner.company if isinstance(runner := getcurrent(), _Runner) else 1


def together(work: Callable[[list[Item]], Sequence[Result]], key: Hashable, item: Item, room: float) -> Result:
    """Return this item's result, from one call of `work` on the items of all sites that pause with the same key.

    `room` is the share of the memory for paused sites that this one takes. Nothing that is global to the thread, such
    as torch's `no_grad`, may be in force across this call.
    """
    if not isinstance(runner := getcurrent(), _Runner) or runner.parent is None:
        return work([item])[0]
    return runner.parent.switch(_Pause(work, key, item, room))


def side_by_side(calls: Sequence[Callable[[], Result]]) -> list[Result]:
    """Return each call's result. Once the paused ones fill their memory, they are finished before more are begun."""
    waiting, results = deque(enumerate(calls)), dict[int, Result]()
    # By kind of work, in the order first seen. The earliest goes first, so that a site which is ahead waits.
    paused: dict[Hashable, list[tuple[_Runner, _Pause]]] = {}
    has_room = True

    def run() -> None:
        while waiting and has_room:
            index, call = waiting.popleft()
            results[index] = call()

    def note(runner: _Runner, pause: _Pause | None) -> float:
        if pause:
            paused.setdefault((pause.work, pause.key), []).append((runner, pause))
        return pause.room if pause else 0

    runners, thresholds = list[_Runner](), gc.get_threshold()
    try:
        while waiting:
            has_room, taken = True, 0.0
            while waiting and taken < 1:
                runners.append(runner := _Runner(run))
                runner.company, runner.gr_context = company() * len(calls), contextvars.copy_context()
                taken += note(runner, runner.switch())
                gc.set_threshold(thresholds[0] and thresholds[0] + _OBJECTS_A_SITE * len(runners))
            has_room = False
            while kind := next((kind for kind, group in paused.items() if group), None):
                group, paused[kind] = paused[kind], []
                for runner, resume in _worked(group):
                    note(runner, resume())
    finally:
        gc.set_threshold(*thresholds)
        for runner in filter(None, runners):  # after an interrupt, those that are still paused unwind
            runner.throw()
    return [results[index] for index in range(len(calls))]


def _worked(group: list[tuple[_Runner, _Pause]]) -> list[tuple[_Runner, Callable[[], _Pause | None]]]:
    """Do the work. If it fails, it fails at each of the sites."""
    pauses = [pause for _, pause in group]
    try:
        results = together(_work_on, (pauses[0].work, pauses[0].key), pauses, cache().fullness)
    except Exception as error:
        return [(runner, partial(runner.throw, error)) for runner, _ in group]
    return [(runner, partial(runner.switch, result)) for (runner, _), result in zip(group, results, strict=True)]


def _work_on(runs: list[list[_Pause]]) -> list[list[Any]]:
    """One call of the work for the paused sites of all these runs."""
    results = iter(runs[0][0].work([pause.item for pauses in runs for pause in pauses]))
    return [list(islice(results, len(pauses))) for pauses in runs]
