"""FedAtlas: federated graph learning for unlike sites."""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedatlas.errors import ConfigError, DataError, FedAtlasError, RunError

if TYPE_CHECKING:
    from fedatlas.api import Run, open_run, run
    from fedatlas.api.comparison import compare
    from fedatlas.api.describing import describe
    from fedatlas.api.sites import Site
    from fedatlas.api.sweeps import sweep
    from fedatlas.evaluation.external import evaluate
    from fedatlas.inference.model import Alerts, Model, Scores, Suggestions, load

# Flower's bundle leaves links out, so there `fedatlas.models` and its like are found beside this folder.
# It never has `conf` in here, even if it was made from a copy that followed the links.
if not Path(__path__[0], "conf").is_dir():
    __path__.append(str(Path(__path__[0]).parent))

__all__ = [
    "Alerts",
    "ConfigError",
    "DataError",
    "FedAtlasError",
    "Model",
    "Run",
    "RunError",
    "Scores",
    "Site",
    "Suggestions",
    "compare",
    "describe",
    "evaluate",
    "load",
    "open_run",
    "run",
    "sweep",
]

# Imported on first use, so that the command line starts at once.
_HOMES = {
    "api": ("Run", "open_run", "run"),
    "api.comparison": ("compare",),
    "api.describing": ("describe",),
    "evaluation.external": ("evaluate",),
    "inference.model": ("Alerts", "Model", "Scores", "Suggestions", "load"),
    "api.sites": ("Site",),
    "api.sweeps": ("sweep",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"fedatlas.{home}"), name)
    raise AttributeError(f"module 'fedatlas' has no attribute '{name}'")
