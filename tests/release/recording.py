"""What the scripts that write fixtures share. It runs under a release, so it may rely on that release's wording."""

import contextlib
import itertools
import json
import re
import shutil
import tempfile
from pathlib import Path
from unittest import mock

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

import fedatlas
from tests.release import uses


@contextlib.contextmanager
def writing(made):
    """Work in `WRITTEN_AT`, which then moves to `made`. Each new private key is the next of the numbers 1, 2, 3..."""
    assert Path(fedatlas.__file__).is_relative_to(Path(__file__).resolve().parents[2]), "Run make_fixtures.py."
    numbers, signing = itertools.count(1), ed25519.Ed25519PrivateKey
    uses.WRITTEN_AT.mkdir()
    try:
        with (
            contextlib.chdir(uses.WRITTEN_AT),
            mock.patch.object(ec, "generate_private_key", lambda curve: ec.derive_private_key(next(numbers), curve)),
            mock.patch.object(signing, "generate", lambda: signing.from_private_bytes(next(numbers).to_bytes(32))),
        ):
            yield
        shutil.copytree(uses.WRITTEN_AT, made, symlinks=True, ignore=shutil.ignore_patterns("*.lock"))
    finally:
        shutil.rmtree(uses.WRITTEN_AT)


@contextlib.contextmanager
def copy_of(made):
    """The files as the tests find them, with nothing left where they were written."""
    with tempfile.TemporaryDirectory() as scratch:
        yield shutil.copytree(made, Path(scratch, "copy"), symlinks=True)


def take_keys(folder):
    """Delete the PEM private keys under `folder`, and return what `write_keys` needs to write them again."""
    keys = {}
    for file in sorted(folder.rglob("*.key")):
        if b"PRIVATE KEY" in (content := file.read_bytes()):
            form = "OpenSSH" if b"OPENSSH" in content else "PKCS8"
            load = serialization.load_ssh_private_key if form == "OpenSSH" else serialization.load_pem_private_key
            key = load(content, None)
            curve = type(key.curve).__name__
            keys[str(file)] = {"number": key.private_numbers().private_value, "curve": curve, "format": form}
            file.unlink()
    return keys


def printed_epsilons(folder):
    """The ε that `privacy ledger` prints for each job, or None for a job that has no guarantee."""
    jobs = re.findall(r"^Job \w+ .*?ε = (\S+) at", uses.command("privacy", "ledger", folder), re.MULTILINE)
    return {"jobs": [None if spent == "∞" else float(spent) for spent in jobs]}


def write_json(path, content):
    """A line for each entry of the second level, so that a search finds it whole."""

    def text(value, depth):
        if not (isinstance(value, dict) and value and depth < 2):
            return json.dumps(value, ensure_ascii=False)
        lines = (f"{'  ' * (depth + 1)}{json.dumps(key)}: {text(entry, depth + 1)}" for key, entry in value.items())
        return "{\n" + ",\n".join(lines) + f"\n{'  ' * depth}}}"

    path.write_text(text(content, 0) + "\n", "utf-8")
