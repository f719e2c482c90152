"""`site.yaml`: what a real site's owner decides besides privacy. The file is optional."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field

from fedatlas.data.origin import site_names
from fedatlas.errors import DataError
from fedatlas.protocol.messages import SITE_NAME_PATTERN
from fedatlas.schema.document import Document
from fedatlas.settings.base import omissible
from fedatlas.settings.run import DEVICE_PATTERN

SITE_FILE = "site.yaml"
SOCKET_FILE = "site.sock"
#: In a site's folder: one folder for each job, and a link to the last that ended.
RUNS_FOLDER, LATEST_LINK = "runs", "latest"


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
