"""The interface between a kind of data and `across`: what a site exports, and where it puts what it receives."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fedatlas.data.graph import Graph
from fedatlas.features.across.counterparties import CounterpartyFeatures
from fedatlas.features.across.received import Received
from fedatlas.features.records import Records
from fedatlas.io.cells import positions_of
from fedatlas.protocol.messages import Calendar

#: The chance that each row of a graph is positive, from what the site knows by itself.
Scorer = Callable[[Graph], np.ndarray]


class SiteGraph(ABC):
    """A site's records, and the graph that is made of them."""

    records: Records
    graph: Graph

    @abstractmethod
    def export(self, theirs: np.ndarray, scores: np.ndarray | None) -> CounterpartyFeatures:
        """Export the scores, or else the inputs, of the own ends of the edges whose other end `theirs` marks."""

    @abstractmethod
    def apply(self, received: Received) -> list[str]:
        """Fill the graph's patches in place, since a large graph cannot be held twice. Return any warnings."""

    @property
    def outsiders(self) -> np.ndarray:
        return np.arange(len(self.records.ids)) >= self.records.num_accounts


@dataclass(frozen=True, eq=False)
class CrossSiteData:
    #: The last holds all the site's records.
    site_graphs: Sequence[SiteGraph]
    #: Only a log of transactions has one.
    calendar: Calendar | None = None

    @property
    def outside_ids(self) -> np.ndarray:
        records = self.site_graphs[-1].records
        return records.ids[records.num_accounts :]

    @property
    def summary_width(self) -> int:
        whole = self.site_graphs[-1]
        return int(whole.export(np.zeros_like(whole.outsiders), None).values.shape[1])

    @property
    def most_told(self) -> int:
        """The most rows that are kept of one letter. An edge can use one for training, validation and testing each."""
        return 3 * int(self.site_graphs[-1].records.edges.shape[1])

    def exporter(self, scorer: Scorer | None) -> Callable[[np.ndarray], CounterpartyFeatures]:
        """Return a function from the ids of one other site's accounts to the features that go to that site."""
        scores = [scorer(site_graph.graph) if scorer else None for site_graph in self.site_graphs]

        def export(ids: np.ndarray) -> CounterpartyFeatures:
            scored = zip(self.site_graphs, scores, strict=True)
            return CounterpartyFeatures.joined(
                [one.export(one.outsiders & (positions_of(one.records.ids, ids) >= 0), own) for one, own in scored]
            )

        return export

    def apply(self, received: Received) -> None:
        for site_graph in self.site_graphs:
            site_graph.apply(received)


def as_input(scores: np.ndarray) -> np.ndarray:
    odds = np.log(scores.clip(1e-6) / (1 - scores).clip(1e-6))
    return np.clip(odds / 2, -6, 6)[:, None]
