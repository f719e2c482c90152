"""What a coordinator keeps beyond one run: its signing key, its journal, and the receipts of the sites' ledgers."""

import os
from pathlib import Path
from typing import Self

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from fedatlas.storage.files import write_new
from fedatlas.storage.journal import Event, Journal
from fedatlas.storage.receipt_book import ReceiptBook
from fedatlas.storage.signing import HexKey, public_hex
from fedatlas.storage.versioned import Stored

#: They are in Flower's home, which the ServerApp can find under the compose file of every release.
RECORDS_FOLDER, KIT_FLOWER_HOME = "records", "state/flower"


def flower_home() -> Path:
    return Path(os.environ.get("FLWR_HOME") or Path.home() / ".flwr")


class _SigningKey(Stored):
    file_name = "signing.key"

    ed25519: HexKey


class CoordinatorRecords:
    def __init__(self, home: Path) -> None:
        self.folder = home / RECORDS_FOLDER
        self.journal, self.receipts = Journal(self.folder), ReceiptBook(self.folder)
        self._key_file = self.folder / _SigningKey.file_name

    @classmethod
    def of_kit(cls, kit: Path) -> Self:
        return cls(kit / KIT_FLOWER_HOME)

    @classmethod
    def here(cls) -> Self | None:
        """Return the records of the SuperLink that started this process, if `fedatlas admit` has set them up."""
        records = cls(flower_home())
        return records if records.exist else None

    @property
    def exist(self) -> bool:
        return self.folder.is_dir()

    def begun(self) -> Self:
        if not self._key_file.exists() and not self.journal.path.exists():
            key = _SigningKey(ed25519=Ed25519PrivateKey.generate().private_bytes_raw().hex())
            write_new(self._key_file, key.model_dump_json(), secret=True)
            self.receipts.begin()
        return self

    @property
    def key(self) -> Ed25519PrivateKey:
        stored = _SigningKey.read(self.folder, f"Take {self._key_file} from a backup")
        return Ed25519PrivateKey.from_private_bytes(bytes.fromhex(stored.ed25519))

    @property
    def public_key(self) -> str:
        return public_hex(self.key)

    def note(self, action: str, operator: str | None = None, /, **details: str) -> Event:
        return self.journal.add(self.key, action, operator, **details)
