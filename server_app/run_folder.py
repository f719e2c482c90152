"""The folder that a run writes. An existing run is never written into."""

import json
import re
import secrets
from datetime import datetime
from pathlib import Path

import numpy as np
import yaml
from safetensors.numpy import save

from fedatlas_core.errors import ConfigError, RunError
from fedatlas_core.files import write_atomically
from fedatlas_core.protocol.messages import Arrays
from fedatlas_core.protocol.results import CONFIG_FILE, FORMAT_VERSION, METRICS_FILE, RoundRecord
from fedatlas_core.protocol.settings import Settings

CHECKPOINT_VERSION = 1
_FILE_NAME = re.compile(r"\w[\w.-]*")


def fresh_name(label: str) -> str:
    return f"runs/{datetime.now():%Y%m%d-%H%M%S}-{re.sub(r'[^A-Za-z0-9_-]+', '_', label)}-{secrets.token_hex(2)}"


def with_output(settings: Settings) -> Settings:
    """These settings with absolute paths and a run folder that is free."""
    output = settings.output or fresh_name(f"{settings.strategy.name}-{settings.dataset.name}")
    settings = settings.replaced(output=output).anchored(Path.cwd())
    refuse_taken(Path(str(settings.output)))
    return settings


def refuse_taken(path: Path) -> None:
    try:
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise ConfigError(
                f"{path} already exists and is not empty. A run is never overwritten: choose another output."
            )
        blocker = next(parent for parent in (path, *path.parents) if parent.exists())
    except OSError as error:
        raise ConfigError(f"Cannot use {path} as the run folder: {error.strerror}.") from None
    if not blocker.is_dir():
        raise ConfigError(f"Cannot make the run folder {path}: {blocker} is a file.")


class RunFolder:
    def __init__(self, settings: Settings) -> None:
        self.path = Path(str(settings.output))
        refuse_taken(self.path)
        config = {"format_version": FORMAT_VERSION, **settings.model_dump(mode="json")}
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with (self.path / CONFIG_FILE).open("x", encoding="utf-8") as file:  # of two runs at once, one loses here
                yaml.safe_dump(config, file, sort_keys=False, allow_unicode=True)
        except OSError as error:
            raise ConfigError(f"Cannot start a run in {self.path}: {error.strerror}.") from None

    def add_round(self, record: RoundRecord) -> None:
        try:
            with (self.path / METRICS_FILE).open("a", encoding="utf-8") as file:
                file.write(record.model_dump_json() + "\n")
        except OSError as error:
            raise RunError(f"Cannot write {self.path / METRICS_FILE}: {error.strerror}.") from error

    def save_checkpoint(self, state: Arrays, **description: object) -> None:
        metadata = {"fedatlas": json.dumps({"format_version": CHECKPOINT_VERSION, **description})}
        arrays = {name: np.ascontiguousarray(array) for name, array in state.items()}
        write_atomically(self.path / "checkpoints" / "server.safetensors", save(arrays, metadata=metadata))

    def save_site_files(self, site: str, files: Arrays) -> None:
        for name, content in files.items():
            if not _FILE_NAME.fullmatch(name):
                raise RunError(f"{site} sent a file with the unusable name {name!r}.")
            write_atomically(self.path / "sites" / site / name, content.tobytes())
