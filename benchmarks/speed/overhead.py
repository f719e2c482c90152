"""The share of an in-process round that is not the sites' own training and scoring."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import product
from typing import Any
from unittest import mock

from benchmarks.protocol import SITES, STRATEGIES
from benchmarks.speed.bench import Bench, Table, median_text
from client_app.trainer import Trainer
from fedatlas.api import launch
from fedatlas_core.protocol.results import RoundRecord
from fedatlas_core.protocol.settings import Settings
from fedatlas_core.report.watchers import Watcher
from strategies.fedstar.site import FedStarSite

#: Rounds before this one load the data. FedDK's probe and the checkpoints come later, and are counted.
FIRST_ROUND = 3
#: The default, and what Photo's tuned config has.
EVAL_EVERY = (1, 2)
#: All that runs the model on a site's data.
SITE_WORK = ((Trainer, "train"), (Trainer, "score"), (FedStarSite, "upload"))


class SiteClock(Watcher):
    """At the end of each round: the time, and how much of it has been spent in the trainers."""

    def __init__(self) -> None:
        self.inside = 0.0
        self.marks: list[tuple[float, float]] = []

    def round_done(self, record: RoundRecord, rounds: int) -> None:
        self.marks.append((time.perf_counter(), self.inside))

    @contextmanager
    def running(self) -> Iterator[None]:
        with ExitStack() as patches:
            for owner, name in SITE_WORK:
                patches.enter_context(mock.patch.object(owner, name, self._timed(getattr(owner, name))))
            yield

    def _timed(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*arguments: Any) -> Any:
            started = time.perf_counter()
            result = method(*arguments)
            self.inside += time.perf_counter() - started
            return result

        return timed


def round_and_overhead(settings: Settings) -> tuple[float, float]:
    """A round's seconds, and how many of them are outside the trainers."""
    clock = SiteClock()
    with clock.running():
        launch(settings, clock)
    marks = clock.marks[FIRST_ROUND:-1]
    total, inside = ((last - first) / (len(marks) - 1) for first, last in zip(marks[0], marks[-1], strict=True))
    return total, total - inside


def in_process(bench: Bench) -> Table:
    times: dict[tuple[str, int], list[tuple[float, float]]] = {key: [] for key in product(STRATEGIES, EVAL_EVERY)}
    for _ in range(bench.repeats):
        for (strategy, every), own in times.items():
            job = ("dataset=photo", SITES, f"strategy={strategy}", f"eval_every={every}")
            own.append(round_and_overhead(bench.settings(*job)))
    rows = [
        [
            f"`{strategy}`",
            str(every),
            median_text([1000 * total for total, _ in own], ".0f"),
            f"**{median_text([outside / total for total, outside in own], '.1%')}**",
        ]
        for (strategy, every), own in times.items()
    ]
    return Table(["", "`eval_every`", "A round, ms", "Outside training and scoring"], rows)
