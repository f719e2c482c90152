"""`dataset=interactions`: which user took which item, and when."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from fedatlas.data.episodes import progress
from fedatlas.data.graph import Place, SiteData
from fedatlas.data.link_graph import LinkGraph, Links, LinkSplit
from fedatlas.datasets.links import named as naming
from fedatlas.datasets.links.columns import TIME
from fedatlas.datasets.links.link_file import Reading, read_link_file
from fedatlas.datasets.links.named import Named, Names
from fedatlas.datasets.links.pins import pinned_format
from fedatlas.datasets.origin import origin_of, stamps
from fedatlas.datasets.splits import TEST, TRAIN, VAL, hash_fractions
from fedatlas.schema.plain import Wanted, read_plain
from fedatlas.settings.task_datasets import InteractionsSettings, LinkFormat

ITEM = Wanted("item", ("movie", "product", "film", "book", "track", "song", "video", "article", "sku", "iid"))
COLUMNS = (Wanted("user", ("customer", "member", "visitor", "account", "uid")), ITEM, TIME)
STEMS = ("interactions", "ratings", "events")


def load_site(settings: InteractionsSettings, place: Place) -> SiteData:
    origin = origin_of(settings, place)
    file = naming.data_file(origin.path, STEMS)
    stated = pinned_format(file).over(settings.file_format)
    named, timed, reading = _read(file, stated, place.seed, False, settings.needs_pins, stamps(file))
    items = _catalogue(origin.path)
    if origin.is_rehearsal:
        items = items or sorted(naming.distinct(named.tails))
        named = named[naming.dealt_here(origin, named, "users")]
    terms = naming.terms_of("interactions", named, Names(items, [""]))
    links = naming.numbered(terms, named)
    naming.refuse_unshared(origin.name, terms, links)
    parts = _parts_by_user(links.heads, settings.split)
    train, val, test = (links[parts == part] for part in (TRAIN, VAL, TEST))
    before_val, before_test = (LinkGraph.of(terms, known) for known in (train, Links.joined([train, val])))
    splits = [
        LinkSplit.of(graph, own, graph.links)
        for graph, own in ((before_val, train), (before_val, val), (before_test, test))
    ]
    note = "Each user's latest items are the test." if timed else "There are no times, so the test items are random."
    return naming.site_data(origin.name, settings, splits, reading, [note])


def read_new(preprocessing: Mapping[str, Any], path: Path) -> tuple[LinkGraph, list[str]]:
    file = naming.data_file(path, STEMS)
    named, _, reading = _read(
        file, pinned_format(file).over(LinkFormat.within(preprocessing)), 0, True, False, stamps(file)
    )
    terms = naming.terms_of("interactions", named, *naming.names_in(naming.saved_terms(preprocessing)))
    return LinkGraph.of(terms, naming.numbered(terms, named)), list(reading.warnings)


@lru_cache(maxsize=1)
def _read(
    path: Path, stated: LinkFormat, seed: int, is_new: bool, row_by_row: bool, _stamps: object
) -> tuple[Named, bool, Reading]:
    """Each pair once, at its first time, and the earliest first. A hash settles ties, so the rows' order has no say."""
    file = read_link_file(path, COLUMNS, stated, is_new=is_new, row_by_row=row_by_row)
    named = Named.untyped(file.ids["user"], file.ids["item"])
    hashes = hash_fractions(zip(named.heads, named.tails, strict=True), seed)
    order = np.argsort(hashes) if file.times is None else np.lexsort([hashes, file.times])
    users, items = (naming.positions(one, naming.distinct(one))[order] for one in (named.heads, named.tails))
    firsts = np.unique(users * (items.max() + 1) + items, return_index=True)[1]
    pairs = named[order[np.sort(firsts)]]
    return pairs, file.times is not None, naming.with_totals(file.reading, len(named), pairs, "interactions")


def _catalogue(path: Path) -> list[str]:
    file = naming.file_named(path, "catalogue", "catalog")
    wanted = Wanted(ITEM.name, (*ITEM.aliases, "id"))
    return sorted(naming.distinct(read_plain(file, [wanted]).texts("item"))) if file else []


def _parts_by_user(users: np.ndarray, shares: tuple[float, float, float]) -> np.ndarray:
    """A user's first item always trains, so that each has something to be known by."""
    first, through = progress(users)
    return np.where(first, TRAIN, np.searchsorted(np.cumsum(shares), through, "right"))
