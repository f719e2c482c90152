"""The coordinator's process: Flower's SuperLink as its child, with that one's log rewritten, and the metrics."""

import argparse
import contextlib
import logging
import re
import signal
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from fedatlas.deploy import overview
from fedatlas.deploy.keys import refuse_if_readable
from fedatlas.errors import ConfigError, DataError
from fedatlas.protocol.proxies import LOOPBACK
from fedatlas.runtimes.environment import flower_environment
from fedatlas.storage.results import RESULTS_FILE
from fedatlas.storage.signing import fingerprint
from fedatlas.storage.status import Status, latest_job

WATCH_SECONDS = 5
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_LEVEL = re.compile(r"(?:\S+Z )?(DEBUG|INFO|WARNING|ERROR|CRITICAL)[\s:]+(?:\[uvicorn[.\w]*\] )?")
#: Requests that went well, and what each exchange and each probe of a key brings.
_ROUTINE = re.compile(
    r'HTTP/[\d.]+" 2\d\d|\[Fleet\.(Pull|Push|Get)|\[?Runtime\.|FLEET_INVALID_HEARTBEAT_INTERVAL|[Hh]eartbeat interval'
)
_NODE = re.compile(r"(?:node_id=|SuperNode (?:with node ID )?)(\d{6,20})")
_KEY = re.compile(r".*Attempted to register SuperNode with public key: b'([^']*)'")
#: From a level, a text, a job and a site to the fields of the record.
Events = dict[tuple[int, str, str, str], dict[str, object]]

logger = logging.getLogger(__name__)


def run_superlink(kit: Path, command: Sequence[str]) -> int:
    refuse_open_ports(command)
    try:
        child = subprocess.Popen(
            command,
            env=flower_environment(),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            umask=0o077,  # its database holds models and updates
        )
    except OSError as error:
        raise ConfigError(f"Cannot start {command[0]}: {error.strerror}.") from None
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: child.terminate())

    def rewrite() -> None:
        for line in child.stdout or ():
            if _ROUTINE.search(line):
                continue
            names = {}
            with contextlib.suppress(DataError):
                names = {one.node: one.name for one in overview.members(kit) if one.name}
            log_flower_line(line, names)

    # Not in this thread: the SuperLink's own children keep the pipe open after it has died.
    reader = threading.Thread(target=rewrite, daemon=True)
    reader.start()
    threading.Thread(target=_watch_runs, args=(overview.runs_of(kit),), daemon=True).start()
    code = child.wait()
    reader.join(1)
    logger.log(logging.ERROR if code else logging.INFO, "The SuperLink ended with code %d.", code)
    return code if code >= 0 else 128 - code


def refuse_open_ports(command: Sequence[str]) -> None:
    """Flower would start with either port open to anyone."""
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--insecure", action="store_true")
    parser.add_argument("--enable-supernode-auth", action="store_true")
    parser.add_argument("--ssl-keyfile", type=Path)
    options = parser.parse_known_args(command[1:])[0]
    if options.insecure or not options.ssl_keyfile or not options.enable_supernode_auth:
        raise ConfigError("The fleet port carries models and updates, so it needs TLS and --enable-supernode-auth.")
    refuse_if_readable(options.ssl_keyfile)
    if options.host not in LOOPBACK.split(","):
        raise ConfigError(
            f"The control port has no authentication, so it cannot listen on {options.host}. Give --host 127.0.0.1."
        )


def log_flower_line(line: str, names: Mapping[str, str]) -> None:
    text, level = _COLOUR.sub("", line).rstrip(), "INFO"
    if found := _LEVEL.match(text):
        text, level = text[found.end() :], found[1]
    if text.strip():
        sites = [names[node] for node in _NODE.findall(text) if node in names]
        text = _NODE.sub(lambda node: names.get(node[1], node[0]), text)
        if (key := _KEY.match(text)) and sites:  # Flower calls it a failure, though the key is admitted
            text = f"{sites[0]} was connected already: its relay has restarted, or another has its key."
            level = "WARNING"
        elif key:
            pem = key[1].replace(r"\n", "\n").encode()
            text = f"The key {fingerprint(pem)} was turned away{text[key.end() :]}"
        logger.log(logging.getLevelNamesMapping()[level], "%s", text, extra={"site": sites[0]} if sites else None)


def _watch_runs(runs: Path) -> None:
    """Flower keeps the ServerApp's output for `flwr log`, so what the latest run does is read from its folder."""
    known: Events = {}
    while True:
        with contextlib.suppress(DataError, OSError):
            events = _events(folder) if (folder := latest_job(runs)) else {}
            for event in sorted(events.keys() - known.keys()):
                logger.log(event[0], "%s", event[1], extra=events[event])
            known = events
        time.sleep(WATCH_SECONDS)


def _events(folder: Path) -> Events:
    status = Status.read(folder)
    place: dict[str, object] = {"job": status.job, "round": status.round}
    state = "has finished" if (folder / RESULTS_FILE).exists() else f"is in round {status.round} of {status.rounds}"
    problems = {site.name: site.problem for site in status.sites if site.problem}
    return {(logging.INFO, f"{folder.name} {state}.", status.job, ""): place} | {
        (logging.WARNING, problem, status.job, site): place | {"site": site} for site, problem in problems.items()
    }
