"""One generated site of a million nodes, and of a tenth of that. Each size and strategy has a process of its own."""

import json
import math
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.protocol import STRATEGIES
from benchmarks.speed.bench import Bench, Table
from benchmarks.speed.memory import peak_gb, run_python

NODES, EDGES_A_NODE, HUB_SHARE = 1_000_000, 10, 0.1
COLUMNS, CLASSES, BATCH, ROUNDS = 32, 5, 2048, 30
HOST_JOBS = ("strategy=fedadam", "strategy=fedstar model.width=16", "strategy=fedadam privacy=dp")


def generated_site(nodes: int) -> Any:
    """Features and most edges follow the class, both weakly. Node 0 is linked to a tenth of all nodes."""
    import torch
    from torch_geometric.data import Data

    rng, labels, hub = np.random.default_rng(0), np.arange(nodes) % CLASSES, round(HUB_SHARE * nodes)
    features = rng.standard_normal((nodes, COLUMNS), np.float32)
    features[np.arange(nodes), labels] += 1
    edges = rng.integers(nodes - CLASSES, size=(2, EDGES_A_NODE * nodes))
    edges[1] += (rng.random(edges.shape[1]) < 0.5) * ((edges[0] - edges[1]) % CLASSES)
    edges[0, :hub], edges[1, :hub] = 0, 1 + rng.choice(nodes - 1, hub, replace=False)
    return Data(x=torch.from_numpy(features), edge_index=torch.from_numpy(edges), y=torch.from_numpy(labels))


def train_and_predict(nodes: int, strategy: str, folder: Path) -> dict[str, float]:
    """As a user would, through the Python API. The rounds between the first and the last are not scored."""
    import fedatlas

    data, started = generated_site(nodes), time.perf_counter()
    job = [f"strategy={strategy}", f"rounds={ROUNDS}", f"eval_every={ROUNDS}", "device=cpu", "report=false"]
    # The large site samples by itself. The small one has to be told to.
    run = fedatlas.run([data], *job, *[f"batch_size={BATCH}"] * (nodes < NODES), quiet=True, output=folder)
    trained, (site,) = time.perf_counter(), run.results.sites
    fedatlas.load(folder / "sites" / site.name).predict(data)
    ends = [record.seconds for record in run.rounds]
    return {
        "epoch": float(np.median(np.diff(ends))) * math.ceil(site.examples / BATCH),
        "run": trained - started,
        "predict": time.perf_counter() - trained,
        "accuracy": site.test or 0,
        "peak": peak_gb(),
    }


def host_work(nodes: int, job: str, folder: Path) -> dict[str, float]:
    """On the tests' pretended GPU: the CPU seconds outside torch's calls on its tensors. Imports are left out."""
    import fedatlas
    from tests.pretend_gpu import pretend_gpu

    options = [f"rounds={ROUNDS}", f"eval_every={ROUNDS}", "compare_alone=false", "report=false", *job.split()]
    for data, output in ((generated_site(100), folder / "imports"), (generated_site(nodes), folder / "run")):
        with pretend_gpu() as gpu:
            started = time.process_time()
            run = fedatlas.run([data], *options, "device=cuda", quiet=True, output=output)
            trained, (site,) = time.process_time() - gpu.seconds, run.results.sites
            fedatlas.load(output / "sites" / site.name, device="cuda").predict(data)
            ended = time.process_time() - gpu.seconds
    return {
        "run": trained - started,
        "predict": ended - trained,
        "moved": gpu.seconds,
        "peak": gpu.peak / 1e9,
        "accuracy": site.test or 0,
    }


def left_to_the_host(bench: Bench) -> Table:
    rows = []
    for job in HOST_JOBS:
        found = json.loads(run_python(["-m", __name__, "host", NODES, job, bench.fresh_path()]))
        times = [f"{found['run']:.1f}", f"{found['predict']:.1f}", f"**{found['run'] + found['predict']:.1f}**"]
        rows.append([f"`{job}`", *times, f"{found['moved']:.0f}", f"{found['peak']:.1f}", f"{found['accuracy']:.1%}"])
    return Table(["", "The run, s", "Predicting, s", "Both", "Moved, s", "Its tensors' peak, GB", "Accuracy"], rows)


def million_nodes(bench: Bench) -> Table:
    rows = []
    for strategy in STRATEGIES:
        small, large = (
            json.loads(run_python(["-m", __name__, "cpu", nodes, strategy, bench.fresh_path()]))
            for nodes in (NODES // 10, NODES)
        )
        times = [f"{small[key]:.1f}, {large[key]:.1f}" for key in ("run", "predict", "epoch")]
        ratio = f"**{large['epoch'] / small['epoch']:.1f}**"
        rows.append([f"`{strategy}`", f"**{large['peak']:.2f}**", f"{large['accuracy']:.1%}", *times, ratio])
    return Table(["", "Peak, GB", "Accuracy", "The run, s", "Predicting, s", "An epoch, s", "Ratio of epochs"], rows)


if __name__ == "__main__":
    measure = {"cpu": train_and_predict, "host": host_work}[sys.argv[1]]
    print(json.dumps(measure(int(sys.argv[2]), sys.argv[3], Path(sys.argv[4]))))
