"""What is stated or pinned about how a file is laid out."""

import codecs

from pydantic import Field, field_validator

from fedatlas.settings.base import Separator, StrictModel


class ReadOptions(StrictModel):
    """Whatever is None is found from the file."""

    #: In a site's mapping: the file's path from the site's folder, unless it is absolute.
    file: str = ""
    separator: Separator | None = Field(default=None, exclude_if=lambda mark: mark is None)
    #: Of a workbook. By default, the only one that has the ids' columns.
    sheet: str | None = Field(default=None, exclude_if=lambda name: name is None)
    #: Without a row of names, the columns are numbered from 1, and `width` pins how many there are.
    header: bool = Field(default=True, exclude_if=bool)
    width: int | None = Field(default=None, exclude_if=lambda count: count is None)
    encoding: str | None = None

    @field_validator("encoding")
    @classmethod
    def _know_encoding(cls, name: str | None) -> str | None:
        if name is None:
            return None
        try:
            "".encode(name)
            return codecs.lookup(name).name
        except (LookupError, ValueError):
            raise ValueError(f"unknown encoding {name!r}. Try cp1252, gb18030 or shift_jis.") from None
