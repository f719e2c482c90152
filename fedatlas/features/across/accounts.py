"""Accounts under `across.edges`. An outside counterparty is a node whose columns its own bank fills in."""

from dataclasses import dataclass, replace

import numpy as np

from fedatlas.data.graph import Graph, Patch
from fedatlas.errors import ConfigError
from fedatlas.features.across.counterparties import CounterpartyFeatures
from fedatlas.features.across.cross_site import SiteGraph, as_input
from fedatlas.features.across.received import Received
from fedatlas.features.records import Records
from fedatlas.settings.across import AcrossSettings


def with_room(graph: Graph, across: AcrossSettings) -> Graph:
    """A score takes the place of the last column, which says only that a node is outside."""
    if across.edges == "off":
        return graph
    if graph.relations:
        raise ConfigError("across.edges is for accounts and transactions, and this is a typed graph.")
    graph = graph.with_dense_features()
    columns = np.arange(graph.features.shape[1])[-1 if across.edges == "scores" else 0 :]
    return replace(graph, patches={"edges": Patch(columns, np.array(graph.features[:, columns]))})


def told_rows(told: CounterpartyFeatures, ids: np.ndarray, nodes: np.ndarray, last_stage: int = 2) -> np.ndarray:
    """The row that tells of each of these places in `ids`, or -1."""
    return told.latest(ids, np.stack([nodes, nodes]), np.full(len(nodes), float(last_stage)))


@dataclass(frozen=True, eq=False)
class Accounts(SiteGraph):
    records: Records
    graph: Graph
    #: 0, 1 and 2 are training, validation and test. The first that this graph serves, and the last that it hears of.
    stage: int = 0
    last_stage: int = 2

    def export(self, theirs: np.ndarray, scores: np.ndarray | None) -> CounterpartyFeatures:
        ends = self.records.edges
        own = np.unique(ends[theirs[ends[::-1]] & ~self.outsiders[ends]])
        values = self.graph.features[own] if scores is None else as_input(scores[own])
        return CounterpartyFeatures.of(
            self.records.ids, np.stack([own, own]), np.full(len(own), float(self.stage)), np.asarray(values)
        )

    def apply(self, received: Received) -> list[str]:
        columns, alone = self.graph.patches["edges"]
        self.graph.features[:, columns] = alone
        if (told := received.told) is None:
            return []
        nodes = np.flatnonzero(self.outsiders)
        rows = told_rows(told, self.records.ids, nodes, self.last_stage)
        self.graph.features[np.ix_(nodes[rows >= 0], columns)] = told.values[rows[rows >= 0]]
        return []
