"""A site's links, as its mapping says. A bare file has none, so one is drafted for it first."""

import re
import shlex
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any, cast

from fedatlas.data.graph import Place, SiteData
from fedatlas.data.link_graph import Kind, LinkGraph
from fedatlas.datasets.links import events, interactions, triples
from fedatlas.datasets.links.files import link_files
from fedatlas.datasets.links.link_file import LinkFile, joined, open_links, parse_links
from fedatlas.datasets.opening import file_path, read_mapping
from fedatlas.datasets.origin import origin_of, stamps
from fedatlas.drafting.links.columns import header_over_numbers
from fedatlas.drafting.links.draft import column_options, draft_link_file
from fedatlas.errors import ConfigError, DataError
from fedatlas.io.delimited import missing_keys
from fedatlas.io.faults import raise_errors
from fedatlas.io.reading import first_rows
from fedatlas.schema.mapping import MAPPING_FILE, LinkSource
from fedatlas.schema.names import LINK_COLUMNS
from fedatlas.schema.options import InitOptions
from fedatlas.schema.pins import read_off_the_file, undecided
from fedatlas.settings.formats import CellFormat
from fedatlas.settings.task_datasets import LinkFormat, LinksSettings

_KINDS: dict[str, ModuleType] = {"events": events, "interactions": interactions, "triples": triples}


def load_site(settings: LinksSettings, place: Place) -> SiteData:
    origin, kind = origin_of(settings, place), cast(Kind, settings.kind)
    state = stamps(*_files(origin.path, kind), origin.path / MAPPING_FILE)
    file = _read_once(origin.path, kind, settings.file_format, settings.needs_pins, state)
    return _KINDS[kind].site_of(file, settings, origin, place)


def read_new(preprocessing: Mapping[str, Any], path: Path) -> tuple[LinkGraph, list[str]]:
    """A bare file with the columns of the training file is read as that was. The releases stored no mapping."""
    kind, stated = preprocessing["kind"], LinkFormat.within(preprocessing)
    files = _files(path, kind)
    if "link_file" in preprocessing:
        trained = LinkSource.checked(preprocessing["link_file"])
        stated = stated.model_copy(update={"decimal": trained.decimal, "date_order": trained.date_order})
        files = {file: own or _if_fitting(file, trained) for file, own in files.items()}
    read = [_read(file, own, kind, stated, is_new=True) for file, own in files.items()]
    return _KINDS[kind].graph_of(joined(read, path), preprocessing)


def _files(path: Path, kind: Kind) -> dict[Path, LinkSource | None]:
    """Each with its mapping, unless it is bare."""
    links = read_mapping(path).links if (path / MAPPING_FILE).is_file() else ()
    for other in {one.kind for one in links} - {kind}:
        raise DataError(f"{path} holds {other}, and not {kind}: use dataset={other}.")
    return {file_path(path, one): one for one in links} or dict.fromkeys(link_files(path, kind))


@lru_cache(maxsize=1)
def _read_once(path: Path, kind: Kind, stated: LinkFormat, row_by_row: bool, _stamps: object) -> LinkFile:
    """Every site of a rehearsal asks for the same file."""
    files = enumerate(_files(path, kind).items())
    return joined([_read(*one, kind, stated, is_new=place > 0, row_by_row=row_by_row) for place, one in files], path)


def _read(
    path: Path, mapping: LinkSource | None, kind: Kind, stated: LinkFormat, *, is_new: bool, row_by_row: bool = False
) -> LinkFile:
    """With `row_by_row`, no row may decide how another is read."""
    command = f"`fedatlas init --edges {shlex.quote(str(path))} --kind {kind} --out SITE_DIR`"
    remedy = f"To pin its format, or to give flags, run {command} and use that folder."
    try:
        if mapping is None:
            asked, pin_remedy = _as_options(stated, kind), remedy if row_by_row else ""
            return draft_link_file(path, kind, asked, _as_setting, is_new=is_new, pin_remedy=pin_remedy)
        file = parse_links(parser := open_links(path, mapping, row_by_row=row_by_row))
        raise_errors((read_off_the_file if row_by_row else undecided)(parser, remedy))
        return file
    except DataError as error:
        names_a_flag = command not in str(error) and re.search(r"\s--[a-z]", str(error))
        raise DataError(f"{error} {remedy}" if names_a_flag else str(error)) from None


def _if_fitting(path: Path, trained: LinkSource) -> LinkSource | None:
    """Another export may be in another encoding, or have more columns."""
    encoding = None if str(trained.encoding).startswith("utf") else trained.encoding
    mapping = trained.model_copy(update={"encoding": encoding, "width": None})
    rows, names = first_rows(path, mapping), (*mapping.id_columns, *mapping.time_columns)
    if mapping.header:
        return mapping if any(not missing_keys(row, names) for row in rows) else None
    is_wide = any(row.line and len(row.names) >= max(map(int, names)) for row in rows)
    return mapping if is_wide and not header_over_numbers(rows, LINK_COLUMNS[mapping.kind]) else None


def _as_options(stated: LinkFormat, kind: Kind) -> InitOptions:
    wanted = LINK_COLUMNS[kind]
    if stated.columns and not sum(one.needed for one in wanted) <= len(stated.columns) <= len(wanted):
        raise ConfigError(f"dataset.columns needs these in order: {', '.join(one.name for one in wanted)}.")
    options = stated.model_dump(include={*CellFormat.model_fields, "sheet"})
    options |= dict(zip(column_options(kind), stated.columns, strict=False))
    options |= {"header": bool(stated.header), "no_header": stated.header is False}
    return InitOptions.checked(options | {"type": {"*": stated.time_type} if stated.time_type else {}})


def _as_setting(*names: str) -> str:
    """`dataset.columns`, as it is typed in a shell."""
    words = (
        name if re.fullmatch(r"[\w.+-]+", name, re.ASCII) else '"' + name.replace('"', r"\"") + '"' for name in names
    )
    return "'dataset.columns=[" + ",".join(words).replace("'", r"'\''") + "]'"
