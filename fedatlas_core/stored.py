"""Small versioned JSON records in a run's folder."""

import json
from pathlib import Path
from typing import ClassVar, Self

from pydantic import BaseModel

from fedatlas_core.errors import DataError
from fedatlas_core.files import write_atomically

FORMAT_VERSION = 1


class Stored(BaseModel):
    file_name: ClassVar[str]

    format_version: int = FORMAT_VERSION

    def write(self, folder: Path) -> None:
        write_atomically(folder / self.file_name, self.model_dump_json(indent=2))

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / cls.file_name
        try:
            values = json.loads(path.read_bytes())
            if values["format_version"] > FORMAT_VERSION:
                raise DataError(f"{path} has format {values['format_version']}: upgrade FedAtlas to read it.")
            return cls.model_validate(values)
        except OSError as error:
            raise DataError(f"Cannot read {path}: {error.strerror}.") from None
        except (ValueError, KeyError, TypeError):
            raise DataError(f"{path} is damaged.") from None
