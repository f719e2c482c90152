"""`fedatlas check` for links: what a run would make of the files, with no training."""

import importlib
from pathlib import Path

from fedatlas.data.graph import Place
from fedatlas.datasets.links import events, interactions, triples
from fedatlas.datasets.links.link_file import read_link_file
from fedatlas.datasets.links.named import data_file
from fedatlas.datasets.links.pins import FORMATS_FILE, pin_format, pinned_format
from fedatlas.datasets.origin import origin_of
from fedatlas.errors import ConfigError, DataError
from fedatlas.io.reading import first_rows
from fedatlas.schema.plain import header_of
from fedatlas.settings.task_datasets import LinksSettings

_KINDS = {"triples": triples.COLUMNS, "interactions": interactions.COLUMNS, "events": events.COLUMNS}


def kind_by_header(file: Path) -> str:
    """Tell the kind of a link file from its header. Triples have all the columns of events but the time."""
    rows = first_rows(file)
    kinds = [kind for kind, wanted in _KINDS.items() if header_of(rows, wanted)]
    if "triples" in kinds and not any(events.TIME.among(row.names) for row in rows):
        kinds = [kind for kind in kinds if kind != "events"]
    if len(kinds) != 1:
        raise ConfigError(
            f"Say what {file} holds: --kind triples, interactions or events. For a table of nodes, name the site's "
            "folder, as made by `fedatlas init --out`."
        )
    return kinds[0]


def pin_links(settings: LinksSettings, data_root: Path) -> list[str]:
    """Record how each file is read today, and say so. What `settings` states replaces an earlier pin."""
    kind, count, said = settings.kind, len(settings.paths(data_root)), []
    for index in range(max(count, 1)):
        path = origin_of(settings, Place(index, count, 0, data_root)).path
        stems = events.STEMS if kind == "events" else interactions.STEMS
        for part, file in enumerate(triples.files_of(path) if kind == "triples" else [data_file(path, stems)]):
            if file:
                stated = settings.file_format.over(pinned_format(file))
                found = read_link_file(file, _KINDS[kind], stated, needs_time=kind == "events", is_new=part > 0)
                pin_format(file, found.whole_format)
                pins = (f"{key} {value!r}" for key, value in found.whole_format.model_dump(mode="json").items())
                said.append(f"Pinned for {file.name}, in {file.parent / FORMATS_FILE}: {', '.join(pins)}.")
    return said


def check_links(settings: LinksSettings, data_root: Path) -> tuple[list[str], list[str], list[str]]:
    """Load each file or folder as one site, and return the facts, the errors and the warnings."""
    if reason := settings.missing_for_simulation():
        raise ConfigError(reason)
    facts, errors, warnings, count = [], [], [], len(settings.paths(data_root))
    for index in range(count):
        try:
            data = importlib.import_module(settings.source).load_site(settings, Place(index, count, 0, data_root))
        except DataError as error:
            errors += str(error).splitlines()
            continue
        sizes = f"{len(data.train):,} links train, {len(data.val):,} validate and {len(data.test):,} test."
        facts += [*data.site_notes, sizes, *(note for note in data.notes if note not in data.site_warnings)]
        warnings += data.site_warnings
    return facts, errors, warnings
