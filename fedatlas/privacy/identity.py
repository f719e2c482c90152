"""A site's lasting signing key, and the roster of the other sites' keys that its owner has pinned.

Neither the node key nor the kits' authority will do: the relay holds the first, and the coordinator the second.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Self

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import Field, model_validator

from fedatlas.errors import DataError, suggest
from fedatlas.privacy.refusal import Refusal
from fedatlas.protocol.messages import SITE_NAME_PATTERN
from fedatlas.schema.document import Document
from fedatlas.settings.base import omissible
from fedatlas.storage.files import write_atomically, write_new
from fedatlas.storage.journal import Journal
from fedatlas.storage.signing import HexKey, fingerprint, public_hex

KEY_FILE, PUBLIC_FILE, ROSTER_FILE = "identity.key", "identity.pub", "roster.yaml"


class KeyDocument(Document):
    """A file that a command writes, and that nobody fills in by hand."""

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return super().read(path)
        except DataError as error:
            text = str(error).replace("`fedatlas init` writes a file to start from.", "It may have been cut short.")
            raise DataError(text) from None


class SecretKey(KeyDocument):
    ed25519: HexKey


class PinnedRoster(KeyDocument):
    """Public keys by site. `identity.pub` is a roster of one."""

    sites: dict[Annotated[str, Field(pattern=SITE_NAME_PATTERN)], HexKey] = Field(min_length=1)
    #: By site: the codes of the banks whose accounts it holds. This site's owner states them, and no other site does.
    banks: dict[str, tuple[str, ...]] = omissible({})

    @model_validator(mode="after")
    def _need_a_key_for_each(self) -> Self:
        if len(set(self.sites.values())) < len(self.sites):
            raise ValueError("two sites have the same key: each must make its own.")
        return self

    @model_validator(mode="after")
    def _give_each_bank_one_site(self) -> Self:
        holders: dict[str, str] = {}
        for site, codes in self.banks.items():
            if site not in self.sites:
                raise ValueError(f"a bank is given to {site!r}, which is not pinned. {suggest(site, self.sites)}")
            for code in codes:
                if holders.setdefault(code, site) != site:
                    raise ValueError(f"the bank {code!r} is given to both {holders[code]} and {site}.")
        return self

    @property
    def fingerprint(self) -> str:
        return fingerprint(json.dumps(sorted(self.sites.items())))


def make_identity(folder: Path, name: str) -> Path:
    """The file to hand to the other sites. An existing key is kept."""
    if not (folder / KEY_FILE).exists():
        secret = SecretKey(ed25519=Ed25519PrivateKey.generate().private_bytes_raw().hex())
        write_new(folder / KEY_FILE, secret.as_yaml("This site's secret signing key. It never leaves."), secret=True)
        Journal(folder).add(read_key(folder), "signing key made")
    own = PinnedRoster(sites={name: public_hex(read_key(folder))})
    text = own.as_yaml("A site's public signing key, for `fedatlas site pin`.")
    write_atomically(folder / PUBLIC_FILE, text, public=True)
    return folder / PUBLIC_FILE


def signing_key(folder: Path, name: str) -> Ed25519PrivateKey:
    """A site's first key is made when it is needed. One that was lost is for its owner to replace."""
    if not (folder / KEY_FILE).exists() and not (folder / PUBLIC_FILE).exists():
        make_identity(folder, name)
    return read_key(folder)


def pin_roster(folder: Path, name: str, files: Sequence[Path], banks: Sequence[tuple[str, str]] = ()) -> PinnedRoster:
    """The site itself and those in `files`, in place of any earlier roster. `banks` pairs sites with their codes."""
    sites = {name: public_hex(read_key(folder))}
    for file in files:
        for other, key in PinnedRoster.read(file).sites.items():
            if sites.setdefault(other, key) != key:
                raise DataError(f"{file} gives {other} another key than {other} already has here. Nothing was pinned.")
    codes = {site: [code for other, code in banks if other == site] for site, _ in banks}
    roster = PinnedRoster.checked({"sites": dict(sorted(sites.items())), "banks": codes}, "roster")
    write_atomically(folder / ROSTER_FILE, roster.as_yaml("The only sites with which this one masks its updates."))
    details = {"sites": ", ".join(roster.sites), "roster": roster.fingerprint}
    if banks:
        details["banks"] = ", ".join(f"{site}={code}" for site, code in banks)
    Journal(folder).add(read_key(folder), "roster pinned", None, **details)
    return roster


def read_key(folder: Path) -> Ed25519PrivateKey:
    try:
        return Ed25519PrivateKey.from_private_bytes(bytes.fromhex(SecretKey.read(folder / KEY_FILE).ed25519))
    except DataError:  # its text could quote the key
        raise Refusal(
            "no_roster", f"{folder / KEY_FILE} is missing or damaged. `fedatlas site identity {folder}` makes one."
        ) from None


def read_roster(folder: Path) -> PinnedRoster:
    try:
        return PinnedRoster.read(folder / ROSTER_FILE)
    except DataError as error:
        raise Refusal(
            "no_roster", f"{error} `fedatlas site pin {folder} FILE...` pins the other sites' keys."
        ) from None
