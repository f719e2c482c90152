"""The options of `fedatlas init` that name several files, as entries of the mapping."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from fedatlas.data.tables.faults import listed, quoted
from fedatlas.data.tables.mapping import ANY_RELATION
from fedatlas.data.tables.spelling import fold
from fedatlas.data.tables.table import find_name
from fedatlas.errors import ConfigError
from fedatlas.io.reading import ReadOptions, first_rows
from fedatlas.schema.options import InitOptions


def parts_of(
    files: Mapping[str, Path], columns: Mapping[str, Sequence[str]], asked: InitOptions, path_of: Callable[[Path], str]
) -> dict[str, dict[str, Any]]:
    """`columns` has the values of --id, or of --source and --target."""
    chosen = {option: columns_of_each(files, option, given, asked) for option, given in columns.items()}
    for option, name in ((option, name) for option in chosen for name in files if chosen[option][name][1:]):
        raise ConfigError(f"--{option} of {quoted(name)} has several columns. Give these files as --tables.")
    return {
        name: {
            "file": path_of(file),
            "encoding": asked.encoding,
            **{option: chosen[option][name][0] for option in chosen},
        }
        for name, file in files.items()
    }


def stated_ends(asked: InitOptions) -> dict[str, tuple[str, ...]]:
    ends = {fold(relation): tuple(map(fold, pair.split(":", 1))) for relation, pair in asked.ends.items()}
    if asked.has_node_types and asked.source_type and asked.target_type:
        ends.setdefault(ANY_RELATION, (fold(asked.source_type), fold(asked.target_type)))
    return ends


def columns_of_each(
    files: Mapping[str, Path], option: str, given: Sequence[str], asked: InitOptions
) -> dict[str, tuple[str, ...]]:
    """NAME=COLUMN is for one file, and may be repeated. A plain column is for all the others, or else each has one."""
    named: dict[str, tuple[str, ...]] = {}
    for name, _, column in (text.partition("=") for text in dict.fromkeys(given)):
        if column and (found := find_name(name, list(files))):
            named[found] = (*named.get(found, ()), column)
    plain = [text for text in given if "=" not in text or not find_name(text.partition("=")[0], list(files))]
    rest = [name for name in files if name not in named]
    if len(set(plain)) == 1:
        return named | dict.fromkeys(rest, (plain[0],))
    for turn, name in enumerate(rest):
        rows = first_rows(files[name], ReadOptions(encoding=asked.encoding, separator=asked.separator))
        held = [column for column in dict.fromkeys(plain) if any(find_name(column, row.names) for row in rows)]
        if len(plain) == len(rest) and plain[turn] in held:
            held = [plain[turn]]
        if len(held) != 1:
            found = f"could be {listed(held)}" if held else "is not named"
            raise ConfigError(f"The {option} column of {quoted(name)} {found}. Give --{option} {name}=COLUMN.")
        named[name] = (held[0],)
    return named
