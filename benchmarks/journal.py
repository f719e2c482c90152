"""Each result is saved as it ends, so a stopped benchmark goes on where it was.

A kept result is reused only for the same code, data and settings.
"""

import hashlib
import json
import sys
import tempfile
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from fedatlas import package
from fedatlas.api import launch
from fedatlas.datasets.public import raw_files
from fedatlas.errors import DataError
from fedatlas.report.watchers import Watcher
from fedatlas.server_app.compose import compose_settings
from fedatlas.settings.dataset import DatasetSettings
from fedatlas.settings.graph_datasets import PublicSettings
from fedatlas.settings.task_datasets import FilesSettings
from fedatlas.storage.files import write_atomically
from fedatlas.storage.results import Results

BENCHMARKS = Path(__file__).parent
#: No probe and no early end, unless a benchmark asks for them.
AS_GIVEN = ("adapt=false", "patience=null")


def code_fingerprint() -> list[object]:
    """Of the product, its configs, the benchmarks and the installed libraries' versions."""
    # Tuning rewrites conf/tuned as it goes. What a run takes from there is in its settings.
    files = {name: file for name, file in package.app_files().items() if not name.startswith("conf/tuned/")}
    for pattern in ("*.py", "speed/*.py"):
        files |= {f"benchmarks/{file.relative_to(BENCHMARKS)}": file for file in BENCHMARKS.glob(pattern)}
    libraries = sorted({f"{one.name} {one.version}" for one in metadata.distributions()})
    return [sys.version, libraries, {name: _digest(file) for name, file in sorted(files.items())}]


def data_fingerprint(paths: Sequence[Path]) -> list[object]:
    """The names and contents of these files, and of all files under these folders, wherever they lie."""
    require(paths)
    return [
        [str(file.relative_to(path.parent)), _digest(file)]
        for path in paths
        for file in (path, *sorted(path.rglob("*")))
        if file.is_file()
    ]


def require(paths: Sequence[Path]) -> None:
    if missing := [str(path) for path in paths if not path.exists()]:
        raise SystemExit(f"Missing data: {', '.join(missing)}. Give --data-root the folder that holds the datasets.")


def data_paths(dataset: DatasetSettings, data_root: Path) -> list[Path]:
    if dataset.generated:
        return []
    if isinstance(dataset, FilesSettings):
        return dataset.paths(data_root)
    if isinstance(dataset, PublicSettings):
        try:
            return raw_files(dataset, data_root)
        except DataError as error:
            raise SystemExit(str(error)) from None
    raise SystemExit(f"The journal cannot tell which files dataset={dataset.name} reads. Name them to Journal.kept.")


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Journal:
    def __init__(self, folder: Path, data_root: Path) -> None:
        self._folder, self.data_root = folder, data_root.absolute()
        self._code = code_fingerprint()

    def kept(self, label: str, settings: object, data: Sequence[Path], measure: Callable[[Path], Any]) -> Any:
        """What `measure` gives, as JSON, in a scratch folder. It may depend on nothing but `settings` and `data`."""
        contents = data_fingerprint(data)
        key = hashlib.sha256(json.dumps([self._code, contents, settings]).encode()).hexdigest()[:20]
        file = self._folder / f"{key}.json"
        reused = file.exists()
        if not reused:
            with tempfile.TemporaryDirectory() as scratch:
                result = measure(Path(scratch))
            # Modules and files are read late, so after an edit it is unknown which version was measured.
            if code_fingerprint() != self._code or data_fingerprint(data) != contents:
                raise SystemExit(f"The code or the data changed while measuring {label}. Start the benchmark again.")
            write_atomically(file, json.dumps({"label": label, "result": result}))
        print(f"{'reused' if reused else 'measured'}: {label}", file=sys.stderr, flush=True)
        return json.loads(file.read_bytes())["result"]

    def run(self, overrides: Sequence[str]) -> Results:
        settings = compose_settings([*AS_GIVEN, "compare_alone=false", "report=false", *overrides])

        def measure(scratch: Path) -> dict[str, Any]:
            placed = settings.replaced(data_root=str(self.data_root), output=str(scratch / "run"))
            return launch(placed, Watcher()).results.model_dump()

        data = data_paths(settings.dataset, self.data_root)
        return Results.model_validate(self.kept(" ".join(overrides), settings.model_dump_json(), data, measure))

    def over_seeds(self, overrides: Sequence[str], seeds: int) -> list[Results]:
        return [self.run([*overrides, f"seed={seed}"]) for seed in range(seeds)]
