"""`fedatlas relay` and `fedatlas coordinate`: the long-running processes of the kits' containers."""

import argparse
import logging
import signal
import sys
from collections.abc import Callable
from pathlib import Path

from fedatlas.errors import ConfigError, DataError, FedAtlasError
from fedatlas.report.logs import log_as
from fedatlas.runtimes.environment import quieten_flower

logger = logging.getLogger(__name__)


def register(subparsers: argparse._SubParsersAction) -> None:
    relaying = subparsers.add_parser("relay", help="connect a site process to the coordinator")
    relaying.add_argument("link", type=Path, metavar="LINK_DIR", help="holds ca.crt and node.key")
    relaying.add_argument("--server", required=True, metavar="HOST:PORT")
    relaying.add_argument("--socket", type=Path, required=True, metavar="PATH", help="the site process's")
    relaying.set_defaults(handler=relay)

    coordinating = subparsers.add_parser("coordinate", help="run Flower's SuperLink, with a plain log and metrics")
    coordinating.add_argument("--state", type=Path, required=True, metavar="DIR", help="the kit's state folder")
    coordinating.add_argument("command", nargs=argparse.REMAINDER, metavar="flower-superlink ...")
    coordinating.set_defaults(handler=coordinate)
    for parser in (relaying, coordinating):
        parser.add_argument("--metrics", metavar="HOST:PORT", help="serve /metrics and /status there")


def relay(arguments: argparse.Namespace) -> int:
    quieten_flower()
    from fedatlas.deploy.keys import pem_of, read_certificates, read_node_key, refuse_if_readable
    from fedatlas.deploy.layout import Server
    from fedatlas.deploy.metrics import serve_metrics
    from fedatlas.deploy.overview import certificates
    from fedatlas.deploy.relaying import Relay
    from fedatlas.protocol.fleet import Fleet
    from fedatlas.protocol.proxies import proxy_for
    from fedatlas.protocol.sockets import answers
    from fedatlas.storage.overview import Overview, SiteState

    link, socket = arguments.link, arguments.socket

    def site() -> SiteState | None:
        try:
            return SiteState.read(socket.parent)
        except DataError:
            return None

    def run() -> int:
        server = str(Server.parse(arguments.server))
        authority = pem_of(read_certificates(link / "ca.crt"))
        refuse_if_readable(link / "node.key")
        one = Relay(Fleet(server, authority, read_node_key(link / "node.key"), proxy_for(server)), link, socket)

        def read() -> Overview:
            up = {"connection": one.connected, "site process": answers(str(socket))}
            return Overview(kind="site", up=up, site=site(), certificates=certificates(link / "ca.crt"))

        if arguments.metrics:
            serve_metrics(arguments.metrics, read)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        one.run()

    log_as("relay", lambda: state.name if (state := site()) else None)
    return _logging_errors(run)


def coordinate(arguments: argparse.Namespace) -> int:
    quieten_flower()
    from fedatlas.deploy.coordinating import run_superlink
    from fedatlas.deploy.metrics import serve_metrics
    from fedatlas.deploy.overview import coordinator_overview

    kit = arguments.state.resolve().parent

    def run() -> int:
        if not arguments.command:
            raise ConfigError("Give the SuperLink's command, as the kit's compose.yaml does.")
        if arguments.metrics:
            serve_metrics(arguments.metrics, lambda: coordinator_overview(kit))
        return run_superlink(kit, arguments.command)

    log_as("coordinator")
    return _logging_errors(run)


def _logging_errors(run: Callable[[], int]) -> int:
    try:
        return run()
    except Exception as error:
        logger.error("%s", error, exc_info=not isinstance(error, FedAtlasError))
        return 1
