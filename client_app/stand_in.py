"""Hiding a failure that a real site's rows caused under differential privacy.

The site answers again on a stand-in for its data: the same columns and public terms, and no rows. The reply then has
the usual shape and noise. If the stand-in fails too, the request is at fault, and that failure may leave.
"""

import logging
from dataclasses import replace
from typing import Any, cast

import numpy as np

from fedatlas.data.graph import AccountRows, Graph, Parties, SiteData, Split
from fedatlas.data.link_graph import LinkGraph, LinkSplit
from fedatlas.datasets.logs import LogCrossSiteData
from fedatlas.features.across.cross_site import CrossSiteData
from fedatlas.features.across.totals import Cells

logger = logging.getLogger(__name__)


def log_hidden(error: Exception) -> None:
    logger.error(
        "This failed on the site's rows, and the server may not learn of that, so the site answers as if it had none: "
        "%s",
        error,
        exc_info=error,
    )


def without_rows(data: SiteData) -> SiteData:
    """Return the site's data with no rows. A link site keeps its own terms, since its state embeds each."""
    split, rows = _empty_split(data.train), data.account_rows
    return SiteData(
        data.name,
        data.spec,
        split,
        split,
        split,
        data.preprocessing,
        own_rows=data.own_rows,
        account_rows=rows and AccountRows(rows.columns, *[_empty_split(rows.train)] * 3),
        cross_site=_empty_cross_site(data.cross_site),
        times_are_dates=data.times_are_dates,
        records=data.records,  # a description reads no split, so no split can fail it
    )


def _empty_split(split: Split) -> Split:
    if isinstance(split, LinkSplit):
        return LinkSplit.of(LinkGraph.of(split.graph.terms, split.links[:0]), split.links[:0])
    return Split(
        _empty_graph(split.graph),
        split.nodes[:0],
        split.labels[:0],
        None if split.times is None else split.times[:0],
        entities=None if split.entities is None else split.entities[:0],
    )


def _empty_graph(graph: Graph) -> Graph:
    """Return a graph of one blank node, since not every model can read a graph with none."""
    return Graph(
        np.zeros((1, graph.features.shape[1]), np.float32),
        np.empty((2, 0), np.int64),
        sizes=None if graph.sizes is None else np.ones(1, np.int64),
        relations=graph.relations and graph.relations._replace(of_edges=graph.relations.of_edges[:0]),
        parties=graph.parties and Parties(*(np.zeros((2, 1), pair.dtype) for pair in graph.parties)),
    )


class _EmptyLog:
    def table(self, name: str, cells: Cells, length: float, first: int, end: int) -> np.ndarray:
        return np.zeros((end - first, cells.size), np.int32)


def _empty_cross_site(cross_site: CrossSiteData | None) -> CrossSiteData | None:
    """Only the sums are noised. What `across.edges` tells is a disclosure that the site's policy has consented to."""
    return replace(cross_site, log=cast(Any, _EmptyLog())) if isinstance(cross_site, LogCrossSiteData) else cross_site
