"""The checks of the way to the coordinator. They connect to the kit's server and its proxy, and to nothing else."""

import base64
import http.client
import socket
import ssl
from collections.abc import Mapping
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import SplitResult, unquote

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec

from fedatlas.deploy import compose
from fedatlas.deploy.doctor.verdicts import CautionError, NotCheckedError
from fedatlas.deploy.keys import pem_of, read_certificates, read_node_key, refuse_if_readable
from fedatlas.deploy.layout import CERTIFICATE_FILE, Server
from fedatlas.deploy.tls import KEY_FILE, shake_hands
from fedatlas.errors import DataError, RunError
from fedatlas.protocol.fleet import CLOCK_SECONDS, Fleet
from fedatlas.protocol.proxies import proxy_for, without_password

WAIT_SECONDS, RENEW_DAYS = 10, 30
#: A clock that is further off than this is not synchronised, and may drift until the site is turned away.
STRICT_CLOCK_SECONDS = 5
_RENEW = "The coordinator renews it with `fedatlas consortium renew`."
#: By OpenSSL's code for the fault.
_TLS_REMEDIES = {
    9: "This host's clock is behind, or the certificate was made under a wrong one. Synchronise both hosts with NTP.",
    10: f"{_RENEW} If it should still hold, check this host's date.",
    **dict.fromkeys((62, 64), f"Connect by the name that the certificate has. {_RENEW[:-1]}, for another name."),
}
_OTHER_AUTHORITY = (
    "Either ca.crt is another consortium's, or a firewall inspects TLS on the way: have it exempt this address."
)


class Line:
    """A check is skipped once one that it rests on has failed."""

    def __init__(self, server: Server, authority: Path, variables: Mapping[str, str]) -> None:
        self._server, self._authority, self._variables = server, authority, variables
        self._proxy: SplitResult | None = None
        self._passed: set[str] = set()

    def check_proxy(self) -> str:
        own = self._variables.get(compose.PROXY)
        self._proxy = proxy = proxy_for(str(self._server), {**self._variables, **({"grpc_proxy": own} if own else {})})
        if proxy:
            try:
                socket.create_connection((proxy.hostname, proxy.port or 80), WAIT_SECONDS).close()
            except OSError as error:
                raise RunError(
                    f"The proxy {without_password(proxy)} does not answer: {_cause(error)}. Correct {compose.PROXY} in "
                    f".env or HTTPS_PROXY, or add {self._server.host} to NO_PROXY."
                ) from None
        self._passed.add("proxy")
        if proxy is None:
            return f"None is used for {self._server}."
        advice = "" if own else f" That is this shell's. For the containers, set {compose.PROXY} in .env."
        return f"{without_password(proxy)} answers.{advice}"

    def check_route(self) -> str:
        self._after("proxy")
        try:
            self._connect().close()
        except socket.gaierror as error:
            raise RunError(
                f"{self._server.host} does not resolve: {_cause(error)}. Check the kit's address and the DNS. "
                f"If only a proxy reaches the outside, set {compose.PROXY} in .env."
            ) from None
        except (OSError, http.client.HTTPException) as error:
            if self._proxy:
                remedy = f"Have the proxy allow CONNECT to {self._server}, and put any password in its address."
            elif isinstance(error, ConnectionRefusedError):
                remedy = "Ask whether the coordinator is running, and publishes that port."
            else:
                remedy = f"Have the firewall allow outward TCP to it, or set {compose.PROXY} in .env."
            raise RunError(f"Cannot reach {self._server}: {_cause(error)}. {remedy}") from None
        self._passed.add("route")
        return f"{self._server} takes connections."

    def check_tls(self) -> str:
        authorities = read_certificates(self._authority)
        self._after("route")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.set_alpn_protocols(["h2"])
        try:
            context.load_verify_locations(cadata=pem_of(authorities).decode())
            with context.wrap_socket(self._connect(), server_hostname=self._server.host) as connection:
                certificate = x509.load_der_x509_certificate(connection.getpeercert(binary_form=True) or b"")
                protocol = connection.selected_alpn_protocol()
        except ssl.SSLCertVerificationError as error:
            remedy = _TLS_REMEDIES.get(error.verify_code, _OTHER_AUTHORITY)
            raise RunError(f"The certificate is refused: {error.verify_message.rstrip('.')}. {remedy}") from None
        except (OSError, http.client.HTTPException) as error:
            raise RunError(f"{self._server} does not speak TLS: {_cause(error)}. Check the port.") from None
        if protocol != "h2":
            raise RunError(f"{self._server} does not offer HTTP/2. Check the port, and that no balancer ends TLS.")
        self._passed.add("TLS")
        return _lifetime(certificate, authorities)

    def check_clock(self) -> str:
        """The coordinator judges the time before the key, so this needs no admitted one."""
        self._after("TLS")
        with closing(self._fleet(ec.generate_private_key(ec.SECP384R1()))) as fleet:
            lead = fleet.clock_lead()
        self._passed.add("clock")
        if abs(lead) > STRICT_CLOCK_SECONDS:
            raise CautionError(
                f"This host's clock is about {abs(lead):.0f} seconds {'ahead of' if lead > 0 else 'behind'} the "
                f"coordinator's. At {CLOCK_SECONDS} the site is turned away. Synchronise both hosts with NTP."
            )
        return f"It is within {STRICT_CLOCK_SECONDS} seconds of the coordinator's."

    def check_key(self, file: Path) -> str:
        key = read_node_key(file)
        if "clock" in self._passed:
            with closing(self._fleet(key)) as fleet:
                fleet.check_admitted()
        refuse_if_readable(file)
        self._after("clock")
        return "The coordinator has admitted it."

    def check_own_route(self) -> str:
        """Check the route at the coordinator. It only warns, since a host may not reach its own public name."""
        with suppress(OSError), socket.create_connection((self._server.host, self._server.port), WAIT_SECONDS):
            return f"{self._server} takes connections from this host."
        raise CautionError(
            f"{self._server} takes no connection from this host. Start the kit, and check that the name leads here "
            "and the port is open. `fedatlas doctor` at a site has the last word."
        )

    def check_own_certificate(self, kit: Path) -> str:
        chain, authorities = read_certificates(kit / CERTIFICATE_FILE), read_certificates(self._authority)
        if not (kit / KEY_FILE).is_file():
            raise DataError(f"{kit / KEY_FILE} is missing. {_RENEW}")
        for name in (self._server.host, "127.0.0.1"):
            try:
                shake_hands((kit / CERTIFICATE_FILE).read_bytes(), kit / KEY_FILE, pem_of(authorities), name)
            except DataError as error:
                raise DataError(f"{error} {_RENEW}") from None
        refuse_if_readable(kit / KEY_FILE)
        return _lifetime(chain[0], authorities)

    def _fleet(self, key: ec.EllipticCurvePrivateKey) -> Fleet:
        return Fleet(str(self._server), pem_of(read_certificates(self._authority)), key, self._proxy)

    def _after(self, check: str) -> None:
        if check not in self._passed:
            raise NotCheckedError(f"It needs the {check} check to pass.")

    def _connect(self) -> socket.socket:
        server, proxy = self._server, self._proxy
        if proxy is None:
            return socket.create_connection((server.host, server.port), WAIT_SECONDS)
        secret = base64.b64encode(f"{unquote(proxy.username or '')}:{unquote(proxy.password or '')}".encode()).decode()
        tunnel = http.client.HTTPConnection(proxy.hostname or "", proxy.port, timeout=WAIT_SECONDS)
        tunnel.set_tunnel(
            server.host, server.port, {"Proxy-Authorization": f"Basic {secret}"} if proxy.username else {}
        )
        tunnel.connect()
        return tunnel.sock


def _lifetime(certificate: x509.Certificate, authorities: list[x509.Certificate]) -> str:
    ends = {"certificate": certificate.not_valid_after_utc, "CA": max(one.not_valid_after_utc for one in authorities)}
    first = min(ends, key=ends.__getitem__)
    days = (ends[first] - datetime.now(UTC)).days
    text = f"The coordinator's certificate is sound. The {first} ends on {ends[first]:%Y-%m-%d}, in {days} days."
    if days < RENEW_DAYS:
        raise CautionError(f"{text} {_RENEW}")
    return text


def _cause(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or error).rstrip(".")
