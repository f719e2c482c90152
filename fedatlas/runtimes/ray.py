"""Both apps through `flwr run`, on Flower's Ray simulation."""

import math
import os
import shutil
import time
from pathlib import Path

import tomli_w

from fedatlas.runtimes.superlink import log_tail, private_superlink, stage_app
from fedatlas_core.errors import ConfigError, RunError
from fedatlas_core.protocol.results import RESULTS_FILE, read_results, read_rounds
from fedatlas_core.protocol.settings import Settings
from fedatlas_core.report.watchers import LOG_PREFIX, Watcher

FLOWER_LOG = "flower.log"
POLL_SECONDS = 0.3


def launch(settings: Settings, watcher: Watcher) -> None:
    folder = Path(str(settings.output))
    resources = federation_config(settings, usable_cpus(), visible_gpus(settings.device))
    watcher.say(f"Starting `flwr run` with {settings.site_count} nodes on Ray.")
    with private_superlink() as superlink:
        run_config, log = superlink.scratch / "run.toml", superlink.scratch / FLOWER_LOG
        run_config.write_text(tomli_w.dumps({"settings": settings.model_dump_json()}), encoding="utf-8")
        app = stage_app(superlink.scratch / "fedatlas")
        arguments = ["run", str(app), "--stream", "--run-config", str(run_config), "--federation-config", resources]
        flwr_run = superlink.start_flwr(arguments, log)
        follower = _Follower(log, folder, settings.rounds, watcher)
        while flwr_run.poll() is None and superlink.process.poll() is None:
            time.sleep(POLL_SECONDS)
            follower.catch_up()
        follower.catch_up()
        status, details = superlink.status()
        if follower.started:
            shutil.copyfile(log, folder / FLOWER_LOG)
        if status != "finished:completed" or not (folder / RESULTS_FILE).exists():
            cause = details.removeprefix("Simulation failed with exception: ")
            raise RunError(cause or f"The run ended as '{status}'. Flower's log ends:\n{log_tail(log)}")
    watcher.finished(read_results(folder), folder)


def federation_config(settings: Settings, cpus: int, gpus: int) -> str:
    """Flower's defaults are two nodes and no GPU. This gives a worker its threads and an equal share of the GPUs."""
    threads = min(settings.threads, cpus)
    workers = min(settings.runtime.workers or cpus // threads, settings.site_count)
    values: dict[str, float] = {"num-supernodes": settings.site_count, "client-resources-num-cpus": threads}
    # Ray rounds a share to 1/10000, and cannot spread one over two GPUs.
    values["client-resources-num-gpus"] = math.floor(10_000 / math.ceil(workers / gpus)) / 10_000 if gpus else 0.0
    if os.environ.get("RAY_ADDRESS", "local") == "local":  # an existing cluster has its own sizes
        values |= {"init-args-num-cpus": workers * threads, "init-args-num-gpus": gpus}
    return " ".join(f"{key}={value}" for key, value in values.items())


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def visible_gpus(device: str) -> int:
    if device == "cpu":
        return 0
    if device.startswith("cuda:"):
        raise ConfigError(f"Ray hands each worker its GPU: use device=cuda and CUDA_VISIBLE_DEVICES, not {device}.")
    import torch

    count = torch.cuda.device_count()
    if device == "cuda" and count == 0:
        raise ConfigError("device=cuda, but no CUDA device is visible.")
    return count


class _Follower:
    """Passes on what the ServerApp says in Flower's log, and the rounds that it records in the run folder."""

    def __init__(self, log: Path, folder: Path, rounds: int, watcher: Watcher) -> None:
        self._log, self._folder, self._rounds, self._watcher = log, folder, rounds, watcher
        self._lines_seen = self._rounds_seen = 0
        self.started = False

    def catch_up(self) -> None:
        lines = self._log.read_text(errors="replace").split("\n")[:-1]
        for line in lines[self._lines_seen :]:
            if LOG_PREFIX in line:
                self._watcher.say(line.partition(LOG_PREFIX)[2])
                self.started |= str(self._folder) in line
        self._lines_seen = len(lines)
        if self.started:
            records = read_rounds(self._folder)
            for record in records[self._rounds_seen :]:
                self._watcher.round_done(record, self._rounds)
            self._rounds_seen = len(records)
