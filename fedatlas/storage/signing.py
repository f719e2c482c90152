"""Ed25519 signatures over plain values, and the fingerprints by which people compare keys."""

import hashlib
import json
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from pydantic import Field

HexKey = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


def public_hex(key: Ed25519PrivateKey) -> str:
    return key.public_key().public_bytes_raw().hex()


def canonical(values: object) -> bytes:
    return json.dumps(values, sort_keys=True, separators=(",", ":")).encode()


def sign(key: Ed25519PrivateKey, purpose: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """The values with `key` and `signature`. The purpose keeps one kind of record from passing for another."""
    keyed = {**values, "key": public_hex(key)}
    return keyed | {"signature": key.sign(canonical([purpose, keyed])).hex()}


def is_signed(purpose: str, values: Mapping[str, Any]) -> bool:
    """Whether the key that the values name has signed them. The caller must check whose key that is."""
    keyed = {name: value for name, value in values.items() if name != "signature"}
    return verifies(str(values.get("key")), str(values.get("signature")), canonical([purpose, keyed]))


@lru_cache(maxsize=2**12)
def verifies(key: str, signature: str, text: bytes) -> bool:
    """Whether the public `key` has signed `text`. The key and the signature are in hexadecimal."""
    try:
        Ed25519PublicKey.from_public_bytes(bytes.fromhex(key)).verify(bytes.fromhex(signature), text)
    except (InvalidSignature, ValueError):
        return False
    return True


def fingerprint(content: bytes | str) -> str:
    """128 bits of SHA-256, in groups that can be read out."""
    digest = hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()
    return " ".join(digest[start : start + 4] for start in range(0, 32, 4))


def same_fingerprint(typed: str, known: str) -> bool:
    return re.sub(r"[\s:-]", "", typed).lower() == known.replace(" ", "")
