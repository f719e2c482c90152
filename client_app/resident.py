"""The resident site process: it answers one request at a time on a local socket, and trusts none of them."""

import contextlib
import logging
import signal
import socket
import sys
from pathlib import Path
from typing import NoReturn

from fedatlas.client_app.deployed_site import DeployedSite
from fedatlas.client_app.site_state import site_state
from fedatlas.errors import ConfigError, FedAtlasError
from fedatlas.protocol import channel, sockets
from fedatlas.protocol.messages import Request
from fedatlas.report.logs import log_as
from fedatlas.settings.site import SOCKET_FILE

#: A relay that stalls in the middle of a message must not hold the site.
STALL_SECONDS = 60
PUBLISH_SECONDS = 30

logger = logging.getLogger(__name__)


def listen(path: Path) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_socket():
            with contextlib.suppress(ConnectionRefusedError), sockets.connect(path):
                raise ConfigError(f"Another process answers at {path}.")
            path.unlink()
        with sockets.address_of(path) as address:
            listener.bind(address)
        path.chmod(0o660)
        listener.listen(64)
    except (OSError, ConfigError) as error:
        listener.close()
        raise ConfigError(f"Cannot listen at {path}: {getattr(error, 'strerror', None) or error}") from None
    return listener


def run(folder: Path, path: Path | None, *, publish: bool) -> NoReturn:
    """With `publish`, the site's state is kept beside the socket, for the relay to serve as metrics."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # first: a container's process 1 has no default handler
    site = DeployedSite(folder)
    log_as("site", lambda: site.name)
    site.check()
    path = path or site.folder / SOCKET_FILE
    with listen(path) as listener:
        logger.info("It answers at %s.", path)
        try:
            serve(site, listener, path.parent if publish else None)
        finally:
            path.unlink(missing_ok=True)


def serve(site: DeployedSite, listener: socket.socket, state_folder: Path | None = None) -> NoReturn:
    listener.settimeout(PUBLISH_SECONDS)
    while True:
        if state_folder:
            with contextlib.suppress(FedAtlasError):  # the state's age then shows that something is wrong
                site_state(site.folder).write(state_folder)
        with contextlib.suppress(TimeoutError), listener.accept()[0] as connection:
            answer_one(site, connection)


def answer_one(site: DeployedSite, connection: socket.socket) -> None:
    def read() -> Request:
        try:
            return channel.request_of(channel.receive(connection, site.config.max_request_mb * 2**20))
        except (ValueError, OSError) as error:
            raise ConfigError(f"A request was refused: {error}") from None

    connection.settimeout(STALL_SECONDS)
    try:
        if connection.recv(1, socket.MSG_PEEK):  # a health check only connects
            channel.send(connection, site.reply_to(read))
    except OSError as error:
        logger.warning("The relay went away (%s). A repeated request gets the stored reply.", error)
