"""What our own tests need besides the small runs of `fedatlas.testing`."""

import contextlib
import os
import re
import shutil
from pathlib import Path

import numpy as np
import psutil
import pytest
from safetensors.numpy import load_file

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "fedatlas-example"


def for_few_sites(strategy):
    """The overrides that choose a strategy. At their defaults, two of the robust rules need five sites."""
    eased = {"krum": ["strategy.malicious=0"], "fedtrimmedavg": ["strategy.beta=0"]}
    return [f"strategy={strategy}", *eased.get(strategy, [])]


def files_of(run):
    return sorted(path.relative_to(run.folder) for path in run.folder.rglob("[!.]*") if path.is_file())


def server_weights(run) -> np.ndarray:
    arrays = load_file(run.folder / "checkpoints" / "final.safetensors")
    return np.concatenate(
        [arrays[name] for name in sorted(arrays) if re.fullmatch(r"strategy.models.\d+.values", name)]
    )


def program(name):
    if not (path := shutil.which(name)):
        assert not os.environ.get("CI"), f"CI must install {name}"
        pytest.skip(f"{name} is not installed")
    return path


def marked_processes(mark):
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get("TEST_MARK") == mark:
                found.append(process)
    return found
