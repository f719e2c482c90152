"""`fedatlas site`: serve a real site, make its keys, and pin the other sites'."""

import argparse
from pathlib import Path


def register(subparsers: argparse._SubParsersAction) -> None:
    parser = subparsers.add_parser("site", help="run a real site, or make and pin keys")
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    serving = actions.add_parser("serve", help="hold the site's data, and answer its relay on a local socket")
    serving.add_argument("folder", type=Path, metavar="SITE_DIR")
    serving.add_argument("--socket", type=Path, metavar="PATH", help="default: SITE_DIR/site.sock")
    serving.add_argument("--publish", action="store_true", help="keep the site's state beside the socket, for metrics")
    serving.set_defaults(handler=serve)
    keys = actions.add_parser("keygen", help="make a node key; only its public half leaves the site")
    keys.add_argument("--out", type=Path, required=True, metavar="DIR", help="gets node.key and node.pub")
    keys.set_defaults(handler=keygen)
    asking = actions.add_parser("request", help="make the site's key, and a request for the coordinator to approve")
    asking.add_argument("kit", type=Path, metavar="KIT", help="a new folder, or the kit whose key was lost")
    asking.add_argument("--name", help="by which the consortium is to know the site")
    asking.set_defaults(handler=request)
    accepting = actions.add_parser("accept", help="complete the kit from the coordinator's answer, or follow its move")
    accepting.add_argument("kit", type=Path, metavar="KIT")
    accepting.add_argument("welcome", type=Path, metavar="WELCOME.yaml")
    accepting.add_argument("--fingerprint", required=True, help="as the coordinator's operator reads it out to you")
    accepting.set_defaults(handler=accept)
    settling = actions.add_parser("reconcile", help="after a restore, bring the ledger up to the coordinator's record")
    settling.add_argument("folder", type=Path, metavar="KIT|SITE_DIR")
    settling.add_argument("record", type=Path, metavar="RECORD.json", help="from `fedatlas consortium record`")
    settling.add_argument("--fingerprint", help="of the coordinator's signing key, if that is not pinned here")
    settling.add_argument("--lost-runs", type=int, metavar="N", help="runs that the record lacks, to be charged whole")
    settling.set_defaults(handler=reconcile)
    own = actions.add_parser("identity", help="make the site's signing key, for its records and its masks")
    own.add_argument("folder", type=Path, metavar="SITE_DIR")
    own.set_defaults(handler=identity)
    roster = actions.add_parser("pin", help="pin the other sites' signing keys, and print the roster's fingerprint")
    roster.add_argument("folder", type=Path, metavar="SITE_DIR")
    roster.add_argument("files", nargs="+", type=Path, metavar="FILE", help="every other site's identity.pub")
    roster.add_argument(
        "--bank",
        action="append",
        type=_site_and_code,
        default=[],
        metavar="SITE=CODE",
        help="for across.edges: that site holds the accounts of this bank; may be repeated",
    )
    roster.set_defaults(handler=pin)


def _site_and_code(text: str) -> tuple[str, str]:
    site, _, code = (part.strip() for part in text.partition("="))
    if not (site and code):
        raise argparse.ArgumentTypeError(f"needs a site and its bank's code, as in south=002. Got {text!r}.")
    return site, code


def serve(arguments: argparse.Namespace) -> None:
    from fedatlas.client_app import resident

    resident.run(arguments.folder, arguments.socket, publish=arguments.publish)


def keygen(arguments: argparse.Namespace) -> None:
    from fedatlas.deploy.keys import NODE_KEY_FILE, NODE_PUBLIC_FILE, make_node_key

    make_node_key(arguments.out)
    print(f"Send {arguments.out / NODE_PUBLIC_FILE} to the coordinator. {arguments.out / NODE_KEY_FILE} stays here.")


def request(arguments: argparse.Namespace) -> None:
    from fedatlas.deploy import joining
    from fedatlas.deploy.welcome import REQUEST_FILE

    fingerprint = joining.request(arguments.kit, arguments.name)
    print(f"Send {arguments.kit / REQUEST_FILE} to the coordinator, and read out its fingerprint: {fingerprint}")


def accept(arguments: argparse.Namespace) -> None:
    from fedatlas.deploy import joining

    server = joining.accept(arguments.kit, arguments.welcome, arguments.fingerprint)
    print(f"The kit connects to {server}. {arguments.kit / 'README.md'} says what to do next.")
    print("If the site is running, restart it: docker compose up -d --force-recreate")


def reconcile(arguments: argparse.Namespace) -> None:
    from fedatlas.deploy import reconciling

    said = reconciling.reconcile(arguments.folder, arguments.record, arguments.fingerprint, arguments.lost_runs)
    print(*said, sep="\n")


def identity(arguments: argparse.Namespace) -> None:
    from fedatlas.privacy.identity import KEY_FILE, make_identity
    from fedatlas.settings.site import site_name

    public = make_identity(arguments.folder, site_name(arguments.folder))
    print(f"Send {public} to every other site. {arguments.folder / KEY_FILE} stays here.")


def pin(arguments: argparse.Namespace) -> None:
    from fedatlas.privacy.identity import pin_roster
    from fedatlas.settings.site import site_name

    roster = pin_roster(arguments.folder, site_name(arguments.folder), arguments.files, arguments.bank)
    print(f"Pinned {len(roster.sites)} sites: {', '.join(roster.sites)}.\nFingerprint: {roster.fingerprint}")
    print("Compare it with each other site's owner, by a channel that the coordinator does not control.")
    for site, codes in roster.banks.items():
        print(f"Under across.edges, {site} is told of the transactions with accounts at {', '.join(codes)}.")
