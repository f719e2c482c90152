"""What the kits' containers run, and `fedatlas up`, which stands in for the containers."""

import argparse
import logging
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated

from fedatlas.cli.flags import command
from fedatlas.errors import ConfigError, DataError, FedAtlasError, RunError
from fedatlas.report.logs import log_as
from fedatlas.runtimes.environment import quieten_flower

logger = logging.getLogger(__name__)


Metrics = Annotated[str | None, "HOST:PORT", "serve /metrics and /status there"]


@command("relay")
def relay(
    link: Annotated[Path, "LINK_DIR", "holds ca.crt and node.key"],
    *,
    server: Annotated[str, "HOST:PORT", ""],
    socket: Annotated[Path, "PATH", "the site process's"],
    metrics: Metrics = None,
) -> int:
    """Connect a site process to the coordinator."""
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

    def site() -> SiteState | None:
        try:
            return SiteState.read(socket.parent)
        except DataError:
            return None

    def run() -> int:
        address = str(Server.parse(server))
        authority = pem_of(read_certificates(link / "ca.crt"))
        refuse_if_readable(link / "node.key")
        one = Relay(Fleet(address, authority, read_node_key(link / "node.key"), proxy_for(address)), link, socket)

        def read() -> Overview:
            up = {"connection": one.connected, "site process": answers(str(socket))}
            return Overview(kind="site", up=up, site=site(), certificates=certificates(link / "ca.crt"))

        if metrics:
            serve_metrics(metrics, read)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        one.run()

    log_as("relay", lambda: state.name if (state := site()) else None)
    return _logging_errors(run)


@command("coordinate")
def coordinate(
    superlink: Annotated[Sequence[str], "flower-superlink ...", "", {"nargs": argparse.REMAINDER}],
    *,
    state: Annotated[Path, "DIR", "the kit's state folder"],
    metrics: Metrics = None,
) -> int:
    """Run Flower's SuperLink, with a plain log and metrics."""
    quieten_flower()
    from fedatlas.deploy.coordinating import run_superlink
    from fedatlas.deploy.metrics import serve_metrics
    from fedatlas.deploy.overview import coordinator_overview

    kit = state.resolve().parent

    def run() -> int:
        if not superlink:
            raise ConfigError("Give the SuperLink's command, as the kit's compose.yaml does.")
        if metrics:
            serve_metrics(metrics, lambda: coordinator_overview(kit))
        return run_superlink(kit, superlink)

    log_as("coordinator")
    return _logging_errors(run)


def _logging_errors(run: Callable[[], int]) -> int:
    try:
        return run()
    except Exception as error:
        logger.error("%s", error, exc_info=not isinstance(error, FedAtlasError))
        return 1


@command("admit")
def admit_sites(
    keys: Annotated[Path, "KEYS_DIR", ""],
    *,
    ca: Annotated[Path, "FILE", "the consortium's ca.crt"],
    control: Annotated[str, "HOST:PORT", "the SuperLink's control port"] = "127.0.0.1:8000",
    database: Annotated[Path | None, "FILE", "the SuperLink's (default: beside FLWR_HOME)"] = None,
) -> None:
    """Let exactly the sites whose public keys are in a folder connect."""
    from fedatlas.deploy.control import admit

    for change in admit(keys, ca, control, database):
        print(change, flush=True)


@command("ping")
def ping(address: Annotated[str, "HOST:PORT|PATH", ""]) -> None:
    """Exit with 0 if something listens at a port or a local socket."""
    from fedatlas.protocol.sockets import answers

    if not answers(address):
        raise RunError(f"Nothing answers at {address}.")


@command("up")
def up(kit: Annotated[Path, "KIT_DIR|COMPOSE_FILE", ""]) -> None:
    """Run a kit's commands without containers, and without their isolation."""
    from fedatlas.deploy.local import run_until_stopped

    run_until_stopped(kit / "compose.yaml" if kit.is_dir() else kit)
