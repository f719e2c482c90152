"""Something wrong with a file: where it is, what it is, and what to do about it."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from fedatlas.errors import DataError

_SHOWN_CHARACTERS = 60


@dataclass(frozen=True)
class Fault:
    file: Path
    problem: str
    remedy: str
    column: str = ""
    place: str = ""  # such as "line 7" or "lines 7, 9"
    #: An error stops the work. Anything else is a warning.
    is_error: bool = True
    #: The file can be read two ways, and only the user can say which.
    needs_option: bool = False

    def __str__(self) -> str:
        where = [str(self.file), self.place, self.column and f"column {quoted(self.column)}"]
        return f"{', '.join(filter(None, where))}: {self.problem} {self.remedy}".rstrip()


def raise_errors(faults: Iterable[Fault]) -> None:
    errors = [str(fault) for fault in faults if fault.is_error]
    if errors:
        raise DataError("\n".join(errors))


def quoted(text: str) -> str:
    """Text from a file, kept short, and with control characters spelled out so a terminal only shows them."""
    return repr(text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "...")


def listed(texts: Iterable[str], most: int = 8) -> str:
    texts = list(texts)
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(map(quoted, texts[:most])) + rest


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
