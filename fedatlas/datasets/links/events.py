"""`dataset=events`: who contacted whom, and when. The task is the links of the next window."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from fedatlas.data.graph import Place, SiteData
from fedatlas.data.link_graph import LinkGraph, LinkSplit
from fedatlas.datasets.links import named as naming
from fedatlas.datasets.links.link_file import LinkFile
from fedatlas.datasets.links.named import Names
from fedatlas.datasets.origin import Origin
from fedatlas.datasets.splits import hash_fractions
from fedatlas.settings.task_datasets import EventsSettings

#: Of the window before the one to predict, this last part validates.
VALIDATION_SHARE = 1 / 3


def site_of(file: LinkFile, settings: EventsSettings, origin: Origin, _place: Place) -> SiteData:
    file = _in_order(file)
    named, times = file.links, np.asarray(file.times)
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
    return naming.site_data(origin.name, settings, splits, file, *([note] if unscored else []))


def graph_of(file: LinkFile, _preprocessing: Mapping[str, Any]) -> tuple[LinkGraph, list[str]]:
    file = _in_order(file)
    terms = naming.terms_of("events", file.links, Names())
    return LinkGraph.of(terms, naming.numbered(terms, file.links)), list(file.warnings)


@lru_cache(maxsize=1)
def _in_order(file: LinkFile) -> LinkFile:
    """The events in order of time. A hash settles ties, so the order of the rows does not matter."""
    named, times = file.links, np.asarray(file.times)
    order = np.lexsort([hash_fractions(zip(named.heads, named.tails, strict=True), 0), times])
    return naming.with_links(replace(file, times=times[order]), named[order], "events")
