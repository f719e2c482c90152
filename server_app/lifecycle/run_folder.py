"""The folder that a run writes. An existing run is never written into."""

import re
import secrets
import shlex
import shutil
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from fedatlas.errors import OUT_OF_MEMORY, ConfigError, DataError, DivergedError, RunError
from fedatlas.protocol.messages import Arrays
from fedatlas.server_app.lifecycle.checkpoints import Checkpoints
from fedatlas.settings.run import Settings
from fedatlas.storage.files import for_owner, make_private, write_atomically
from fedatlas.storage.migrations import name_site_states_as_data
from fedatlas.storage.results import (
    CHECKPOINTS_FOLDER,
    CONFIG_FILE,
    METRICS_FILE,
    RoundRecord,
    config_text,
    read_rounds,
)
from fedatlas.storage.status import Status

#: Held by the server for as long as it runs.
LOCK_FILE = ".lock"
LOCK_SECONDS = 2
#: A run that diverges this early had rates that overflow.
FIRST_ROUNDS = 2
_FILE_NAME = re.compile(r"\w[\w.-]*")


def fresh_name(label: str) -> str:
    return f"runs/{datetime.now():%Y%m%d-%H%M%S}-{re.sub(r'[^A-Za-z0-9_-]+', '_', label)}-{secrets.token_hex(2)}"


def with_output(settings: Settings) -> Settings:
    """These settings with absolute paths and a run folder that is free."""
    strategy = "auto" if "strategy" in settings.adapt and not settings.bars_probe else settings.strategy.name
    output = settings.output or fresh_name(f"{strategy}-{settings.dataset.name}")
    settings = settings.replaced(output=output).anchored(Path.cwd())
    if not settings.resume:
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


def is_running(folder: Path) -> bool:
    try:
        with FileLock(folder / LOCK_FILE, timeout=0):
            return False
    except Timeout:
        return True
    except OSError:
        return False


class RunFolder:
    """It is made by `open`, and locked from then on. With `reopen`, it is that of a run to go on with."""

    def __init__(self, path: Path, job: str, *, reopen: bool) -> None:
        self.path, self._job, self._reopen = path, job, reopen
        self.checkpoints, self._is_new = Checkpoints(path), not path.exists()
        self._lock = FileLock(path / LOCK_FILE, timeout=LOCK_SECONDS)

    def __enter__(self) -> Self:
        if self._reopen:
            self._acquire()
            name_site_states_as_data(self.path / CHECKPOINTS_FOLDER)
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    @property
    def is_open(self) -> bool:
        return self._lock.is_locked

    @property
    def resume_advice(self) -> str:
        command = f"fedatlas resume {shlex.quote(str(self.path))}"
        return f"\nWhen that is mended, go on with: {command}" if self.is_open and self.checkpoints.exist else ""

    def open(self, settings: Settings) -> None:
        """Again, once a probe has changed the settings."""
        if not self.is_open:
            refuse_taken(self.path)
            self._acquire()
            if (self.path / CONFIG_FILE).exists():  # of two runs at once, one loses here or at the lock
                refuse_taken(self.path)
        write_atomically(self.path / CONFIG_FILE, config_text(settings, self._job))

    def was_refused(self, error: Exception) -> bool:
        """Whether only other settings or data can help, and the folder holds nothing that must last."""
        if not self.is_open or any(file.is_file() for file in (self.path / "sites").rglob("*")):  # such as a ledger
            return False
        rounds = len(read_rounds(self.path)) if (self.path / METRICS_FILE).exists() else 0
        if str(DivergedError()) in str(error):
            return rounds <= FIRST_ROUNDS
        return not rounds and (isinstance(error, ConfigError | DataError) or OUT_OF_MEMORY in str(error))

    def discard(self) -> None:
        """The folder was empty or missing before this run."""
        self._lock.release()
        for name in (CHECKPOINTS_FOLDER, "sites"):
            shutil.rmtree(self.path / name, ignore_errors=True)
        with suppress(OSError):
            for name in (CONFIG_FILE, METRICS_FILE, Status.file_name, LOCK_FILE):
                (self.path / name).unlink(missing_ok=True)
            if self._is_new:
                self.path.rmdir()

    def _acquire(self) -> None:
        try:
            if not self._reopen:
                make_private(self.path)
            self._lock.acquire()
        except Timeout:
            raise ConfigError(f"The run in {self.path} is still going.") from None
        except OSError as error:
            raise ConfigError(f"Cannot run in {self.path}: {error.strerror}.") from None

    def cut_rounds_after(self, last: int) -> None:
        """A resumed run records the later ones again."""
        if (self.path / METRICS_FILE).exists():
            kept = [record.model_dump_json() + "\n" for record in read_rounds(self.path) if record.round <= last]
            write_atomically(self.path / METRICS_FILE, "".join(kept))

    def add_round(self, record: RoundRecord) -> None:
        try:
            with open(self.path / METRICS_FILE, "a", encoding="utf-8", opener=for_owner) as file:
                file.write(record.model_dump_json() + "\n")
        except OSError as error:
            raise RunError(f"Cannot write {self.path / METRICS_FILE}: {error.strerror}.") from error

    def save_site_files(self, site: str, files: Arrays) -> None:
        for name, content in files.items():
            if not _FILE_NAME.fullmatch(name):
                raise RunError(f"{site} sent a file with the unusable name {name!r}.")
            write_atomically(self.path / "sites" / site / name, content.data)
