"""`fedatlas admit` and `fedatlas ping`, which the containers run, and `fedatlas up`, which stands in for them."""

import argparse
from pathlib import Path

from fedatlas.errors import RunError


def register(subparsers: argparse._SubParsersAction) -> None:
    parser = subparsers.add_parser("admit", help="let exactly the sites whose public keys are in a folder connect")
    parser.add_argument("keys", type=Path, metavar="KEYS_DIR")
    parser.add_argument("--ca", type=Path, required=True, metavar="FILE", help="the consortium's ca.crt")
    parser.add_argument("--control", default="127.0.0.1:8000", metavar="HOST:PORT", help="the SuperLink's control port")
    parser.add_argument("--database", type=Path, metavar="FILE", help="the SuperLink's (default: beside FLWR_HOME)")
    parser.set_defaults(handler=admit)

    parser = subparsers.add_parser("ping", help="exit with 0 if something listens at a port or a local socket")
    parser.add_argument("address", metavar="HOST:PORT|PATH")
    parser.set_defaults(handler=ping)

    parser = subparsers.add_parser("up", help="run a kit's commands without containers, and without their isolation")
    parser.add_argument("kit", type=Path, metavar="KIT_DIR|COMPOSE_FILE")
    parser.set_defaults(handler=up)


def admit(arguments: argparse.Namespace) -> None:
    from fedatlas.deploy import control

    for change in control.admit(arguments.keys, arguments.ca, arguments.control, arguments.database):
        print(change, flush=True)


def ping(arguments: argparse.Namespace) -> None:
    from fedatlas.protocol.sockets import answers

    if not answers(arguments.address):
        raise RunError(f"Nothing answers at {arguments.address}.")


def up(arguments: argparse.Namespace) -> None:
    from fedatlas.deploy.local import run_until_stopped

    run_until_stopped(arguments.kit / "compose.yaml" if arguments.kit.is_dir() else arguments.kit)
