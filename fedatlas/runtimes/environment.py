"""How our processes are set up. Flower and Ray call out by default, and all that we launch has that switched off."""

import atexit
import gc
import importlib
import os
import site
import sys
import sysconfig
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import ModuleType

from fedatlas.protocol.proxies import BYPASS_VARIABLES, exempt_hosts

_MANY_MACHINES = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
_OBJECTS_BETWEEN_COLLECTIONS, _COLLECTIONS_BETWEEN_DEEPER_ONES = 20_000, 100
NO_CALLING_OUT = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    _MANY_MACHINES: "0",  # keeps Ray on loopback, on Linux too
}


def quieten_flower() -> None:
    """Stop Flower's calls out and gRPC's own log. It must be called before Flower is imported."""
    os.environ.update(NO_CALLING_OUT)
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")


def collect_garbage_seldom() -> None:
    """For a process that is wholly ours. Python would spend a second searching torch's modules for garbage."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS, _COLLECTIONS_BETWEEN_DEEPER_ONES)
    atexit.register(gc.freeze)


def import_large(name: str) -> ModuleType:
    """What an import makes lasts, so it goes to the oldest generation without being searched for garbage."""
    if name in sys.modules or gc.get_freeze_count() or not gc.isenabled():
        return importlib.import_module(name)
    gc.disable()
    try:
        return importlib.import_module(name)
    finally:
        gc.freeze()
        gc.unfreeze()
        gc.enable()


def ending_at_once(main: Callable[[], int]) -> int:
    """Call the process's main function. Once its threads and exit handlers have ended, no module is taken apart."""
    status: list[int] = []

    @atexit.register  # the first handler is the last to be called
    def end() -> None:
        with suppress(OSError, ValueError, AttributeError, IndexError):  # Python then ends as it usually does
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(status[0])

    status.append(main())
    return status[0]


def private_environment(home: Path, cluster: str | None = None) -> dict[str, str]:
    """The environment for Flower's processes, with `home` as their home folder."""
    home.mkdir(parents=True, exist_ok=True)
    # Unless this file exists, Ray asks the cloud metadata addresses where it runs, even with usage statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    environment = {
        "XDG_CACHE_HOME": str(Path.home() / ".cache"),
        "PYTHONUSERBASE": site.getuserbase(),
        **flower_environment(),
        "HOME": str(home),
        "FLWR_HOME": str(home / ".flwr"),
        "RAY_ADDRESS": cluster or "local",  # else Ray silently joins any cluster that was started on this machine
    }
    if cluster and not cluster.startswith(("127.", "localhost:", "[::1]")):  # its other machines must reach us
        environment[_MANY_MACHINES] = "1"
    return environment


def flower_environment() -> dict[str, str]:
    return {
        **os.environ,
        **NO_CALLING_OUT,
        # Flower starts its helper programs by name.
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")]),
        **dict.fromkeys(BYPASS_VARIABLES, exempt_hosts()),
        "PYTHONUNBUFFERED": "1",
    }
