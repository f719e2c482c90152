"""Before a wheel is built: restore the links that a zip file lost, and compile the Lorentz kernels.

Without a C compiler the wheel goes without the kernels, and geoopt does the sums.
"""

import os
import re
import shlex
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# Not -ffast-math: a run that diverges must show its NaNs.
FLAGS = ("-O3", "-shared", "-fPIC", "-fopenmp-simd", "-fno-math-errno")


def restore_links(root: Path) -> None:
    """Python's zipfile, and Git on Windows, unpack a link as a small file that holds its target."""
    for stub in (*root.glob("fedatlas/*"), *root.glob("src/*")):
        if stub.is_file() and not stub.is_symlink() and (text := stub.read_bytes()).startswith(b"../"):
            link = stub.with_name(f".{stub.name}.link")
            try:
                link.symlink_to(os.fsdecode(text.strip()))
            except OSError as error:
                raise OSError(f"FedAtlas is built from links, and {root} cannot hold any: {error}") from None
            link.replace(stub)


class KernelsHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        restore_links(Path(self.root))
        models = Path(self.root) / "fedatlas" / "models"
        (name,) = re.findall(r'^LIBRARY = "(\w+)"', (models / "lorentz_compiled.py").read_text("utf-8"), re.MULTILINE)
        self._scratch = tempfile.TemporaryDirectory()
        library = Path(self._scratch.name) / f"{name}.so"
        compiler = shlex.split(os.environ.get("CC") or "cc")
        try:
            subprocess.run([*compiler, *FLAGS, models / "lorentz_rows.c", "-o", library, "-lm"], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            self.app.display_warning(f"The Lorentz kernels were not built, so `flatland` will be slower: {error}")
            return
        # Beside the metadata, an editable install and Flower's bundle find it as a plain install does.
        build_data["extra_metadata"][str(library)] = library.name
        build_data.update(pure_python=False, infer_tag=True)

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
