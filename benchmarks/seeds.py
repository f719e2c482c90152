"""The seeds of a sweep side by side, against the same runs one after another."""

import argparse
import tempfile
import time

import fedatlas
from benchmarks.protocol import print_table
from benchmarks.turns import BANKS

JOBS = (f"{BANKS} sites=10 strategy=fedadam adapt=false compare_alone=false", f"{BANKS} sites=10")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=JOBS, help="each is a run's overrides, as one argument")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--device", default="cpu")
    arguments, rows = parser.parse_args(), []
    clock, seeds = time.process_time if arguments.device == "cpu" else time.perf_counter, range(arguments.seeds)
    for job in arguments.jobs:
        words = *job.split(), f"device={arguments.device}"
        with tempfile.TemporaryDirectory(prefix="fedatlas-") as scratch:
            fedatlas.sweep(*words, output=f"{scratch}/imports", quiet=True)
            started = clock()
            together = fedatlas.sweep(*words, seed=seeds, output=f"{scratch}/together", quiet=True)
            between = clock()
            apart = [fedatlas.run(*words, seed=seed, output=f"{scratch}/{seed}", quiet=True) for seed in seeds]
            ended = clock()
        moved = (together.set_index("seed").sort_index().test - [run.results.test.mean for run in apart]).abs().max()
        rows.append([f"`{job}`", f"{between - started:.1f}", f"{ended - between:.1f}", f"{moved:.0e}"])
    header = ["", "Side by side", "One after another", "Largest change of a test score"]
    print_table(f"Seconds for {arguments.seeds} seeds on {arguments.device}", header, rows)


if __name__ == "__main__":
    main()
