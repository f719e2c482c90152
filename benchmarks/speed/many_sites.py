"""A thousand generated banks: the memory of a run on Ray, and the server's time against that with a hundred."""

import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import psutil
from flwr.app import Message

from benchmarks.protocol import STRATEGIES
from benchmarks.speed.bench import Bench, Table, steady_round
from benchmarks.speed.memory import family_gb, run_python
from fedatlas.api import open_run
from fedatlas.client_app.app import app as client_app
from fedatlas.report.watchers import Watcher
from fedatlas.runtimes import inprocess
from fedatlas.storage.results import METRICS_FILE, RoundRecord

FEW, MANY, ROUNDS = 100, 1000, 24
BANKS = ("dataset=banks", "dataset.accounts=300", f"rounds={ROUNDS}")


def _memory_row(strategy: str, folder: Path) -> list[str]:
    metrics, peaks = folder / METRICS_FILE, np.zeros(ROUNDS + 1)

    def note(process: psutil.Process) -> None:
        done = metrics.read_text().count("\n") if metrics.exists() else 0
        peaks[done] = max(peaks[done], family_gb(process))

    job = [*BANKS, f"sites={MANY}", f"strategy={strategy}", "runtime=ray", "device=cpu", "compare_alone=false"]
    started = time.monotonic()
    run_python(["-m", "fedatlas", "run", *job, f"output={folder}"], note)
    thirds = ", ".join(f"{third.max():.2f}" for third in np.split(peaks[:ROUNDS], 3))
    a_round = steady_round([record.seconds for record in open_run(folder).rounds[:-1]])
    return [f"`{strategy}`", f"**{peaks.max():.2f}**", thirds, f"{a_round:.1f}", f"{time.monotonic() - started:.0f}"]


def memory_on_ray(bench: Bench) -> Table:
    rows = [_memory_row(strategy, bench.fresh_path()) for strategy in STRATEGIES]
    return Table(["", "Peak, GB", "In each third of the rounds, GB", "A round, s", "The run, s"], rows)


class _ServerClock(inprocess.InProcessGrid, Watcher):
    """It stands still while a site is at work."""

    def __init__(self, sites: int) -> None:
        super().__init__(client_app, sites)
        self._at_sites = 0.0
        self.ends: list[float] = []

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        started = time.perf_counter()
        ids = super().push_messages(messages)
        self._at_sites += time.perf_counter() - started
        return ids

    def round_done(self, record: RoundRecord, rounds: int) -> None:
        self.ends.append(time.perf_counter() - self._at_sites)


def server_time(bench: Bench) -> Table:
    def milliseconds(strategy: str, sites: int) -> np.ndarray:
        """The mean round and the median one."""
        clock = _ServerClock(sites)
        inprocess.launch(bench.settings(*BANKS, f"sites={sites}", f"strategy={strategy}"), clock, clock)
        rounds = 1000 * np.diff(clock.ends[:-1])
        return np.array([rounds.mean(), np.median(rounds)])

    rows = []
    for strategy in STRATEGIES:
        before, many, after = (milliseconds(strategy, sites) for sites in (FEW, MANY, FEW))
        few = (before + after) / 2
        ratios = (f"**{ratio:.1f}**" for ratio in many / few)
        rows.append([f"`{strategy}`", f"{few[0]:.0f}", f"{many[0]:.0f}", *ratios])
    return Table(["", f"{FEW} sites, ms", f"{MANY:,} sites, ms", "Ratio", "Ratio of median rounds"], rows)
