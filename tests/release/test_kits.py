"""A release's kits take a new site, upgrade and restore, and their containers' commands still parse."""

import argparse
import re
import shutil

import pytest
import yaml
from cryptography import x509

from fedatlas.cli import main
from fedatlas.deploy.kits import coordinator_files, site_files
from fedatlas.deploy.layout import Server
from tests.consortium_support import Desks, change_policy, contents, read_out
from tests.release.kit_keys import write_keys
from tests.release.pinned import each, first_release, ledger_lines, second_release
from tests.release.uses import command, go_on


@pytest.fixture
def kits(release, place):
    write_keys(place, release.recorded["keys"])
    return place / "kits"


def provision(kits, *sites):
    server = (kits / "authority" / "server.txt").read_text().strip()
    command("provision", "--server", server, "--sites", *sites, "--out", kits)


@first_release
def test_a_new_site_gets_a_kit_and_nothing_else_changes(release, kits):
    before = contents(kits)
    provision(kits, *(kit.name for kit in (kits / "sites").iterdir()), "west")
    after, link = contents(kits), kits / "sites" / "west" / "link"
    assert {file: after.get(file) for file in before} == before
    assert after[link / "ca.crt"] == before[kits / "coordinator" / "tls" / "ca.crt"]
    assert after[link / "node.pub"] == after[kits / "coordinator" / "keys" / "west.pub"]


@first_release
def test_the_old_authority_renews_the_certificate(release, kits):
    tls = kits / "coordinator" / "tls"
    for name in ("server.crt", "server.key"):
        (tls / name).unlink()
    provision(kits, "south")
    renewed = x509.load_pem_x509_certificate((tls / "server.crt").read_bytes())
    trusted = x509.load_pem_x509_certificate((release.folder / "kits/sites/south/link/ca.crt").read_bytes())
    assert renewed.issuer == trusted.subject
    renewed.verify_directly_issued_by(trusted)


@first_release
def test_an_upgrade_loses_nothing_and_keeps_others_out(release, kits, place):
    coordinator, south, server = kits / "coordinator", kits / "sites" / "south", Server("fed.example.org", 9092)
    shutil.rmtree(kits / "authority")
    shutil.copytree(place / "real", coordinator / "runs")
    shutil.copytree(place / "sites/south-private", south / "site", symlinks=True, dirs_exist_ok=True)
    before = contents(kits)
    welcome = read_out(command("upgrade", coordinator))
    assert "site accept" in command("upgrade", south)
    command("site", "accept", south, coordinator / "welcome.yaml", "--fingerprint", welcome)
    assert "Wrote" not in command("upgrade", south) + command("upgrade", coordinator)

    after = contents(kits)
    assert {file.name for file in before if after.get(file) != before[file]} <= {
        "README.md",
        "compose.yaml",
        "compose.cuda.yaml",
        "policy.yaml",
    }
    assert after[south / "site/policy/policy.yaml"] == before[south / "site/policy.yaml"]
    assert set(before.values()) <= set(after.values())
    for kit, files in ((coordinator, coordinator_files(server)), (south, site_files("south", server))):
        assert {name: (kit / name).read_text() for name in files} == files
        assert "match their records, of which 0 are signed" in command("audit", kit)
    assert {file.stat().st_mode & 0o077 for file in kits.rglob("*.safetensors")} == {0}
    said = command("upgrade", south)
    assert "fedatlas privacy confirm" in said and "is refused" not in said
    change_policy(south, lifetime_epsilon=10)
    assert "every private job is refused" in command("upgrade", south)


@pytest.fixture
def desks(release, place, monkeypatch):
    write_keys(place, release.recorded["keys"])
    desks = Desks(place / "consortium")
    monkeypatch.setenv("FLWR_HOME", str(desks.coordinator / "state/flower"))
    return desks


@second_release
def test_upgraded_kits_keep_their_signed_records_and_resume_their_run(release, desks, place):
    for kit in (desks.coordinator, *desks.kits):
        before = contents(kit)
        command("upgrade", kit)
        kept = {content for file, content in before.items() if file.name != "journal.jsonl"}
        assert kept <= set(contents(kit).values())
        assert "of which 1 are signed" in command("audit", kit)
    recorded = release.recorded["go_on"]["resume-accounts-stopped"]
    assert go_on(place, **recorded["arguments"])[0] == recorded["figures"]


@second_release
def test_a_sites_backup_restores_and_its_ledger_catches_up(release, desks):
    site, whole = desks.north / "site", ledger_lines(desks.north / "site")
    desks.restore(desks.north)
    assert 0 < len(ledger_lines(site)) < len(whole)
    command("predict", site / "runs/latest", site, "--out", desks.folder / "scores.csv")
    command("site", "reconcile", desks.north, desks.record(desks.north))
    # The last reply was lost with its receipt, so the rest of its job's plan stands in for it.
    assert ledger_lines(site)[:-1] == whole[:-1]


@second_release
def test_a_coordinators_backup_restores(release, desks):
    keys = contents(desks.coordinator / "keys")
    desks.restore(desks.coordinator)
    command("consortium", "readmit", desks.coordinator, *(kit.name for kit in desks.kits))
    assert contents(desks.coordinator / "keys") == keys
    assert "of which 1 are signed" in command("audit", desks.coordinator)


@each(lambda release: release.folders_with("compose.yaml"))
def test_the_commands_of_a_compose_file_parse(release, case):
    text = (release.folder / case / "compose.yaml").read_text("utf-8")
    services = yaml.safe_load(re.sub(r"\$\{\w+:-([^}]*)\}", r"\1", text))["services"].values()
    lines = [service["command"] for service in services]
    lines += [service["healthcheck"]["test"][1:] for service in services if "healthcheck" in service]
    ours = [words for program, *words in lines if program == "fedatlas"]
    assert ours
    for words in ours:
        assert _parses(words), words


def _parses(words):
    """Whether the command line takes these words. The command itself is not run."""
    parse = argparse.ArgumentParser.parse_known_args

    def parse_and_stop(parser, *arguments, **keywords):
        patch.undo()
        raise _Parsed(parse(parser, *arguments, **keywords)[1])

    with pytest.MonkeyPatch.context() as patch, pytest.raises(_Parsed) as parsed:
        patch.setattr(argparse.ArgumentParser, "parse_known_args", parse_and_stop)
        main(words)
    return parsed.value.args == ([],)


class _Parsed(BaseException):
    """Holds the words that the parser did not know."""
