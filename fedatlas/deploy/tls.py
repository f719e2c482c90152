"""The coordinator's certificate. Its key is made in the kit, and only a request goes to whoever signs."""

import contextlib
import ssl
import tempfile
from datetime import datetime
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key

from fedatlas.deploy import keys
from fedatlas.deploy.layout import CERTIFICATE_FILE, Server, note, readdress
from fedatlas.deploy.welcome import EnrolmentResponse
from fedatlas.errors import DataError
from fedatlas.storage.files import write_atomically, write_new

KEY_FILE, NEXT_KEY_FILE, REQUEST_FILE = "tls/server.key", "tls/next.key", "tls/server.csr"
#: Flower gives the control port the same certificate, and the SuperLink's own helpers call it at this address.
_LOOPBACK = "127.0.0.1"


def request(kit: Path, *hosts: str) -> x509.CertificateSigningRequest:
    """Write a request for a new key, which waits beside the one in use. A second request keeps that key."""
    if not (kit / NEXT_KEY_FILE).exists():
        write_new(kit / NEXT_KEY_FILE, keys.private_pem(ec.generate_private_key(ec.SECP256R1())), secret=True)
    made = keys.signing_request(_key(kit / NEXT_KEY_FILE), hosts)
    write_atomically(kit / REQUEST_FILE, made.public_bytes(Encoding.PEM), public=True)
    return made


def renew(
    kit: Path,
    issued: keys.Authority | list[x509.Certificate],
    server: Server | None = None,
    trusted: list[x509.Certificate] | None = None,
) -> datetime:
    """Install a new certificate and return its end. Ours also names the old host, so sites can move one by one."""
    old = Server.of(kit)
    server = server or old
    chain = issued.sign(request(kit, server.host, old.host)) if isinstance(issued, keys.Authority) else issued
    until = install(kit, chain, server.host, trusted).not_valid_after_utc
    readdress(kit, old, server)
    welcome = EnrolmentResponse.hand_out(kit)
    note(kit, "certificate renewed", server=str(server), until=f"{until:%Y-%m-%d}", welcome=welcome.fingerprint)
    return until


def install(
    kit: Path, chain: list[x509.Certificate], host: str, trusted: list[x509.Certificate] | None = None
) -> x509.Certificate:
    """Put a certificate in place, but only if a site and the coordinator itself could connect with it."""
    own = [(file, _key(file).public_key()) for file in (kit / NEXT_KEY_FILE, kit / KEY_FILE) if file.exists()]
    matches = [(file, one) for file, public in own for one in chain if one.public_key() == public]
    if not matches:
        raise DataError(f"The certificate is not for this coordinator's key. Have {kit / REQUEST_FILE} signed.")
    key_file, certificate = matches[0]
    served = keys.pem_of([certificate, *(one for one in chain if one != certificate)])
    authority = keys.pem_of(trusted or keys.read_certificates(kit / "tls" / keys.CA_FILE))
    for name in (host, _LOOPBACK):
        shake_hands(served, key_file, authority, name)
    if trusted:
        write_atomically(kit / "tls" / keys.CA_FILE, authority, public=True)
    write_atomically(kit / CERTIFICATE_FILE, served, public=True)
    key_file.replace(kit / KEY_FILE)
    (kit / REQUEST_FILE).unlink(missing_ok=True)
    return certificate


def _key(path: Path) -> ec.EllipticCurvePrivateKey:
    try:
        return load_pem_private_key(keys.read_small(path), None)  # type: ignore[return-value]
    except (ValueError, TypeError):
        raise DataError(f"{path} is damaged, or has a passphrase. Move it away to have a new one made.") from None


def shake_hands(served: bytes, key_file: Path, authority: bytes, host: str) -> None:
    """Try a TLS handshake in memory, so that OpenSSL judges the chain, the dates and the names."""
    server, client = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    try:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(served)
            server.load_cert_chain(file.name, key_file)
        client.load_verify_locations(cadata=authority.decode())
        ends = client.wrap_bio(down, up, server_hostname=host), server.wrap_bio(up, down, server_side=True)
        for end in ends * 2:
            with contextlib.suppress(ssl.SSLWantReadError):
                end.do_handshake()
        ends[0].do_handshake()
    except ssl.SSLError as error:
        cause = str(getattr(error, "verify_message", None) or error.reason).rstrip(".")
        advice = (
            f"It must name {_LOOPBACK} too, at which the coordinator calls itself."
            if host == _LOOPBACK
            else "It must name that host, and come with its chain up to tls/ca.crt, or up to a new root given as --ca."
        )
        raise DataError(f"The certificate would be refused at {host}: {cause}. {advice}") from None
