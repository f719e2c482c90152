"""Enrolment, membership and certificates, with each kit at its own desk."""

import shutil
import sqlite3
import unicodedata
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding

from fedatlas.deploy import control, keys
from fedatlas.deploy.layout import Server
from fedatlas.errors import RunError
from fedatlas.protocol.flower_internals import NodeRegistry
from fedatlas.storage.records import CoordinatorRecords
from tests.consortium_support import Node, actions, ask_and_approve, contents, does, enrol, events, read_out, refuses

SERVER = "fed.example.org:9092"


@pytest.fixture
def coordinator(tmp_path):
    does("provision", "--server", SERVER, "--out", tmp_path / "kits")
    (tmp_path / "kits/authority").rename(tmp_path / "vault")
    return (tmp_path / "kits/coordinator").rename(tmp_path / "coordinator")


def admitted(coordinator):
    return list(control.admitted_keys(coordinator / "keys")[0])


def certificate(coordinator):
    return keys.read_certificates(coordinator / "tls/server.crt")[0]


def hosts(coordinator):
    return [str(name.value) for name in certificate(coordinator).extensions[1].value]


def test_a_site_is_enrolled_and_no_private_key_moves(coordinator, tmp_path, monkeypatch):
    monkeypatch.setenv("FEDATLAS_OPERATOR", "Duty officer")
    key = enrol(coordinator, kit := tmp_path / "Süd 2")
    assert f"{key}  active     Süd 2" in does("consortium", "list", coordinator)
    assert (coordinator / "keys/Süd 2.pub").read_bytes() == keys.own_public_key(kit / "link")
    assert (kit / "link/ca.crt").read_bytes() == (tmp_path / "vault/ca.crt").read_bytes()
    assert str(Server.of(kit)) == SERVER
    secrets = [str(file.relative_to(tmp_path)) for file, text in contents(tmp_path).items() if b"PRIVATE KEY" in text]
    assert sorted(secrets) == ["Süd 2/link/node.key", "coordinator/tls/server.key", "vault/ca.key"]
    (event,) = events(coordinator)
    assert (event.operator, event.action, event.details["key"]) == ("Duty officer", "site approved", key)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_both_files_survive_the_mail_and_a_fingerprint_its_typing(coordinator, tmp_path, encoding):
    def mailed(file):
        text = unicodedata.normalize("NFD", f"\n{file.read_text()}\n".replace("\n", "\r\n"))
        (tmp_path / "mailed").write_bytes(text.encode(encoding))
        return tmp_path / "mailed"

    key = read_out(does("site", "request", kit := tmp_path / "kit", "--name", "Süd"))
    said = does("consortium", "approve", coordinator, mailed(kit / "request.yaml"), "--fingerprint", key.upper())
    does("site", "accept", kit, mailed(coordinator / "welcome.yaml"), "--fingerprint", read_out(said).replace(" ", ":"))
    assert admitted(coordinator) == ["Süd"]


def test_a_file_that_was_swapped_on_its_way_changes_nothing(coordinator, tmp_path):
    key, welcome = ask_and_approve(coordinator, kit := tmp_path / "north")
    other = read_out(does("site", "request", tmp_path / "other", "--name", "west"))
    file = coordinator / "welcome.yaml"
    file.write_text(file.read_text().replace("fed.example.org", "fed.example.com"))
    before = contents(tmp_path)
    said = refuses("consortium", "approve", coordinator, tmp_path / "other/request.yaml", "--fingerprint", key)
    assert "does not have that fingerprint" in said and other not in said
    assert "does not have that fingerprint" in refuses("site", "accept", kit, file, "--fingerprint", welcome)
    assert contents(tmp_path) == before


def test_a_site_is_suspended_readmitted_and_removed(coordinator, tmp_path):
    enrol(coordinator, kit := tmp_path / "south")
    for action, inside in [("suspend", []), ("readmit", ["south"]), ("remove", [])]:
        does("consortium", action, coordinator, "south")
        assert admitted(coordinator) == inside
    assert "sends a request" in refuses("consortium", "readmit", coordinator, "south")
    assert "Did you mean 'south'" in refuses("consortium", "suspend", coordinator, "sooth")
    assert "same public key" in refuses("consortium", "add", coordinator, f"west={kit / 'link/node.pub'}")
    ask_and_approve(coordinator, kit)
    assert admitted(coordinator) == ["south"]
    steps = ["approved", "suspended", "readmitted", "removed", "approved"]
    assert actions(coordinator) == [f"site {step} south" for step in steps]


def test_a_lost_key_is_replaced_and_never_returns(coordinator, tmp_path):
    enrol(coordinator, kit := tmp_path / "north")
    lost = shutil.copy(kit / "link/node.pub", tmp_path / "lost.pub")
    (kit / "link/node.key").unlink()
    key = read_out(does("site", "request", kit))
    approval = ("consortium", "approve", coordinator, kit / "request.yaml", "--fingerprint", key)
    assert "--replace" in refuses(*approval)
    does("consortium", "suspend", coordinator, "north")
    assert "is suspended" in does(*approval, "--replace")
    does("consortium", "readmit", coordinator, "north")
    assert (coordinator / "keys/north.pub").read_bytes() == keys.own_public_key(kit / "link")
    assert "never admitted again" in refuses("consortium", "add", coordinator, f"north={lost}", "--replace")
    shutil.copy(lost, coordinator / "keys/finder.pub")
    assert admitted(coordinator) == ["north"]


class Registry(NodeRegistry):
    """As Flower's: a key is in its table once, whatever became of its node."""

    def __init__(self, database):
        self.database = database
        self.run("CREATE TABLE node (name, public_key UNIQUE, status)")

    def run(self, *statement):
        with closing(sqlite3.connect(self.database)) as table, table:
            return table.execute(*statement).fetchall()

    def nodes(self):
        return [Node(*row) for row in self.run("SELECT rowid, name, public_key FROM node WHERE status = 'online'")]

    def register(self, name, public_key):
        if name == "broken":
            raise RunError("The SuperLink refused.")
        self.run("INSERT INTO node VALUES (?, ?, 'online')", [name, public_key])

    def unregister(self, node):
        self.run("UPDATE node SET status = 'unregistered' WHERE rowid = ?", [node])


def test_admit_follows_the_folder_whatever_is_wrong_with_one_file(coordinator, tmp_path):
    registry, folder = Registry(tmp_path / "superlink.db"), coordinator / "keys"

    def admit():
        list(control.synchronise(registry, folder, CoordinatorRecords.of_kit(coordinator), registry.database))

    for name in ("north", "south"):
        (folder / f"{name}.pub").write_bytes(keys.make_node_key(tmp_path / name))
    admit()
    (folder / "south.pub").rename(tmp_path / "south.pub")
    admit()
    (tmp_path / "south.pub").rename(folder / "south.pub")
    (folder / "north.pub").rename(folder / "nord.pub")
    (folder / "a-typo.pub").write_text("ecdsa")
    (folder / "broken.pub").write_bytes(keys.make_node_key(tmp_path / "broken"))
    twin = keys.make_node_key(tmp_path / "twin")
    for name in ("one", "two"):
        (folder / f"{name}.pub").write_bytes(twin)
    with pytest.raises(RunError, match=r"(?s)a-typo.pub is not an ECDSA.*one, two: none is.*broken could not be"):
        admit()
    assert [node.name for node in registry.nodes()] == ["nord", "south"]
    assert actions(coordinator)[2:] == ["shut out south", "shut out north", "admitted nord", "admitted south"]


@pytest.mark.parametrize("gone", ["authority/ca.*", "authority", "coordinator"])
def test_provision_adds_a_site_with_kits_handed_out_and_makes_no_new_authority(tmp_path, gone):
    kits, away = tmp_path / "kits", tmp_path / "away"
    does("provision", "--server", SERVER, "--sites", "north", "--out", kits)
    trusted = (kits / "authority/ca.crt").read_bytes()
    away.mkdir()
    for path in [*kits.glob(gone), kits / "sites"]:
        path.rename(away / path.name)
    said = does("provision", "--server", SERVER, "--sites", "north", "west", "--out", kits)
    assert [kit.name for kit in (kits / "sites").iterdir()] == ["west"]
    assert {file.read_bytes() for file in tmp_path.rglob("ca.crt")} == {trusted}
    assert len(list(tmp_path.rglob("ca.key"))) == len(list(tmp_path.rglob("server.key"))) == 1
    (coordinator,) = tmp_path.glob("*/coordinator")
    if gone == "coordinator":
        assert "fedatlas consortium add KIT west=west.pub" in said
        does("consortium", "add", coordinator, f"west={kits / 'authority/sites/west.pub'}")
    assert admitted(coordinator) == ["north", "west"]
    assert CoordinatorRecords.of_kit(coordinator).public_key in (kits / "sites/west/site/coordinator.pub").read_text()


def test_provision_finds_the_coordinator_elsewhere_and_says_what_it_lacks(coordinator, tmp_path):
    does("provision", "--sites", "west", "--coordinator", coordinator, "--out", tmp_path / "later")
    assert admitted(coordinator) == ["west"]
    assert "--coordinator KIT" in refuses("provision", "--server", SERVER, "--sites", "x", "--out", tmp_path / "later")
    (coordinator / "tls/server.crt").unlink()
    assert "consortium csr" in refuses(
        "provision", "--sites", "x", "--coordinator", coordinator, "--out", tmp_path / "x"
    )
    assert len(list(tmp_path.rglob("ca.key"))) == 1


def test_the_server_moves_with_an_offline_authority_and_a_site_follows(coordinator, tmp_path):
    enrol(coordinator, kit := tmp_path / "north")
    (kit / "compose.yaml").write_text((kit / "compose.yaml").read_text() + "# ours\n")
    does("privacy", "init", kit / "site", "--size", 100, "--units", "site")
    old, policy, signed = (
        certificate(coordinator),
        (kit / "site/policy/policy.yaml").read_bytes(),
        tmp_path / "signed.crt",
    )
    does("consortium", "csr", coordinator, "--server", "[::1]:443")
    does("authority", "sign", tmp_path / "vault", coordinator / "tls/server.csr", "--out", signed)
    renewal = ("consortium", "renew", coordinator, "--certificate", signed, "--server")
    assert "refused at elsewhere.example.org" in refuses(*renewal, "elsewhere.example.org")
    assert certificate(coordinator) == old
    does("site", "accept", kit, coordinator / "welcome.yaml", "--fingerprint", read_out(does(*renewal, "[::1]:443")))
    assert hosts(coordinator)[:2] == ["::1", "fed.example.org"]
    assert certificate(coordinator).public_key() != old.public_key()
    assert Server.of(kit) == Server.of(coordinator) == Server("::1", 443)
    assert "9092" not in (coordinator / "compose.yaml").read_text()
    assert (kit / "compose.yaml").read_text().endswith("# ours\n")
    assert (kit / "site/policy/policy.yaml").read_bytes() == policy


def test_the_authoritys_key_can_have_a_passphrase(tmp_path):
    kits, first, second = tmp_path / "kits", tmp_path / "first", tmp_path / "second"
    first.write_bytes("\ufeffpässe one\r\n".encode())
    second.write_text("two")
    does("provision", "--server", SERVER, "--passphrase-file", first, "--out", kits)
    assert b"ENCRYPTED" in (kits / "authority/ca.key").read_bytes()
    does("provision", "--sites", "north", "--out", kits)
    renewal = ("consortium", "renew", kits / "coordinator", "--authority", kits / "authority")
    assert "give --passphrase-file" in refuses(*renewal)
    assert "the passphrase is wrong" in refuses(*renewal, "--passphrase-file", second)
    first.write_bytes("pässe one".encode())
    does("authority", "protect", kits / "authority", "--passphrase-file", first, "--new-passphrase-file", second)
    does(*renewal, "--passphrase-file", second)
    assert actions(kits / "coordinator") == ["certificate renewed"]


def issue(subject, public_key, issuer, signer, extension, days=30):
    now, names = datetime.now(UTC), [x509.Name.from_rfc4514_string(f"CN={one}") for one in (issuer, subject)]
    builder = x509.CertificateBuilder(*names, public_key, 1, now - timedelta(9), now + timedelta(days))
    return builder.add_extension(extension, False).sign(signer, hashes.SHA256())


@pytest.fixture(scope="module")
def pki():
    """An RSA root and an issuing CA under it, as a bank has them."""
    root_key, key = (rsa.generate_private_key(65537, 2048) for _ in range(2))
    root = issue("root", root_key.public_key(), "root", root_key, x509.BasicConstraints(True, None))
    return root, issue("issuing", key.public_key(), "root", root_key, x509.BasicConstraints(True, 0)), key


def test_a_consortium_uses_its_own_pki(tmp_path, pki):
    (root, issuing, key), kit, answer = pki, tmp_path / "kits/coordinator", tmp_path / "answer.pem"
    (tmp_path / "root.cer").write_bytes(root.public_bytes(Encoding.DER))
    does("provision", "--server", SERVER, "--sites", "north", "--ca", tmp_path / "root.cer", "--out", kit.parent)
    assert not list(tmp_path.rglob("ca.key"))
    assert keys.read_certificates(tmp_path / "kits/sites/north/link/ca.crt") == [root]
    request = keys.read_signing_request(kit / "tls/server.csr")

    def leaf(names=request.extensions[0].value, days=30):
        return issue("server", request.public_key(), "issuing", key, names, days)

    for chain, cause in [
        ([issuing], "not for this coordinator's key"),
        ([leaf()], "come with its chain"),
        ([leaf(days=-1), issuing], "expired"),
        ([leaf(x509.SubjectAlternativeName([x509.DNSName("fed.example.org")])), issuing], "must name 127.0.0.1"),
    ]:
        answer.write_bytes(keys.pem_of(chain))
        assert cause in refuses("consortium", "renew", kit, "--certificate", answer)
    answer.write_bytes(keys.pem_of([issuing, good := leaf()]))
    does("consortium", "renew", kit, "--certificate", answer)
    assert keys.read_certificates(kit / "tls/server.crt") == [good, issuing]


def test_an_issuing_authority_of_ones_own_can_take_over(coordinator, tmp_path, pki):
    (root, issuing, key), own = pki, tmp_path / "own"
    own.mkdir()
    (own / "ca.crt").write_bytes(keys.pem_of([root, issuing]))
    (own / "ca.key").write_bytes(keys.private_pem(key))
    enrol(coordinator, kit := tmp_path / "north")
    assert "--ca" in refuses("consortium", "renew", coordinator, "--authority", own)
    said = does("consortium", "renew", coordinator, "--authority", own, "--ca", own / "ca.crt")
    does("site", "accept", kit, coordinator / "welcome.yaml", "--fingerprint", read_out(said))
    assert root in keys.read_certificates(kit / "link/ca.crt")
    assert certificate(coordinator).not_valid_after_utc == issuing.not_valid_after_utc


def test_a_revoked_key_stays_out_of_a_folder_that_was_flattened(tmp_path):
    does("provision", "--server", "fed.example.org", "--sites", "north", "south", "--out", tmp_path / "kits")
    folder = tmp_path / "kits/coordinator/keys"
    stolen = keys.read_public_key(folder / "north.pub")
    (folder / keys.revoked_file_name("north", stolen)).write_bytes(stolen)
    admitted, faults = control.admitted_keys(folder)
    assert list(admitted) == ["south"] and len(faults) == 1 and "never admitted again" in faults[0]
