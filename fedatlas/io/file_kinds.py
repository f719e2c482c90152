"""Which format a file is in. Its content decides, never its name."""

import re
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Literal

import chardet

from fedatlas.data.tables.faults import quoted
from fedatlas.data.tables.limits import refuse_size
from fedatlas.io.n_triples import STATEMENT
from fedatlas.io.parquet import is_parquet
from fedatlas.io.text import find_encoding, open_bytes, open_text, unreadable

FileKind = Literal["text", "parquet", "workbook", "json lines", "n-triples"]

_HEAD = 2**16
_CONTROL = re.compile(rb"[\x02-\x08\x0e-\x19]")
#: Markup, JSON and graph formats, whose lines would pass for the rows of a table with no header.
_DOCUMENT = re.compile(
    r"<\?xml|<!doctype|<(html|table)[\s>]|<\w+[\s>][^,;|]*</\w+>"
    r'|\[\s*[\[{]|\[["\d][^\]\n]*\]\r?\n|\{\s*\n'
    r"|(@prefix|@base|prefix) +\S*:? *<|(strict )?(di)?graph( \S+)?\s*[\[{]\s"
    r"|\*(vertices|network) |%pdf-|%%matrixmarket|(%.*\s+)*+@relation ",
    re.IGNORECASE,
)


def kind_of(path: Path, stated_encoding: str | None) -> tuple[FileKind, str | None]:
    """The format, and the encoding if it is text."""
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise unreadable(path, "not a file")
    refuse_size(path, path.stat().st_size)
    if path.is_dir() or is_parquet(path):
        return "parquet", None
    with open_bytes(path) as file:
        head = file.read(_HEAD)
        if head.startswith(b"PK\x03\x04"):
            members = zipfile.ZipFile(file).infolist()
            if not any(one.filename.startswith(("xl/", "content.xml")) for one in members):
                raise unreadable(path, "a zip archive that is no workbook")
            refuse_size(path, sum(one.file_size for one in members))
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return "workbook", None
    encoding = find_encoding(path, head, stated_encoding)
    is_tar = head.startswith((b"ustar\0", b"ustar  \0"), 257)  # it holds its text as it is
    if is_tar or (len(_CONTROL.findall(head[:512])) > 2 and not encoding.startswith(("utf-16", "utf-32"))):
        raise unreadable(path, f"a binary file ({chardet.detect(head)['mime_type']})")
    start = ""
    with suppress(UnicodeError), open_text(path, encoding, "replace") as text:
        start = text.read(_HEAD).lstrip("\ufeff \t\r\n")
    if STATEMENT.match(next((line for line in map(str.strip, start.split("\n")) if line[:1] not in "#"), "")):
        return "n-triples", encoding
    if _DOCUMENT.match(start):
        raise unreadable(path, f"a document that starts with {quoted(start)}, and not a table with a row on each line")
    return "json lines" if re.match(r'\{\s*"[^"]*"\s*:', start) else "text", encoding
