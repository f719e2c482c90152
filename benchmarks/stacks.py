"""A round of many small generated banks: FedAtlas against a loop of stock PyG, and against an earlier release."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from benchmarks.peers.plain_flower.plain import task as plain
from benchmarks.protocol import STRATEGIES, existing_folder, print_table
from benchmarks.speed.memory import CHECKOUT
from benchmarks.speed.sites import export_sites
from fedatlas.api import open_run
from fedatlas.server_app.compose import compose_settings

ROUNDS = 10
JOB = ("dataset=banks", "dataset.accounts=300", f"rounds={ROUNDS}", "eval_every=1", "adapt=false", "report=false")


def our_round(checkout: Path, folder: Path, *overrides: str) -> float:
    """The median seconds of a round of the command. The first rounds load the sites, and are left out."""
    command = [sys.executable, "-m", "fedatlas", "run", *JOB, "compare_alone=false", *overrides, f"output={folder}"]
    environment = os.environ | {"PYTHONPATH": str(checkout / "src"), "OMP_NUM_THREADS": "1"}
    subprocess.run(command, cwd=checkout, env=environment, check=True, stdout=subprocess.DEVNULL)
    return float(np.median(np.diff([one.seconds for one in open_run(folder).rounds[2:-1]])))


def stock_round(folder: Path, sites: int, device: str) -> float:
    """One step and one validation score at every site, with no server and no messages."""
    export_sites(compose_settings([*JOB, f"sites={sites}", "strategy=fedadam"]), folder)
    loaded = [[part.to(device) for part in plain.load_site(str(folder), index)] for index in range(sites)]
    optimisers, seconds = [plain.optimiser_for(model) for _, model in loaded], []
    for _ in range(ROUNDS // 2):
        started = time.perf_counter()
        for (data, model), optimiser in zip(loaded, optimisers, strict=True):
            plain.step(model, data, optimiser)
            plain.accuracy(model, data)
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--sites", type=int, nargs="+", default=[10, 100, 1000])
    parser.add_argument("--strategies", nargs="+", default=["fedadam", *STRATEGIES])
    parser.add_argument("--earlier", type=existing_folder, help="a checkout of the release to compare with")
    arguments, rows = parser.parse_args(), list[list[object]]()
    torch.set_num_threads(1)
    checkouts = [CHECKOUT, *filter(None, [arguments.earlier])]
    with tempfile.TemporaryDirectory(prefix="fedatlas-") as scratch:
        for sites in arguments.sites:
            stock = stock_round(Path(scratch, f"stock-{sites}"), sites, arguments.device)
            for strategy in arguments.strategies:
                job = f"sites={sites}", f"strategy={strategy}", f"device={arguments.device}"
                ours, *earlier = (
                    our_round(checkout.resolve(), Path(scratch, f"{len(rows)}-{side}"), *job)
                    for side, checkout in enumerate(checkouts)
                )
                others = [f"{1000 * one:,.0f} ({one / ours:.1f})" for one in (stock, *earlier)]
                rows.append([sites, f"`{strategy}`", f"{1000 * ours:,.0f}", *others])
    header = ["Sites", "Strategy", "FedAtlas", "Stock PyG loop", "Earlier release"][: 3 + len(checkouts)]
    print_table(f"Milliseconds a round on {arguments.device}, and in brackets the ratio to FedAtlas", header, rows)


if __name__ == "__main__":
    main()
