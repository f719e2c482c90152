"""A round here against one of an earlier checkout. The two take turns round by round, so both meet the same load."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Generator, Sequence
from itertools import islice
from pathlib import Path
from subprocess import PIPE

import numpy as np

from benchmarks.protocol import existing_folder, print_table

BANKS = "dataset=banks dataset.accounts=300"
JOBS = (
    f"{BANKS} sites=10 strategy=flatland eval_every=1",
    f"{BANKS} sites=100 strategy=flatland eval_every=1",
    f"{BANKS} sites=100 strategy=fedadam privacy=dp privacy.unit=node model=gcn",
    f"{BANKS} sites=100 strategy=fedadam privacy=dp privacy.unit=row model=gcn",
)
#: The first rounds load the sites, and are left out.
WARM_ROUNDS = 2
#: It runs in any checkout. It prints the seconds of each round, and waits for a line before the next.
PACED_RUN = """
import os, sys, time
import fedatlas

clock = getattr(time, sys.argv[1])
started = clock()

def pace(record):
    global started
    print(clock() - started, flush=True)
    if not sys.stdin.readline():
        os._exit(0)
    started = clock()

fedatlas.run(*sys.argv[2:], on_round=pace, quiet=True)
"""


def paced_rounds(checkout: Path, clock: str, *overrides: str) -> Generator[float, None, None]:
    """Take a round of the checkout's run whenever its seconds are asked for. `clock` names a function of `time`."""
    command = [sys.executable, "-c", PACED_RUN, clock, "adapt=false", *overrides]
    environment = os.environ | {"PYTHONPATH": str(checkout.resolve() / "src"), "OMP_NUM_THREADS": "1"}
    with subprocess.Popen(command, cwd=checkout, env=environment, stdin=PIPE, stdout=PIPE, text=True) as run:
        assert run.stdin and run.stdout
        for line in run.stdout:
            yield float(line)
            print(file=run.stdin, flush=True)


def in_turns(runs: Sequence[Generator[float, None, None]], rounds: int) -> np.ndarray:
    """The milliseconds of each run, as (runs, rounds). The runs are then ended."""
    try:
        return 1000 * np.array(list(islice(zip(*runs, strict=True), WARM_ROUNDS, WARM_ROUNDS + rounds))).T
    finally:
        for run in runs:
            run.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("earlier", type=existing_folder, help="the checkout to compare with")
    parser.add_argument("jobs", nargs="*", default=JOBS, help="each is a run's overrides, as one argument")
    parser.add_argument("--rounds", type=int, default=25)
    arguments, rows = parser.parse_args(), []
    for job in arguments.jobs:
        with tempfile.TemporaryDirectory(prefix="fedatlas-") as scratch:
            checkouts = [Path(__file__).parents[1], arguments.earlier]
            words = *job.split(), f"rounds={arguments.rounds + 9}", "device=cpu"
            runs = [
                paced_rounds(checkout, "process_time", *words, f"output={scratch}/{side}")
                for side, checkout in enumerate(checkouts)
            ]
            here, earlier = in_turns(runs, arguments.rounds)
        rows.append(
            [f"`{job}`", f"{np.median(here):.0f}", f"{np.median(earlier):.0f}", f"{np.median(earlier / here):.2f}"]
        )
    print_table("Median CPU milliseconds a round", ["", "Here", "Earlier", "Median ratio"], rows)


if __name__ == "__main__":
    main()
