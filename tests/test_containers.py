"""A consortium in real containers, set up by the commands that its kits' guides print.

`scripts/test-containers` builds the images and runs this. The kits share one internal network, and publish no port.
"""

import contextlib
import os
import re
import secrets
import shlex
import shutil
import subprocess
import threading
import time
from importlib.metadata import version

import pytest

from fedatlas.datasets.generated.banks import bank_files, generate_bank
from fedatlas.settings.tables import BanksSettings
from tests.consortium_support import does, read_out
from tests.support import program

ENGINE = os.environ.get("FEDATLAS_ENGINE")
NAMES = ("north", "south", "west")
COLUMNS = {"ID_COLUMN": "account", "LABEL_COLUMN": "is_fraud", "FROM_COLUMN": "payer", "TO_COLUMN": "payee"}
PODMAN_AS_DOCKER = '#!/bin/sh\n[ "$1" != compose ] || { shift; exec docker-compose "$@"; }\nexec podman "$@"\n'

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not ENGINE, reason="run scripts/test-containers")]


def shell(folder, script, *, works=True):
    done = subprocess.run(
        ["bash", "-ec", script], cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=900
    )
    assert works is None or (done.returncode == 0) == works, f"{script}\n{done.stdout}{done.stderr}"
    return done.stdout + done.stderr


def until(condition, seconds=300):
    end = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < end
        time.sleep(2)
    return found


class Kit:
    def __init__(self, folder):
        self.folder = folder
        self.blocks = re.findall(r"```sh\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)
        lines = "".join(self.blocks).splitlines()
        self.preamble = "\n".join(line for line in lines if re.match(r"export |at_\w+\(\)", line))

    def type(self, script, **options):
        return shell(self.folder, f"{self.preamble}\n{script}", **options)

    def follow(self, holding, **blanks):
        """The guide's one block that holds these words, with its blanks filled in."""
        (script,) = (block for block in self.blocks if holding in block)
        for blank, value in blanks.items():
            script = script.replace(blank, value)
        return self.type(script)

    def inside(self, service, code, *, works):
        return self.type(f"docker compose exec -T {service} python -c {shlex.quote(code)}", works=works)

    def join(self, network):
        """In place of the internet."""
        is_site = (self.folder / "site").is_dir()
        service = "relay: {networks: [shared]}" if is_site else "coordinator: {networks: [shared], ports: !reset []}"
        shared = f"shared: {{name: {network}, external: true}}"
        override = f"name: {network}-{self.folder.name}\nservices:\n  {service}\nnetworks:\n  {shared}\n"
        (self.folder / "compose.override.yaml").write_text(override)


@contextlib.contextmanager
def podman_as_docker(folder, monkeypatch):
    """Compose speaks to Podman's own service. Without systemd, nothing else starts its health checks."""
    program("docker-compose")
    (folder / "docker").write_text(PODMAN_AS_DOCKER)
    (folder / "docker").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("DOCKER_HOST", address := f"unix://{folder}/podman.sock")
    service, stopped = subprocess.Popen(["podman", "system", "service", "--time", "0", address]), threading.Event()

    def check_health():
        while not stopped.wait(4):
            starting = "podman ps -q --filter health=starting --filter name=fedatlas-test-"
            shell(folder, f"{starting} | xargs -r -n 1 podman healthcheck run", works=None)

    threading.Thread(target=check_health, daemon=True).start()
    try:
        until((folder / "podman.sock").exists)
        yield
    finally:
        stopped.set()
        service.terminate()


@pytest.fixture
def network(tmp_path, monkeypatch):
    with podman_as_docker(tmp_path, monkeypatch) if ENGINE == "podman" else contextlib.nullcontext():
        shell(tmp_path, f"docker network create --internal {(name := f'fedatlas-test-{secrets.token_hex(3)}')}")
        yield name
        for override in tmp_path.rglob("compose.override.yaml"):
            shell(override.parent, "docker compose down -v -t 2", works=None)
        shell(tmp_path, f"docker network rm {name}", works=None)


def from_image(folder, words):
    """As docs/operations.md runs FedAtlas where it is not installed."""
    image = f"fedatlas-site:{version('fedatlas')}"
    user = '-u "$(id -u):$(id -g)"'
    return shell(folder, f'docker run --rm --network none {user} -v "$PWD:/kit:z" -w /kit {image} fedatlas {words}')


def enrolled(desk, name, coordinator, network):
    key = read_out(from_image(desk, f"site request {name} --name {name}"))
    shutil.copy(desk / name / "request.yaml", coordinator.folder)
    welcome = read_out(coordinator.follow("consortium approve", **{"AS THE SITE READS IT OUT": key}))
    shutil.copy(coordinator.folder / "welcome.yaml", desk)
    from_image(desk, f'site accept {name} welcome.yaml --fingerprint "{welcome}"')
    (kit := Kit(desk / name)).join(network)
    return kit


def prepare(kits):
    for index, kit in enumerate(kits):
        for file, content in bank_files(generate_bank(BanksSettings(accounts=600), 0, index)).items():
            (kit.folder / "data" / file).write_bytes(content if isinstance(content, bytes) else content.encode())
    data, agreed = kits[0].folder / "data", kits[0].folder.parent / "agreed"
    flags = [
        f"--{flag}={name}" for flag, name in zip(("id", "label", "source", "target"), COLUMNS.values(), strict=True)
    ]
    does("init", "--nodes", data / "accounts.csv", "--edges", data / "transactions.csv", *flags, "--out", agreed)
    for kit in kits:
        shutil.copy(agreed / "schema.yaml", kit.folder / "agreed-schema.yaml")
        kit.follow("at_site init", **COLUMNS)
        kit.follow("privacy init", **{"--size N": "--size 400", "COLUMN ...": ""})
        kit.follow("site identity")
    for kit in kits:
        (kit.folder / "peers").mkdir(exist_ok=True)
        for other in (other for other in kits if other is not kit):
            shutil.copy(other.folder / "site/identity.pub", kit.folder / "peers" / f"{other.folder.name}.pub")
        kit.follow("site pin")


def check_isolation(kit):
    reach = "import socket; socket.create_connection(('coordinator', 9092), 5)"
    kit.inside("relay", reach, works=True)
    kit.inside("site", reach, works=False)
    kit.inside("site", "import socket; assert [name for _, name in socket.if_nameindex()] == ['lo']", works=True)
    find = "import subprocess as s; assert s.run('find / -name accounts.csv'.split(), capture_output=True).stdout"
    kit.inside("site", find, works=True)
    kit.inside("relay", find, works=False)
    kit.type("sed -i '$a approval: each_job' site/policy/policy.yaml")
    kit.inside("site", "assert 'each_job\\n' in open('/site/policy/policy.yaml').read()", works=True)
    assert "Read-only" in kit.inside("site", "open('/site/policy/policy.yaml', 'a')", works=False)


def kill_and_see_it_return(kit):
    def started():
        return kit.type('docker inspect --format "{{.State.StartedAt}}" $(docker compose ps -aq site)')

    before = started()
    kill = "import psutil; [one.kill() for one in psutil.process_iter() if one.pid > 1 and 'serve' in one.cmdline()]"
    kit.inside("site", kill, works=None)
    until(lambda: started() != before)
    until(
        lambda: (
            "yes"
            in kit.type("docker compose exec -T site fedatlas ping /run/fedatlas/site.sock && echo yes", works=None)
        )
    )


def test_the_guides_lead_from_enrolment_to_a_restored_site(tmp_path, network):
    does("provision", "--server", "coordinator:9092", "--out", tmp_path / "kits")
    (coordinator := Kit(tmp_path / "kits/coordinator")).join(network)
    coordinator.follow("docker compose up")
    prepare(kits := [enrolled(tmp_path, name, coordinator, network) for name in NAMES])
    for kit in kits:
        kit.follow("docker compose up")
    check_isolation(north := kits[0])
    kill_and_see_it_return(north)

    def approve():
        job = until(lambda: re.search(r"\b[0-9a-f]{16}\b", north.type("at_site jobs list site")))
        north.type(f"at_site jobs approve site {job[0]}")

    threading.Thread(target=approve, daemon=True).start()
    coordinator.follow("flwr run", **{"output=": "rounds=3 round_timeout=600 output="})
    assert (coordinator.folder / "runs/first/results.json").is_file()
    assert all((kit.folder / "site/runs/latest/model.safetensors").is_file() for kit in kits)

    (north.folder / "passphrase.txt").write_text("a passphrase for the tests\n")
    north.follow("at_site predict", **{"DATE.backup": "first.backup --passphrase-file passphrase.txt"})
    scores = (north.folder / "scores.csv").read_text()
    assert len(scores.splitlines()) == len((north.folder / "data/accounts.csv").read_text().splitlines())
    north.type("docker compose down -v -t 2")
    lost = north.folder.rename(tmp_path / "lost")
    from_image(tmp_path, "restore lost/backups/first.backup --out north --passphrase-file lost/passphrase.txt")
    shutil.copytree(lost / "data", north.folder / "data", dirs_exist_ok=True)
    shutil.copy(lost / ".env", north.folder)
    north.join(network)
    coordinator.type("at_kit consortium record . north --out record.json")
    shutil.copy(coordinator.folder / "record.json", north.folder)
    north.type("at_site site reconcile . record.json; at_site predict site/runs/latest site --out again.csv")
    assert (north.folder / "again.csv").read_text() == scores
    assert (north.folder / "site/ledger.jsonl").read_text().startswith((lost / "site/ledger.jsonl").read_text())
