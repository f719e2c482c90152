"""The releases whose files are kept here, and what each recorded."""

import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.release.uses import read_json


@dataclass
class Release:
    folder: Path

    @cached_property
    def recorded(self):
        return read_json(self.folder / "recorded.json")

    def arrays(self, use, case):
        prefix, stored = f"{use}/{case}/", load_file(self.folder / "recorded.safetensors")
        return {name.removeprefix(prefix): array for name, array in stored.items() if name.startswith(prefix)}

    def folders_with(self, file):
        found = (path.parent for path in sorted(self.folder.rglob(file)))
        return [str(folder.relative_to(self.folder)) for folder in found]

    def copy(self, to):
        return shutil.copytree(self.folder, to, symlinks=True)


RELEASES = [Release(file.parent) for file in sorted(Path(__file__).parent.glob("*/recorded.json"))]
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.folder.name)
first_release = pytest.mark.parametrize("release", RELEASES[:1], ids=["0.1.0"])
second_release = pytest.mark.parametrize("release", RELEASES[1:2], ids=["52aec04"])


def each(cases_of):
    """Run a test for each `release`, and each `case` that it has."""
    cases = [pytest.param(one, case, id=f"{one.folder.name}-{case}") for one in RELEASES for case in cases_of(one)]
    assert cases, "The fixtures are missing."
    return pytest.mark.parametrize(("release", "case"), cases)


def each_recorded(use):
    return each(lambda release: release.recorded.get(use, ()))


def ledger_lines(folder):
    """The entries as they are stored, without the heading and the seal."""
    return (folder / "ledger.jsonl").read_text("utf-8").splitlines()[1:-1]


def assert_holds(now, then, tolerance=0, where=""):
    """All that `then` has is in `now`, which may have more keys or attributes."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert key in now if isinstance(now, dict) else hasattr(now, key), f"{where}.{key} is gone"
            assert_holds(now[key] if isinstance(now, dict) else getattr(now, key), value, tolerance, f"{where}.{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), f"{where} is {now!r}, and was {then!r}"
        for index, (new, old) in enumerate(zip(now, then, strict=True)):
            assert_holds(new, old, tolerance, f"{where}[{index}]")
    else:
        wanted = pytest.approx(then, rel=0, abs=tolerance) if isinstance(then, float) else then
        assert now == wanted, f"{where} is {now!r}, and was {then!r}"


def assert_same_weights(now, then, tolerance):
    """An array's name within a file is internal, so one that has lost its name may be any of its owner's."""
    assert then
    for name, old in then.items():
        if name in now:
            np.testing.assert_allclose(now[name], old, rtol=tolerance, atol=tolerance, err_msg=name)
            continue
        owner = name.partition(":")[0] + ":"
        alike = (new for other, new in now.items() if other.startswith(owner) and new.shape == old.shape)
        assert any(np.allclose(new, old, rtol=tolerance, atol=tolerance) for new in alike), f"{name} is gone"
