"""A backup's encryption, and restores that fail or are killed."""

import io
import random
import signal
import subprocess
import sys
import zipfile

import pytest
from filelock import FileLock

from fedatlas.deploy import encryption
from tests.consortium_support import back_up, contents, does, fill, passphrase_in, refuses, restore

#: Runs a command, and is killed once the function of `backups` has been called with the word among its arguments.
KILLED = """
import os, signal, sys
from fedatlas.cli import main
from fedatlas.deploy import backups
name, word, *command = sys.argv[1:]
original = getattr(backups, name)
def dying(*given, **more):
    original(*given, **more)
    if word in str(given):
        os.kill(os.getpid(), signal.SIGKILL)
setattr(backups, name, dying)
main(command)
"""


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("backups")
    does("provision", "--server", "fed.example.org", "--sites", "north", "--out", folder / "kits")
    fill([kit := folder / "kits/sites/north"])
    (kit / "site/runs/job").mkdir(parents=True)
    (kit / "site/runs/job/model.safetensors").write_bytes(random.Random(0).randbytes(3 * 2**19))
    return kit


@pytest.fixture(scope="module")
def backup(kit):
    return back_up(kit, kit.parent)


def unpacked(backup):
    return encryption.decrypted(backup, passphrase_in(backup.parent)[1])


def keys_in(kit):
    return {file.relative_to(kit): file.read_bytes() for file in kit.rglob("*.key")}


def test_only_the_passphrase_opens_a_backup(kit, backup, tmp_path):
    assert not zipfile.is_zipfile(backup) and b"node.key" not in backup.read_bytes()
    (wrong := tmp_path / "wrong.txt").write_text("another long passphrase")
    out = tmp_path / "out"
    assert "--passphrase-file" in refuses("restore", backup, "--out", out)
    assert "passphrase is wrong" in refuses("restore", backup, "--out", out, "--passphrase-file", wrong)
    assert not out.exists()
    does("restore", backup, "--out", out, *passphrase_in(tmp_path))
    assert keys_in(out) == keys_in(kit) and len(keys_in(kit)) == 3
    model = "site/runs/job/model.safetensors"
    assert (out / model).read_bytes() == (kit / model).read_bytes()


def test_no_backup_is_made_without_a_fit_passphrase(kit, tmp_path, monkeypatch):
    before, out = contents(kit), tmp_path / "north.backup"
    assert "--passphrase-file" in refuses("backup", kit, "--out", out)
    (short := tmp_path / "short.txt").write_text("secret")
    assert "at least 12" in refuses("backup", kit, "--out", out, "--passphrase-file", short)
    short.write_text("saved by PowerShell", "utf-16")
    assert "not UTF-8" in refuses("backup", kit, "--out", out, "--passphrase-file", short)
    typed = iter(["typed at the terminal", "typed at the termianl", *["typed at the terminal"] * 2])
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    monkeypatch.setattr(encryption, "getpass", lambda _: next(typed))
    assert "differ" in refuses("backup", kit, "--out", out)
    assert not out.exists() and contents(kit) == before
    does("backup", kit, "--out", out)
    short.write_bytes("typed at the terminal \r\n".encode("utf-8-sig"))
    does("restore", out, "--out", tmp_path / "out", "--passphrase-file", short)


def test_a_restore_replaces_nothing_and_a_bad_backup_leaves_nothing(kit, backup, tmp_path):
    before, out, bad, passphrase = contents(kit), tmp_path / "out", tmp_path / "bad", passphrase_in(tmp_path)
    assert "already holds" in refuses("restore", backup, "--out", kit, *passphrase)
    assert "never replaces" in refuses("backup", kit, "--out", backup)
    assert "neither a kit" in refuses("backup", tmp_path, "--out", tmp_path / "all")
    assert contents(kit) == before
    sealed, plain = backup.read_bytes(), unpacked(backup)
    middle = zipfile.ZipFile(io.BytesIO(plain)).getinfo("site/schema.yaml").header_offset + 100
    flipped = sealed[:99] + bytes([sealed[99] ^ 1]) + sealed[100:]
    for damaged in (
        flipped,
        sealed[:-100],
        sealed[:25],
        plain[:-100],
        plain[:middle] + bytes(8) + plain[middle + 8 :],
        b"",
    ):
        bad.write_bytes(damaged)
        assert "is damaged" in refuses("restore", bad, "--out", out, *passphrase)
    bad.write_bytes(sealed.replace(b" 1\n", b" 2\n", 1))
    assert "newer FedAtlas" in refuses("restore", bad, "--out", out)
    bad.write_bytes(plain)
    with FileLock(out / ".restore.lock"):
        assert "Another restore" in refuses("restore", bad, "--out", out)
    with zipfile.ZipFile(bad, "a") as archive:
        archive.writestr("../outside", "")
    assert "outside the kit" in refuses("restore", bad, "--out", out)
    assert [path for path in out.iterdir() if path.suffix != ".lock"] == []


def test_a_killed_restore_leaves_no_key_behind(kit, backup, tmp_path):
    def kill_after(*moment):
        words = ["restore", backup, "--out", out, *passphrase_in(tmp_path)]
        assert subprocess.call([sys.executable, "-c", KILLED, *moment, *words]) == -signal.SIGKILL

    out = tmp_path / "north"
    kill_after("_extract", "model.safetensors")
    assert list(out.rglob("model.safetensors")) and not keys_in(out)
    kill_after("note", "restored")  # between the last file and the move into place
    (tmp_path / backup.name).write_bytes(backup.read_bytes())
    restore(out, tmp_path)
    assert keys_in(out) == keys_in(kit) and not list(out.glob(".restor*"))


def test_what_an_earlier_restore_left_is_not_backed_up_and_an_upgrade_deletes_it(kit, tmp_path):
    (leftover := kit / ".restoring-x1/link").mkdir(parents=True)
    (leftover / "node.key").write_text("a key")
    names = zipfile.ZipFile(io.BytesIO(unpacked(back_up(kit, tmp_path)))).namelist()
    assert [name for name in names if name.endswith("node.key")] == ["link/node.key"]
    does("upgrade", kit)
    assert not leftover.parent.exists()
