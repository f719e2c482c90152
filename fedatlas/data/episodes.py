"""The training links, dealt out so that each is predicted from a graph that lacks it."""

from itertools import pairwise

import numpy as np

from fedatlas.data.link_graph import LinkGraph, LinkSplit

FOLDS = 5
KNOWN_SHARES = (0.4, 0.55, 0.7, 0.85)
MAX_PERIODS = 12
MIN_PERIOD = 1000


def episodes(train: LinkSplit, seed: int) -> list[LinkSplit]:
    kind = train.graph.terms.kind
    found = _folds(train, seed) if kind == "triples" else _periods(train) if kind == "events" else _sequels(train)
    return [episode for episode in found if len(episode)] or [train]


def progress(users: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return for links in order of time whether each is its user's first, and how far through their links it is."""
    counts, order = np.bincount(users), np.argsort(users, kind="stable")
    earlier = np.empty(len(users))
    earlier[order] = np.arange(len(users)) - (np.cumsum(counts) - counts)[users[order]]
    return earlier == 0, (earlier + 0.5) / counts[users]


def _sequels(train: LinkSplit) -> list[LinkSplit]:
    """Each user's later items are predicted from the earlier ones, as they will be in use."""
    links, (first, through) = train.links, progress(train.links.heads)
    known = [first | (through < share) for share in KNOWN_SHARES]
    return [LinkSplit.of(LinkGraph.of(train.graph.terms, links[own]), links[~own]) for own in known]


def _folds(train: LinkSplit, seed: int) -> list[LinkSplit]:
    """All links between two nodes share a fold, or one would give another away."""
    links = train.links
    ends = np.sort([links.heads, links.tails], axis=0)
    pairs, pair_of_link = np.unique(ends[0] * train.graph.num_nodes + ends[1], return_inverse=True)
    folds = (np.random.default_rng(seed).permutation(len(pairs)) % FOLDS)[pair_of_link]
    return [
        LinkSplit.of(LinkGraph.of(train.graph.terms, links[folds != fold]), links[folds == fold])
        for fold in np.unique(folds)
    ]


def _periods(train: LinkSplit) -> list[LinkSplit]:
    """The links to train on are the last of the graph's. Each period is predicted from all that came before it."""
    history, terms = train.graph.links, train.graph.terms
    count = int(np.clip(len(train) // MIN_PERIOD, 2, MAX_PERIODS))
    bounds = np.linspace(len(history) - len(train), len(history), count + 1).astype(int)
    return [LinkSplit.of(LinkGraph.of(terms, history[:start]), history[start:end]) for start, end in pairwise(bounds)]
