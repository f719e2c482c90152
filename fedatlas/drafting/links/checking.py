"""`fedatlas check` for links: what a run would make of the files, with no training."""

from pathlib import Path

from fedatlas.data.graph import Place
from fedatlas.datasets.sources import load_site
from fedatlas.errors import ConfigError, DataError
from fedatlas.io.reading import first_rows
from fedatlas.schema.names import LINK_COLUMNS, TIME
from fedatlas.schema.plain import header_of
from fedatlas.settings.task_datasets import LinksSettings


def kind_by_header(file: Path) -> str:
    """Tell the kind of a link file from its header. Triples have all the columns of events but the time."""
    rows = first_rows(file)
    kinds = [kind for kind, wanted in LINK_COLUMNS.items() if header_of(rows, wanted)]
    if "triples" in kinds and not any(TIME.among(row.names) for row in rows):
        kinds = [kind for kind in kinds if kind != "events"]
    if len(kinds) != 1:
        raise ConfigError(
            f"Say what {file} holds: --kind triples, interactions or events. For a table of nodes, name the site's "
            "folder, as made by `fedatlas init --out`."
        )
    return kinds[0]


def check_links(settings: LinksSettings, data_root: Path) -> tuple[list[str], list[str], list[str]]:
    """Load each file or folder as one site, and return the facts, the errors and the warnings."""
    if reason := settings.missing_for_simulation():
        raise ConfigError(reason)
    facts, errors, warnings, count = [], [], list[str](), len(settings.paths(data_root))
    for index in range(count):
        try:
            data = load_site(settings, Place(index, count, 0, data_root))
        except DataError as error:
            errors += str(error).splitlines()
            continue
        sizes = f"{len(data.train):,} links train, {len(data.val):,} validate and {len(data.test):,} test."
        facts += [*data.site_notes, sizes, *(note for note in data.notes if note not in data.site_warnings)]
        warnings += data.site_warnings
    return facts, errors, warnings
