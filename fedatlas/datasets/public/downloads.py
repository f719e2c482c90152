"""Fetching public files. Nothing reads one until its SHA-256 is a pinned one."""

import hashlib
import urllib.request
from collections.abc import Collection, Mapping
from pathlib import Path

from fedatlas.datasets.public.pins import PINS
from fedatlas.errors import DataError

MAX_BYTES = 4 * 2**30
TIMEOUT_SECONDS = 60


def fetch_checked(urls: Mapping[str, Path], folder: str, accepted: Collection[str]) -> None:
    """Write each address to its path. `accepted` are the user's own pins."""
    unpinned = {}
    for url, path in urls.items():
        digest, pin = _fetch(url, path), PINS.get(folder.lower(), {}).get(path.name)
        if digest == pin or digest in accepted:
            continue
        if pin:
            raise DataError(f"{url} has the SHA-256 {digest}, and not the pinned {pin}. It was not read")
        unpinned[url] = digest
    if unpinned:
        raise DataError(
            f"no SHA-256 is pinned for {', '.join(unpinned)}, so what came was not read. If a source that you trust "
            f"confirms it, add 'dataset.sha256=[{','.join([*accepted, *unpinned.values()])}]'"
        )


def _fetch(url: str, path: Path) -> str:
    """A new opener reads the proxy variables as they are now, and verifies TLS against the system's authorities."""
    digest = hashlib.sha256()
    with urllib.request.build_opener().open(url, timeout=TIMEOUT_SECONDS) as response, path.open("wb") as file:
        while block := response.read(2**20):
            digest.update(block)
            file.write(block)
            if file.tell() > MAX_BYTES:
                raise DataError(f"{url} is over {MAX_BYTES // 2**30} GB")
    return digest.hexdigest()
