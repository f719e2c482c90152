"""Which file or folder a site reads, and which part of it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedatlas.data.graph import Place
from fedatlas.errors import ConfigError, DataError, did_you_mean
from fedatlas.seeds import derive_seed
from fedatlas.settings.site import site_names
from fedatlas.settings.task_datasets import FilesSettings


@dataclass(frozen=True)
class Origin:
    path: Path
    name: str
    part: int
    parts: int
    seed: int

    @property
    def is_rehearsal(self) -> bool:
        return self.parts > 1

    def owners(self, count: int, what: str) -> np.ndarray:
        """Deal `count` things out to parts of equal size, and return the part of each."""
        if count < self.parts:
            raise DataError(f"{self.path} has {count} {what}, too few for {self.parts} sites.")
        return np.random.default_rng(derive_seed(self.seed, "parts")).permutation(count) % self.parts


def origin_of(settings: FilesSettings, place: Place) -> Origin:
    if reason := settings.missing_for_simulation():
        raise ConfigError(reason)
    paths = settings.paths(place.data_root)
    cut = len(paths) == 1 and place.count > 1
    position = 0 if cut else place.index
    path, name = paths[position], site_names(tuple(map(str, paths)))[position]
    if not path.exists():
        nearby = sorted(entry.name for entry in path.parent.iterdir()) if path.parent.is_dir() else []
        remedy = "" if settings.sites or settings.path else "Put the dataset there, or set data_root. "
        raise DataError(f"{path} does not exist. {remedy}{did_you_mean(path.name, nearby)}".strip())
    if cut:
        return Origin(path, f"{name}-{place.index + 1}", place.index, place.count, place.seed)
    return Origin(path, name, 0, 1, place.seed)


def stamps(*paths: Path) -> tuple[tuple[int, ...], ...]:
    """Return a cache key that changes with any of these files, or with anything directly in these folders."""
    entries = [entry for path in paths for entry in ([path, *sorted(path.iterdir())] if path.is_dir() else [path])]
    states = [entry.stat() for entry in entries if entry.exists()]
    return tuple((state.st_ino, state.st_size, state.st_mtime_ns, state.st_ctime_ns) for state in states)


def visible_files(folder: Path) -> list[Path]:
    """PyG keeps a dataset's files in `raw`, so that counts as the folder too."""
    folders = [folder, folder / "raw"]
    entries = (entry for one in folders if one.is_dir() for entry in sorted(one.iterdir()))
    return [entry for entry in entries if entry.is_file() and not entry.name.startswith((".", "~$"))]
