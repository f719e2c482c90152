import gc
import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pytest

from fedatlas.runtimes.environment import NO_CALLING_OUT, collect_garbage_seldom
from tests.support import EXAMPLE

os.environ.update(NO_CALLING_OUT)
os.environ.setdefault("OMP_NUM_THREADS", "1")
collect_garbage_seldom()

CHECKOUT = Path(__file__).resolve().parents[1]


@pytest.fixture(scope="session")
def data_root():
    """The folder of public datasets. A test that needs it is skipped without it."""
    folder = Path(os.environ.get("FEDATLAS_DATA") or CHECKOUT.parent / "shared" / "data")
    if not folder.is_dir():
        pytest.skip("set FEDATLAS_DATA to a folder of public datasets")
    return folder


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def no_waiting_for_the_disk():
    """No test cuts the power."""
    with patch("os.fsync", lambda _: None):
        yield


@pytest.fixture(scope="session")
def installed_example(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed example's")
    offline = ("--no-deps", "--no-build-isolation", "--no-index", "--quiet")
    subprocess.run([sys.executable, "-m", "pip", "install", *offline, "--target", folder, EXAMPLE], check=True)
    return folder


@pytest.fixture
def example(installed_example, monkeypatch):
    monkeypatch.syspath_prepend(installed_example)


@pytest.fixture(scope="module")
def cheap_passphrases():
    """For tests that make many backups, and are not about their encryption."""
    from fedatlas.deploy.encryption import Scrypt

    with patch("fedatlas.deploy.encryption.Scrypt", lambda salt, **costs: Scrypt(salt, **costs | {"n": 2})):
        yield


@pytest.fixture(params=["compiled", "geoopt"])
def lorentz_path(request, monkeypatch):
    """Each way of computing a whole Lorentz layer. CUDA takes the second."""
    from fedatlas.models import lorentz_compiled

    if request.param == "geoopt":
        monkeypatch.setattr(lorentz_compiled, "kernels", None)
    elif lorentz_compiled.kernels is None:
        pytest.skip("installed without a C compiler")


def pytest_collection_modifyitems(items):
    """The slow tests start first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: not item.get_closest_marker("slow"))


def pytest_collection_finish():
    gc.freeze()  # the modules and the tests stay to the end


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no CUDA device")
