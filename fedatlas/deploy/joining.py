"""A site's side of enrolment: it makes its key and a request, and builds its kit from the coordinator's welcome."""

from pathlib import Path

from fedatlas.deploy import keys, kits
from fedatlas.deploy.layout import Server, checked_name, is_coordinator, note, readdress
from fedatlas.deploy.welcome import REQUEST_FILE, EnrolmentResponse, SiteRequest, compare
from fedatlas.errors import ConfigError
from fedatlas.settings.site import SITE_FILE, SiteConfig
from fedatlas.storage.files import write_atomically


def request(kit: Path, name: str | None) -> str:
    """Write the site's request, and return its key's fingerprint. An existing key is kept."""
    config, link = SiteConfig.of(kit / "site"), kit / "link"
    name = checked_name(name) if name else None
    if is_coordinator(kit):
        raise ConfigError(f"{kit} is the coordinator's kit. A site makes its request in a folder of its own.")
    if config.name and name not in (None, config.name):
        raise ConfigError(f"{kit} is the kit of {config.name}, and not of {name}.")
    if not (name := config.name or name):
        raise ConfigError("Give --name: the name by which the consortium is to know this site.")
    kits.keep_out_of_git(kit)
    key = keys.own_public_key(link) if (link / keys.NODE_KEY_FILE).exists() else keys.make_node_key(link)
    if not config.name:
        write_atomically(kit / "site" / SITE_FILE, config.model_copy(update={"name": name}).text(), public=True)
    asking = SiteRequest(name=name, node_key=key.decode().strip())
    write_atomically(kit / REQUEST_FILE, asking.as_yaml("For `fedatlas consortium approve`."), public=True)
    return keys.node_fingerprint(key)


def accept(kit: Path, file: Path, typed_fingerprint: str) -> Server:
    """In a kit that is complete, it changes only the server's address, the authority and the coordinator's key."""
    welcome, name = EnrolmentResponse.read(file), SiteConfig.of(kit / "site").name
    if not name:
        raise ConfigError(f"{kit} is not a site's kit. `fedatlas site request` begins one.")
    compare(typed_fingerprint, welcome.fingerprint, file)
    server = Server.parse(welcome.server)
    kits.write_site_kit(kit, name, welcome)
    readdress(kit, Server.of(kit), server)
    write_atomically(kit / "link" / keys.CA_FILE, welcome.pem, public=True)
    note(kit, "welcome accepted", server=str(server), welcome=welcome.fingerprint)
    return server
