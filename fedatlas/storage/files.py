"""Writing files so that a crash leaves either the old content or the new, and so that only their owner reads them."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from fedatlas.errors import ConfigError, RunError

#: Says where a file of the server's is at a simulated site. `Path` says that it is in the same place.
Disk = Callable[[Path], Path]


def for_owner(path: str, flags: int) -> int:
    """An `opener` for `open`."""
    return os.open(path, flags, 0o600)


def make_folder(path: Path, *, public: bool = False) -> None:
    """Make a folder and its missing parents, each for its owner alone unless `public`. Others keep their modes."""
    for folder in (*reversed(path.parents), path):
        if not folder.is_dir():
            folder.mkdir(0o777 if public else 0o700, exist_ok=True)


def make_private(folder: Path) -> None:
    """Make a folder if it is missing, and close it to other users."""
    make_folder(folder)
    with suppress(PermissionError):  # a mounted volume may be another user's, and its files are private anyway
        folder.chmod(0o700)


def write_new(path: Path, content: bytes | str, *, secret: bool = False) -> None:
    """Never over another file. A secret is the owner's alone from its first byte."""
    try:
        make_folder(path.parent, public=not secret)
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if secret else 0o644), "wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}.") from None


def write_atomically(path: Path, content: bytes | memoryview | str, *, public: bool = False) -> None:
    """Nearly all that FedAtlas writes comes of someone's data. `public` leaves the modes to the umask."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        make_folder(path.parent, public=public)
        partial.unlink(missing_ok=True)
        with open(partial, "wb", opener=None if public else for_owner) as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        with suppress(OSError):
            partial.unlink()
        raise RunError(f"Cannot write {path}: {error.strerror}.") from error
