"""`formats.yaml`, which pins how the link files beside it are written, so that no row has a say in that."""

from pathlib import Path
from typing import Self

from pydantic import Field

from fedatlas.schema.document import Document
from fedatlas.settings.task_datasets import LinkFormat
from fedatlas.storage.files import write_atomically

FORMATS_FILE = "formats.yaml"


class _Formats(Document):
    #: By the file's name.
    files: dict[str, LinkFormat] = Field(default_factory=dict)

    @classmethod
    def beside(cls, file: Path) -> Self:
        path = file.parent / FORMATS_FILE
        return cls.read(path) if path.exists() else cls()


def pinned_format(file: Path) -> LinkFormat:
    return _Formats.beside(file).files.get(file.name, LinkFormat())


def pin_format(file: Path, found: LinkFormat) -> None:
    formats, path = _Formats(files=_Formats.beside(file).files | {file.name: found}), file.parent / FORMATS_FILE
    if path.exists():
        formats.rewrite(path)
    else:
        write_atomically(
            path, formats.as_yaml("How this site's link files are written. `fedatlas check --pin` made it.")
        )
