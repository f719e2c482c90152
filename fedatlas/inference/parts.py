"""Which rows of some tables get a score, and the graphs in which they get it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fedatlas.datasets.preprocessor import own_ids
from fedatlas.datasets.unseen import Unseen
from fedatlas.features.across.accounts import Accounts, with_room
from fedatlas.features.across.cross_site import SiteGraph
from fedatlas.features.records import Records
from fedatlas.features.transactions.log import Log


class ScoredRows(NamedTuple):
    """The examples of some tables, in the order of their file."""

    #: What a `Part` calls each: its account's place in the records, or its transaction's row in the file.
    numbers: np.ndarray
    ids: np.ndarray
    #: More columns that say which example it is, such as a transaction's two ends.
    columns: dict[str, np.ndarray]
    labels: np.ndarray
    times: np.ndarray | None


class Part(NamedTuple):
    """What one site holds. A real site's files are one part, and a rehearsal's are several."""

    site_graph: SiteGraph
    #: The example in each of the graph's first rows.
    numbers: np.ndarray
    #: Whether this part's score counts if another part holds the example too, as the payer's does.
    decides: np.ndarray
    #: For each row of the graph: its edge in a log, and otherwise its party.
    places: np.ndarray


def examples_of(unseen: Unseen) -> ScoredRows:
    records, schema = unseen.records, unseen.preprocessor.agreed
    if records.edge_labels is not None:
        assert records.edge_rows is not None
        columns = {
            name: np.array([one.removeprefix(prefix) for one in records.ids], object)[end]
            for name, end, prefix in zip(("source", "target"), records.edges, schema.edges.prefixes, strict=True)
        }
        return ScoredRows(records.edge_rows, records.edge_rows + 1, columns, records.edge_labels, records.edge_times)
    order = np.argsort(unseen.rows)
    order = order if records.is_scored is None else order[records.is_scored[order]]
    times = _latest_times(records)
    ids, columns = own_ids(schema, records.ids[order])
    return ScoredRows(order, ids, columns, records.labels[order], None if times is None else times[order])


def parts_of(unseen: Unseen) -> Iterator[Part]:
    preprocessor = unseen.preprocessor
    if unseen.records.edge_labels is not None:
        for part in (part for part in unseen.parts() if part.edges.size):
            numbers = np.asarray((log := Log(preprocessor, part)).graph.ids) - 1
            yield Part(log, numbers, ~log.outsiders[log.ends[0]], np.searchsorted(np.asarray(part.edge_rows), numbers))
        return
    for part, graph, accounts in unseen.graphs():
        site_graph = Accounts(part, with_room(graph, preprocessor.across))
        yield Part(site_graph, accounts, np.ones(len(accounts), bool), np.arange(graph.num_nodes))


def _latest_times(records: Records) -> np.ndarray | None:
    """Return for each account the latest of its own time and those of its edges."""
    if records.edge_times is None:
        return records.label_times
    times = np.full(len(records.ids), np.nan)
    if records.label_times is not None:
        times[: records.num_accounts] = records.label_times
    for end in records.edges:
        np.fmax.at(times, end, records.edge_times)
    return times
