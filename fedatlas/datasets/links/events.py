"""`dataset=events`: who contacted whom, and when. The task is the links of the next window."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from fedatlas.data.graph import Place, SiteData
from fedatlas.data.link_graph import LinkGraph, LinkSplit
from fedatlas.datasets.links import named as naming
from fedatlas.datasets.links.columns import TIME
from fedatlas.datasets.links.link_file import Reading, read_link_file
from fedatlas.datasets.links.named import Named, Names
from fedatlas.datasets.links.pins import pinned_format
from fedatlas.datasets.origin import origin_of, stamps
from fedatlas.datasets.splits import hash_fractions
from fedatlas.schema.plain import Wanted
from fedatlas.settings.task_datasets import EventsSettings, LinkFormat

COLUMNS = (
    Wanted("source", ("src", "from", "sender", "sourcenode", "head")),
    Wanted("target", ("dst", "to", "receiver", "recipient", "destination", "targetnode", "tail")),
    TIME,
)
STEMS = ("events", "edges")
#: Of the window before the one to predict, this last part validates.
VALIDATION_SHARE = 1 / 3


def load_site(settings: EventsSettings, place: Place) -> SiteData:
    origin = origin_of(settings, place)
    file = naming.data_file(origin.path, STEMS)
    stated = pinned_format(file).over(settings.file_format)
    named, times, reading = _read(file, stated, False, settings.needs_pins, stamps(file))
    if origin.is_rehearsal:
        own = naming.dealt_here(origin, named, "sources")
        named, times = named[own], times[own]

    def events_before(windows: float) -> int:
        """Events of one time stay together."""
        count = int(len(times) * max(windows, 0) / settings.windows)
        return int(np.searchsorted(times, times[count])) if count < len(times) else count

    past = (settings.window or settings.windows) - 1
    val_start, test_start, end = map(events_before, (past - VALIDATION_SHARE, past, past + 1))
    start = events_before(past - VALIDATION_SHARE - (settings.recent or past))
    named = named[np.arange(end)]
    terms = naming.terms_of("events", named, Names())
    links = naming.numbered(terms, named)
    before_val, before_test = (LinkGraph.of(terms, links[:count]) for count in (val_start, test_start))
    splits = [
        LinkSplit.of(before_val, links[start:val_start]),
        LinkSplit.of(before_val, links[val_start:test_start]),
        LinkSplit.of(before_test, links[test_start:]),
    ]
    unscored = end - test_start - len(splits[2])
    note = f"{unscored:,} of the {end - test_start:,} test events involve a new node, and are not scored."
    return naming.site_data(origin.name, settings, splits, reading, [note] if unscored else [])


def read_new(preprocessing: Mapping[str, Any], path: Path) -> tuple[LinkGraph, list[str]]:
    file = naming.data_file(path, STEMS)
    named, _, reading = _read(
        file, pinned_format(file).over(LinkFormat.within(preprocessing)), True, False, stamps(file)
    )
    terms = naming.terms_of("events", named, Names())
    return LinkGraph.of(terms, naming.numbered(terms, named)), list(reading.warnings)


@lru_cache(maxsize=1)
def _read(
    path: Path, stated: LinkFormat, is_new: bool, row_by_row: bool, _stamps: object
) -> tuple[Named, np.ndarray, Reading]:
    """Read the events in order of time. A hash settles ties, so the order of the rows does not matter."""
    file = read_link_file(path, COLUMNS, stated, needs_time=True, is_new=is_new, row_by_row=row_by_row)
    named, times = Named.untyped(file.ids["source"], file.ids["target"]), file.times
    assert times is not None
    order = np.lexsort([hash_fractions(zip(named.heads, named.tails, strict=True), 0), times])
    return named[order], times[order], naming.with_totals(file.reading, len(named), named, "events")
