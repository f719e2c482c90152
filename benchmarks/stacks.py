"""A round of many small generated banks: FedAtlas against a loop of stock PyG, and against an earlier release."""

import argparse
import tempfile
import time
from collections.abc import Generator
from pathlib import Path

import numpy as np
import torch

from benchmarks.peers.plain_flower.plain import task as plain
from benchmarks.protocol import STRATEGIES, existing_folder, print_table
from benchmarks.speed.memory import CHECKOUT
from benchmarks.speed.sites import export_sites
from benchmarks.turns import in_turns, paced_rounds
from fedatlas.server_app.compose import compose_settings

ROUNDS = 9
JOB = ("dataset=banks", "dataset.accounts=300", "rounds=20", "eval_every=1")


def stock_rounds(folder: Path, sites: int, device: str, clock: str) -> Generator[float, None, None]:
    """One step and one validation score at every site, with no server and no messages."""
    loaded = [[part.to(device) for part in plain.load_site(str(folder), index)] for index in range(sites)]
    optimisers, now = [plain.optimiser_for(model) for _, model in loaded], getattr(time, clock)
    while True:
        started = now()
        for (data, model), optimiser in zip(loaded, optimisers, strict=True):
            plain.step(model, data, optimiser)
            plain.accuracy(model, data)
        yield now() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--sites", type=int, nargs="+", default=[10, 100, 1000])
    parser.add_argument("--strategies", nargs="+", default=["fedadam", *STRATEGIES])
    parser.add_argument("--earlier", type=existing_folder, help="a checkout of the release to compare with")
    arguments, rows = parser.parse_args(), list[list[object]]()
    torch.set_num_threads(1)
    checkouts = [CHECKOUT, *filter(None, [arguments.earlier])]
    clock = "process_time" if arguments.device == "cpu" else "perf_counter"
    with tempfile.TemporaryDirectory(prefix="fedatlas-") as scratch:
        for sites in arguments.sites:
            folder = Path(scratch, f"stock-{sites}")
            export_sites(compose_settings([*JOB, f"sites={sites}", "strategy=fedadam"]), folder)
            for strategy in arguments.strategies:
                job = *JOB, f"sites={sites}", f"strategy={strategy}", f"device={arguments.device}"
                runs = [
                    paced_rounds(checkout, clock, *job, f"output={scratch}/{len(rows)}-{side}")
                    for side, checkout in enumerate(checkouts)
                ]
                runs.insert(1, stock_rounds(folder, sites, arguments.device, clock))
                ours, *others = np.median(in_turns(runs, ROUNDS), axis=1)
                ratios = [f"{one:,.0f} ({one / ours:.1f})" for one in others]
                rows.append([sites, f"`{strategy}`", f"{ours:,.0f}", *ratios])
    header = ["Sites", "Strategy", "FedAtlas", "Stock PyG loop", "Earlier release"][: 3 + len(checkouts)]
    print_table(f"Milliseconds a round on {arguments.device}, and in brackets the ratio to FedAtlas", header, rows)


if __name__ == "__main__":
    main()
