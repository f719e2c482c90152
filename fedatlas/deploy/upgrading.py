"""Bringing a kit of an earlier release up to this one. What its keys, policy, ledger and runs hold is kept."""

import contextlib
from collections.abc import Iterator
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from fedatlas.deploy import backups, kits
from fedatlas.deploy.doctor.host import check_policy
from fedatlas.deploy.doctor.verdicts import CautionError
from fedatlas.deploy.layout import Server, is_coordinator, note, site_folder
from fedatlas.deploy.welcome import WELCOME_FILE, CoordinatorKey, EnrolmentResponse
from fedatlas.errors import ConfigError, FedAtlasError
from fedatlas.privacy.policy import POLICY_FILE, POLICY_FOLDER
from fedatlas.settings.site import site_name
from fedatlas.storage.audit import code_hash
from fedatlas.storage.files import write_atomically


def upgrade(kit: Path) -> Iterator[str]:
    """Bring a kit up to this release, and yield a sentence for each change."""
    if is_coordinator(kit):
        files = kits.coordinator_files(Server.of(kit))
    elif site_folder(kit) == kit:
        raise ConfigError(f"{kit} is a site's folder, which needs no upgrade. Name the kit that holds it.")
    else:
        files = kits.site_files(site_name(kit / "site"), Server.of(kit))
        yield from _move_policy(kit / "site")
    kept = kit / "before-upgrade" / f"{datetime.now(UTC):%Y%m%d-%H%M%S}"
    for name, text in files.items():
        earlier = (kit / name).read_bytes() if (kit / name).exists() else None
        if earlier != text.encode():
            if earlier:
                write_atomically(kept / name, earlier)
            write_atomically(kit / name, text, public=True)
            note_of_edits = f" The earlier one, with any edit of yours, is in {kept}." if earlier else ""
            yield f"Wrote {kit / name}.{note_of_edits}"
    kits.keep_out_of_git(kit)
    backups.remove_unfinished_restores(kit)
    for name in kits.OWNER_ONLY:
        yield from _close_to_others(kit / name)
    note(kit, "upgraded", release=version("fedatlas"), code=code_hash())
    if is_coordinator(kit):
        yield f"Send {kit / WELCOME_FILE} to each site. Its fingerprint: {EnrolmentResponse.hand_out(kit).fingerprint}"
        return
    if not CoordinatorKey.pinned(kit / "site"):
        yield f"Give the coordinator's {WELCOME_FILE} to `fedatlas site accept`, which pins its signing key."
    try:
        yield f"The budget: {check_policy(kit / 'site')}"
    except (FedAtlasError, CautionError) as problem:
        yield str(problem)


def _move_policy(site: Path) -> Iterator[str]:
    """Move the policy into the folder that the containers mount read-only."""
    earlier, file = site / POLICY_FILE, site / POLICY_FOLDER / POLICY_FILE
    try:
        file.parent.mkdir(exist_ok=True)
        if file.exists() or not earlier.exists():
            return
        earlier.replace(file)
    except OSError as error:
        with contextlib.suppress(OSError):
            file.parent.rmdir()
        raise ConfigError(
            f"Cannot move {earlier} to {file}: {error.strerror}. Upgrade outside the kit's containers."
        ) from None
    yield (
        f"Moved the policy to {file}, with its terms unchanged. Earlier kits allowed `account`, trusted all sites but "
        "one, and declared a size of 1000: have the privacy officer review `units`, `colluders` and `declared_size`."
    )


def _close_to_others(folder: Path) -> Iterator[str]:
    """Take other users' permissions off a folder's content, except the site's data files and links."""
    if not folder.is_dir() or folder.is_symlink():
        return
    try:
        for path in [folder, *(() if folder.name == "data" else folder.rglob("*"))]:
            if not path.is_symlink() and (mode := path.stat().st_mode) & 0o077:
                path.chmod(mode & 0o700)
    except OSError as error:
        yield f"Cannot keep others out of {error.filename}: {error.strerror}. Have its owner run: chmod -R go= {folder}"
