"""Typed graphs as tables. In the generated ones, what decides the label lies two or three links from its node."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

LABEL = "label"


class TypedTables(NamedTuple):
    """The first type has the labels. A type's id is `TYPE_id`, and a relation has the id columns of its two ends."""

    nodes: dict[str, pd.DataFrame]
    edges: dict[str, pd.DataFrame]


def _nodes(kind: str, count: int, **columns: object) -> pd.DataFrame:
    return pd.DataFrame({f"{kind}_id": [f"{kind}{number}" for number in range(count)], **columns})


def _edges(**ends: np.ndarray) -> pd.DataFrame:
    columns = {f"{kind}_id": [f"{kind}{number}" for number in numbers] for kind, numbers in ends.items()}
    return pd.DataFrame(columns).drop_duplicates()


def _alike(rng: np.random.Generator, classes: np.ndarray, of_others: np.ndarray, share: float) -> np.ndarray:
    """For each of `classes`, another node: with chance `share` one of that class, and otherwise any."""
    order, sizes = np.argsort(of_others, kind="stable"), np.bincount(of_others)
    alike = order[(np.cumsum(sizes) - sizes)[classes] + rng.integers(sizes[classes])]
    return np.where(rng.random(len(classes)) < share, alike, rng.integers(len(of_others), size=len(classes)))


def _texts(rng: np.random.Generator, classes: np.ndarray, length: int, share: float) -> list[str]:
    words = _alike(rng, classes.repeat(length), np.arange(400) % 4, share).reshape(-1, length)
    return [" ".join(f"w{word}" for word in row) for row in words]


def _numbers(rng: np.random.Generator, classes: np.ndarray, strength: float) -> dict[str, np.ndarray]:
    return {f"x{one}": (strength * (classes == one) + rng.normal(size=len(classes))).round(2) for one in range(6)}


def bibliography(rng: np.random.Generator) -> TypedTables:
    """Authors' areas. Papers have weak words, and terms and venues have no columns."""
    areas, topics, terms, venues = rng.integers(4, size=1500), rng.integers(4, size=3000), *map(np.arange, (600, 20))
    writers, papers = np.arange(1500).repeat(rng.integers(1, 6, 1500)), np.arange(3000)
    nodes = {
        "author": _nodes("author", 1500, keywords=_texts(rng, areas, 14, 0.1), label=[f"area {one}" for one in areas]),
        "paper": _nodes("paper", 3000, title=_texts(rng, topics, 14, 0.12)),
        "term": _nodes("term", 600),
        "venue": _nodes("venue", 20),
    }
    edges = {
        "writes": _edges(author=writers, paper=_alike(rng, areas[writers], topics, 0.85)),
        "mentions": _edges(paper=papers.repeat(4), term=_alike(rng, topics.repeat(4), terms % 4, 0.4)),
        "appears": _edges(paper=papers, venue=_alike(rng, topics, venues % 4, 0.8)),
    }
    return TypedTables(nodes, edges)


def shop(rng: np.random.Generator) -> TypedTables:
    """Customers' tastes. Only the products in their baskets, two links away, say anything."""
    tastes, kinds = rng.integers(3, size=1500), rng.integers(3, size=600)
    buyers = np.arange(1500).repeat(rng.integers(1, 4, 1500))
    baskets = np.arange(len(buyers)).repeat(3)
    nodes = {
        "customer": _nodes("customer", 1500, **_numbers(rng, tastes, 0), label=[f"taste {one}" for one in tastes]),
        "basket": _nodes("basket", len(buyers), **_numbers(rng, buyers, 0)),
        "product": _nodes("product", 600, **_numbers(rng, kinds, 1.5)),
    }
    edges = {
        "buys": _edges(customer=buyers, basket=np.arange(len(buyers))),
        "holds": _edges(basket=baskets, product=_alike(rng, tastes[buyers[baskets]], kinds, 0.7)),
    }
    return TypedTables(nodes, edges)


def supply_chain(rng: np.random.Generator) -> TypedTables:
    """Machines' faults. Only the mines behind their parts' makers, three links away, say anything."""
    ores = rng.integers(3, size=300)
    of_makers = rng.integers(300, size=900)
    of_parts = rng.integers(900, size=2500)
    faults, machines = rng.integers(3, size=1500), np.arange(1500).repeat(3)
    nodes = {
        "machine": _nodes("machine", 1500, **_numbers(rng, faults, 0), label=[f"fault {one}" for one in faults]),
        "part": _nodes("part", 2500, **_numbers(rng, of_parts, 0)),
        "maker": _nodes("maker", 900, **_numbers(rng, of_makers, 0)),
        "mine": _nodes("mine", 300, **_numbers(rng, ores, 2)),
    }
    edges = {
        "uses": _edges(machine=machines, part=_alike(rng, faults[machines], ores[of_makers[of_parts]], 0.85)),
        "made": _edges(part=np.arange(2500), maker=of_parts),
        "sources": _edges(maker=np.arange(900), mine=of_makers),
    }
    return TypedTables(nodes, edges)


GENERATED: dict[str, Callable[[np.random.Generator], TypedTables]] = {
    one.__name__: one for one in (bibliography, shop, supply_chain)
}


def acm(folder: Path) -> TypedTables:
    nodes, edges = (pd.read_csv(next(folder.glob(f"{stem}.csv*")), dtype=str) for stem in ("nodes", "edges"))
    types = {
        kind: nodes[nodes.kind == kind].rename(columns={"id": f"{kind}_id", "area": LABEL})
        for kind in ("paper", "author", "subject")
    }
    relations = {
        f"paper_{kind}": edges[edges.relation == f"paper-{kind}"].set_axis(["paper_id", f"{kind}_id", "x"], axis=1)
        for kind in ("author", "subject")
    }
    return TypedTables(
        {kind: table.drop(columns="kind").dropna(axis=1, how="all") for kind, table in types.items()},
        {name: table.drop(columns="x") for name, table in relations.items()},
    )
