"""What is in a coordinator's kit and in a site's, and `provision`, which writes both in one place."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from fedatlas.deploy import compose, guides, keys, members, tls
from fedatlas.deploy.layout import (
    CERTIFICATE_FILE,
    COMPOSE_FILE,
    SERVER_FILE,
    Server,
    checked_name,
    coordinator_kit,
    is_coordinator,
)
from fedatlas.deploy.welcome import WELCOME_FILE, CoordinatorKey, EnrolmentResponse
from fedatlas.errors import ConfigError
from fedatlas.privacy.policy import POLICY_FILE, POLICY_FOLDER
from fedatlas.schema.definition import Schema
from fedatlas.settings.site import SITE_FILE, SiteConfig
from fedatlas.storage.files import write_new
from fedatlas.storage.records import CoordinatorRecords

AGREED_SCHEMA = "agreed-schema.yaml"
#: They hold keys, data, models or updates, whichever program writes there.
OWNER_ONLY = ("site", "data", "runs", "state", "link", "tls")
_CERTIFICATE_OR_REQUEST = (CERTIFICATE_FILE, tls.REQUEST_FILE)


def parse_sites(entries: Sequence[str]) -> dict[str, bytes | None]:
    """Each entry is NAME, or NAME=FILE for a site that made its own key. Entries may be joined by commas."""
    sites: dict[str, bytes | None] = {}
    for entry in filter(str.strip, ",".join(entries).split(",")):
        name, _, file = (part.strip() for part in entry.partition("="))
        if (name := checked_name(name)).casefold() in map(str.casefold, sites):
            raise ConfigError(f"The site '{name}' is listed twice.")
        sites[name] = keys.read_public_key(Path(file).expanduser()) if file else None
    if not sites:
        raise ConfigError("Name at least one site.")
    return sites


def provision(
    out: Path,
    server: Server | None,
    sites: Mapping[str, bytes | None],
    schema: Path | None = None,
    *,
    coordinator: Path | None = None,
    own_ca: Path | None = None,
    passphrase: bytes | None = None,
) -> list[Path]:
    """The kits that were written. Everything is checked before the first.

    Run again, it adds sites and replaces nothing. For that it needs the coordinator's kit or the authority's
    certificate, and no private key.
    """
    authority, coordinator = out / "authority", coordinator_kit(coordinator) if coordinator else out / "coordinator"
    if schema:
        Schema.read(schema)
    founded = is_coordinator(coordinator) or (authority / SERVER_FILE).exists()
    server = _recorded_server(server, coordinator, authority) if founded else _first_server(server, out)
    if founded and (own_ca or not is_coordinator(coordinator)):
        _check_trust(coordinator, authority, own_ca)
    new, written = _new_sites(sites, coordinator, out), []

    if not founded:
        _found(coordinator, authority, server, own_ca, passphrase)
        written.append(coordinator)
    elif is_coordinator(coordinator) and not any((coordinator / one).exists() for one in _CERTIFICATE_OR_REQUEST):
        if not (authority / keys.CA_KEY_FILE).exists():
            raise ConfigError(
                f"{coordinator} has no certificate, and the authority's key is not in {authority}. Bring it back, or "
                f"have the request signed that `fedatlas consortium csr {coordinator}` writes."
            )
        signer = keys.Authority.read(authority, passphrase)
        tls.install(coordinator, signer.sign(tls.request(coordinator, server.host)), server.host)
        written.append(coordinator)

    for name, public_key in new.items():
        kit = out / "sites" / name
        write_site_kit(kit, name, _welcome(server, coordinator, authority), schema)
        public_key = public_key or keys.make_node_key(kit / "link")
        if is_coordinator(coordinator):
            write_new(coordinator / "keys" / f"{name}.pub", public_key)
        if authority.is_dir() and not (remembered := authority / "sites" / f"{name}.pub").exists():
            write_new(remembered, public_key)
        written.append(kit)
    return written


def coordinator_files(server: Server) -> dict[str, str]:
    """Return the coordinator's files that a release writes and an upgrade replaces."""
    text = compose.compose_text("See README.md.", "coordinator", compose.coordinator_services(server.port))
    return {"README.md": guides.coordinator_guide(str(server)), COMPOSE_FILE: text, SERVER_FILE: f"{server}\n"}


def site_files(name: str, server: Server) -> dict[str, str]:
    # A compose project's name is lower-case ASCII.
    project = re.sub(r"[^a-z0-9-]", lambda other: f"_{ord(other[0]):x}", name.lower())
    return {
        "README.md": guides.site_guide(name, str(server)),
        COMPOSE_FILE: compose.compose_text("See README.md.", f"site-{project}", compose.site_services(str(server))),
        "compose.cuda.yaml": compose.gpu_override(),
    }


def write_site_kit(kit: Path, name: str, welcome: EnrolmentResponse, schema: Path | None = None) -> None:
    """A file that is there is kept. The policy is left to `privacy init`, since it needs the size and the schema."""
    files: dict[str, bytes | str] = {
        **site_files(name, Server.parse(welcome.server)),
        f"link/{keys.CA_FILE}": welcome.pem,
        f"site/{SITE_FILE}": SiteConfig(name=name).text(),
    }
    _write_kit(kit, files | ({AGREED_SCHEMA: schema.read_bytes()} if schema else {}), "site", "data", "link")
    if not (kit / "site" / POLICY_FILE).exists():  # a kit that has yet to be upgraded has it there
        make_folders(kit / "site", POLICY_FOLDER)
    if welcome.coordinator_key:
        CoordinatorKey(ed25519=welcome.coordinator_key).pin(kit / "site")


def _found(kit: Path, authority: Path, server: Server, own_ca: Path | None, passphrase: bytes | None) -> None:
    """Write the coordinator's kit and the authority. With `own_ca`, the certificate is left for that one to sign."""
    signer = None if own_ca else keys.Authority.in_folder(authority, passphrase)
    trusted = keys.pem_of(keys.read_certificates(own_ca or authority / keys.CA_FILE))
    _write_kit(authority, {keys.CA_FILE: trusted, SERVER_FILE: f"{server}\n"})
    _write_kit(kit, {**coordinator_files(server), f"tls/{keys.CA_FILE}": trusted}, "keys", "runs", "state", "tls")
    request = tls.request(kit, server.host)
    if signer:
        tls.install(kit, signer.sign(request), server.host)
    EnrolmentResponse.hand_out(kit)
    CoordinatorKey(ed25519=CoordinatorRecords.of_kit(kit).public_key).pin(authority)


def _welcome(server: Server, coordinator: Path, authority: Path) -> EnrolmentResponse:
    if is_coordinator(coordinator):
        return EnrolmentResponse.of(
            server, coordinator / "tls" / keys.CA_FILE, CoordinatorRecords.of_kit(coordinator).begun().public_key
        )
    return EnrolmentResponse.of(server, authority / keys.CA_FILE, CoordinatorKey.pinned(authority))


def _first_server(server: Server | None, out: Path) -> Server:
    """The folder may hold an authority of the consortium's own, and nothing else."""
    if out.exists() and (not out.is_dir() or any(entry.name != "authority" for entry in out.iterdir())):
        raise ConfigError(
            f"{out} is not empty, and holds neither a coordinator's kit nor an authority. To add a site, give "
            "--coordinator KIT. For a new consortium, choose another folder."
        )
    if server is None:
        raise ConfigError("Give --server: the address at which the sites reach the coordinator.")
    return server


def _recorded_server(asked: Server | None, coordinator: Path, authority: Path) -> Server:
    knows = (coordinator / SERVER_FILE).exists() or not (authority / SERVER_FILE).exists()
    server = Server.of(coordinator if knows else authority)
    if asked not in (None, server):
        raise ConfigError(
            f"These kits are for the server {server}. To move it: "
            f"fedatlas consortium renew {coordinator} --server {asked} --authority {authority}"
        )
    return server


def _check_trust(coordinator: Path, authority: Path, own_ca: Path | None) -> None:
    file = (coordinator / "tls" if is_coordinator(coordinator) else authority) / keys.CA_FILE
    if not file.exists():
        raise ConfigError(
            f"Neither {file} nor the coordinator's kit is here. Bring one back, or give --coordinator KIT. Or have the "
            f"site send a request, and answer it with the coordinator's {WELCOME_FILE}."
        )
    if own_ca and keys.read_certificates(own_ca) != keys.read_certificates(file):
        raise ConfigError(f"These kits trust {file}. `fedatlas consortium renew --ca` changes the authority.")


def _new_sites(sites: Mapping[str, bytes | None], coordinator: Path, out: Path) -> dict[str, bytes | None]:
    """Return the sites that have no kit yet. Without the coordinator's kit, the authority's list says who has."""
    if is_coordinator(coordinator):
        files = [member.file for member in members.members(coordinator).values()]
    else:
        files = [*out.glob(f"sites/*/link/{keys.NODE_PUBLIC_FILE}"), *out.glob("authority/sites/*.pub")]
    known = {file.parts[-3] if file.parent.name == "link" else file.stem: keys.read_public_key(file) for file in files}
    owners, new = {key: name for name, key in known.items()}, {}
    for name, key in sites.items():
        if name in known and key in (None, known[name]):
            continue
        if name.casefold() in map(str.casefold, known) or (out / "sites" / name).exists():
            raise ConfigError(
                f"{name} already has a kit, with another key or spelling, or its key was taken out of keys/. "
                f"`fedatlas consortium add {coordinator} {name}=FILE` admits a key, and with --replace another."
            )
        if key and owners.setdefault(key, name) != name:
            raise ConfigError(f"{name} and {owners[key]} have the same public key: each site needs its own.")
        if key and is_coordinator(coordinator):
            members.check_key(coordinator, name, key)
        new[name] = key
    return new


def _write_kit(kit: Path, files: Mapping[str, bytes | str], *folders: str) -> None:
    keep_out_of_git(kit)
    for name, content in files.items():
        if not (kit / name).exists():
            write_new(kit / name, content)
    make_folders(kit, *folders)


def keep_out_of_git(kit: Path) -> None:
    """Write a .gitignore for the whole kit, since it may be made inside any checkout."""
    if not (file := kit / ".gitignore").exists():
        write_new(file, "# This folder holds keys.\n*\n")


def make_folders(kit: Path, *folders: str) -> None:
    """Make the kit's folders now, since Docker would make a missing one for root."""
    for name in folders:
        (kit / name).mkdir(exist_ok=True)
        if name in OWNER_ONLY:
            (kit / name).chmod(0o700)
