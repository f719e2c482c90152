"""The training links, dealt out so that each is predicted from a graph that lacks it."""

import numpy as np

from fedatlas_core.data.links.graph import LinkGraph, LinkSplit

FOLDS = 5
MAX_PERIODS = 12
MIN_PERIOD = 1000


def episodes(train: LinkSplit, seed: int) -> list[LinkSplit]:
    """There is at least one, unless `train` is empty."""
    return _periods(train) if train.graph.terms.kind == "events" else _folds(train, seed)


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
    periods = [
        LinkSplit.of(LinkGraph.of(terms, history[:start]), history[start:end])
        for start, end in zip(bounds, bounds[1:], strict=False)
    ]
    return [period for period in periods if len(period)] or [train]
