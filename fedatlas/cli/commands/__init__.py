"""The commands, and the arguments that several share. Each imports what it needs as it runs, so `--help` is quick."""

from pathlib import Path
from typing import Annotated

SiteFolder = Annotated[Path, "SITE_DIR", ""]
ModelFolder = Annotated[Path, "RUN_DIR/sites/NAME", "a site of a finished run, or its model file"]
Use = Annotated[str | None, "NAME", "another model of the site's report, such as shared or trees"]
Json = Annotated[bool, "", "for programs"]
OutFile = Annotated[Path, "FILE", ""]
