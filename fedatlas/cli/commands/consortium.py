"""`fedatlas consortium` and `fedatlas authority`: the coordinator's commands for sites, and for its certificate."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

from fedatlas.cli.commands import OutFile
from fedatlas.cli.flags import command, group
from fedatlas.errors import ConfigError

Kit = Annotated[Path, "KIT", "the coordinator's kit"]
Replace = Annotated[bool, "", "the site lost its key: the old one is never admitted again"]
Authority = Annotated[Path, "AUTHORITY_DIR", ""]
Passphrase = Annotated[Path | None, "FILE", "of ca.key as it is (default: ask)"]

group("consortium", "at the coordinator: admit and shut out sites, renew, and move")
group("authority", "where the CA's key is: sign a request, or set a passphrase")


@command("consortium list")
def list_sites(kit: Kit) -> None:
    """The sites with their keys' fingerprints, and the coordinator's own."""
    from fedatlas.deploy import keys, members
    from fedatlas.deploy.welcome import WELCOME_FILE, EnrolmentResponse
    from fedatlas.storage.signing import fingerprint

    for member in members.members(kit).values():
        print(f"{keys.node_fingerprint(member.key)}  {member.state:9}  {member.name}")
    welcome = EnrolmentResponse.hand_out(kit)
    print(f"{fingerprint(str(welcome.coordinator_key))}  the coordinator's signing key")
    print(f"{welcome.fingerprint}  {kit / WELCOME_FILE}, for {welcome.server}")


@command("consortium approve")
def approve(
    kit: Kit,
    file: Annotated[Path, "REQUEST.yaml", ""],
    *,
    fingerprint: Annotated[str, "", "as the site's operator reads it out to you"],
    replace: Replace = False,
) -> None:
    """Admit the site that sent this request."""
    from fedatlas.deploy import keys, members
    from fedatlas.deploy.welcome import SiteRequest, compare

    request = SiteRequest.read(file)
    key = keys.public_key_in(request.node_key, file)
    compare(fingerprint, keys.node_fingerprint(key), file)
    print(members.add(kit, request.name, key, replace=replace))
    _hand_out(kit, "the site")
    _apply(kit)


@command("consortium add")
def add_sites(kit: Kit, sites: Annotated[Sequence[str], "NAME=KEY.pub", ""], *, replace: Replace = False) -> None:
    """Admit sites by their public keys, as of kits that `provision` wrote."""
    from fedatlas.deploy import kits, members

    keyed = {name: key for name, key in kits.parse_sites(sites).items() if key}
    if len(keyed) < len(kits.parse_sites(sites)):
        raise ConfigError("Give each site as NAME=FILE, where the file is its link/node.pub.")
    for name, key in keyed.items():
        print(members.add(kit, name, key, replace=replace))
    _apply(kit)


def move(state: str, kit: Kit, sites: Annotated[Sequence[str], "NAME", ""]) -> None:
    from fedatlas.deploy import members

    for name in sites:
        print(members.move(kit, name, state))
        _apply(kit)  # at once, so that a mistake in the next name leaves nobody connected who is shut out
    if state == members.REMOVED:
        print("Have the other sites pin their rosters again, without it.")


command("consortium suspend", "shut a site out until it is readmitted")(partial(move, "suspended"))
command("consortium readmit", "let a suspended site back in, with the key that it had")(partial(move, "active"))
command("consortium remove", "shut a site out for good")(partial(move, "removed"))


@command("consortium record")
def record(kit: Kit, site: Annotated[str, "NAME", ""], *, out: OutFile) -> None:
    """Sign the record with which a restored site reconciles its ledger."""
    from fedatlas.deploy.reconciling import write_record

    signer = write_record(kit, site, out)
    print(f"Send {out} to {site}. The fingerprint of the key that signed it: {signer}")


@command("consortium csr")
def csr(kit: Kit, *, server: Annotated[str | None, "HOST[:PORT]", "a new address"] = None) -> None:
    """Write a certificate request, for an offline authority or your own PKI."""
    from fedatlas.deploy import tls
    from fedatlas.deploy.layout import Server, coordinator_kit

    old = Server.of(coordinator_kit(kit))
    tls.request(kit, Server.parse(server or str(old)).host, old.host)
    moving = f" --server {server}" if server else ""
    print(f"Have {kit / tls.REQUEST_FILE} signed, by `fedatlas authority sign` or your own PKI.")
    print(f"Then: fedatlas consortium renew {kit} --certificate FILE{moving}")


@command("consortium renew")
def renew(
    kit: Kit,
    *,
    authority: Annotated[Path | None, "DIR", "sign it here, with the ca.key in this folder"] = None,
    certificate: Annotated[Path | None, "FILE", "the answer to `csr`, with its chain"] = None,
    server: Annotated[str | None, "HOST[:PORT]", "move the coordinator to this address"] = None,
    ca: Annotated[Path | None, "FILE", "the roots to trust from now on"] = None,
    passphrase_file: Annotated[Path | None, "FILE", "of ca.key (default: ask)"] = None,
) -> None:
    """Put a new certificate in place."""
    from fedatlas.deploy import keys, tls
    from fedatlas.deploy.layout import SERVER_FILE, Server, coordinator_kit
    from fedatlas.storage.files import write_atomically

    if bool(authority) == bool(certificate):
        raise ConfigError("Give one of --authority and --certificate.")
    kit, address = coordinator_kit(kit), Server.parse(server) if server else None
    trusted = keys.read_certificates(ca) if ca else None
    signer = authority and keys.Authority.read(authority, keys.read_passphrase(passphrase_file))
    until = tls.renew(kit, signer or keys.read_certificates(Path(str(certificate))), address, trusted)
    if address and authority and (authority / SERVER_FILE).exists():
        write_atomically(authority / SERVER_FILE, f"{address}\n", public=True)
    print(f"The certificate holds until {until:%Y-%m-%d}. Between runs, restart with it:")
    print("  docker compose up -d --force-recreate")
    if server or trusted:
        _hand_out(kit, "every site")


@command("authority sign")
def sign(
    folder: Authority, file: Annotated[Path, "server.csr", ""], *, passphrase_file: Passphrase = None, out: OutFile
) -> None:
    """Sign the coordinator's certificate request."""
    from cryptography.x509 import SubjectAlternativeName

    from fedatlas.deploy import keys
    from fedatlas.storage.files import write_new

    request = keys.read_signing_request(file)
    chain = keys.Authority.read(folder, keys.read_passphrase(passphrase_file)).sign(request)
    write_new(out, keys.pem_of(chain))
    names = [str(name.value) for name in request.extensions.get_extension_for_class(SubjectAlternativeName).value]
    print(f"Wrote {out}, for {', '.join(names)}, until {chain[0].not_valid_after_utc:%Y-%m-%d}.")


@command("authority protect")
def protect(
    folder: Authority, *, passphrase_file: Passphrase = None, new_passphrase_file: Annotated[Path, "FILE", ""]
) -> None:
    """Give ca.key a passphrase, or another one."""
    from fedatlas.deploy import keys
    from fedatlas.storage.files import write_atomically

    authority = keys.Authority.read(folder, keys.read_passphrase(passphrase_file))
    file, passphrase = folder / keys.CA_KEY_FILE, keys.read_passphrase(new_passphrase_file)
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
