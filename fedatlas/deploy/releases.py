"""The releases whose runs a site's relay passes on. A release is known by the hash of its source."""

import io
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Self

from pydantic import StringConstraints, ValidationError

from fedatlas.errors import ConfigError
from fedatlas.schema.document import Document
from fedatlas.storage.audit import code_hash, source_hash

RELEASES_FILE = "releases.yaml"
#: Flower builds no larger bundle.
_MAX_BUNDLE_BYTES = 10 * 2**20
_COMMENT = "The releases, by code hash, whose runs this site takes besides its own. `fedatlas releases` edits it."

Digest = Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True, pattern=r"^[0-9a-fA-F]{64}$")]


class Releases(Document):
    allowed: tuple[Digest, ...] = ()

    @classmethod
    def of(cls, link: Path) -> Self:
        return cls.read(link / RELEASES_FILE) if (link / RELEASES_FILE).exists() else cls()

    def allows(self, release: str | None) -> bool:
        return release == code_hash() or release in self.allowed

    def changed(self, allow: Sequence[str], revoke: Sequence[str]) -> Self:
        try:
            added, removed = (type(self)(allowed=tuple(digests)).allowed for digests in (allow, revoke))
        except ValidationError:
            raise ConfigError("A code hash has 64 hexadecimal digits, as `fedatlas releases` prints it.") from None
        if unknown := [digest for digest in removed if digest not in self.allowed]:
            raise ConfigError(f"{unknown[0]} is not in {RELEASES_FILE}. The installed release is always allowed.")
        return type(self)(allowed=tuple(one for one in dict.fromkeys([*self.allowed, *added]) if one not in removed))

    def text(self) -> str:
        return self.as_yaml(_COMMENT)


def release_of(bundle: bytes) -> str | None:
    """The code hash that the bundle's server has. None if it is no bundle."""
    try:
        with zipfile.ZipFile(io.BytesIO(bundle)) as archive:
            sources = [entry for entry in archive.infolist() if entry.filename.endswith(".py")]
            if sum(entry.file_size for entry in sources) > _MAX_BUNDLE_BYTES:
                return None
            return source_hash((entry.filename, archive.read(entry)) for entry in sources)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError):
        return None
