"""The two files of an enrolment: a site's request, and the coordinator's welcome. Neither holds a secret."""

import base64
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from pydantic import Field, field_validator

from fedatlas.deploy import keys
from fedatlas.deploy.layout import Server, checked_name
from fedatlas.errors import ConfigError
from fedatlas.privacy.identity import KeyDocument
from fedatlas.storage.files import write_atomically
from fedatlas.storage.records import CoordinatorRecords
from fedatlas.storage.signing import HexKey, canonical, fingerprint, same_fingerprint

REQUEST_FILE, WELCOME_FILE = "request.yaml", "welcome.yaml"
#: In a site's folder and in the authority's.
COORDINATOR_KEY_FILE = "coordinator.pub"


class SiteRequest(KeyDocument):
    name: str
    node_key: str

    @field_validator("name")
    @classmethod
    def _as_typed(cls, name: str) -> str:
        return checked_name(name)


class CoordinatorKey(KeyDocument):
    ed25519: HexKey

    @classmethod
    def pinned(cls, folder: Path) -> str | None:
        return cls.read(folder / COORDINATOR_KEY_FILE).ed25519 if (folder / COORDINATOR_KEY_FILE).exists() else None

    def pin(self, folder: Path) -> None:
        text = self.as_yaml("The key with which the coordinator signs its records.")
        write_atomically(folder / COORDINATOR_KEY_FILE, text, public=True)


class EnrolmentResponse(KeyDocument):
    """All that a site takes from the coordinator. The rest of its kit comes from its own copy of FedAtlas."""

    server: str
    #: The certificates to trust, each in Base64 on one line.
    authority: tuple[str, ...] = Field(min_length=1)
    coordinator_key: HexKey | None = None

    @field_validator("authority")
    @classmethod
    def _need_certificates(cls, texts: tuple[str, ...]) -> tuple[str, ...]:
        try:
            return _texts(_certificates(texts))
        except ValueError:
            raise ValueError("it is damaged. Ask for the file again, as an attachment.") from None

    @classmethod
    def of(cls, server: Server, authority: Path, coordinator_key: str | None) -> Self:
        certificates = _texts(keys.read_certificates(authority))
        return cls(server=str(server), authority=certificates, coordinator_key=coordinator_key)

    @classmethod
    def hand_out(cls, kit: Path) -> Self:
        """Bring the file in the coordinator's kit up to date."""
        welcome = cls.of(Server.of(kit), kit / "tls" / keys.CA_FILE, CoordinatorRecords.of_kit(kit).begun().public_key)
        write_atomically(kit / WELCOME_FILE, welcome.as_yaml("For `fedatlas site accept`."), public=True)
        return welcome

    @property
    def pem(self) -> bytes:
        return keys.pem_of(_certificates(self.authority))

    @property
    def fingerprint(self) -> str:
        return fingerprint(canonical([self.server, self.authority, self.coordinator_key]))


def compare(typed: str, known: str, file: Path) -> None:
    """The right one is not shown: it must come from the other side, by another way than the file."""
    if not same_fingerprint(typed, known):
        raise ConfigError(
            f"{file} does not have that fingerprint, so nothing was changed. Have its sender read out all eight groups "
            "again. If they are as you typed them, the file was changed on its way."
        )


def _certificates(texts: tuple[str, ...]) -> list[x509.Certificate]:
    return [x509.load_der_x509_certificate(base64.b64decode(text)) for text in texts]


def _texts(certificates: list[x509.Certificate]) -> tuple[str, ...]:
    return tuple(base64.b64encode(one.public_bytes(Encoding.DER)).decode() for one in certificates)
