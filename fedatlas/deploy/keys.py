"""The consortium's certificate authority, node keys, and reading the files of both."""

import codecs
import contextlib
import ipaddress
import json
import shlex
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from getpass import getpass
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fedatlas.errors import ConfigError, DataError
from fedatlas.storage.files import write_atomically, write_new
from fedatlas.storage.signing import fingerprint

AUTHORITY_DAYS, SERVER_DAYS = 3650, 825
CA_FILE, CA_KEY_FILE, NODE_KEY_FILE, NODE_PUBLIC_FILE = "ca.crt", "ca.key", "node.key", "node.pub"
#: Under the coordinator's `keys/`.
REVOKED_FOLDER = "revoked"
#: The SuperLink's own helpers, and `flwr`, reach it under these.
_OWN_NAMES = ("localhost", "127.0.0.1")
_SERVER_NAME = "FedAtlas coordinator"
_MAX_BYTES = 2**20
_SIGNING = ("digital_signature", "key_cert_sign", "crl_sign")
_OTHER_USES = (
    "content_commitment",
    "key_encipherment",
    "data_encipherment",
    "key_agreement",
    "encipher_only",
    "decipher_only",
)


@dataclass(frozen=True)
class Authority:
    key: ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey
    #: Its own certificate, and then those above it, if it is part of a larger PKI.
    chain: list[x509.Certificate]

    @classmethod
    def in_folder(cls, folder: Path, passphrase: bytes | None = None) -> Self:
        """Read the folder's authority, and make one first if there is none."""
        if not (folder / CA_KEY_FILE).exists() and not (folder / CA_FILE).exists():
            key = ec.generate_private_key(ec.SECP256R1())
            name = _name("FedAtlas consortium")
            usage = x509.KeyUsage(**{purpose: purpose in _SIGNING for purpose in (*_SIGNING, *_OTHER_USES)})
            builder = _builder(name, name, key.public_key(), datetime.now(UTC) + timedelta(AUTHORITY_DAYS))
            builder = builder.add_extension(x509.BasicConstraints(True, 0), True).add_extension(usage, True)
            write_new(folder / CA_KEY_FILE, private_pem(key, passphrase), secret=True)
            write_new(folder / CA_FILE, pem_of([builder.sign(key, hashes.SHA256())]))
        return cls.read(folder, passphrase)

    @classmethod
    def read(cls, folder: Path, passphrase: bytes | None = None) -> Self:
        """A passphrase that is needed and not given is asked for at the terminal."""
        file = folder / CA_KEY_FILE
        content = read_small(file)
        if b"ENCRYPTED" not in content:
            passphrase = None
        elif not passphrase and not (
            sys.stdin.isatty() and (passphrase := getpass(f"Passphrase of {file}: ").encode())
        ):
            raise ConfigError(f"{file} has a passphrase: give --passphrase-file.")
        try:
            key = serialization.load_pem_private_key(content, passphrase)
        except (ValueError, UnsupportedAlgorithm):
            cause = "is damaged, or the passphrase is wrong" if passphrase else "is damaged"
            raise DataError(f"{file} {cause}.") from None
        chain = sorted(read_certificates(folder / CA_FILE), key=lambda one: one.public_key() != key.public_key())
        if not isinstance(key, ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey) or (
            chain[0].public_key() != key.public_key()
        ):
            raise DataError(f"{file} is not the ECDSA or RSA key of {folder / CA_FILE}.")
        return cls(key, chain)

    @property
    def pem(self) -> bytes:
        return pem_of(self.chain)

    def sign(self, request: x509.CertificateSigningRequest) -> list[x509.Certificate]:
        """A server's certificate for the hosts in the request, with the chain that it needs. It can sign nothing."""
        own, now = self.chain[0], datetime.now(UTC)
        if own.not_valid_after_utc < now:
            raise DataError(f"The authority's certificate ran out on {own.not_valid_after_utc:%Y-%m-%d}.")
        try:
            own_id = own.extensions.get_extension_for_class(x509.SubjectKeyIdentifier).value
        except x509.ExtensionNotFound:
            own_id = x509.SubjectKeyIdentifier.from_public_key(self.key.public_key())
        end = min(now + timedelta(SERVER_DAYS), own.not_valid_after_utc)
        builder = _builder(_name(_SERVER_NAME), own.subject, request.public_key(), end)
        for extension in (
            request.extensions.get_extension_for_class(x509.SubjectAlternativeName).value,
            x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
            x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(own_id),
            x509.BasicConstraints(False, None),
        ):
            builder = builder.add_extension(extension, False)
        return [builder.sign(self.key, hashes.SHA256()), *(one for one in self.chain if one.issuer != one.subject)]


def signing_request(key: ec.EllipticCurvePrivateKey, hosts: Iterable[str]) -> x509.CertificateSigningRequest:
    names = x509.SubjectAlternativeName(map(_general_name, dict.fromkeys([*hosts, *_OWN_NAMES])))
    builder = x509.CertificateSigningRequestBuilder().subject_name(_name(_SERVER_NAME))
    return builder.add_extension(names, False).sign(key, hashes.SHA256())


def read_signing_request(path: Path) -> x509.CertificateSigningRequest:
    with contextlib.suppress(ValueError, x509.ExtensionNotFound):
        request = x509.load_pem_x509_csr(read_small(path))
        if request.is_signature_valid and request.extensions.get_extension_for_class(x509.SubjectAlternativeName):
            return request
    raise DataError(f"{path} is not a certificate request, as `fedatlas consortium csr` writes one.")


def read_certificates(path: Path) -> list[x509.Certificate]:
    content = read_small(path)
    try:
        if b"-----BEGIN" in content:
            return x509.load_pem_x509_certificates(content)
        return [x509.load_der_x509_certificate(content)]
    except ValueError:
        raise DataError(f"{path} holds no certificate, in PEM or DER.") from None


def pem_of(certificates: Iterable[x509.Certificate]) -> bytes:
    return b"".join(certificate.public_bytes(Encoding.PEM) for certificate in certificates)


def read_passphrase(path: Path | None) -> bytes | None:
    """The file's first line, as OpenSSL takes it."""
    if path is None:
        return None
    if not (lines := read_small(path).removeprefix(codecs.BOM_UTF8).splitlines()) or not lines[0]:
        raise ConfigError(f"{path} has no passphrase on its first line.")
    return lines[0]


def refuse_if_readable(key: Path) -> None:
    """Refuse a key that others can read. Its group may, since Kubernetes hands a Secret to a pod that way."""
    if key.exists() and key.stat().st_mode & 0o007:
        raise ConfigError(f"Other users can read {key}. Run: chmod 600 {shlex.quote(str(key))}")


def read_small(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) > _MAX_BYTES:
        raise DataError(f"{path} is over {_MAX_BYTES // 2**20} MB, too large for a key or a certificate.")
    return content


def make_node_key(folder: Path) -> bytes:
    """Write a key pair in the form that Flower takes, and give the public half."""
    key = ec.generate_private_key(ec.SECP384R1())
    private = key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption())
    write_new(folder / NODE_KEY_FILE, private, secret=True)
    write_atomically(folder / NODE_PUBLIC_FILE, public := _openssh(key.public_key()), public=True)
    return public


def read_node_key(path: Path) -> ec.EllipticCurvePrivateKey:
    with contextlib.suppress(ValueError, TypeError, UnsupportedAlgorithm):
        if isinstance(key := serialization.load_ssh_private_key(read_small(path), None), ec.EllipticCurvePrivateKey):
            return key
    raise DataError(f"{path} is not a private key as `fedatlas site keygen` makes one. Move it away to make a new one.")


def own_public_key(folder: Path) -> bytes:
    """Derive the public key from the private one, since that is what the relay uses."""
    return _openssh(read_node_key(folder / NODE_KEY_FILE).public_key())


def read_public_key(path: Path) -> bytes:
    """The key without its comment, however a mail program or an editor has saved it."""
    content = read_small(path)
    return public_key_in(content.decode(json.detect_encoding(content), "replace"), path)


def public_key_in(text: str, path: Path) -> bytes:
    if "PRIVATE KEY" in text:
        raise DataError(f"{path} is a private key, which must stay at its site. Hand over the .pub file.")
    load = serialization.load_pem_public_key if "-----BEGIN" in text else serialization.load_ssh_public_key
    with contextlib.suppress(ValueError, UnsupportedAlgorithm):
        if isinstance(key := load(text.strip().encode()), ec.EllipticCurvePublicKey):
            return _openssh(key)
    raise DataError(f"{path} is not an ECDSA public key. `fedatlas site request` makes one.")


def as_flower_holds(public_key: bytes) -> bytes:
    return serialization.load_ssh_public_key(public_key).public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)


def node_fingerprint(public_key: bytes) -> str:
    return fingerprint(as_flower_holds(public_key))


def private_pem(key: ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey, passphrase: bytes | None = None) -> bytes:
    encryption = serialization.BestAvailableEncryption(passphrase) if passphrase else NoEncryption()
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, encryption)


def _openssh(key: ec.EllipticCurvePublicKey) -> bytes:
    return key.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH) + b"\n"


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _builder(
    subject: x509.Name, issuer: x509.Name, key: CertificatePublicKeyTypes, end: datetime
) -> x509.CertificateBuilder:
    start = datetime.now(UTC) - timedelta(days=1)  # a site's clock may lag
    builder = x509.CertificateBuilder(issuer, subject, key, x509.random_serial_number(), start, end)
    return builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(key), False)


def revoked_file_name(site: str, key: bytes) -> str:
    return f"{site}.{node_fingerprint(key).replace(' ', '')}.pub"
