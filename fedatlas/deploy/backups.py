"""A kit's backup, as one encrypted zip file, and its restore. It has no job's secrets, so a restore ends open jobs."""

import contextlib
import io
import os
import shutil
import time
import zipfile
import zlib
from collections.abc import Iterator
from datetime import UTC, datetime
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from typing import Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel

from fedatlas.deploy import encryption, kits, members
from fedatlas.deploy.keys import node_fingerprint
from fedatlas.deploy.layout import is_coordinator, note, site_folder
from fedatlas.errors import ConfigError, DataError, RunError
from fedatlas.privacy.ledger import LEDGER_FILE, Ledger
from fedatlas.privacy.receipts import cipher_of
from fedatlas.privacy.recovery import HOW_TO_RECONCILE, Recovery
from fedatlas.settings.site import LATEST_LINK, RUNS_FOLDER
from fedatlas.storage.files import for_owner, write_atomically
from fedatlas.storage.journal import JOURNAL_FILE
from fedatlas.storage.records import CoordinatorRecords
from fedatlas.storage.results import CONFIG_FILE, ENDED_FILE, RESULTS_FILE
from fedatlas.storage.versioned import refuse_newer

FORMAT_VERSION = 1
MANIFEST_FILE = "backup.json"
#: At the top of a kit. The SuperLink's state holds messages on their way, and `admit` makes the rest of it again.
_LEFT_OUT_FOLDERS = ("data", "backups", "state")
#: A job's secrets and stored replies at a site, an open run's checkpoints, and what lasts only as long as a process.
_LEFT_OUT_FILES = (
    "state*.safetensors",
    "probe.safetensors",
    "server*.safetensors",
    "*.lock",
    "*.partial",
    "*.db-journal",
)
#: Begins the name of the folder in which a restore unpacks.
_SCRATCH_PREFIX = ".restoring-"


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    of: Literal["coordinator", "site"]
    #: When the backup began, in seconds since 1970.
    time: float
    #: At a site: the job that `runs/latest` leads to.
    latest: str | None = None

    @property
    def date(self) -> str:
        return f"{datetime.fromtimestamp(self.time, UTC):%Y-%m-%d %H:%M} UTC"


def back_up(kit: Path, out: Path, passphrase_file: Path | None = None) -> int:
    """Back up a kit, which may be running, and return the number of files. Only encrypted bytes reach the disk."""
    if out.exists():
        raise ConfigError(f"{out} already exists. A backup never replaces another.")
    if kit.resolve() == Path("/"):
        raise ConfigError("A container sees only parts of its kit. Back up the kit's own folder, as its guide says.")
    manifest = Manifest(of="coordinator" if is_coordinator(kit) else "site", time=time.time())
    if manifest.of == "site":
        site = site_folder(kit)
        Ledger(site / LEDGER_FILE).read()
        cipher_of(site)  # the backup must hold the key of the receipts that come after it
        if (link := site / RUNS_FOLDER / LATEST_LINK).is_symlink():
            manifest.latest = link.resolve().name
    passphrase = encryption.new_passphrase(passphrase_file)
    note(kit, "backed up", file=out.name)
    packed, records = io.BytesIO(), CoordinatorRecords.of_kit(kit)
    try:
        files = list(_files(kit, kit))
        files += _files(records.folder, kit) if manifest.of == "coordinator" else []
        with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
            archive.writestr(MANIFEST_FILE, manifest.model_dump_json(indent=2))
            # The journal goes last, so that it knows of every audit record before it.
            for path in sorted(files, key=lambda path: path.name == JOURNAL_FILE):
                if path == records.receipts.path:
                    archive.writestr(path.relative_to(kit).as_posix(), records.receipts.snapshot())
                else:
                    archive.write(path, path.relative_to(kit))
        out.parent.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise RunError(f"No backup was made. {error.filename or out}: {error.strerror}.") from None
    write_atomically(out, encryption.encrypt(packed.getvalue(), passphrase))
    return len(files)


def restore(backup: Path, kit: Path, passphrase_file: Path | None = None) -> Iterator[str]:
    """Restore a kit, and yield what is left to do. Nothing is replaced, and a damaged backup leaves nothing."""
    try:
        with zipfile.ZipFile(io.BytesIO(encryption.decrypted(backup, passphrase_file))) as archive:
            manifest = _manifest(archive, backup)
            entries = [entry for entry in archive.infolist() if entry.filename != MANIFEST_FILE]
            tops = sorted({PurePosixPath(entry.filename).parts[0] for entry in entries})
            if taken := [name for name in tops if os.path.lexists(kit / name)]:
                raise ConfigError(
                    f"{kit} already holds {', '.join(taken)}, which may be newer than the backup. Restore into another "
                    "folder, or move these away."
                )
            kit.mkdir(parents=True, exist_ok=True)
            with _scratch_folder(kit) as scratch:
                # Keys go last, so that a restore that is killed while it unpacks has written none.
                for entry in sorted(entries, key=lambda entry: entry.filename.endswith(".key")):
                    _extract(archive, entry, scratch)
                advice = (_settle_site if manifest.of == "site" else _settle_coordinator)(scratch, manifest)
                note(scratch, "restored", file=backup.name, made=manifest.date)
                # The ledger never stands in the folder without the hold on it.
                for path in sorted(scratch.iterdir(), key=lambda path: path.name != Recovery.file_name):
                    if not os.path.lexists(kit / path.name) or path.name == Recovery.file_name:
                        path.replace(kit / path.name)
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, NotImplementedError):
        raise DataError(f"{backup} is damaged, or is not a file that `fedatlas backup` wrote.") from None
    except OSError as error:
        raise DataError(f"Nothing was restored. {error.filename or kit}: {error.strerror}.") from None
    yield f"Restored the {manifest.of} in {kit}, as of {manifest.date}."
    yield from advice


def remove_unfinished_restores(kit: Path) -> None:
    """Deletes what a restore that was killed had unpacked."""
    for folder in kit.glob(f"{_SCRATCH_PREFIX}*"):
        shutil.rmtree(folder)


@contextlib.contextmanager
def _scratch_folder(kit: Path) -> Iterator[Path]:
    """The lock tells a restore that is running from one that was killed."""
    scratch, lock_file = kit / f"{_SCRATCH_PREFIX}{os.getpid()}", kit / ".restore.lock"
    try:
        lock = FileLock(lock_file, timeout=0).acquire()
    except Timeout:
        raise ConfigError(f"Another restore into {kit} is running.") from None
    with lock:
        try:
            remove_unfinished_restores(kit)
            scratch.mkdir(0o700)
            yield scratch
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
            lock_file.unlink()


def _files(folder: Path, kit: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.is_dir():
            is_latest = path.is_symlink() and path.name == LATEST_LINK
            is_left_out = folder == kit and (path.name in _LEFT_OUT_FOLDERS or path.name.startswith(_SCRATCH_PREFIX))
            if not is_latest and not is_left_out:
                yield from _files(path, kit)
        elif path.is_file() and not any(fnmatch(path.name, pattern) for pattern in _LEFT_OUT_FILES):
            yield path


def _manifest(archive: zipfile.ZipFile, backup: Path) -> Manifest:
    manifest = Manifest.model_validate_json(archive.read(MANIFEST_FILE))
    refuse_newer(backup, manifest.format_version, FORMAT_VERSION)
    paths = [PurePosixPath(name) for name in archive.namelist()]
    if any(path.is_absolute() or ".." in path.parts or not path.parts for path in paths):
        raise DataError(f"{backup} names a file outside the kit, so `fedatlas backup` did not write it.")
    return manifest


def _extract(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, kit: Path) -> None:
    path = kit / entry.filename
    (path if entry.is_dir() else path.parent).mkdir(parents=True, exist_ok=True)
    if not entry.is_dir():
        with archive.open(entry) as source, open(path, "xb", opener=for_owner) as target:
            shutil.copyfileobj(source, target)
        path.chmod(0o600 | entry.external_attr >> 16 & 0o044)
        os.utime(path, (written := time.mktime((*entry.date_time, 0, 0, -1)), written))  # `status` goes by it


def _settle_site(kit: Path, manifest: Manifest) -> list[str]:
    site = site_folder(kit)
    recovery = Recovery.of(site)
    # A backup of a site that was never reconciled is as old as the one that the site came from.
    recovery.backed_up_at, recovery.restored_at = recovery.backed_up_at or manifest.time, time.time()
    recovery.write(site)
    if manifest.latest and (site / RUNS_FOLDER / Path(manifest.latest).name).is_dir():
        (site / RUNS_FOLDER / LATEST_LINK).symlink_to(Path(manifest.latest).name)
    if site != kit:
        kits.make_folders(kit, "site", "data", "link")
    return ["Put the data back where it was.", f"Nothing trains until the ledger is reconciled. {HOW_TO_RECONCILE}"]


def _settle_coordinator(kit: Path, manifest: Manifest) -> list[str]:
    kits.make_folders(kit, "keys", RUNS_FOLDER, "state", "tls")
    CoordinatorRecords.of_kit(kit).receipts.begin()
    runs = [file.parent for file in (kit / RUNS_FOLDER).rglob(CONFIG_FILE)]
    ended = [run for run in runs if not (run / RESULTS_FILE).exists()]
    for run in ended:
        write_atomically(run / ENDED_FILE, f"Ended by restoring the backup of {manifest.date}.\n")
    # A site or a key that was shut out after the backup must not come back unasked.
    active = {one.name: one.key for one in members.members(kit).values() if one.state == members.ACTIVE}
    for name in active:
        members.move(kit, name, members.SUSPENDED)
    return [
        *(f"{run.relative_to(kit)} was open, and has ended." for run in ended),
        *(f"{name} is suspended, with the key {node_fingerprint(key)}." for name, key in active.items()),
        "Let back each site that is still a member and still has that key: fedatlas consortium readmit KIT NAME...",
    ]
