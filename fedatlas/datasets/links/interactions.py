"""`dataset=interactions`: which user took which item, and when."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from fedatlas.data.episodes import progress
from fedatlas.data.graph import Place, SiteData
from fedatlas.data.link_graph import LinkGraph, Links, LinkSplit
from fedatlas.datasets.links import named as naming
from fedatlas.datasets.links.files import companion
from fedatlas.datasets.links.link_file import LinkFile
from fedatlas.datasets.links.named import Names
from fedatlas.datasets.origin import Origin
from fedatlas.datasets.splits import TEST, TRAIN, VAL, hash_fractions
from fedatlas.io.cells import positions_of
from fedatlas.schema.names import ITEM, Wanted
from fedatlas.schema.plain import read_plain
from fedatlas.settings.task_datasets import InteractionsSettings


def site_of(file: LinkFile, settings: InteractionsSettings, origin: Origin, place: Place) -> SiteData:
    file = _first_of_each_pair(file, place.seed)
    named, items = file.links, _catalogue(file.places)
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
    note = "There are no times, so the test items are random."
    note = note if file.times is None else "Each user's latest items are the test."
    return naming.site_data(origin.name, settings, splits, file, note)


def graph_of(file: LinkFile, preprocessing: Mapping[str, Any]) -> tuple[LinkGraph, list[str]]:
    file = _first_of_each_pair(file, 0)
    terms = naming.terms_of("interactions", file.links, *naming.names_in(naming.saved_terms(preprocessing)))
    return LinkGraph.of(terms, naming.numbered(terms, file.links)), list(file.warnings)


@lru_cache(maxsize=1)
def _first_of_each_pair(file: LinkFile, seed: int) -> LinkFile:
    """Each pair once, at its first time, and the earliest first. A hash settles ties, so the rows' order has no say."""
    named = file.links
    hashes = hash_fractions(zip(named.heads, named.tails, strict=True), seed)
    order = np.argsort(hashes) if file.times is None else np.lexsort([hashes, file.times])
    users, items = (positions_of(one, naming.distinct(one))[order] for one in (named.heads, named.tails))
    firsts = np.unique(users * (items.max() + 1) + items, return_index=True)[1]
    kept = order[np.sort(firsts)]
    times = None if file.times is None else file.times[kept]
    return naming.with_links(replace(file, times=times), named[kept], "interactions")


def _catalogue(places: Sequence[Path]) -> list[str]:
    file = companion(places, "catalogue", "catalog")
    wanted = Wanted(ITEM.name, (*ITEM.aliases, "id"))
    return sorted(naming.distinct(read_plain(file, [wanted]).texts("item"))) if file else []


def _parts_by_user(users: np.ndarray, shares: tuple[float, float, float]) -> np.ndarray:
    """A user's first item always trains, so that each has something to be known by."""
    first, through = progress(users)
    return np.where(first, TRAIN, np.searchsorted(np.cumsum(shares), through, "right"))
