"""How a file is written. `fedatlas init`, a site's mapping and the settings of link files share these keys."""

import codecs
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from fedatlas.settings.base import Separator, StrictModel, omissible

DecimalMark = Literal[".", ","]
DateOrder = Literal["day-first", "month-first", "year-first"]


def option(metavar: str, description: str, default: Any = None, **constraints: Any) -> Any:
    """A field that is written only where it is stated. The first two arguments are its line in `--help`."""
    return omissible(default, title=metavar, description=description, **constraints)


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
        return codecs.lookup(name).name
    except (LookupError, ValueError):
        raise ValueError(f"unknown encoding {name!r}. Try cp1252, gb18030 or shift_jis.") from None


class TextFormat(StrictModel):
    """How a text file is parted into cells. What is not stated is found from the file."""

    #: The file's encoding. By default it is detected.
    encoding: Annotated[str, AfterValidator(_known_encoding)] | None = option(
        "NAME", "for a file that is not Unicode, such as cp1250 (default: detected)"
    )
    #: The mark between the columns. By default it is detected.
    separator: Separator | None = option("MARK", "for columns parted by an unusual mark, such as '::'")


class CellFormat(TextFormat):
    """How its numbers and dates are written."""

    #: The decimal mark, where the numbers do not show it.
    decimal: DecimalMark | None = option("MARK", "'.' or ',', where the numbers do not show it")
    #: The order of day, month and year, where the dates do not show it.
    date_order: DateOrder | None = option("", "where the dates do not show it")
    #: The latest year that two digits can mean.
    last_year: Annotated[int, Field(ge=1900, le=2200)] | None = option(
        "YEAR", "the latest year that two digits can mean (default: 2049)"
    )
