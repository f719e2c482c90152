"""The memory of a command and of every process that it starts."""

import contextlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import psutil

CHECKOUT = Path(__file__).resolve().parents[2]


def peak_gb() -> float:
    """Of this process. Unlike `getrusage`, it does not start from the parent's peak."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e9


def family_gb(process: psutil.Process) -> float:
    """A page that several processes share counts once."""
    total = 0
    for member in (process, *process.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            total += member.memory_full_info().pss
    return total / 1e9


def run_python(arguments: Sequence[object], each_second: Callable[[psutil.Process], object] | None = None) -> str:
    """What it prints."""
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen([sys.executable, *map(str, arguments)], cwd=CHECKOUT, stdout=output)
        while each_second and process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                each_second(psutil.Process(process.pid))
            time.sleep(1)
        if process.wait():
            raise SystemExit(f"{arguments} failed with status {process.returncode}.")
        output.seek(0)
        return output.read()
