"""The one place that uses Hydra's internals.

Its public `compose` reads every file again and builds Hydra's own settings at each call, which takes ten times as long.
It also allows one search path in a process, and the caller may be a Hydra app itself.
"""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import cast

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import CachingConfigRepository
from hydra._internal.defaults_list import create_defaults_list
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.override_parser.types import Override
from hydra.core.utils import setup_globals
from omegaconf import DictConfig, OmegaConf

_lock = threading.Lock()


class ConfigFiles:
    """The files of our folder and of the plug-ins' folders. Each is read once, and the first of a name wins."""

    def __init__(self, ours: Path, others: Sequence[Path]) -> None:
        setup_globals()
        search_path = create_config_search_path(str(ours))
        for folder in reversed(others):
            search_path.append("plug-in", f"file://{folder}", anchor=SearchPathQuery(provider="main"))
        self._loader = ConfigLoaderImpl(search_path)
        self._files = CachingConfigRepository(self._loader.repository)

    def merged(self, choices: Sequence[Override]) -> DictConfig:
        """Return `config.yaml`, merged with the files that its defaults and these choices name."""
        with _lock:
            version.setbase("1.3")
            listed = create_defaults_list(self._files, "config", list(choices), prepend_hydra=False, skip_missing=False)
            parts = [self._loader._load_single_config(one, self._files).config for one in listed.defaults]
            return cast(DictConfig, OmegaConf.merge({}, *parts))  # Hydra's own merge would write into the parts
