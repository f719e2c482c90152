"""Opening a file as bytes or as text, whatever its compression and encoding."""

import gzip
import io
import re
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import IO, TextIO

import chardet

from fedatlas.errors import DataError

REMEDY = "Save it as UTF-8, or name its encoding with `fedatlas init --encoding`, or as `encoding` in mapping.yaml."
#: With any more, such as cp1250 or cp1251, chardet takes names in cp1252 for them: "España" becomes "Espańa".
_CANDIDATES = "utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 utf-32-le utf-32-be cp1252 gb18030"
_BLOCK = 2**20
_WORD = re.compile(rb"(?:[\x80-\xff]\d[\x80-\xff]\d|[@-~\x80-\xff])+")  # GB18030 has digits inside some letters


def is_gzip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


def open_bytes(path: Path) -> IO[bytes]:
    return gzip.open(path) if is_gzip(path) else path.open("rb")  # type: ignore[return-value]


def open_text(path: Path, encoding: str, errors: str = "strict") -> TextIO:
    return io.TextIOWrapper(open_bytes(path), "utf-8-sig" if encoding == "utf-8" else encoding, errors, newline="")


def find_encoding(path: Path, head: bytes, stated: str | None) -> str:
    """`head` is the file's first bytes. A stated code page overrules chardet's, and gives way to Unicode.

    Any bytes decode in a code page, so without that a later export in UTF-8 would be misread.
    """
    if b"\0" not in head[:256]:  # not UTF-16 or UTF-32
        if stated == "utf-8":
            return stated
        # chardet takes GB18030 for cp1252 if its words repeat, as a table's do, or stand far down.
        with open_bytes(path) as file:
            blocks = iter(lambda: file.read(_BLOCK) + file.readline(_BLOCK), b"")
            lines = (line for block in blocks if not block.isascii() for line in block.splitlines())
            text = b"\n".join(islice((line for line in lines if not line.isascii()), 5_000))
        head = b"".join(word + b" " for word in dict.fromkeys(_WORD.findall(text)) if not word.isascii())
    found = chardet.detect(head, include_encodings=_CANDIDATES.split(), compat_names=False, empty_input_encoding=None)
    name = found["encoding"]
    return name.removesuffix("-sig") if name and name.startswith("utf") else stated or name or "utf-8"


def not_text(path: Path, encoding: str) -> DataError:
    """The error for a file that does not decode, with the first line that does not."""
    line = 1
    with open_text(path, encoding, "replace") as file, suppress(UnicodeError):
        line = next((number for number, text in enumerate(file, 1) if "\ufffd" in text), line)
    return DataError(f"{path}, line {line}: this is not {encoding} text. {REMEDY}")


def unreadable(path: Path, what: str) -> DataError:
    return DataError(f"{path} is {what}. Save the table as CSV, Parquet, JSON Lines or an Excel workbook.")
