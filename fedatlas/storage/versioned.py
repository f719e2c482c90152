"""What stored files have in common: a format version, a time stamp, and the base class of small JSON records."""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import ClassVar, Self

from pydantic import BaseModel

from fedatlas.errors import DataError
from fedatlas.storage.files import write_atomically


def now_in_utc() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def refuse_newer(place: Path | str, version: int, known: int) -> None:
    """Raise DataError if a file's format `version` is above the newest that this release reads."""
    if version > known:
        raise DataError(f"{place} has format {version}, from a newer FedAtlas: upgrade to read it.")


class Stored(BaseModel):
    file_name: ClassVar[str]

    format_version: int = 1

    def write(self, folder: Path) -> None:
        write_atomically(folder / self.file_name, self.model_dump_json(indent=2))

    @classmethod
    def read(cls, folder: Path, if_unreadable: str = "") -> Self:
        path = folder / cls.file_name
        try:
            values = json.loads(path.read_bytes())
            refuse_newer(path, values["format_version"], cls.model_fields["format_version"].default)
            return cls.model_validate(values)
        except OSError as error:
            raise DataError(f"{if_unreadable or f'Cannot read {path}'}: {error.strerror}.") from None
        except (ValueError, KeyError, TypeError):
            raise DataError(f"{path} is damaged, or is not FedAtlas's.") from None
