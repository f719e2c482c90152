"""A round here against one of an earlier checkout. The two take turns round by round, so both meet the same load."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.protocol import existing_folder, print_table

BANKS = "dataset=banks dataset.accounts=300"
JOBS = (
    f"{BANKS} sites=10 strategy=flatland eval_every=1",
    f"{BANKS} sites=100 strategy=flatland eval_every=1",
    f"{BANKS} sites=100 strategy=fedadam privacy=dp privacy.unit=node model=gcn",
    f"{BANKS} sites=100 strategy=fedadam privacy=dp privacy.unit=row model=gcn",
)
#: It runs in either checkout. After each round it prints the CPU time, and waits for its turn.
RUNNER = """
import sys, time
from fedatlas.report.watchers import Watcher
from fedatlas.runtimes import inprocess
from fedatlas.server_app.compose import compose_settings

class Waiting(Watcher):
    def round_done(self, record, rounds):
        print(time.process_time(), flush=True)
        input()

inprocess.launch(compose_settings(sys.argv[1:]), Waiting())
"""


def milliseconds(checkouts: list[Path], job: str, rounds: int, scratch: Path) -> np.ndarray:
    """(rounds, checkouts). The first two rounds load the sites, and are left out."""
    runs, ends = [], np.zeros((rounds + 2, len(checkouts)))
    try:
        for side, checkout in enumerate(checkouts):
            words = [*job.split(), f"rounds={rounds + 9}", "adapt=false", "device=cpu", f"output={scratch / str(side)}"]
            environment = os.environ | {"PYTHONPATH": str(checkout / "src"), "OMP_NUM_THREADS": "1"}
            command, pipe = [sys.executable, "-c", RUNNER, *words], subprocess.PIPE
            runs.append(subprocess.Popen(command, cwd=checkout, env=environment, stdin=pipe, stdout=pipe, text=True))
        for number, side in np.ndindex(ends.shape):
            turns, times = runs[side].stdin, runs[side].stdout
            assert turns and times
            print(end="\n" if number else "", file=turns, flush=True)
            ends[number, side] = float(times.readline())
    finally:
        for run in runs:
            run.kill()
            run.communicate()
    return 1000 * np.diff(ends[1:], axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("earlier", type=existing_folder, help="the checkout to compare with")
    parser.add_argument("jobs", nargs="*", default=JOBS, help="each is a run's overrides, as one argument")
    parser.add_argument("--rounds", type=int, default=25)
    arguments, rows = parser.parse_args(), []
    for job in arguments.jobs:
        with tempfile.TemporaryDirectory(prefix="fedatlas-") as scratch:
            checkouts = [Path(__file__).parents[1], arguments.earlier.resolve()]
            here, earlier = milliseconds(checkouts, job, arguments.rounds, Path(scratch)).T
        rows.append(
            [f"`{job}`", f"{np.median(here):.0f}", f"{np.median(earlier):.0f}", f"{np.median(earlier / here):.2f}"]
        )
    print_table("Median CPU milliseconds a round", ["", "Here", "Earlier", "Median ratio"], rows)


if __name__ == "__main__":
    main()
