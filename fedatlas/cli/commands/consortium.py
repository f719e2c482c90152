"""`fedatlas consortium` and `fedatlas authority`: the coordinator's commands for sites, and for its certificate."""

import argparse
from collections.abc import Callable
from pathlib import Path

from fedatlas.errors import ConfigError

_STATES = {
    "suspend": ("suspended", "shut a site out until it is readmitted"),
    "readmit": ("active", "let a suspended site back in, with the key that it had"),
    "remove": ("removed", "shut a site out for good"),
}
_REPLACE = "the site lost its key: the old one is never admitted again"


def register(subparsers: argparse._SubParsersAction) -> None:
    parser = subparsers.add_parser("consortium", help="at the coordinator: admit and shut out sites, renew, and move")
    actions = parser.add_subparsers(metavar="ACTION", required=True)

    def action(name: str, handler: Callable[[argparse.Namespace], None], summary: str) -> argparse.ArgumentParser:
        made = actions.add_parser(name, help=summary, description=summary)
        made.add_argument("kit", type=Path, metavar="KIT", help="the coordinator's kit")
        made.set_defaults(handler=handler)
        return made

    action("list", list_sites, "the sites with their keys' fingerprints, and the coordinator's own")
    add = action("approve", approve, "admit the site that sent this request").add_argument
    add("request", type=Path, metavar="REQUEST.yaml")
    add("--fingerprint", required=True, help="as the site's operator reads it out to you")
    add("--replace", action="store_true", help=_REPLACE)
    add = action("add", add_sites, "admit sites by their public keys, as of kits that `provision` wrote").add_argument
    add("sites", nargs="+", metavar="NAME=KEY.pub")
    add("--replace", action="store_true", help=_REPLACE)
    for name, (state, summary) in _STATES.items():
        moving = action(name, move, summary)
        moving.add_argument("sites", nargs="+", metavar="NAME")
        moving.set_defaults(state=state)
    add = action("record", record, "sign the record with which a restored site reconciles its ledger").add_argument
    add("site", metavar="NAME")
    add("--out", type=Path, required=True, metavar="FILE")
    add = action("csr", csr, "write a certificate request, for an offline authority or your own PKI").add_argument
    add("--server", metavar="HOST[:PORT]", help="a new address")
    renewing = action("renew", renew, "put a new certificate in place")
    source = renewing.add_mutually_exclusive_group(required=True)
    source.add_argument("--authority", type=Path, metavar="DIR", help="sign it here, with the ca.key in this folder")
    source.add_argument("--certificate", type=Path, metavar="FILE", help="the answer to `csr`, with its chain")
    renewing.add_argument("--server", metavar="HOST[:PORT]", help="move the coordinator to this address")
    renewing.add_argument("--ca", type=Path, metavar="FILE", help="the roots to trust from now on")
    renewing.add_argument("--passphrase-file", type=Path, metavar="FILE", help="of ca.key (default: ask)")

    parser = subparsers.add_parser("authority", help="where the CA's key is: sign a request, or set a passphrase")
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    signing = actions.add_parser("sign", help="sign the coordinator's certificate request")
    protecting = actions.add_parser("protect", help="give ca.key a passphrase, or another one")
    for made, handler in ((signing, sign), (protecting, protect)):
        made.add_argument("folder", type=Path, metavar="AUTHORITY_DIR")
        made.add_argument("--passphrase-file", type=Path, metavar="FILE", help="of ca.key as it is (default: ask)")
        made.set_defaults(handler=handler)
    signing.add_argument("request", type=Path, metavar="server.csr")
    signing.add_argument("--out", type=Path, required=True, metavar="FILE")
    protecting.add_argument("--new-passphrase-file", type=Path, required=True, metavar="FILE")


def list_sites(arguments: argparse.Namespace) -> None:
    from fedatlas.deploy import keys, members
    from fedatlas.deploy.welcome import WELCOME_FILE, EnrolmentResponse
    from fedatlas.storage.signing import fingerprint

    for member in members.members(arguments.kit).values():
        print(f"{keys.node_fingerprint(member.key)}  {member.state:9}  {member.name}")
    welcome = EnrolmentResponse.hand_out(arguments.kit)
    print(f"{fingerprint(str(welcome.coordinator_key))}  the coordinator's signing key")
    print(f"{welcome.fingerprint}  {arguments.kit / WELCOME_FILE}, for {welcome.server}")


def approve(arguments: argparse.Namespace) -> None:
    from fedatlas.deploy import keys, members
    from fedatlas.deploy.welcome import SiteRequest, compare

    request = SiteRequest.read(arguments.request)
    key = keys.public_key_in(request.node_key, arguments.request)
    compare(arguments.fingerprint, keys.node_fingerprint(key), arguments.request)
    print(members.add(arguments.kit, request.name, key, replace=arguments.replace))
    _hand_out(arguments.kit, "the site")
    _apply(arguments.kit)


def add_sites(arguments: argparse.Namespace) -> None:
    from fedatlas.deploy import kits, members

    sites = {name: key for name, key in kits.parse_sites(arguments.sites).items() if key}
    if len(sites) < len(kits.parse_sites(arguments.sites)):
        raise ConfigError("Give each site as NAME=FILE, where the file is its link/node.pub.")
    for name, key in sites.items():
        print(members.add(arguments.kit, name, key, replace=arguments.replace))
    _apply(arguments.kit)


def move(arguments: argparse.Namespace) -> None:
    from fedatlas.deploy import members

    for name in arguments.sites:
        print(members.move(arguments.kit, name, arguments.state))
        _apply(arguments.kit)  # at once, so that a mistake in the next name leaves nobody connected who is shut out
    if arguments.state == members.REMOVED:
        print("Have the other sites pin their rosters again, without it.")


def record(arguments: argparse.Namespace) -> None:
    from fedatlas.deploy.reconciling import write_record

    signer = write_record(arguments.kit, arguments.site, arguments.out)
    print(f"Send {arguments.out} to {arguments.site}. The fingerprint of the key that signed it: {signer}")


def csr(arguments: argparse.Namespace) -> None:
    from fedatlas.deploy import tls
    from fedatlas.deploy.layout import Server, coordinator_kit

    old = Server.of(coordinator_kit(arguments.kit))
    tls.request(arguments.kit, Server.parse(arguments.server or str(old)).host, old.host)
    moving = f" --server {arguments.server}" if arguments.server else ""
    print(f"Have {arguments.kit / tls.REQUEST_FILE} signed, by `fedatlas authority sign` or your own PKI.")
    print(f"Then: fedatlas consortium renew {arguments.kit} --certificate FILE{moving}")


def renew(arguments: argparse.Namespace) -> None:
    from fedatlas.deploy import keys, tls
    from fedatlas.deploy.layout import SERVER_FILE, Server, coordinator_kit
    from fedatlas.storage.files import write_atomically

    kit, authority = coordinator_kit(arguments.kit), arguments.authority
    server = Server.parse(arguments.server) if arguments.server else None
    trusted = keys.read_certificates(arguments.ca) if arguments.ca else None
    if authority:
        signer = keys.Authority.read(authority, keys.read_passphrase(arguments.passphrase_file))
    until = tls.renew(kit, signer if authority else keys.read_certificates(arguments.certificate), server, trusted)
    if server and authority and (authority / SERVER_FILE).exists():
        write_atomically(authority / SERVER_FILE, f"{server}\n", public=True)
    print(f"The certificate holds until {until:%Y-%m-%d}. Between runs, restart with it:")
    print("  docker compose up -d --force-recreate")
    if server or trusted:
        _hand_out(kit, "every site")


def sign(arguments: argparse.Namespace) -> None:
    from cryptography.x509 import SubjectAlternativeName

    from fedatlas.deploy import keys
    from fedatlas.storage.files import write_new

    request = keys.read_signing_request(arguments.request)
    chain = keys.Authority.read(arguments.folder, keys.read_passphrase(arguments.passphrase_file)).sign(request)
    write_new(arguments.out, keys.pem_of(chain))
    names = [str(name.value) for name in request.extensions.get_extension_for_class(SubjectAlternativeName).value]
    print(f"Wrote {arguments.out}, for {', '.join(names)}, until {chain[0].not_valid_after_utc:%Y-%m-%d}.")


def protect(arguments: argparse.Namespace) -> None:
    from fedatlas.deploy import keys
    from fedatlas.storage.files import write_atomically

    authority = keys.Authority.read(arguments.folder, keys.read_passphrase(arguments.passphrase_file))
    file, passphrase = arguments.folder / keys.CA_KEY_FILE, keys.read_passphrase(arguments.new_passphrase_file)
    write_atomically(file, keys.private_pem(authority.key, passphrase))
    print(f"{file} has its new passphrase. Earlier copies of it do not.")


def _hand_out(kit: Path, to: str) -> None:
    from fedatlas.deploy.welcome import WELCOME_FILE, EnrolmentResponse

    response = EnrolmentResponse.hand_out(kit)
    print(f"Send {kit / WELCOME_FILE} to {to}, and read out its fingerprint: {response.fingerprint}")


def _apply(kit: Path) -> None:
    from fedatlas.deploy.control import admit_if_reachable

    for change in admit_if_reachable(kit):
        print(change)
    print("Back up the kit: restoring an earlier backup would undo this.")
