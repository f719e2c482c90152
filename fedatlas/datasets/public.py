"""A public graph cut into sites. Its files are fetched if need be, and read only if their SHA-256 is a pinned one."""

import contextlib
import hashlib
import io
import os
import shutil
import tempfile
import urllib.request
import zipfile
from collections.abc import Collection, Mapping
from functools import cache, lru_cache
from http.client import HTTPException
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components

from fedatlas import package
from fedatlas.data.arrays import compact, graph_from_arrays, graph_to_arrays
from fedatlas.data.graph import Graph, Place, SiteData, simple_adjacency
from fedatlas.datasets.partition import PartitionedGraph, partition, subgraph
from fedatlas.datasets.splits import random_parts
from fedatlas.errors import DataError, RunError
from fedatlas.schema.document import read_yaml
from fedatlas.seeds import derive_seed
from fedatlas.settings.dataset import DataSpec
from fedatlas.settings.graph_datasets import PublicSettings
from fedatlas.storage.files import write_atomically

CACHE_VERSION = 1
URLS = {
    "planetoid": "https://github.com/kimiyoung/planetoid/raw/master/data",
    "amazon": "https://github.com/shchur/gnn-benchmark/raw/master/data/npz",
    "heterophilous": "https://github.com/yandex-research/heterophilous-graphs/raw/main/data",
    "webkb": "https://raw.githubusercontent.com/graphdml-uiuc-jlu/geom-gcn/master",
    "actor": "https://raw.githubusercontent.com/graphdml-uiuc-jlu/geom-gcn/master",
    "ogb": "https://snap.stanford.edu/ogb/data/nodeproppred",
}
_GEOM_GCN_FILES = ("out1_node_feature_label.txt", "out1_graph_edges.txt")
_RAW_FILES = {
    "planetoid": [f"ind.{{name}}.{end}" for end in ("x", "tx", "allx", "y", "ty", "ally", "graph", "test.index")],
    "amazon": ["amazon_electronics_{name}.npz"],
    "heterophilous": ["{name}.npz"],
    "webkb": [*_GEOM_GCN_FILES, *(f"{{name}}_split_0.6_0.2_{index}.npz" for index in range(10))],
    "actor": [*_GEOM_GCN_FILES, *(f"film_split_0.6_0.2_{index}.npz" for index in range(10))],
    "ogb": ["node-feat.csv.gz", "node-label.csv.gz", "edge.csv.gz"],
}
MAX_BYTES = 4 * 2**30
TIMEOUT_SECONDS = 60


def load_site(settings: PublicSettings, place: Place) -> SiteData:
    return _cut_for(settings, place).site(place)


def load_pooled(settings: PublicSettings, place: Place) -> SiteData:
    return _cut_for(settings, place).pooled(place)


def _cut_for(settings: PublicSettings, place: Place) -> PartitionedGraph:
    files = raw_files(settings, place.data_root)
    return _cut(settings, tuple(files), stamp(files), place.count, place.seed)


@lru_cache(maxsize=1)
def _cut(settings: PublicSettings, files: tuple[Path, ...], _stamp: str, count: int, seed: int) -> PartitionedGraph:
    graph, labels = read_graph(settings, list(files))
    spec = DataSpec(num_features=graph.features.shape[1], num_classes=int(labels.max()) + 1)
    if settings.label_groups > spec.num_classes:
        raise DataError(f"dataset.label_groups={settings.label_groups}, but there are only {spec.num_classes} classes.")
    if settings.largest_component:
        _, components = connected_components(simple_adjacency(graph.edges, graph.num_nodes), directed=False)
        largest = components == np.bincount(components).argmax()
        graph, labels = subgraph(graph, largest), labels[largest]
    sites = partition(settings.partition, graph.edges, labels, count, seed, settings.concentration)
    labels = (labels + sites % settings.label_groups) % spec.num_classes
    parts = random_parts(graph.num_nodes, settings.split, derive_seed(seed, "split"))
    return PartitionedGraph(graph, spec, labels, parts, sites)


def raw_files(settings: PublicSettings, data_root: Path) -> list[Path]:
    """The dataset's files, downloaded first if any is missing and that is allowed."""
    raw = data_root / settings.folder / "raw"
    files = [raw / pattern.format(name=settings.folder.lower()) for pattern in _RAW_FILES[settings.reader]]
    missing = [file for file in files if not file.is_file()]
    if not missing:
        return files
    cause = "dataset.download is false"
    if settings.download:
        try:
            _download(settings, missing)
            return files
        except DataError as error:
            cause = str(error)
        except (OSError, HTTPException, ValueError, KeyError, zipfile.BadZipFile, RunError) as error:
            cause = f"the download failed ({type(error).__name__}: {error})"
    raise DataError(
        f"{settings.name}: missing {', '.join(file.name for file in missing)}, and {cause}. "
        f"Put the files in {raw}, or set data_root to the folder that holds {settings.folder}/raw."
    )


def stamp(files: list[Path]) -> str:
    """Changes when any of the files does."""
    states = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return hashlib.sha256(repr((CACHE_VERSION, states)).encode()).hexdigest()[:20]


def read_graph(settings: PublicSettings, files: list[Path]) -> tuple[Graph, np.ndarray]:
    """The whole graph and its labels. The parse is cached, since importing PyG alone takes seconds."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "fedatlas")
    cached = cache / f"{settings.folder}-{stamp(files)}.npz"
    with contextlib.suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile), np.load(cached) as arrays:
        return graph_from_arrays(arrays), arrays["labels"]
    try:
        features, edges, labels = _parse_ogb(files) if settings.reader == "ogb" else _parse_with_pyg(settings, files)
        if len(labels) != len(features) or not np.isfinite(features).all():
            raise ValueError("the features are not one finite row for each label")
        if edges.size and not 0 <= edges.min() <= edges.max() < len(labels):
            raise ValueError(f"an edge names a node outside 0 to {len(labels) - 1}")
    except Exception as error:
        raise DataError(f"{settings.name}: cannot read the files in {files[0].parent}: {error}") from error
    graph = Graph(compact(features), edges)
    content = io.BytesIO()
    np.savez(content, allow_pickle=False, labels=labels, **graph_to_arrays(graph))
    with contextlib.suppress(RunError):  # an unwritable cache only costs time
        write_atomically(cached, content.getvalue(), public=True)
    return graph, labels


def _pyg_dataset(settings: PublicSettings, root: Path) -> Any:
    from torch_geometric import datasets

    with contextlib.redirect_stderr(io.StringIO()):
        if settings.reader == "actor":
            return datasets.Actor(str(root / settings.folder))
        loader = {
            "planetoid": datasets.Planetoid,
            "amazon": datasets.Amazon,
            "heterophilous": datasets.HeterophilousGraphDataset,
            "webkb": datasets.WebKB,
        }[settings.reader]
        return loader(str(root), settings.folder)


def _parse_with_pyg(settings: PublicSettings, files: list[Path]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    with tempfile.TemporaryDirectory() as scratch:  # the loaders write beside the files that they read
        raw = Path(scratch, settings.folder, "raw")
        raw.mkdir(parents=True)
        for file in files:
            shutil.copyfile(file, raw / file.name)
        data = _pyg_dataset(settings, Path(scratch))[0]
    return data.x.numpy(), data.edge_index.numpy(), data.y.numpy()


def _parse_ogb(files: list[Path]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    features, labels, edges = (
        np.loadtxt(file, delimiter=",", dtype=dtype, ndmin=2, encoding="utf-8-sig")
        for file, dtype in zip(files, ("float32", "int64", "int64"), strict=True)
    )
    return features, edges.T, labels[:, 0]


def _download(settings: PublicSettings, missing: list[Path]) -> None:
    """Fetch into a scratch folder, so that a broken download leaves no half file to be trusted later."""
    name = settings.folder.lower()
    with tempfile.TemporaryDirectory() as scratch:
        if settings.reader == "ogb":
            archive = Path(scratch, f"{name.removeprefix('ogbn_')}.zip")
            _fetch_checked({f"{URLS['ogb']}/{archive.name}": archive}, name, settings.sha256)
            with zipfile.ZipFile(archive) as packed:
                members = {Path(member).name: member for member in packed.namelist() if "/raw/" in member}
                for file in missing:
                    write_atomically(file, packed.read(members[file.name]), public=True)
            return
        _fetch_checked({_url(settings, file.name): Path(scratch, file.name) for file in missing}, name, settings.sha256)
        for file in missing:
            write_atomically(file, Path(scratch, file.name).read_bytes(), public=True)


def _url(settings: PublicSettings, file: str) -> str:
    if settings.reader in ("webkb", "actor"):
        graph = "film" if settings.reader == "actor" else settings.folder.lower()
        file = f"new_data/{graph}/{file}" if file in _GEOM_GCN_FILES else f"splits/{file}"
    return f"{URLS[settings.reader]}/{file}"


@cache
def pins() -> dict[str, dict[str, str]]:
    """By a dataset's folder and a file's name: its SHA-256."""
    return read_yaml(package.folder("conf") / "downloads.yaml")


def _fetch_checked(urls: Mapping[str, Path], folder: str, accepted: Collection[str]) -> None:
    """Write each address to its path. `accepted` are the user's own pins."""
    unpinned = {}
    for url, path in urls.items():
        digest, pin = _fetch(url, path), pins().get(folder.lower(), {}).get(path.name)
        if digest == pin or digest in accepted:
            continue
        if pin:
            raise DataError(f"{url} has the SHA-256 {digest}, and not the pinned {pin}. It was not read")
        unpinned[url] = digest
    if unpinned:
        raise DataError(
            f"no SHA-256 is pinned for {', '.join(unpinned)}, so what came was not read. If a source that you trust "
            f"confirms it, add 'dataset.sha256=[{','.join([*accepted, *unpinned.values()])}]'"
        )


def _fetch(url: str, path: Path) -> str:
    """A new opener reads the proxy variables as they are now, and verifies TLS against the system's authorities."""
    digest = hashlib.sha256()
    with urllib.request.build_opener().open(url, timeout=TIMEOUT_SECONDS) as response, path.open("wb") as file:
        while block := response.read(2**20):
            digest.update(block)
            file.write(block)
            if file.tell() > MAX_BYTES:
                raise DataError(f"{url} is over {MAX_BYTES // 2**30} GB")
    return digest.hexdigest()
