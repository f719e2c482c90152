"""A site's tables after parsing: typed values in the schema's terms, and edges as row numbers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from fedatlas.data.graph import Features, LinkedRows
from fedatlas.data.labels import with_unlabelled
from fedatlas.features.database import Database
from fedatlas.io.clock import DATES, Clock

#: One array a schema column. Numbers, booleans and dates (in days) are floats with NaN for missing;
#: categories are positions in `Column.values`, with one past the end for "other" and -1 for missing;
#: text is an object array.
Values = Mapping[str, np.ndarray]

UNLABELLED = -1


class LinkedRow(NamedTuple):
    table: str
    #: In its table's rows of data, from 1.
    row: int
    #: Its time, and the cell that was read.
    cells: dict[str, str]


@dataclass(frozen=True, eq=False)
class Records:
    """The site's own accounts come first, then the outside counterparties, which have only an id."""

    ids: np.ndarray
    num_accounts: int
    values: Values
    labels: np.ndarray
    label_times: np.ndarray | None
    edges: np.ndarray
    edge_values: Values
    edge_times: np.ndarray | None
    #: Its zone gives the hour of the day and the weekday.
    clock: Clock = DATES
    notes: tuple[str, ...] = ()
    #: Only where edges are predicted. The accounts are then all unlabelled.
    edge_labels: np.ndarray | None = None
    #: Each edge's place among its file's rows of data, from 0.
    edge_rows: np.ndarray | None = None
    #: Where amounts in several currencies are kept apart: equal numbers stand for the same currency.
    edge_currencies: np.ndarray | None = None
    #: False if nothing says which parties are the site's own, so that all count as such.
    knows_own: bool = True
    #: For an excerpt of a longer log: what fills in the history of some `edge_rows`, and counts their partners.
    past: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None

    #: For each account, if the site says: whose it is, and "" for nobody's.
    entities: np.ndarray | None = None
    #: For each node of a typed graph's table: whether its type gets a score, and whether it is a public code list.
    is_scored: np.ndarray | None = None
    is_code: np.ndarray | None = None
    #: For each account, if the site's own column says: TRAIN, VAL, TEST or UNLABELLED.
    parts: np.ndarray | None = None
    #: By column: what its pretrained model made of each account's cell, or the words of an example's linked rows.
    encodings: Mapping[str, Features] = field(default_factory=dict)
    #: For a database: the rows that a GNN passes messages from.
    linked: LinkedRows | None = None
    #: For a database that is being scored: from a column and an account, the linked rows that its value is taken from.
    rows_behind: Callable[[str, int], list[LinkedRow]] | None = None

    #: The whole export that it comes from, also in a part of a rehearsal. Generated data has none.
    database: Database | None = None

    #: Only in a log: whether each transaction counts here, in the sums and in joint training under privacy.
    edge_counted: np.ndarray | None = None
    #: The end whose site counts a transaction: 0 for the source, and 1 for the target.
    counting_end: int = 0
    #: How many of the whole folder's labels are of each class, and unknown.
    label_counts: str = ""

    @property
    def example_labels(self) -> np.ndarray:
        return self.labels if self.edge_labels is None else self.edge_labels

    @property
    def example_values(self) -> Values:
        """The values of `Schema.example_columns`."""
        return self.values if self.edge_labels is None else self.edge_values

    def subset(self, accounts: np.ndarray, edges: np.ndarray) -> "Records":
        """Keep what the two boolean masks select. Any other end of a kept edge becomes an outsider.

        Without a node table, `accounts` may reach past the accounts, and make outsiders the part's own.
        """
        ends = self.edges[:, edges]
        kept = np.flatnonzero(accounts)
        outside = np.zeros(len(self.ids), bool)
        outside[ends.ravel()] = True
        outside[kept] = False
        nodes = np.concatenate([kept, np.flatnonzero(outside)])
        new_row = np.empty(len(self.ids), self.edges.dtype)
        new_row[nodes] = np.arange(len(nodes))
        labels = with_unlabelled(self.labels, max(0, len(accounts) - len(self.labels)))
        of_nodes = {name: getattr(self, name) for name in ("entities", "is_scored", "is_code", "parts")}
        edge_fields = ("edge_times", "edge_labels", "edge_rows", "edge_currencies", "edge_counted")
        of_edges = {name: getattr(self, name) for name in edge_fields}
        return replace(
            self,
            ids=self.ids[nodes],
            num_accounts=len(kept),
            values={name: values[kept] for name, values in self.values.items()},
            encodings={name: values[kept] for name, values in self.encodings.items()},
            **{name: values[kept] for name, values in of_nodes.items() if values is not None},
            linked=self.linked and self.linked.of(kept),
            labels=labels[kept],
            label_times=None if self.label_times is None else self.label_times[kept],
            edges=new_row[ends],
            edge_values={name: values[edges] for name, values in self.edge_values.items()},
            **{name: values[edges] for name, values in of_edges.items() if values is not None},
        )


def without_labels(labels: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """With the rows in this mask unlabelled."""
    return with_unlabelled(labels, 1)[np.where(rows, -1, np.arange(len(labels)))]
