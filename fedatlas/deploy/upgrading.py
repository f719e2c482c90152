"""Bringing a kit of an earlier release up to this one. Keys, policy, ledger and runs stay as they are."""

from collections.abc import Iterator
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from fedatlas.deploy import backups, kits
from fedatlas.deploy.layout import Server, is_coordinator, note, site_folder
from fedatlas.deploy.welcome import WELCOME_FILE, CoordinatorKey, Welcome
from fedatlas.errors import ConfigError
from fedatlas.settings.site import site_name
from fedatlas.storage.audit import code_hash
from fedatlas.storage.files import write_atomically


def upgrade(kit: Path) -> Iterator[str]:
    """Says what it changes."""
    if is_coordinator(kit):
        files = kits.coordinator_files(Server.of(kit))
    elif site_folder(kit) == kit:
        raise ConfigError(f"{kit} is a site's folder, which needs no upgrade. Name the kit that holds it.")
    else:
        files = kits.site_files(site_name(kit / "site"), Server.of(kit))
    kept = kit / "before-upgrade" / f"{datetime.now(UTC):%Y%m%d-%H%M%S}"
    for name, text in files.items():
        earlier = (kit / name).read_bytes() if (kit / name).exists() else None
        if earlier != text.encode():
            if earlier:
                write_atomically(kept / name, earlier)
            write_atomically(kit / name, text, public=True)
            yield f"Wrote {kit / name}." + f" The earlier one, with any edit of yours, is in {kept}." * bool(earlier)
    kits.keep_out_of_git(kit)
    backups.remove_unfinished_restores(kit)
    for name in kits.OWNER_ONLY:
        yield from _close_to_others(kit / name)
    note(kit, "upgraded", release=version("fedatlas"), code=code_hash())
    if is_coordinator(kit):
        yield f"Send {kit / WELCOME_FILE} to each site. Its fingerprint: {Welcome.hand_out(kit).fingerprint}"
    elif not CoordinatorKey.pinned(kit / "site"):
        yield f"Give the coordinator's {WELCOME_FILE} to `fedatlas site accept`, which pins its signing key."


def _close_to_others(folder: Path) -> Iterator[str]:
    """The site's data files are not ours to change, and neither is what a link leads to."""
    if not folder.is_dir() or folder.is_symlink():
        return
    try:
        for path in [folder, *(() if folder.name == "data" else folder.rglob("*"))]:
            if not path.is_symlink() and (mode := path.stat().st_mode) & 0o077:
                path.chmod(mode & 0o700)
    except OSError as error:
        yield f"Cannot keep others out of {error.filename}: {error.strerror}. Have its owner run: chmod -R go= {folder}"
