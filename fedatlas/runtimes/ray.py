"""Both apps through `flwr run`, on Flower's Ray simulation, with the CPUs and GPUs that it may use."""

import json
import math
import os
import socket
import subprocess
import sys
from collections.abc import Mapping
from typing import NamedTuple

from fedatlas.errors import ConfigError
from fedatlas.report.watchers import Watcher
from fedatlas.runtimes.follower import Follower
from fedatlas.runtimes.superlink import private_superlink
from fedatlas.settings.run import HOSTS_PER_WORKER, Settings

PROBE_SECONDS = 60
#: Each worker has a CUDA context of its own, of about half a gigabyte, beside its sites.
GPU_BYTES_A_WORKER = 2e9
_PROBE = "import json, ray; ray.init(logging_level='error'); print(json.dumps(ray.cluster_resources()))"


class Resources(NamedTuple):
    cpus: int
    gpus: int
    #: Of the GPU that has least, if it is known.
    free_gpu_bytes: float = math.inf


def launch(settings: Settings, watcher: Watcher) -> None:
    if settings.device.startswith("cuda:"):
        raise ConfigError(
            f"Ray hands each worker its GPU: use device=cuda and CUDA_VISIBLE_DEVICES, not {settings.device}."
        )
    cluster = settings.runtime.address or os.environ.get("RAY_ADDRESS")
    cluster = None if cluster == "local" else cluster
    with private_superlink(cluster) as superlink:
        environment, device = superlink.family.environment, settings.device
        resources = cluster_resources(environment, device) if cluster else own_resources(device)
        federation = federation_config(settings, resources, on_cluster=bool(cluster))
        place = f"the Ray cluster at {cluster}, which has {resources.cpus} CPUs" if cluster else "Ray"
        watcher.say(f"Starting `flwr run` with {settings.site_count} sites on {place}.")
        follower = Follower(settings, watcher, superlink.scratch)
        follower.run(superlink.family, "--federation-config", federation, superlink=superlink.process)
        follower.finish(superlink.status)


def federation_config(settings: Settings, resources: Resources, *, on_cluster: bool = False) -> str:
    """Flower's defaults are two nodes and no GPU. This gives a worker its threads and an equal share of the GPUs."""
    cpus, gpus, free_gpu_bytes = resources
    if not cpus:
        raise ConfigError("The Ray cluster has no CPU to run a site on: add a node to it.")
    if settings.device == "cuda" and not gpus:
        raise ConfigError("device=cuda, but no CUDA device is visible.")
    threads = min(settings.threads, cpus)
    # Flower fills a cluster with workers, whatever we ask for.
    workers = cpus // threads if on_cluster else min(settings.runtime.workers or cpus // threads, settings.site_count)
    if gpus and free_gpu_bytes < math.inf:
        workers = min(workers, settings.runtime.workers or gpus * max(1, int(free_gpu_bytes // GPU_BYTES_A_WORKER)))
    nodes = min(settings.site_count, HOSTS_PER_WORKER * workers)
    values: dict[str, float] = {"num-supernodes": nodes, "client-resources-num-cpus": threads}
    # Ray rounds a share to 1/10000, and cannot spread one over two GPUs.
    values["client-resources-num-gpus"] = math.floor(10_000 / math.ceil(workers / gpus)) / 10_000 if gpus else 0.0
    if not on_cluster:
        values |= {"init-args-num-cpus": workers * threads, "init-args-num-gpus": gpus}
    return " ".join(f"{key}={value}" for key, value in values.items())


def own_resources(device: str) -> Resources:
    from joblib import cpu_count  # within the process's affinity and its container's quota

    if device == "cpu":
        return Resources(cpu_count(), 0)
    import torch

    from fedatlas.models.devices import pick_device

    if not torch.cuda.device_count() or pick_device(device).type == "cpu":
        return Resources(cpu_count(), 0)
    free = [torch.cuda.mem_get_info(gpu)[0] for gpu in range(torch.cuda.device_count())]
    return Resources(cpu_count(), len(free), min(free))


def cluster_resources(environment: Mapping[str, str], device: str) -> Resources:
    """Flower would wait for minutes, and in silence, for a cluster that is not there."""
    address = environment["RAY_ADDRESS"]
    host, _, port = address.rpartition(":")
    try:
        if port.isdigit():
            socket.create_connection((host.removeprefix("ray://").strip("[]"), int(port)), timeout=10).close()
        probe = subprocess.run(
            [sys.executable, "-c", _PROBE], env=environment, capture_output=True, text=True, timeout=PROBE_SECONDS
        )
    except (OSError, OverflowError, subprocess.TimeoutExpired) as error:
        cause = getattr(error, "strerror", None) or "it does not answer"
        raise ConfigError(f"Cannot reach the Ray cluster at {address}: {cause}.") from None
    if probe.returncode:
        cause = probe.stderr.strip().rpartition("\n")[2]
        raise ConfigError(f"Cannot join the Ray cluster at {address}. This machine must be one of its nodes. {cause}")
    found = json.loads(probe.stdout.splitlines()[-1])
    return Resources(int(found.get("CPU", 0)), 0 if device == "cpu" else int(found.get("GPU", 0)))
