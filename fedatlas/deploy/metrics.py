"""An overview as Prometheus metrics, and the small server that gives out both."""

import http.client
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import datetime
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry, Gauge, generate_latest
from pydantic import ValidationError

from fedatlas.errors import ConfigError, FedAtlasError, RunError
from fedatlas.storage.overview import JobState, Overview

MEANINGS = {
    "up": "Whether a process, or the relay's connection, is at work",
    "sites_admitted": "Sites whose keys are admitted",
    "sites_connected": "Admitted sites that are connected",
    "site_connected": "Whether the site is connected",
    "run_round": "The round that the latest job has reached",
    "run_rounds": "The rounds that the latest job is to have",
    "run_state": "1 for the state that the latest job is in",
    "run_progress_timestamp_seconds": "When the latest job last moved on",
    "site_updates": "The site's updates that have arrived in the latest job",
    "site_failing": "Whether the latest job has a problem with the site",
    "run_epsilon_left": "What the site has left of the latest job's epsilon",
    "epsilon_left": "What the site has left of its lifetime epsilon; 0 after a release with no guarantee",
    "epsilon_limit": "The lifetime epsilon of the site's policy",
    "jobs_held": "Jobs that wait for the site's operator",
    "site_state_timestamp_seconds": "When the site process last wrote its state",
    "certificate_days_left": "Days until the certificate expires",
}
Sample = tuple[str, dict[str, str], float]

logger = logging.getLogger(__name__)


def metrics_text(overview: Overview) -> str:
    registry, gauges = CollectorRegistry(), dict[str, Gauge]()
    for name, labels, value in _samples(overview):
        if name not in gauges:
            gauges[name] = Gauge(f"fedatlas_{name}", MEANINGS[name], list(labels), registry=registry)
        (gauges[name].labels(**labels) if labels else gauges[name]).set(value)
    return generate_latest(registry).decode()


def _samples(overview: Overview) -> Iterator[Sample]:
    yield from (("up", {"part": part}, up) for part, up in overview.up.items())
    yield from (("certificate_days_left", {"certificate": one.name}, one.days_left) for one in overview.certificates)
    if overview.kind == "coordinator":
        yield "sites_admitted", {}, len(overview.sites)
        yield "sites_connected", {}, sum(one.state == "online" for one in overview.sites)
        yield from (("site_connected", {"site": one.name or one.node}, one.state == "online") for one in overview.sites)
    if run := overview.run:
        yield from _progress(run, ("running", "stopped", "finished"))
        for one in run.sites:
            yield "site_updates", {"site": one.name}, one.updates
            yield "site_failing", {"site": one.name}, bool(one.problem)
            if one.epsilon_left is not None:
                yield "run_epsilon_left", {"site": one.name}, one.epsilon_left
    if site := overview.site:
        yield "epsilon_left", {"site": site.name}, site.epsilon_left or 0
        yield "epsilon_limit", {"site": site.name}, site.lifetime_epsilon
        yield "jobs_held", {"site": site.name}, len(site.held_jobs)
        yield "site_state_timestamp_seconds", {"site": site.name}, datetime.fromisoformat(site.time).timestamp()
        yield from _progress(site.job, ("open", "finished")) if site.job else ()


def _progress(job: JobState, states: tuple[str, ...]) -> Iterator[Sample]:
    yield "run_round", {}, job.round
    yield "run_rounds", {}, job.rounds
    yield from (("run_state", {"state": state}, state == job.state) for state in states)
    if job.time:
        yield "run_progress_timestamp_seconds", {}, datetime.fromisoformat(job.time).timestamp()


def serve_metrics(address: str, read: Callable[[], Overview]) -> ThreadingHTTPServer:
    """`/metrics` and `/status`, from a thread, until the process ends."""
    pages: dict[str, tuple[str, Callable[[Overview], str]]] = {
        "/metrics": ("text/plain; version=0.0.4", metrics_text),
        "/status": ("application/json", Overview.model_dump_json),
    }

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            if (page := pages.get(urlsplit(self.path).path)) is None:
                return self.send_error(HTTPStatus.NOT_FOUND)
            try:
                content = page[1](read()).encode()
            except FedAtlasError as error:
                logger.error("The status cannot be read: %s", error)
                return self.send_error(HTTPStatus.SERVICE_UNAVAILABLE)
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Type", f"{page[0]}; charset=utf-8")
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)
            return None

        def log_message(self, *_: Any) -> None:
            """A scrape is polling."""

    host, _, port = address.rpartition(":")
    try:
        server = ThreadingHTTPServer((host or "127.0.0.1", int(port)), Handler)
    except (OSError, ValueError, OverflowError) as error:
        raise ConfigError(
            f"Cannot serve metrics at {address}: {getattr(error, 'strerror', 'write HOST:PORT')}."
        ) from None
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def fetch_overview(url: str) -> Overview:
    """Fetch the status from a coordinator's or a relay's metrics port. That is local, so no proxy is used."""
    kind = http.client.HTTPSConnection if url.startswith("https:") else http.client.HTTPConnection
    try:
        with closing(kind(urlsplit(url).netloc, timeout=30)) as connection:
            connection.request("GET", "/status")
            return Overview.model_validate_json(connection.getresponse().read())
    except ValidationError:
        raise RunError(f"{url} gave no FedAtlas status. If it is a metrics port, its process's log says why.") from None
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise RunError(f"Cannot reach {url}: {getattr(error, 'strerror', None) or error}.") from None
