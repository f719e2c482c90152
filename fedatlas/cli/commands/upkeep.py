"""`fedatlas backup`, `fedatlas restore` and `fedatlas upgrade`"""

from pathlib import Path
from typing import Annotated

from fedatlas.cli.commands import OutFile
from fedatlas.cli.flags import command

Passphrase = Annotated[Path | None, "FILE", "its first line is the backup's passphrase (default: ask)"]


@command("backup")
def backup(
    kit: Annotated[Path, "KIT|SITE_DIR", "the coordinator's or a site's; it may be running"],
    *,
    out: OutFile,
    passphrase_file: Passphrase = None,
) -> None:
    """Copy a kit's keys, records and models into one encrypted file."""
    from fedatlas.deploy.backups import back_up

    count = back_up(kit, out, passphrase_file)
    print(f"Wrote {out}, with {count} files. Only its passphrase opens it: keep that off this host.")


@command("restore")
def restore(
    file: Annotated[Path, "FILE", ""],
    *,
    out: Annotated[Path, "KIT", "nothing in it is replaced"],
    passphrase_file: Passphrase = None,
) -> None:
    """Make a kit again from its backup."""
    from fedatlas.deploy import backups

    print(*backups.restore(file, out, passphrase_file), sep="\n")


@command("upgrade")
def upgrade(kit: Annotated[Path, "KIT", ""]) -> None:
    """Bring a kit of an earlier release up to this one."""
    from fedatlas.deploy import upgrading

    for change in upgrading.upgrade(kit):
        print(change)
    print(f"{kit} is up to date. Start it with: docker compose up -d")
