"""A federation's year, as local processes over TLS. It begins with kits that release 0.1.0 wrote."""

import contextlib
import json
import select
import shutil
import socket
import socketserver
import subprocess
import threading
from datetime import datetime, timedelta
from urllib.parse import urlsplit

import pytest

import fedatlas
from benchmarks.consortium import Consortium
from fedatlas.deploy import compose, keys, overview
from fedatlas.deploy.doctor import examine
from fedatlas.deploy.keys import read_node_key
from fedatlas.deploy.local import local_services
from fedatlas.protocol import fleet
from fedatlas.protocol.flower_internals import NodeRegistry
from fedatlas.protocol.proxies import BYPASS_VARIABLES
from fedatlas.protocol.sockets import answers
from fedatlas.runtimes.processes import ending
from fedatlas.runtimes.superlink import free_ports
from fedatlas.storage.audit import Audit
from tests.consortium_support import actions, ask_and_approve, back_up, does, enrol, fill, ledger, read_out, restore
from tests.release.kit_keys import write_keys
from tests.release.pinned import RELEASES

pytestmark = pytest.mark.slow

RUN = "sites=2 quorum=1 rounds=1 model.width=8 privacy=dp privacy.epsilon=4 privacy.tuning_steps=2"
MARKER = "CANARY7731"
#: Stands between a relay and its site process, and keeps a copy of every byte that passes.
TAP = """
import socket, sys
from pathlib import Path
from fedatlas.protocol import sockets
from fedatlas.protocol import channel
from fedatlas.client_app.resident import listen
outer, inner, copy = map(Path, sys.argv[1:])
listener = listen(outer)
while True:
    with listener.accept()[0] as relay, sockets.connect(inner) as site, copy.open("ab") as file:
        for source, target in ((relay, site), (site, relay)):
            content = channel.receive(source)
            file.write(content)
            target.sendall(len(content).to_bytes(8) + content)
"""


def plant_marker(kit):
    """In every account's id, in both tables."""
    for file in (kit / "data").glob("*.csv"):
        header, *rows = (line.split(",") for line in file.read_text().splitlines())
        ids = [name in ("account", "payer", "payee") for name in header]
        marked = [[MARKER * is_id + cell for is_id, cell in zip(ids, row, strict=True)] for row in rows]
        file.write_text("".join(",".join(row) + "\n" for row in [header, *marked]))


class Tunnel(socketserver.BaseRequestHandler):
    """A proxy that notes what it is asked for, and leads every CONNECT to our own SuperLink."""

    def handle(self):
        if not (asked := self.request.recv(4096)):
            return
        self.server.asked.append(asked.split()[1].decode())
        self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        with socket.create_connection(self.server.target) as target, contextlib.suppress(OSError):
            ends = {self.request: target, target: self.request}
            while content := (source := select.select(list(ends), [], [])[0][0]).recv(2**16):
                ends[source].sendall(content)


@pytest.fixture
def proxy(monkeypatch):
    """Every process is told to use it, and of no exception."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server:
        server.asked, server.daemon_threads, server.url = [], True, f"http://127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for name in ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"):
            monkeypatch.setenv(name, server.url)
        for name in BYPASS_VARIABLES:
            monkeypatch.delenv(name, raising=False)
        yield server
        server.shutdown()


class Year(Consortium):
    """Each kit is in a folder of its own name, and the authority is in a vault."""

    def __init__(self, folder):
        super().__init__(folder, ("north", "south"), {})
        old, release = folder / "0.1.0", RELEASES[0]
        shutil.copytree(release.folder / "kits", old / "kits")
        write_keys(old, release.recorded["keys"])
        self.vault, self.coordinator, self.south = (
            (old / "kits" / path).rename(folder / name)
            for path, name in [("authority", "vault"), ("coordinator", "coordinator"), ("sites/south", "south")]
        )
        self.north, (self.fleet, self.control), self.audited, self.starts = folder / "north", free_ports(2), 0, 0
        for name in ("runs", "state"):  # git keeps no empty folder
            (self.coordinator / name).mkdir()

    def load(self, kit):
        """The kit's services, as its compose file now has them."""
        self.starts += 1
        scratch, prefix = (
            self.folder / "hosts" / f"{kit.name}-{self.starts}",
            f"{kit.name}/" * (kit != self.coordinator),
        )
        services = local_services(kit / "compose.yaml", scratch, {compose.CONTROL_PORT: str(self.control)})
        self.services |= {prefix + name: service for name, service in services.items()}

    def start(self, *names):
        for name in names:
            self.services[name].start()

    def stop(self, *names):
        for name in names:
            self.services.pop(name).kill()

    def end(self):
        for service in self.services.values():
            service.kill()

    def admit(self):
        self.start("admit")
        self.wait_until(lambda: self.services["admit"].exit_code == 0)

    def states(self):
        return {member.name: member.state for member in overview.members(self.coordinator)}

    def wait_for_both(self):
        self.wait_until(lambda: [self.states().get(name) for name in self.names] == ["online", "online"])

    def turned_away(self, name):
        """Its log, once it has ended. Then its restart policy applies again."""
        relay = self.services[name]
        self.wait_until(lambda: relay.exit_code is not None)
        return relay.log.read_text()

    def run(self, name, operator):
        config = f'dataset="tables" operator="{operator}" overrides="{RUN} output=runs/{name}"'
        log, folder = self.output_of(self.flwr_run(config)), self.coordinator / "runs" / name
        assert (folder / "results.json").exists(), log
        results, audit = fedatlas.open_run(folder).results, Audit.read(folder)
        assert (results.scores_from, results.test.mean, results.failures) == ("withheld", None, [])
        assert results.privacy["epsilon"] == pytest.approx(4, abs=0.05)
        assert (audit.operator, audit.participants) == (operator, ["north", "south"])
        for kit in (self.north, self.south):
            assert audit.site_keys[kit.name] == [keys.node_fingerprint(keys.own_public_key(kit / "link"))]
            assert {one.round for one in ledger(kit).releases(audit.job)} == {0, 1, 2}  # the last is the gain
            own, alike = Audit.read(kit / "site/runs/latest"), {"job", "operator", "code_hash", "config_hash"}
            assert own.signed and own.model_dump(include=alike) == audit.model_dump(include=alike)
            assert own.schema_hashes == audit.schema_hashes
        return audit

    def audit_shows(self, *expected):
        """Since the last look, the coordinator's journal has just these lines, and every kit's records are sound."""
        assert actions(self.coordinator)[self.audited :] == list(expected)
        self.audited += len(expected)
        for kit in (self.coordinator, self.north, self.south):
            does("audit", kit)

    def lose_and_restore(self, kit):
        lost = kit.rename(self.folder / f"lost-{kit.name}")
        restore(kit, self.folder)
        if (lost / "data").exists():
            (lost / "data").replace(kit / "data")


def enrol_and_start(year):
    """The old kits are upgraded. The coordinator moves to this host, south follows it, and north sends a request."""
    coordinator, address = year.coordinator, f"127.0.0.1:{year.fleet}"
    for kit in (coordinator, year.south):
        assert "before-upgrade" in does("upgrade", kit)
    welcome = read_out(does("consortium", "renew", coordinator, "--authority", year.vault, "--server", address))
    does("site", "accept", year.south, coordinator / "welcome.yaml", "--fingerprint", welcome)
    does("consortium", "remove", coordinator, "east")
    enrol(coordinator, year.north)
    fill([year.north, year.south])
    plant_marker(year.north)
    for kit in (coordinator, year.north, year.south):
        year.load(kit)
    year.start("coordinator", "north/site", "south/site")
    year.wait_until(lambda: answers(f"127.0.0.1:{year.control}"))
    registry = NodeRegistry(f"127.0.0.1:{year.control}", coordinator / "tls/ca.crt")
    registry.register("", keys.as_flower_holds(keys.own_public_key(year.south / "link")))  # as 0.1.0 left it
    year.admit()
    year.start("north/relay", "south/relay")
    year.wait_for_both()
    enrolled = ("upgraded", "certificate renewed", "site removed east", "site approved north")
    year.audit_shows(*enrolled, "shut out", "admitted north", "admitted south")


def expel_and_readmit(year):
    does("consortium", "suspend", year.coordinator, "south")
    year.turned_away("south/relay")
    assert list(year.states()) == ["north"]
    year.audit_shows("site suspended south", "shut out south")
    does("consortium", "readmit", year.coordinator, "south")
    year.wait_for_both()
    year.audit_shows("site readmitted south", "admitted south")


def restore_north(year):
    whole, record = ledger(year.north).all, year.folder / "record.json"
    year.stop("north/relay", "north/site")
    year.lose_and_restore(year.north)
    assert ledger(year.north).all == []
    does("consortium", "record", year.coordinator, "north", "--out", record)
    does("site", "reconcile", year.north, record)
    assert ledger(year.north).all == whole
    assert actions(year.north)[-3:] == ["backed up", "restored", "reconciled"]
    year.audit_shows("record given north")


def lose_a_key(year):
    """Whoever finds it is turned away."""
    finder = shutil.copytree(year.north, year.folder / "finder")
    (year.north / "link/node.key").unlink()
    ask_and_approve(year.coordinator, year.north, "--replace")
    year.load(finder)
    year.start("finder/relay")
    assert "has not admitted this site's key" in year.turned_away("finder/relay")
    year.stop("finder/relay")
    year.audit_shows("key replaced north", "shut out north", "admitted north")


def renew(year):
    coordinator, signed = year.coordinator, year.folder / "signed.crt"
    does("consortium", "csr", coordinator)
    does("authority", "sign", year.vault, coordinator / "tls/server.csr", "--out", signed)
    does("consortium", "renew", coordinator, "--certificate", signed)
    year.audit_shows("certificate renewed")


def restore_the_coordinator(year):
    back_up(year.coordinator, year.folder)
    year.stop("south/relay", "south/site", "admit", "coordinator")
    year.lose_and_restore(year.coordinator)
    assert (year.coordinator / "tls/server.crt").read_bytes() == (year.folder / "signed.crt").read_bytes()
    does("consortium", "readmit", year.coordinator, *year.names)
    suspended, readmitted = ([f"site {step} {name}" for name in year.names] for step in ("suspended", "readmitted"))
    year.audit_shows("backed up", *suspended, "restored", *readmitted)


def start_again(year):
    """North's bytes are copied from here on, and a relay that trusts another authority tries too."""
    misled = shutil.copytree(year.north, year.folder / "misled")
    (misled / "link/ca.crt").write_bytes(keys.Authority.in_folder(misled / "other").pem)
    for kit in (year.coordinator, year.north, year.south, misled):
        year.load(kit)
    site = year.services["north/site"]
    outer, site.command[-1] = site.command[-1], f"{site.command[-1]}.inner"
    site.health_check[-1] = site.command[-1]
    year.start("coordinator", "north/site", "south/site")
    site.execute(["python", "-c", TAP, outer, site.command[-1], str(year.folder / "north.bytes")], year.folder / "tap")
    year.admit()
    year.start("north/relay", "south/relay", "misled/relay")
    assert "CERTIFICATE_VERIFY_FAILED" in year.turned_away("misled/relay")
    year.stop("misled/relay")
    year.wait_for_both()
    year.audit_shows("admitted north", "admitted south")


def check_the_doctor(year, proxy, monkeypatch):
    def faults(kit, *server):
        found = [one for one in examine(kit, *server) if one.check in ("proxy", "route", "TLS", "clock", "key")]
        return {one.check: one.text for one in found if one.verdict in ("warning", "failed")}

    kit = year.north
    assert faults(kit) == {}
    assert "has not admitted" in faults(year.folder / "finder")["key"]
    assert "another consortium's" in faults(year.folder / "misled")["TLS"]
    assert proxy.asked == []
    assert "Connect by the name" in faults(kit, "other.invalid:9092")["TLS"]
    assert set(proxy.asked) == {"other.invalid:9092"}
    server, key = "{}:{}".format(*proxy.target), read_node_key(kit / "link/node.key")
    with contextlib.closing(
        fleet.Fleet(server, (kit / "link/ca.crt").read_bytes(), key, urlsplit(proxy.url))
    ) as tunnelled:
        tunnelled.check_admitted()
    assert proxy.asked[-1] == server

    for lead, text in ((100, "seconds ahead of"), (-100, "seconds behind"), (200, "clock is over 155 seconds")):

        class Skewed(datetime):
            shift = timedelta(seconds=lead)

            @classmethod
            def now(cls, zone):
                return datetime.now(zone) + cls.shift

        monkeypatch.setattr(fleet, "datetime", Skewed)
        found = faults(kit)
        assert list(found) == ["clock"] and text in found["clock"]


def check_another_release(year):
    app, marker = year.folder / "other", year.folder / "executed"
    shutil.copytree(year.services["coordinator"].folder, app, ignore=shutil.ignore_patterns("runs"))
    with (app / "client_app/app.py").open("a") as source:
        source.write(f"Path({str(marker)!r}).touch()\n")
    log = year.output_of(year.flwr_run('dataset="tables" overrides="sites=2 privacy=dp"', str(app)))
    assert all(f"{name}: the site runs the code" in log for name in year.names), log
    assert not marker.exists()


def check_the_monitoring(year):
    for service in year.services.values():
        if service.pid and service.health_check:
            assert subprocess.call(service.health_check, env=service.environment) == 0
    metrics = does("status", "--prometheus", f"http://{year.services['south/relay'].health_check[-1]}")
    assert 'fedatlas_up{part="connection"} 1.0' in metrics
    for name in ("coordinator", "north/site", "north/relay"):
        lines = [json.loads(line) for line in year.services[name].log.read_text().splitlines()]
        assert len(lines) < 60 and "north" in {one.get("site") for one in lines}


def test_a_year(tmp_path, proxy, monkeypatch):
    year = Year(tmp_path)
    proxy.target = "127.0.0.1", year.fleet
    with ending(year.end):
        enrol_and_start(year)
        back_up(year.north, tmp_path)
        first = year.run("first", "Day shift")
        year.audit_shows("run started", "run finished")
        for step in (expel_and_readmit, restore_north, lose_a_key, renew, restore_the_coordinator, start_again):
            step(year)
        second = year.run("second", "Night shift")
        year.audit_shows("run started", "run finished")
        check_another_release(year)
        check_the_monitoring(year)
        check_the_doctor(year, proxy, monkeypatch)

    assert [first.site_keys[name] == second.site_keys[name] for name in year.names] == [False, True]
    assert "2 run(s) match their records, of which 2 are signed" in does("audit", year.coordinator)
    assert (year.coordinator / "state/superlink.db").stat().st_mode & 0o077 == 0
    assert "Round 1 of 1" in does("status", year.coordinator)
    for kit in (year.north, year.south):
        assert list(ledger(kit).openings) == [first.job, second.job]

    does("predict", year.north / "site/runs/latest", year.north / "site", "--out", tmp_path / "scores.csv")
    assert MARKER in (tmp_path / "scores.csv").read_text()
    outside = [*tmp_path.glob("*coordinator/**/*"), *tmp_path.glob("hosts/coordinator-*/**/*")]
    outside += [tmp_path / "north.bytes", *tmp_path.glob("command-*.log"), *tmp_path.glob("hosts/*/relay.log")]
    assert b"update" in (tmp_path / "north.bytes").read_bytes()
    assert [file for file in outside if file.is_file() and MARKER.encode() in file.read_bytes()] == []
