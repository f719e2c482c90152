"""How soon the command answers when there is nothing to train."""

import subprocess
import sys
import time

from benchmarks.speed.bench import Bench, Table, median_text

COMMANDS = {
    "`fedatlas --help`": ["-m", "fedatlas", "--help"],
    "`fedatlas run ronds=3`": ["-m", "fedatlas", "run", "ronds=3"],
    "`import torch`, for scale": ["-c", "import torch"],
}


def first_answers(bench: Bench) -> Table:
    def call(*arguments: str) -> tuple[float, str]:
        started = time.perf_counter()
        done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, cwd=bench.scratch)
        return time.perf_counter() - started, done.stderr

    rows = []
    for name, arguments in COMMANDS.items():
        imported = {line.rpartition("|")[2].strip() for line in call("-X", "importtime", *arguments)[1].splitlines()}
        seconds = [call(*arguments)[0] for _ in range(bench.repeats)]
        rows.append([name, median_text(seconds), "yes" if "torch" in imported else "**no**"])
    return Table(["", "Seconds", "Imports torch"], rows)
