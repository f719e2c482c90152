"""The files that go with simulated sites' requests, so that Ray's workers need not share the server's disk."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from fedatlas.errors import RunError
from fedatlas.privacy.ledger import LEDGER_FILE
from fedatlas.settings.graph_datasets import SavedSettings
from fedatlas.settings.privacy import NoisedSettings
from fedatlas.settings.run import Settings
from fedatlas.storage.files import write_atomically


class FileStager:
    """A request carries the files that the site used for the one before. It asks for any other."""

    def __init__(self, settings: Settings) -> None:
        policy = settings.privacy.policy if isinstance(settings.privacy, NoisedSettings) else None
        graphs = settings.dataset.path if isinstance(settings.dataset, SavedSettings) else None
        self._writable = [str(settings.refresh or settings.output), str(settings.output)]
        self._readable = [place for place in (*self._writable, settings.extend, policy, graphs) if place]
        self._staged: dict[int, list[str]] = {}

    def files_for(self, site: int) -> dict[str, bytes | None]:
        return {path: _content(_within(path, self._readable)) for path in self._staged.get(site, ())}

    def add(self, site: int, paths: Iterable[str]) -> None:
        self._staged.setdefault(site, []).extend(paths)

    def take_back(self, site: int, files: Mapping[str, bytes | None]) -> None:
        """Write a site's changed files, the ledger first, so that no crash leaves a stored reply uncharged."""
        self._staged[site] = list(files)
        for path in sorted(files, key=lambda path: Path(path).name != LEDGER_FILE):
            if (content := files[path]) is not None:
                write_atomically(_within(path, self._writable), content)


def _within(path: str, places: list[str]) -> Path:
    if not any(Path(path).resolve().is_relative_to(Path(place).resolve()) for place in places):
        raise RunError(f"A simulated site asked for {path}, which is no file of this run.")
    return Path(path)


def _content(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise RunError(f"Cannot read {path}: {error.strerror}.") from None
