"""Both apps through `flwr run`, on Flower's Ray simulation."""

import math
import os
import time

from fedatlas.runtimes.follower import FLOWER_LOG, POLL_SECONDS, Follower, flwr_run_arguments
from fedatlas.runtimes.superlink import private_superlink
from fedatlas_core.errors import ConfigError
from fedatlas_core.protocol.settings import Settings
from fedatlas_core.report.watchers import Watcher


def launch(settings: Settings, watcher: Watcher) -> None:
    resources = federation_config(settings, usable_cpus(), visible_gpus(settings.device))
    watcher.say(f"Starting `flwr run` with {settings.site_count} nodes on Ray.")
    with private_superlink() as superlink:
        log = superlink.scratch / FLOWER_LOG
        arguments = [*flwr_run_arguments(settings, superlink.scratch), "--federation-config", resources]
        flwr_run = superlink.start_flwr(arguments, log)
        follower = Follower(log, settings, watcher)
        while flwr_run.poll() is None and superlink.process.poll() is None:
            time.sleep(POLL_SECONDS)
            follower.catch_up()
        follower.finish(*superlink.status())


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
