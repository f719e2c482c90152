"""`fedatlas provision`"""

import argparse
import shlex
from pathlib import Path

from fedatlas.errors import ConfigError

_EXAMPLES = """examples:
  fedatlas provision --server fed.example.org:9092 --out kits     the coordinator alone; the sites send requests
  fedatlas provision --server fed.example.org:9092 --sites north south east=east.pub --out kits
  fedatlas provision --sites west --out kits                      adds a site
  fedatlas provision --demo --out docker/demo"""


def register(subparsers: argparse._SubParsersAction) -> None:
    summary = "write a coordinator kit and one kit for each site"
    parser = subparsers.add_parser(
        "provision", help=summary, description=summary, epilog=_EXAMPLES, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("--server", metavar="HOST[:PORT]", help="where the sites reach the coordinator (default port: 9092)")
    add("--sites", nargs="+", action="extend", metavar="NAME[=KEY.pub]", help="with a key, if the site made its own")
    add("--schema", type=Path, metavar="AGREED.yaml", help="copied into each site's kit")
    add("--ca", type=Path, metavar="FILE", help="the root of your own PKI, which is to sign the server's certificate")
    add("--passphrase-file", type=Path, metavar="FILE", help="its first line protects the authority's key")
    add("--coordinator", type=Path, metavar="KIT", help="the coordinator's kit, if it is no longer in DIR")
    add("--demo", action="store_true", help="three kits that hold generated banks and are ready to start")
    add("--out", type=Path, required=True, metavar="DIR")
    parser.set_defaults(handler=handle)


def handle(arguments: argparse.Namespace) -> None:
    from fedatlas.deploy import keys, tls
    from fedatlas.deploy.kits import parse_sites, provision
    from fedatlas.deploy.layout import CERTIFICATE_FILE, Server, is_coordinator

    out, given = arguments.out, {"coordinator": arguments.coordinator, "own_ca": arguments.ca}
    if arguments.ca and arguments.passphrase_file:
        raise ConfigError("With --ca, the authority's key stays in your PKI: leave --passphrase-file out.")
    if arguments.demo:
        from fedatlas.deploy.demo import provision_demo

        if arguments.server or arguments.sites or arguments.schema or arguments.passphrase_file or any(given.values()):
            raise ConfigError("--demo has its own server, sites and schema: give only --out.")
        written = provision_demo(out)
    elif arguments.server or arguments.sites:
        server = Server.parse(arguments.server) if arguments.server else None
        sites = parse_sites(arguments.sites) if arguments.sites else {}
        passphrase = keys.read_passphrase(arguments.passphrase_file)
        written = provision(out, server, sites, arguments.schema, passphrase=passphrase, **given)
    else:
        raise ConfigError("Give --server, --sites or both, or --demo.")
    coordinator = arguments.coordinator or out / "coordinator"
    for kit in written:
        print(f"Wrote {kit}")
        if not is_coordinator(coordinator):
            entry = shlex.quote(f"{kit.name}={kit.name}.pub")
            print(f"  Take {out / 'authority/sites' / kit.name}.pub to the coordinator. There: ", end="")
            print(f"fedatlas consortium add KIT {entry}")
    print("Each kit's README.md says what to do." if written else "Every kit is there already.")
    if written and (out / "authority" / keys.CA_KEY_FILE).exists():
        print(f"Keep {out / 'authority'} offline: it signs certificates.")
    if is_coordinator(coordinator) and not (coordinator / CERTIFICATE_FILE).exists():
        print(f"Have {coordinator / tls.REQUEST_FILE} signed. Then: ", end="")
        print(f"fedatlas consortium renew {coordinator} --certificate FILE")
