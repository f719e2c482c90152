"""A consortium on loopback: provisioned kits, whose compose files' very commands run as local processes."""

import contextlib
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedatlas.deploy import compose
from fedatlas.deploy.demo import provision_demo
from fedatlas.deploy.kits import Server
from fedatlas.deploy.local import Service, local_services, running
from fedatlas.privacy.policy import policy_file, read_policy
from fedatlas.runtimes.superlink import free_ports, log_tail

WAIT_SECONDS = 900


@dataclass
class Consortium:
    folder: Path
    names: Sequence[str]
    #: `coordinator`, `admit`, and for each site `NAME/site` and `NAME/relay`.
    services: dict[str, Service]
    _commands: int = 0

    @classmethod
    def provisioned(cls, folder: Path, names: Sequence[str], accounts: int = 400, **policy: Any) -> "Consortium":
        """Each site holds a generated bank. `policy` is what differs from the kits' policy."""
        fleet, control = free_ports(2)
        provision_demo(folder / "kits", Server("127.0.0.1", fleet), names, accounts)
        variables = {compose.CONTROL_PORT: str(control)}
        services = local_services(folder / "kits/coordinator/compose.yaml", folder / "hosts/coordinator", variables)
        consortium = cls(folder, names, services)
        for name in names:
            file = policy_file(consortium.site(name))
            file.write_text(read_policy(file).model_copy(update=policy).text())
            own = local_services(consortium.site(name).parent / "compose.yaml", folder / "hosts" / name)
            services |= {f"{name}/{role}": service for role, service in own.items()}
        return consortium

    def site(self, name: str) -> Path:
        return self.folder / "kits" / "sites" / name / "site"

    def run_folder(self, name: str) -> Path:
        return self.folder / "kits" / "coordinator" / "runs" / name

    @contextlib.contextmanager
    def up(self) -> Iterator[None]:
        """The relays start once their keys are admitted, which saves them some restarts."""
        relays = [service for name, service in self.services.items() if name.endswith("/relay")]
        with running([service for service in self.services.values() if service not in relays]):
            self.wait_until(lambda: self.services["admit"].exit_code == 0)
            with running(relays):
                yield

    def execute(self, *command: str) -> tuple[subprocess.Popen[bytes], Path]:
        """In the coordinator's container. Gives the process and its log."""
        self._commands += 1
        log = self.folder / f"command-{self._commands}.log"
        return self.services["coordinator"].execute(command, log), log

    def flwr_run(self, run_config: str, app: str = ".") -> tuple[subprocess.Popen[bytes], Path]:
        return self.execute("flwr", "run", app, compose.CONNECTION, "--stream", "--run-config", run_config)

    def output_of(self, started: tuple[subprocess.Popen[bytes], Path]) -> str:
        self.wait_until(lambda: started[0].poll() is not None)
        return started[1].read_text(errors="replace")

    def wait_until(self, done: Callable[[], object]) -> None:
        """Meanwhile the restart policies apply."""
        deadline = time.monotonic() + WAIT_SECONDS
        while not done():
            if time.monotonic() > deadline:
                logs = (f"--- {log}\n{log_tail(log)}" for log in self.folder.rglob("*.log"))
                raise TimeoutError("\n".join(logs))
            for service in self.services.values():
                service.supervise()
            time.sleep(0.1)
