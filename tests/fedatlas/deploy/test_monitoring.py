"""The doctor, the status, the metrics and the logs, with no Flower process."""

import json
import logging
import re
import shlex
import socket
from pathlib import Path

import pytest
from flwr.cli.build import build_fab_from_disk
from prometheus_client.parser import text_string_to_metric_families

from fedatlas.cli import main
from fedatlas.deploy import coordinating
from fedatlas.deploy.demo import provision_demo
from fedatlas.deploy.doctor import examine
from fedatlas.deploy.kits import Server
from fedatlas.deploy.local import local_services
from fedatlas.deploy.metrics import MEANINGS
from fedatlas.deploy.releases import Releases, release_of
from fedatlas.errors import ConfigError
from fedatlas.privacy.policy import read_policy
from fedatlas.protocol.proxies import BYPASS_VARIABLES, PROXY_VARIABLES, proxy_for
from fedatlas.report.logs import JsonLines
from fedatlas.runtimes.superlink import stage_app
from fedatlas.server_app.compose import compose_settings
from fedatlas.storage.audit import code_hash
from tests.deploy_support import JOB, PRIVATE, RealGrid, launch

DOCS = Path(__file__).resolve().parents[3] / "docs"


@pytest.fixture
def kits(tmp_path, monkeypatch):
    """Their server is a port of ours at which nothing listens."""
    for name in (*PROXY_VARIABLES, *BYPASS_VARIABLES, "FLWR_HOME"):
        monkeypatch.delenv(name, raising=False)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        provision_demo(tmp_path / "kits", Server(*closed.getsockname()), ["north"], accounts=300)
        yield tmp_path / "kits"


def metrics_of(text):
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    return {(one.name.removeprefix("fedatlas_"), *one.labels.values()): one.value for one in samples}


@pytest.mark.parametrize(
    ("server", "environment", "proxy"),
    [
        ("127.0.0.2:9092", {"HTTP_PROXY": "http://p:1", "https_proxy": "socks5://p"}, None),
        ("[::1]:9092", {"ALL_PROXY": "p:1"}, None),
        ("fed.example.org:9092", {"HTTP_PROXY": "p:1", "HTTPS_PROXY": "http://u:s@q", "grpc_proxy": ""}, "u:s@q:80"),
        ("fed.example.org:9092", {"HTTP_PROXY": "p:1", "no_proxy": "a", "NO_PROXY": "b, *.Example.org"}, None),
        ("fed.example.org:9092", {"HTTP_PROXY": "p:1", "NO_PROXY": "ample.org"}, "p:1"),
        ("fed.example.org:9092", {"HTTP_PROXY": "p:1", "no_proxy": "*"}, None),
        ("10.1.2.3:9092", {"HTTP_PROXY": "p:1", "NO_PROXY": "10.0.0.0/8"}, None),
    ],
)
def test_which_proxy_is_used(server, environment, proxy):
    assert getattr(proxy_for(server, environment), "netloc", None) == proxy


def test_a_proxy_of_another_kind_is_refused_without_its_password():
    with pytest.raises(ConfigError, match="HTTPS_PROXY must be http://") as refusal:
        proxy_for("fed.example.org:9092", {"HTTPS_PROXY": "socks5://user:secret@p:1"})
    assert "secret" not in str(refusal.value)


def test_up_gives_a_service_what_docker_would_and_no_more(kits, tmp_path, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "http://p:1")
    monkeypatch.setenv("SOME_SECRET", "x")
    (kits / "sites/north/.env").write_text("FEDATLAS_PROXY=http://q:2\r\n", encoding="utf-8-sig")
    relay = local_services(kits / "sites/north/compose.yaml", tmp_path / "host")["relay"]
    assert (relay.environment["HTTP_PROXY"], relay.environment["grpc_proxy"]) == ("http://p:1", "http://q:2")
    assert "SOME_SECRET" not in relay.environment and relay.needs == {"site": False}


def test_the_doctor_names_each_fault_with_its_remedy(kits):
    kit = kits / "sites/north"
    found = {one.check: one for one in examine(kit)}
    assert [check for check, one in found.items() if one.verdict == "failed"] == ["route"]
    assert "whether the coordinator is running" in found["route"].text
    assert [found[check].verdict for check in ("TLS", "clock", "key", "policy")] == [*["skipped"] * 3, "ok"]

    (kit / "link/node.key").write_text("lost")
    (kit / "link/ca.crt").unlink()
    (kit / "site/ledger.jsonl").unlink()
    (kit / "site/site.yaml").write_text("device: cuda:63\n")
    (kit / "compose.yaml").write_text(re.sub(r"site:\d", "site:0.0", (kit / "compose.yaml").read_text()))
    next((kit / "data").glob("acc*.csv")).unlink()
    texts = {one.check: one.text for one in examine(kit) if one.verdict in ("failed", "warning")}
    for check, text in {
        "TLS": "ca.crt",
        "key": "not a private key",
        "versions": "fedatlas upgrade",
        "data": "accounts.csv",
        "policy": "There is no ledger",
        "GPU": "device: cpu",
    }.items():
        assert text in texts[check]
    assert (main(["doctor", str(kit), "--json"]), main(["doctor", str(kit / "data")])) == (1, 2)


def test_the_doctor_checks_the_coordinators_kit(kits):
    kit = kits / "coordinator"
    assert [one.check for one in examine(kit) if one.verdict != "ok" and one.check != "disk"] == ["route"]
    (kit / "keys/south.pub").write_text("no key")
    (kit / "tls/server.key").write_text("no key")
    assert [one.check for one in examine(kit) if one.verdict == "failed"] == ["TLS", "key"]


def test_status_is_found_from_anywhere_and_as_metrics(kits, tmp_path, monkeypatch, capsys):
    def status(*words):
        capsys.readouterr()
        assert main(["status", *map(str, words)]) == 0
        return capsys.readouterr().out

    job = (*JOB, *PRIVATE, "privacy.epsilon=4", "rounds=2", f"output={kits / 'coordinator/runs/first'}")
    launch(job, RealGrid([kits / "sites/north/site"]))
    monkeypatch.chdir(kits / "sites/north/data")
    assert json.loads(status("--json"))["site"]["epsilon_left"] == pytest.approx(12, abs=0.01)
    monkeypatch.chdir(tmp_path)
    assert main(["status", "--json"]) == 2
    monkeypatch.setenv("FLWR_HOME", str(kits / "coordinator/state/flower"))
    assert json.loads(status("--json"))["run"]["round"] == 2

    server, site = (metrics_of(status(kit, "--prometheus")) for kit in (kits / "coordinator", kits / "sites/north"))
    assert (server["run_round",], server["run_state", "finished"], server["site_updates", "north"]) == (2, 1, 2)
    assert server["run_epsilon_left", "north"] == pytest.approx(0, abs=0.01)
    assert server["certificate_days_left", "server.crt"] == pytest.approx(825, abs=0.1)
    assert (site["epsilon_left", "north"], site["epsilon_limit", "north"]) == pytest.approx((12, 16), abs=0.01)
    assert all(f"`{name}`" in (DOCS / "operations.md").read_text() for name in MEANINGS)


def test_flowers_lines_get_our_format_and_the_sites_names(caplog):
    caplog.set_level(logging.INFO)
    for line in (
        "\x1b[92mINFO \x1b[0m:      [Fleet.ActivateNode] Activated node_id=16387024855865052995\n",
        '2026-01-02T03:04:05.678Z WARNING [uvicorn.error] Invalid "request"\n',
        "\x1b[92mINFO \x1b[0m:      \n",
        "ERROR: Attempted to register SuperNode with public key: b'', exception: SuperNode 16387024855865052995",
    ):
        coordinating.log_flower_line(line, {"16387024855865052995": "north"})
    lines = [json.loads(JsonLines("coordinator", lambda: None).format(record)) for record in caplog.records]
    assert [(one["level"], one.get("site"), one["message"]) for one in lines] == [
        ("info", "north", "[Fleet.ActivateNode] Activated north"),
        ("warning", None, 'Invalid "request"'),
        ("warning", "north", "north was connected already: its relay has restarted, or another has its key."),
    ]


def test_a_bundle_is_known_by_its_source_and_allowed_only_by_the_site(kits, tmp_path):
    app, kit = stage_app(tmp_path / "app"), kits / "sites/north"
    assert (release_of(build_fab_from_disk(app)), release_of(b"no bundle")) == (code_hash(), None)
    (app / "fedatlas/extra.py").write_text("")
    other = release_of(build_fab_from_disk(app))
    for flag, digest, code, allowed in [
        ("--allow", other[:12], 2, False),
        ("--allow", f" {other.upper()}", 0, True),
        ("--revoke", other, 0, False),
    ]:
        assert main(["releases", str(kit), flag, digest]) == code
        assert Releases.of(kit / "link").allows(other) == allowed


def test_default_kits_take_every_run_that_a_guide_starts(kits):
    policy, commands = read_policy(kits / "sites/north/site/policy/policy.yaml"), []
    for page in (DOCS / "deployment.md", kits / "coordinator/README.md"):
        text = page.read_text().replace("\\\n", "")
        commands += [["dataset=tables", *shlex.split(one)] for one in re.findall(r'tables" overrides="(.*?)"', text)]
        commands += [shlex.split(one) for one in re.findall(r"fedatlas run (runtime=deployed[^`\n]*)", text)]
    assert len(commands) >= 3
    for words in commands:
        policy.check((settings := compose_settings(words)).privacy, settings.sites)
        assert settings.dataset.kind == "tables"
