"""Texts or images as vectors of length 1, by a pretrained model. The cache of the vectors is as sensitive as data."""

import hashlib
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image, ImageOps

from fedatlas.errors import ConfigError, DataError
from fedatlas.schema.definition import Column, Encoder
from fedatlas.schema.parser import TableParser

FORMAT_VERSION = 2
CACHE_VARIABLE = "FEDATLAS_CACHE"
#: Kept as each so many are done, so that a stop loses little.
_AT_ONCE = 1024
_WAIT_SECONDS = 600
_BATCH = 32
_MOST_TOKENS = 512
#: What transformers reads of a model: its configuration, its weights, and its tokenizer or preprocessor.
_FILES = (
    *("config.json", "model*.safetensors", "model.safetensors.index.json", "*processor_config.json"),
    *("tokenizer*", "vocab*", "merges.txt", "special_tokens_map.json", "added_tokens.json", "*.model"),
)


def encodings_of(parser: TableParser | None, column: Column, cells: np.ndarray) -> np.ndarray:
    """A row for each of the table's, and zeros for a blank cell."""
    encoder, source = column.encoder, parser.source_of(column) if parser else None
    assert encoder
    vectors = np.zeros((len(cells), encoder.width), np.float32)
    if parser is None or source is None or not len(rows := np.flatnonzero(cells != "")):
        return vectors
    if encoder.reads == "images":
        folder, cells, lost = parser.table.file_at(rows)[0].parent, cells.copy(), np.zeros(len(cells), bool)
        cells[rows] = [str(folder / Path(cell.replace("\\", "/"))) for cell in cells[rows]]
        lost[rows] = [not (os.access(path, os.R_OK) and os.path.isfile(path)) for path in cells[rows]]  # noqa: PTH113
        remedy = f"Paths count from {folder}. Correct it, or blank the cell."
        parser.faults += parser.table.fault(source, lost, "There is no image file to read at {}.", remedy)
        rows = rows[~lost[rows]]
    different, positions = np.unique(cells[rows], return_inverse=True)
    model = parser.mapping.encoders.get(column.name, encoder.model)
    vectors[rows] = cached_encodings(encoder, model, different.tolist())[positions]
    return vectors


def cached_encodings(encoder: Encoder, model: str, cells: Sequence[str]) -> np.ndarray:
    """`model` is where this site has it. It is loaded only if a text, or an image file's content, is new."""
    contents = (Path(cell).read_bytes() if encoder.reads == "images" else cell.encode() for cell in cells)
    keys = [hashlib.sha256(content).digest() for content in contents]
    vectors, folder = np.empty((len(cells), encoder.width), np.float32), _folder()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with closing(sqlite3.connect(folder / f"{_identity(encoder)}.sqlite", _WAIT_SECONDS)) as cache:
            cache.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)")
            new = []
            for row, key in enumerate(keys):
                if found := cache.execute("SELECT vector FROM vectors WHERE key = ?", (key,)).fetchone():
                    vectors[row] = np.frombuffer(found[0], np.float32)
                else:
                    new.append(row)
            new.sort(key=lambda row: len(cells[row]))  # a batch is padded to its longest text
            for rows in (new[start : start + _AT_ONCE] for start in range(0, len(new), _AT_ONCE)):
                vectors[rows] = _encoded(encoder, model, [cells[row] for row in rows])
                with cache:
                    made = ((keys[row], vectors[row].tobytes()) for row in rows)
                    cache.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", made)
    except (OSError, sqlite3.Error) as error:
        raise DataError(
            f"Cannot keep encodings in {folder}: {error}. Empty it, or set {CACHE_VARIABLE} to a writable folder."
        ) from None
    return vectors


def _folder() -> Path:
    return Path(os.environ.get(CACHE_VARIABLE) or "~/.cache/fedatlas").expanduser() / f"encodings-{FORMAT_VERSION}"


def _identity(encoder: Encoder) -> str:
    return hashlib.sha256(encoder.model_dump_json(include={"sha256", "files"}).encode()).hexdigest()


def _encoded(encoder: Encoder, model: str, cells: Sequence[str]) -> np.ndarray:
    """The files are compared before any is loaded. A schema that lists none is held to its weights."""
    revision = encoder.revision if model == encoder.model else None
    files = files_of(model, revision)[2] if encoder.files else ()
    unlike = sorted({file.rpartition(":")[0] for file in {*files} ^ {*encoder.files}})
    if not unlike and (loaded := pretrained(model, revision)).entry.sha256 == encoder.sha256:
        return loaded.encode(cells)
    raise DataError(
        f"The model at {model!r} has other weights or files than the schema's {encoder.model!r}: "
        f"{', '.join(unlike) or 'its weights'}. Get the whole agreed copy, and name its folder with "
        "`fedatlas init --encode COLUMN=FOLDER`."
    )


class Pretrained:
    """It loads weights from safetensors only, and runs no code that comes with a model."""

    def __init__(self, name: str, revision: str | None = None) -> None:
        folder, revision, files = files_of(name, revision)
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        with _explaining(name):
            model, loading = transformers.AutoModel.from_pretrained(
                folder, use_safetensors=True, trust_remote_code=False, output_loading_info=True
            )
            self._reads: Literal["text", "images"] = "images" if model.main_input_name == "pixel_values" else "text"
            preparer = transformers.AutoImageProcessor if self._reads == "images" else transformers.AutoTokenizer
            self._prepare = preparer.from_pretrained(folder, trust_remote_code=False)
            # Without its files, transformers builds a tokenizer to which every word is unknown.
            if self._reads == "text" and len(self._prepare) <= len(self._prepare.all_special_tokens):
                raise ValueError("its tokenizer's files are missing, so all texts would be the same to it.")
            self._model = (model.get_encoder() if model.config.is_encoder_decoder else model).float().eval()
            trial = self._vectors([Image.new("RGB", (64, 64))] if self._reads == "images" else ["a trial"])
        digest = hashlib.sha256()
        for key, values in sorted(model.state_dict().items()):
            if key not in loading["missing_keys"]:  # those are drawn at random, and not used
                digest.update(values.numpy().tobytes())
        self.entry = Encoder(
            model=name,
            reads=self._reads,
            width=trial.shape[1],
            sha256=digest.hexdigest(),
            revision=revision,
            files=files,
        )

    def encode(self, cells: Sequence[str]) -> np.ndarray:
        """Texts, or the paths of images."""
        parts = (cells[start : start + _BATCH] for start in range(0, len(cells), _BATCH))
        read: Any = _image if self._reads == "images" else str
        return np.vstack([self._vectors(list(map(read, part))) for part in parts])

    def _vectors(self, inputs: list[Any]) -> np.ndarray:
        """The mean over tokens or patches."""
        import torch

        with torch.inference_mode():
            if self._reads == "images":
                states = self._model(**self._prepare(inputs, return_tensors="pt")).last_hidden_state
                vectors = states.mean(dim=(2, 3) if states.dim() == 4 else 1)
            else:
                longest = min(self._prepare.model_max_length, _MOST_TOKENS)
                tokens = self._prepare(inputs, padding=True, truncation=True, max_length=longest, return_tensors="pt")
                vectors = (self._model(**tokens).last_hidden_state * tokens["attention_mask"][..., None]).sum(dim=1)
            return torch.nn.functional.normalize(vectors).numpy()


def pretrained(name: str, revision: str | None = None) -> Pretrained:
    return _loaded(name, revision, files_of(name, revision)[2])


@lru_cache(maxsize=2)
def _loaded(name: str, revision: str | None, _files: object) -> Pretrained:
    return Pretrained(name, revision)


def files_of(name: str, revision: str | None) -> tuple[Path, str | None, tuple[str, ...]]:
    """The model's folder, its commit if it is from the hub, and NAME:SHA-256 for each file that is read."""
    if not find_spec("transformers"):
        raise ConfigError(f"Encoding with {name} needs an optional extra. Run: pip install 'fedatlas[encoders]'")
    with _explaining(name):
        on_hub = not Path(name).is_dir()
        folder = _snapshot(name, revision) if on_hub else Path(name)
        files = sorted({file for pattern in _FILES for file in folder.glob(pattern) if file.is_file()})
        digests = tuple(f"{file.name}:{_digest(file, file.stat().st_mtime_ns)}" for file in files)
    return folder, folder.name if on_hub else None, digests


@cache
def _snapshot(name: str, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(name, revision=revision, allow_patterns=list(_FILES)))


@cache
def _digest(path: Path, _changed: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def _explaining(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, ImportError, AttributeError, RuntimeError) as error:
        cause = (str(error).strip() or repr(error)).splitlines()[0]
        raise DataError(
            f"Cannot encode with the model {name!r}: {cause}\nName a model of text or of images on the Hugging "
            "Face hub, with safetensors weights, or a folder that holds one."
        ) from None


def model_at(name: str) -> str:
    """A folder's whole path, or else the name on the hub."""
    return str(place.resolve()) if (place := Path(name).expanduser()).is_dir() else name


def _image(path: str) -> Image.Image:
    try:
        with Image.open(path) as opened:
            image = ImageOps.exif_transpose(opened)
            if image.mode.startswith(("I", "F")):  # a scan of 16 bits, which RGB would clip
                pixels = np.asarray(image, np.float32)
                image = Image.fromarray(np.uint8(255 * (pixels - pixels.min()) / (np.ptp(pixels) or 1)))
            return image.convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise DataError(f"Cannot read the image {path}: {error}. Replace it, or blank its cell.") from None
