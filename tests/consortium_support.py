"""Kits on separate desks, their operators' commands, and a SuperLink in this process that knows the admitted keys."""

import contextlib
import io
import re
import shutil
from typing import NamedTuple
from unittest import mock

from fedatlas.cli import main
from fedatlas.client_app import site_cache
from fedatlas.client_app.deployed_site import DeployedSite
from fedatlas.deploy import control
from fedatlas.deploy.demo import fill_with_generated_bank
from fedatlas.privacy import budget
from fedatlas.privacy.ledger import LEDGER_FILE, Ledger
from fedatlas.privacy.policy import policy_file, read_policy
from fedatlas.storage.journal import Journal
from fedatlas.storage.records import CoordinatorRecords
from tests.deploy_support import BANKS, RealGrid

NAMES = ("north", "south", "west")
FINGERPRINT = re.compile(r"(?:[0-9a-f]{4} ){7}[0-9a-f]{4}")


def _typed(words, code):
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(out):
        assert main([str(word) for word in words]) == code, out.getvalue()
    return out.getvalue()


def does(*words):
    return _typed(words, 0)


def refuses(*words):
    return _typed(words, 2)


def read_out(said):
    return FINGERPRINT.search(said.rpartition("fingerprint")[2])[0]


def ask_and_approve(coordinator, kit, *flags):
    """The fingerprints of the site's key and of the welcome."""
    key = read_out(does("site", "request", kit, "--name", kit.name))
    return key, read_out(does("consortium", "approve", coordinator, kit / "request.yaml", "--fingerprint", key, *flags))


def enrol(coordinator, kit):
    key, welcome = ask_and_approve(coordinator, kit)
    does("site", "accept", kit, coordinator / "welcome.yaml", "--fingerprint", welcome)
    return key


def fill(kits):
    for index, kit in enumerate(kits):
        (kit / "data").mkdir(exist_ok=True)
        fill_with_generated_bank(kit, index, BANKS, kits[0] / "site" / "schema.yaml" if index else None)


def passphrase_in(folder):
    (file := folder / "passphrase.txt").write_text("a passphrase for the tests\n")
    return "--passphrase-file", file


def back_up(kit, folder):
    does("backup", kit, "--out", file := folder / f"{kit.name}.backup", *passphrase_in(folder))
    return file


def restore(kit, folder):
    if (plain := folder / f"{kit.name}.zip").exists():  # an earlier release wrote it
        return does("restore", plain, "--out", kit)
    return does("restore", folder / f"{kit.name}.backup", "--out", kit, *passphrase_in(folder))


def events(kit):
    return (Journal(kit / "site") if (kit / "site").exists() else CoordinatorRecords.of_kit(kit).journal).read()


def actions(kit):
    return [" ".join(filter(None, [event.action, event.details.get("site")])) for event in events(kit)]


def ledger(kit):
    return Ledger(kit / "site" / LEDGER_FILE).read()


def change_policy(kit, **changes):
    file = policy_file(kit / "site")
    file.write_text(read_policy(file).model_copy(update=changes).text())


def spent(kit):
    return budget.spent(ledger(kit), read_policy(policy_file(kit / "site")))


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


class Node(NamedTuple):
    node_id: int
    name: str
    public_key: bytes
    last_activated_at: str = ""


class AdmittedGrid(RealGrid):
    """Each kit connects with the key that is in `keys/` under its folder's name."""

    def __init__(self, coordinator, kits, tamper=None, before=None):
        super().__init__([kit / "site" for kit in kits], tamper, before)
        self.keys, self.names = coordinator / "keys", dict(zip(self.contexts, (kit.name for kit in kits), strict=True))

    def get_nodes(self):
        admitted, _ = control.admitted_keys(self.keys)
        online = {node: self.names[node] for node in self.get_node_ids()}
        return [Node(node, name, admitted[name]) for node, name in online.items() if name in admitted]


class Desks:
    def __init__(self, folder):
        self.folder, self.coordinator = folder, folder / "kits" / "coordinator"
        self.north, self.south, self.west = self.kits = [folder / name for name in NAMES]

    @classmethod
    def enrolled(cls, folder):
        desks = cls(folder)
        does("provision", "--server", "fed.example.org", "--out", desks.coordinator.parent)
        for kit in desks.kits:
            enrol(desks.coordinator, kit)
        for kit in desks.kits:
            does("site", "pin", kit / "site", *(other / "site/identity.pub" for other in desks.kits))
        return desks

    @classmethod
    def copied(cls, originals, folder, monkeypatch):
        desks = cls(shutil.copytree(originals, folder / "desks", symlinks=True))
        monkeypatch.setenv("FLWR_HOME", str(desks.coordinator / "state/flower"))
        return desks

    def grid(self, tamper=None, kits=None):
        return AdmittedGrid(self.coordinator, kits or self.kits, tamper)

    def back_up(self, kit):
        return back_up(kit, self.folder)

    def restore(self, kit):
        for path in kit.iterdir():
            if path.name != "data":
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        site_cache.cache().clear()
        return restore(kit, self.folder)

    def record(self, kit):
        (file := self.folder / "record.json").unlink(missing_ok=True)
        does("consortium", "record", self.coordinator, kit.name, "--out", file)
        return file


def no_comparison():
    """A real site always compares its models in the end, which takes longer than all that is tested with this."""
    on_own_terms = DeployedSite._on_own_terms
    return mock.patch.object(DeployedSite, "_on_own_terms", lambda *given: on_own_terms(*given).replaced(report=False))
