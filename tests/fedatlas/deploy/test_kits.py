import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import yaml
from cryptography import x509

from fedatlas.cli import main
from fedatlas.deploy import compose, keys
from fedatlas.deploy.coordinating import refuse_open_ports, run_superlink
from fedatlas.deploy.local import interpolated
from fedatlas.errors import ConfigError, FedAtlasError
from fedatlas.runtimes.inprocess import InProcessGrid
from fedatlas.settings.site import SiteConfig
from fedatlas.testing.runs import WatchedGrid
from tests.consortium_support import contents
from tests.deploy_support import OPEN_POLICY, deployed_run, make_sites
from tests.support import program

DOCKER = Path(__file__).resolve().parents[3] / "docker"


def provision(out, *sites, server="fed.example.org"):
    return main(["provision", "--server", server, "--sites", *sites, "--out", str(out)])


def services_of(file):
    return yaml.safe_load(file.read_text())["services"]


@pytest.fixture
def kits(tmp_path):
    assert provision(tmp_path / "kits", "north,Süd 2") == 0
    return tmp_path / "kits"


def test_each_kit_has_its_own_secrets_and_no_other(kits):
    secrets = [file for file, content in contents(kits).items() if b"PRIVATE KEY" in content]
    assert sorted(str(file.relative_to(kits)) for file in secrets) == [
        "authority/ca.key",
        "coordinator/tls/server.key",
        "sites/Süd 2/link/node.key",
        "sites/north/link/node.key",
    ]
    assert {file.stat().st_mode & 0o777 for file in secrets} == {0o600}
    assert SiteConfig.of(kits / "sites/Süd 2/site").name == "Süd 2"
    certificate = x509.load_pem_x509_certificate((kits / "coordinator/tls/server.crt").read_bytes())
    certificate.verify_directly_issued_by(
        x509.load_pem_x509_certificate((kits / "sites/north/link/ca.crt").read_bytes())
    )
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    assert "fed.example.org" in names.get_values_for_type(x509.DNSName)


def test_git_takes_nothing_of_a_kit_wherever_it_is(kits, tmp_path):
    assert main(["site", "request", str(tmp_path / "west"), "--name", "west"]) == 0
    (tmp_path / "notes.txt").touch()
    git = [program("git"), "-C", tmp_path]
    subprocess.check_output([*git, "init", "--quiet"])
    assert subprocess.check_output([*git, "status", "--short"], text=True) == "?? notes.txt\n"


def test_only_the_fleet_port_is_published_and_the_relay_has_no_data(kits):
    coordinator, site = services_of(kits / "coordinator/compose.yaml"), services_of(kits / "sites/north/compose.yaml")
    published = [port for service in (*coordinator.values(), *site.values()) for port in service.get("ports", [])]
    assert [interpolated(port, {}) for port in published] == ["9092:9092"]
    assert site["site"]["network_mode"] == "none"
    assert site["relay"]["volumes"] == ["./link:/link:ro,z", "socket:/run/fedatlas:z"]


def test_the_coordinator_does_not_start_with_a_port_open_to_anyone(kits):
    command = " ".join(services_of(kits / "coordinator/compose.yaml")["coordinator"]["command"])
    command = interpolated(command[command.index("flower-superlink") :], {})
    refuse_open_ports(command.split())
    for old, new, cause in [
        ("--host 127.0.0.1", "--host=0.0.0.0", "control port"),
        ("--enable-supernode-auth", "", "fleet port"),
        ("--database", "--insecure --database", "fleet port"),
    ]:
        with pytest.raises(ConfigError, match=cause):
            run_superlink(kits / "coordinator", ["false", *command.replace(old, new).split()[1:]])


def test_nothing_starts_with_a_key_that_other_users_can_read(kits, tmp_path):
    link, key = kits / "sites/north/link", kits / "coordinator/tls/server.key"
    for file in (link / "node.key", key):
        file.chmod(0o644)
    command = [
        sys.executable,
        "-m",
        "fedatlas",
        "relay",
        link,
        "--server",
        "127.0.0.1:1",
        "--socket",
        tmp_path / "no/socket",
    ]
    assert "chmod 600" in subprocess.run(command, capture_output=True, text=True, timeout=60, check=False).stderr
    with pytest.raises(ConfigError, match="chmod 600"):
        run_superlink(key.parents[1], ["false", "--enable-supernode-auth", "--ssl-keyfile", str(key)])
    for kit in (link.parent, key.parents[1]):
        assert main(["upgrade", str(kit)]) == 0
    assert {file.stat().st_mode & 0o077 for file in kits.rglob("*.key")} == {0}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_site_can_hand_over_only_its_public_key_and_nothing_else_changes(kits, tmp_path, encoding):
    before = contents(kits)
    assert main(["site", "keygen", "--out", str(tmp_path / "own")]) == 0
    public = (tmp_path / "own/node.pub").read_text()
    (tmp_path / "mailed.pub").write_bytes(f"\r\n{public.strip()} east@laptop\r\n".encode(encoding))
    assert provision(kits, "north", f"east={tmp_path / 'mailed.pub'}") == 0
    assert (kits / "coordinator/keys/east.pub").read_text() == public
    assert not (kits / "sites/east/link/node.key").exists()
    assert before.items() <= contents(kits).items()


def test_a_mistake_is_named_and_writes_nothing(kits, tmp_path, capsys):
    keys.make_node_key(tmp_path)
    before = contents(kits)
    for sites, server, message in [
        (["new", "../up"], "fed.example.org", "cannot name a site"),
        (["new", "NEW"], "fed.example.org", "listed twice"),
        (["new", "North"], "fed.example.org", "already has a kit"),
        ([f"new={tmp_path / 'node.key'}"], "fed.example.org", "is a private key"),
        ([f"new={kits / 'coordinator/tls/ca.crt'}"], "fed.example.org", "not an ECDSA public key"),
        ([f"new={kits / 'coordinator/keys/north.pub'}"], "fed.example.org", "same public key"),
        (["new"], "other.example.org", "are for the server fed.example.org:9092"),
        *((["new"], server, "not a server address") for server in ("https://x.org", "x:99999", "a b", "$(x)", "")),
    ]:
        assert provision(kits, *sites, server=server or ":1") == 2
        assert message in capsys.readouterr().err
    assert contents(kits) == before


def test_a_plain_supernode_is_told_to_upgrade_and_reads_no_data(tmp_path):
    grid, sites = WatchedGrid(2), make_sites(tmp_path, ("north", "south"), **OPEN_POLICY)
    grid.deployed, grid.deliver = True, partial(InProcessGrid.deliver, grid)
    for context, site in zip(grid.contexts.values(), sites, strict=True):
        context.node_config = {"data-path": str(site)}
    before = [contents(site) for site in sites]
    with pytest.raises(FedAtlasError, match="fedatlas upgrade KIT"):
        deployed_run(tmp_path, grid)
    assert [contents(site) for site in sites] == before


def test_the_demo_file_is_what_the_code_writes():
    assert (DOCKER / "compose.yaml").read_text() == compose.demo_text()


def test_the_demo_kits_are_where_its_file_mounts_them(tmp_path):
    assert main(["provision", "--demo", "--out", str(tmp_path / "demo")]) == 0
    mounts = [mount for service in services_of(DOCKER / "compose.yaml").values() for mount in service["volumes"]]
    assert all((tmp_path / mount.split(":")[0]).exists() for mount in mounts if mount.startswith("."))
    assert main(["check", str(tmp_path / "demo/sites/bank-3/site")]) == 0


def test_compose_itself_reads_the_commands_that_the_tests_run(kits):
    site = kits / "sites/Süd 2"
    for files in (
        [DOCKER / "compose.yaml"],
        [kits / "coordinator/compose.yaml"],
        [site / "compose.yaml"],
        [site / "compose.yaml", site / "compose.cuda.yaml"],
    ):
        command = [program("docker-compose"), *(f"--file={file}" for file in files), "config", "--format", "json"]
        resolved = json.loads(subprocess.check_output(command))["services"]
        for name, service in services_of(files[0]).items():
            assert resolved[name]["command"] == [interpolated(word, {}) for word in service["command"]]
            assert resolved[name]["environment"] == {
                key: interpolated(one, {}) for key, one in service["environment"].items()
            }
            assert resolved[name]["user"] == "1000:1000"


def test_the_dockerfile_passes_its_linter():
    linted = subprocess.run([program("hadolint"), DOCKER / "Dockerfile"], capture_output=True, text=True, check=False)
    assert linted.returncode == 0, linted.stdout
