"""`site.yaml`: what a real site's owner decides besides privacy. The file is optional."""

import re
import unicodedata
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field

from fedatlas.errors import DataError
from fedatlas.protocol.messages import SITE_NAME_PATTERN
from fedatlas.schema.document import Document
from fedatlas.settings.base import omissible
from fedatlas.settings.run import DEVICE_PATTERN

SITE_FILE = "site.yaml"
SOCKET_FILE = "site.sock"
#: In a site's folder: one folder for each job, and a link to the last that ended.
RUNS_FOLDER, LATEST_LINK = "runs", "latest"
_LONGEST_NAME = 48


class SiteConfig(Document):
    #: By default the folder's name.
    name: str | None = Field(None, pattern=SITE_NAME_PATTERN)
    #: What the folder holds. The site refuses a run on any other kind of data.
    kind: Literal["tables", "images", "tu", "interactions", "triples", "events"] = "tables"
    device: str = Field("auto", pattern=DEVICE_PATTERN)
    threads: int = Field(1, ge=1, le=1024)
    max_request_mb: int = Field(256, ge=1)
    #: For a trial without tables: serve this part of whichever public or generated dataset the run names.
    part: int | None = Field(None, ge=0)
    data_root: str = "data"
    #: The site's own values for keys of `dataset`, such as `side`. They come before the server's.
    dataset: dict[str, Any] = omissible({})

    @classmethod
    def of(cls, folder: Path) -> Self:
        return cls.read(folder / SITE_FILE) if (folder / SITE_FILE).exists() else cls()

    def text(self) -> str:
        return self.as_yaml("This site's own settings. docs/deployment.md explains each key.")


def site_name(folder: Path) -> str:
    if not folder.is_dir():
        raise DataError(f"{folder} is not a site's folder. `fedatlas init` makes one.")
    return SiteConfig.of(folder).name or site_names((str(folder.resolve()),))[0]


def site_names(paths: tuple[str, ...]) -> list[str]:
    """The folders' or files' names, made safe, and numbered if any two would be the same."""
    found = [Path(path).resolve() for path in paths]
    return safe_names([path.name.partition(".")[0] if path.is_file() else path.name for path in found])


def safe_names(names: list[str]) -> list[str]:
    names = [unicodedata.normalize("NFC", name) for name in names]  # macOS stores an accent apart from its letter
    names = [re.sub(r"[^\w .-]", "_", name)[:_LONGEST_NAME].strip(" .-") or "site" for name in names]
    if len({name.casefold() for name in names}) == len(names):
        return names
    return [f"{name}-{number}" for number, name in enumerate(names, 1)]
