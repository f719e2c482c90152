"""FedAtlas: federated graph learning for unlike sites."""

import importlib
from typing import TYPE_CHECKING, Any

from fedatlas_core.errors import ConfigError, DataError, FedAtlasError, RunError

if TYPE_CHECKING:
    from fedatlas.api import Run, open_run, run
    from fedatlas.comparison import compare
    from fedatlas.scoring import Model, Scores, Suggestions, load

__all__ = [
    "ConfigError",
    "DataError",
    "FedAtlasError",
    "Model",
    "Run",
    "RunError",
    "Scores",
    "Suggestions",
    "compare",
    "load",
    "open_run",
    "run",
]

# Imported on first use, so that the command line starts at once.
_HOMES = {
    "Run": "api",
    "open_run": "api",
    "run": "api",
    "compare": "comparison",
    "Model": "scoring",
    "Scores": "scoring",
    "Suggestions": "scoring",
    "load": "scoring",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fedatlas' has no attribute '{name}'")
    return getattr(importlib.import_module(f"fedatlas.{_HOMES[name]}"), name)
