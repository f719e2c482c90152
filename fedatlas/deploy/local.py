"""A compose file's very commands and environment as processes of this host, with none of a container's isolation."""

import contextlib
import os
import re
import subprocess
import sysconfig
import tempfile
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from dotenv import dotenv_values

from fedatlas.deploy import compose
from fedatlas.errors import ConfigError
from fedatlas.protocol.proxies import BYPASS_VARIABLES, PROXY_VARIABLES
from fedatlas.runtimes.processes import ProcessFamily, ending
from fedatlas.runtimes.superlink import free_ports, stage_app

RESTART_SECONDS, STOP_SECONDS = 1, 10
#: What the image says of a mounted folder.
_MOUNTED = {"FEDATLAS_CACHE": compose.IMAGE_ENVIRONMENT["FEDATLAS_CACHE"]}
#: All that a service gets of this host's environment: what finds Python and the hardware, and the proxy settings,
#: which Docker too hands to its containers.
_FROM_HOST = ("PYTHON", "LD_", "CUDA_", "OMP_", "OPENBLAS_", "MKL_", "LANG", "LC_", *PROXY_VARIABLES, *BYPASS_VARIABLES)
_VARIABLE = re.compile(r"\$\{(\w+):-([^}]*)\}")


@dataclass
class Service:
    name: str
    command: list[str]
    environment: dict[str, str]
    folder: Path
    log: Path
    health_check: list[str]
    #: `unless-stopped`, `on-failure` or `on-failure:N`.
    restart: str
    #: By the name of each service that it depends on, whether that one must be healthy.
    needs: dict[str, bool] = field(default_factory=dict)
    _failures: int = 0
    _family: ProcessFamily | None = None
    _process: subprocess.Popen[bytes] | None = None
    _ended_at: float | None = None

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process and self._process.poll() is None else None

    @property
    def exit_code(self) -> int | None:
        return self._process.poll() if self._process else None

    @property
    def has_started(self) -> bool:
        return self._process is not None

    def is_healthy(self) -> bool:
        check = self.health_check
        return bool(self.pid) and not subprocess.run(check, env=self.environment, capture_output=True).returncode

    def start(self) -> None:
        self._family, self._ended_at = ProcessFamily(self.environment, self.folder), None
        self._process = self._family.start(self.command, self.log)

    def execute(self, command: Sequence[str], log: Path) -> subprocess.Popen[bytes]:
        """Start a command that ends with the service, as `docker compose exec` does."""
        assert self._family
        return self._family.start(command, log)

    def kill(self) -> None:
        """Kill the service and all that it started, as when a container dies."""
        if self._family:
            self._family.end()

    def stop(self) -> None:
        """Ask the service to end and then kill it, as `docker compose stop` does."""
        if self._process:
            self._process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(STOP_SECONDS)
        self.kill()

    def supervise(self) -> None:
        """Call now and then, for the restart policy."""
        policy, _, tries = self.restart.partition(":")
        gives_up = policy == "on-failure" and (self.exit_code == 0 or (tries and self._failures >= int(tries)))
        if self.exit_code is None or gives_up:
            return
        if self._ended_at is None:
            self.kill()
            self._ended_at = time.monotonic()
        elif time.monotonic() > self._ended_at + RESTART_SECONDS:
            self._failures += 1
            self.start()


def local_services(file: Path, scratch: Path, variables: Mapping[str, str] | None = None) -> dict[str, Service]:
    """Container paths become the folders mounted there. Only loopback is listened on, unless a variable says more."""
    try:
        described = yaml.safe_load(file.read_bytes())["services"]
        given = {compose.LISTEN: "127.0.0.1", **kit_variables(file.parent), **(variables or {})}
        if "coordinator" in described:  # its sites know it by a name that only Docker's network has
            given.setdefault(compose.SERVER, f"127.0.0.1:{given.get(compose.FLEET_PORT, compose.DEMO_PORT)}")
        ports = [{compose.METRICS_PORT: str(one)} for one in free_ports(len(described))]
        return {
            name: _service(name, service, file.resolve().parent, scratch, port | given)
            for (name, service), port in zip(described.items(), ports, strict=True)
        }
    except OSError as error:
        raise ConfigError(f"Cannot use {error.filename}: {error.strerror}.") from None
    except (yaml.YAMLError, KeyError, TypeError, ValueError, AttributeError):
        raise ConfigError(f"{file} is not a compose file that `fedatlas provision` wrote.") from None


@contextlib.contextmanager
def running(services: Collection[Service]) -> Iterator[None]:
    def end() -> None:
        for service in services:
            service.kill()

    with ending(end):
        for service in services:
            service.start()
        yield


def run_until_stopped(file: Path) -> None:
    with tempfile.TemporaryDirectory(prefix="fedatlas-") as scratch:
        by_name = local_services(file, Path(scratch))
        services = by_name.values()
        for service in services:
            if service.name == "coordinator":
                print(f"To run or ask for the status: export FLWR_HOME={service.environment['FLWR_HOME']}")
            if "--metrics" in service.command:
                print(f"The {service.name}'s metrics: http://{service.command[service.command.index('--metrics') + 1]}")
            service.log.touch()

        def stop() -> None:
            for service in reversed(services):
                service.stop()

        with ending(stop), contextlib.ExitStack() as stack:
            logs = {one.name: stack.enter_context(one.log.open(errors="replace")) for one in services}
            while True:
                time.sleep(0.5)
                for service in services:
                    needs = [(by_name[name], healthy) for name, healthy in service.needs.items()]
                    if service.has_started:
                        service.supervise()
                    elif all(one.is_healthy() if healthy else one.has_started for one, healthy in needs):
                        service.start()
                    for line in logs[service.name].readlines():
                        print(f"{service.name} | {line.rstrip()}", flush=True)


def kit_variables(kit: Path) -> dict[str, str]:
    """Return the variables as Compose has them: the shell's, over those in the kit's `.env`."""
    try:
        saved = dotenv_values(kit / ".env", encoding="utf-8-sig")
    except UnicodeError:
        raise ConfigError(f"{kit / '.env'} is not UTF-8 text.") from None
    return {key: value or "" for key, value in saved.items()} | dict(os.environ)


def interpolated(text: str, variables: Mapping[str, str]) -> str:
    return _VARIABLE.sub(lambda found: variables.get(found[1]) or found[2], text)


def _service(name: str, service: dict[str, Any], kit: Path, scratch: Path, variables: Mapping[str, str]) -> Service:
    own = scratch / name
    places = {"/tmp": own / "tmp"}
    places["/tmp"].mkdir(parents=True)
    for source, target, *_ in (mount.split(":") for mount in service["volumes"]):
        places[target] = (kit / source).resolve(strict=True) if source.startswith(".") else scratch / "volumes" / source
    folder = places["/tmp"]
    if service.get("working_dir") == compose.APP_FOLDER:
        folder = stage_app(own / "app")
        (folder / "runs").symlink_to(places[f"{compose.APP_FOLDER}/runs"])
    mounted = re.compile(rf"(?<![\w./])({'|'.join(map(re.escape, sorted(places, reverse=True)))})(?![\w.-])")

    def here(text: str) -> str:
        return mounted.sub(lambda found: str(places[found[1]]), interpolated(text, variables))

    return Service(
        name,
        [here(word) for word in service["command"]],
        _image_environment() | {key: here(value) for key, value in (_MOUNTED | service["environment"]).items()},
        folder,
        scratch / f"{name}.log",
        [here(word) for word in service.get("healthcheck", {}).get("test", [])[1:]],
        service["restart"],
        {other: wait["condition"] == "service_healthy" for other, wait in service.get("depends_on", {}).items()},
    )


def _image_environment() -> dict[str, str]:
    """Nothing is added that an image lacks: that would hide the faults which a container meets."""
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    host = {key: value for key, value in os.environ.items() if key.startswith(_FROM_HOST)}
    return compose.IMAGE_ENVIRONMENT | host | {"PATH": path}
