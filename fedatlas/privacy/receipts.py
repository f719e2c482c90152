"""Receipts: a site's ledger entries, sealed with a key of its own, which the coordinator keeps and cannot read."""

import base64
import json
import secrets
import zlib
from collections import Counter
from dataclasses import replace
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from fedatlas.errors import FedAtlasError
from fedatlas.privacy.ledger import LEDGER_FILE, Entries, Ledger
from fedatlas.privacy.refusal import Refusal
from fedatlas.protocol.messages import LedgerMark, Receipt, Reply
from fedatlas.storage.audit import digest_of
from fedatlas.storage.signing import HexKey
from fedatlas.storage.versioned import Stored

_NONCE_BYTES = 12


class LedgerKey(Stored):
    """Apart from the signing key, so that old receipts still open when that is replaced."""

    file_name = "ledger.key"

    secret: HexKey


def cipher_of(site: Path) -> ChaCha20Poly1305:
    """The key is made on first use."""
    try:
        if not (site / LedgerKey.file_name).exists():
            LedgerKey(secret=secrets.token_hex(32)).write(site)
        return ChaCha20Poly1305(bytes.fromhex(LedgerKey.read(site).secret))
    except FedAtlasError as error:
        raise Refusal("bad_ledger", f"{error} Take it from a backup, or remove it and back up anew.") from None


def lines_of(entries: Entries) -> list[str]:
    return [entry.model_dump_json() for entry in entries.all]


def mark_of(dataset: str, lines: list[str]) -> LedgerMark:
    last = digest_of(lines[-1].encode()) if lines else ""
    return LedgerMark(ledger=digest_of(dataset.encode()), count=len(lines), last=last)


def reaches(dataset: str, lines: list[str], mark: LedgerMark) -> bool:
    """Whether the ledger holds the entry at which the mark was taken. A mark of another dataset asks nothing of it."""
    if not mark.count or mark.ledger != mark_of(dataset, []).ledger:
        return True
    return any(digest_of(line.encode()) == mark.last for line in reversed(lines))


def with_receipt(reply: Reply, site: Path, held: LedgerMark | None) -> Reply:
    """Add a receipt for every entry that the coordinator lacks, so that a restored one catches up at once."""
    if held is None:
        return reply
    entries = Ledger(site / LEDGER_FILE).read()
    lines, sealed = lines_of(entries), b""
    mark, counts = mark_of(entries.dataset, lines), Counter(lines)
    if new := lines[held.count :] if mark_of(entries.dataset, lines[: held.count]) == held else lines:
        # Two entries can be alike to the letter, so each goes with how often the ledger has it.
        content = zlib.compress(json.dumps({line: counts[line] for line in new}).encode())
        nonce = secrets.token_bytes(_NONCE_BYTES)
        sealed = nonce + cipher_of(site).encrypt(nonce, content, mark.model_dump_json().encode())
    receipt = Receipt(mark=mark, sealed=base64.b64encode(sealed).decode())
    return replace(reply, header=reply.header.model_copy(update={"receipt": receipt}))


def opened(receipt: Receipt, cipher: ChaCha20Poly1305) -> Counter[str] | None:
    """Return the receipt's ledger lines, or None if another key sealed it or it was changed."""
    try:
        sealed = base64.b64decode(receipt.sealed)
        content = cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], receipt.mark.model_dump_json().encode())
    except (InvalidTag, ValueError):
        return None
    return Counter(json.loads(zlib.decompress(content)))
