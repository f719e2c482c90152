"""`fedatlas backup`, `fedatlas restore` and `fedatlas upgrade`"""

import argparse
from pathlib import Path

_PASSPHRASE = "its first line is the backup's passphrase (default: ask)"


def register(subparsers: argparse._SubParsersAction) -> None:
    parser = subparsers.add_parser("backup", help="copy a kit's keys, records and models into one encrypted file")
    parser.add_argument(
        "kit", type=Path, metavar="KIT|SITE_DIR", help="the coordinator's or a site's; it may be running"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="FILE")
    parser.add_argument("--passphrase-file", type=Path, metavar="FILE", help=_PASSPHRASE)
    parser.set_defaults(handler=backup)

    parser = subparsers.add_parser("restore", help="make a kit again from its backup")
    parser.add_argument("file", type=Path, metavar="FILE")
    parser.add_argument("--out", type=Path, required=True, metavar="KIT", help="nothing in it is replaced")
    parser.add_argument("--passphrase-file", type=Path, metavar="FILE", help=_PASSPHRASE)
    parser.set_defaults(handler=restore)

    parser = subparsers.add_parser("upgrade", help="bring a kit of an earlier release up to this one")
    parser.add_argument("kit", type=Path, metavar="KIT")
    parser.set_defaults(handler=upgrade)


def backup(arguments: argparse.Namespace) -> None:
    from fedatlas.deploy.backups import back_up

    count = back_up(arguments.kit, arguments.out, arguments.passphrase_file)
    print(f"Wrote {arguments.out}, with {count} files. Only its passphrase opens it: keep that off this host.")


def restore(arguments: argparse.Namespace) -> None:
    from fedatlas.deploy import backups

    print(*backups.restore(arguments.file, arguments.out, arguments.passphrase_file), sep="\n")


def upgrade(arguments: argparse.Namespace) -> None:
    from fedatlas.deploy import upgrading

    for change in upgrading.upgrade(arguments.kit):
        print(change)
    print(f"{arguments.kit} is up to date. Start it with: docker compose up -d")
