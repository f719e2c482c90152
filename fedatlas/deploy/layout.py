"""Telling kits apart, their sites' names, and the server's address as each kind holds it."""

import ipaddress
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from cryptography import x509

from fedatlas.deploy import compose
from fedatlas.deploy.keys import CA_FILE, read_certificates
from fedatlas.errors import ConfigError, DataError
from fedatlas.privacy.identity import signing_key
from fedatlas.privacy.policy import POLICY_FILE, POLICY_FOLDER
from fedatlas.protocol.messages import SITE_NAME_PATTERN
from fedatlas.settings.site import SITE_FILE, site_name
from fedatlas.storage.files import write_atomically
from fedatlas.storage.journal import Journal
from fedatlas.storage.records import CoordinatorRecords

DEFAULT_PORT = 9092
COMPOSE_FILE, SERVER_FILE, CERTIFICATE_FILE = "compose.yaml", "server.txt", "tls/server.crt"
_HOST_NAME = re.compile(r"(?=.{1,253}$)[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*")


@dataclass(frozen=True)
class Server:
    host: str
    port: int

    @classmethod
    def parse(cls, address: str) -> Self:
        try:
            parts = urlsplit(f"//{address.strip()}")
            host, port = (parts.hostname or "").encode("idna").decode(), parts.port
            if not _HOST_NAME.fullmatch(host):
                ipaddress.ip_address(host)
            if parts.path or parts.query or parts.fragment or parts.username or port == 0 or "%" in host:
                raise ValueError
        except ValueError:
            raise ConfigError(f"'{address}' is not a server address. Write HOST or HOST:PORT.") from None
        return cls(host, port or DEFAULT_PORT)

    @classmethod
    def of(cls, folder: Path) -> Self:
        """Read the server's address from a kit or from the authority's folder."""
        if (folder / SERVER_FILE).exists():
            return cls.parse((folder / SERVER_FILE).read_text("utf-8-sig", "replace"))
        if not is_coordinator(folder):
            return cls.parse(_default_of(folder, compose.SERVER))
        # A coordinator's kit of 0.1.0 has the host only as its certificate's first name.
        certificate = read_certificates(folder / CERTIFICATE_FILE)[0]
        host = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value[0].value
        return cls(str(host), int(_default_of(folder, compose.FLEET_PORT)))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def checked_name(name: str) -> str:
    """Return a site's name in its composed Unicode form, or refuse it. macOS may store an accent apart."""
    if not re.fullmatch(SITE_NAME_PATTERN, name := unicodedata.normalize("NFC", name)):
        raise ConfigError(f"{name!r} cannot name a site: use up to 100 letters, digits, spaces and . _ -")
    return name


def is_coordinator(folder: Path) -> bool:
    return (folder / "tls" / CA_FILE).exists()


def coordinator_kit(folder: Path) -> Path:
    if not is_coordinator(folder):
        raise ConfigError(f"{folder} is not a coordinator's kit: it has no tls/{CA_FILE}.")
    return folder


def is_site(folder: Path) -> bool:
    """Whether a folder is a site's. In a kit it has site.yaml before it has a policy."""
    return any((folder / mark).is_file() for mark in (SITE_FILE, POLICY_FILE, f"{POLICY_FOLDER}/{POLICY_FILE}"))


def site_in(folder: Path) -> Path | None:
    """Return the site's folder, given that folder or its kit, or None."""
    return next(filter(is_site, (folder, folder / "site")), None)


def site_folder(folder: Path) -> Path:
    if not (site := site_in(folder)):
        raise ConfigError(f"{folder} is neither a kit nor a site's folder with a {POLICY_FILE}.")
    return site


def note(kit: Path, action: str, **details: str) -> None:
    """Add an event to the journal of a coordinator or a site."""
    if is_coordinator(kit):
        CoordinatorRecords.of_kit(kit).begun().note(action, **details)
    else:
        site = site_folder(kit)
        Journal(site).add(signing_key(site, site_name(site)), action, **details)


def readdress(kit: Path, old: Server, new: Server) -> None:
    """Change the server's address in a kit's files, and keep whatever else the owner has changed in them."""
    variable, value = (compose.FLEET_PORT, new.port) if is_coordinator(kit) else (compose.SERVER, new)
    text = _placeholder(variable).sub(lambda _: f"${{{variable}:-{value}}}", _compose_text(kit))
    write_atomically(kit / COMPOSE_FILE, text, public=True)
    if (guide := kit / "README.md").exists():
        write_atomically(guide, guide.read_bytes().replace(f"`{old}`".encode(), f"`{new}`".encode()), public=True)
    if is_coordinator(kit):
        write_atomically(kit / SERVER_FILE, f"{new}\n", public=True)


def _placeholder(variable: str) -> re.Pattern[str]:
    return re.compile(rf"\$\{{{variable}:-([^}}]+)\}}")


def _default_of(kit: Path, variable: str) -> str:
    if not (found := _placeholder(variable).search(_compose_text(kit))):
        raise DataError(f"{kit / COMPOSE_FILE} does not hold the server's address as ${{{variable}:-...}}.")
    return found[1]


def _compose_text(kit: Path) -> str:
    try:
        return (kit / COMPOSE_FILE).read_text("utf-8")
    except (OSError, UnicodeError) as error:
        raise DataError(f"Cannot read {kit / COMPOSE_FILE}: {getattr(error, 'strerror', 'it is not UTF-8')}.") from None
