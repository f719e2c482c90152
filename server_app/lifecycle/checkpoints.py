"""The server's checkpoints. Each is written whole, and the one before is kept in case it is damaged all the same."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path

from fedatlas.storage.files import write_atomically
from fedatlas.storage.migrations import current_checkpoint
from fedatlas.storage.packing import DamagedError, Tree, pack, read_packed
from fedatlas.storage.results import CHECKPOINTS_FOLDER

FORMAT_VERSION = 2
FINAL = "final.safetensors"
#: The latest checkpoint and the one before. Those that hold simulated sites' state are named as data.
_OF_SERVER = ("server.safetensors", "server.previous.safetensors")
_WITH_SITES = ("server.data.safetensors", "server.previous.data.safetensors")


class Checkpoints:
    def __init__(self, run_folder: Path) -> None:
        self._folder = run_folder / CHECKPOINTS_FOLDER
        self._latest_is_sound = False

    @property
    def exist(self) -> bool:
        return self._any_of(_OF_SERVER + _WITH_SITES)

    def save(self, state: Tree) -> None:
        latest, previous = self._paths(with_sites=bool(state["site_states"]))
        if self._latest_is_sound:
            with contextlib.suppress(OSError):  # not every file system has links
                previous.unlink(missing_ok=True)
                os.link(latest, previous)
        write_atomically(latest, pack({"format_version": FORMAT_VERSION, **state}))
        self._latest_is_sound = True

    def latest(self, say: Callable[[str], None]) -> Tree | None:
        """Return the latest sound checkpoint, or None if the run stopped before its first."""
        latest, previous = self._paths(with_sites=self._any_of(_WITH_SITES))
        if not self.exist:
            return None
        try:
            state = _read(latest)
        except DamagedError as error:
            if not previous.exists():
                raise
            say(f"{error} Going on from the checkpoint before it.")
            return _read(previous)
        self._latest_is_sound = True
        return state

    def save_final(self, state: Tree) -> None:
        """The server's last state, for `join` and `extend`. It may hold the sites' exact scores."""
        write_atomically(self._folder / FINAL, pack({"format_version": FORMAT_VERSION, **state}))

    def final(self) -> Tree:
        return _read(self._folder / FINAL)

    def keep_only_final(self) -> None:
        """Delete the other checkpoints and the simulated sites' state, which serve only to resume."""
        for pattern in ("server*.safetensors", "site-*.safetensors", ".*.partial"):
            for file in self._folder.glob(pattern):
                file.unlink()

    def _paths(self, *, with_sites: bool) -> list[Path]:
        return [self._folder / name for name in (_WITH_SITES if with_sites else _OF_SERVER)]

    def _any_of(self, names: tuple[str, ...]) -> bool:
        return any((self._folder / name).exists() for name in names)


def _read(path: Path) -> Tree:
    return current_checkpoint(read_packed(path, FORMAT_VERSION))
