"""Alerts with their reasons and what is behind those, from the records that were scored."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fedatlas.data.graph import Graph
from fedatlas.datasets.preprocessor import Preprocessor
from fedatlas.features.across.cross_site import SiteGraph
from fedatlas.features.records import LinkedRow, Records
from fedatlas.inference.evidence import Evidence, Lanes, Neighbourhood, Subject, Transaction
from fedatlas.inference.reasons import Explainer, Reason
from fedatlas.io.cells import positions_of


class Finding(NamedTuple):
    """A reason as the user sees it."""

    factor: str
    text: str
    weight: float
    counterparties: tuple[str, ...]
    transactions: tuple[Transaction, ...]
    #: In a database, in place of those two.
    rows: tuple[LinkedRow, ...] = ()


class Case(NamedTuple):
    reasons: tuple[Finding, ...]
    #: An example of a database has none.
    neighbourhood: Neighbourhood | None = None
    #: If the alert is one.
    transaction: Transaction | None = None


class Past(NamedTuple):
    """The whole log, for an excerpt of it that holds the scored rows and not what came before them."""

    records: Records
    lanes: Lanes
    #: The edge of `records` that each row of the excerpt is.
    edges: np.ndarray


def cases_in(
    site_graph: SiteGraph,
    preprocessor: Preprocessor,
    explainer: Explainer,
    rows: np.ndarray,
    count: int,
    past: Past | None = None,
) -> Iterator[Case]:
    """The reasons for these rows of the site's graph, with the rows and counterparties that they cite."""
    evidence, graph = Evidence(preprocessor, site_graph.records), site_graph.graph

    def subject_of(row: int) -> Subject:
        is_log = explainer.ensemble.spec.transactions
        return evidence.transaction_at(int(np.asarray(graph.ids)[row])) if is_log else Subject((row,))

    found = explainer.reasons(graph, rows, count, lambda cell, row: evidence.cell(cell, subject_of(row)))
    explained = list(zip(rows.tolist(), found, strict=True))
    if rows_behind := site_graph.records.rows_behind:
        wanted = {(one.query.column, row) for row, reasons in explained for one in reasons if one.query}
        cited = {key: tuple(rows_behind(*key)) for key in sorted(wanted)}  # so that each table is sorted once
        for row, reasons in explained:
            behind = (cited[one.query.column, row] if one.query else () for one in reasons)
            yield Case(tuple(Finding(*one[:3], (), (), own) for one, own in zip(reasons, behind, strict=True)))
    elif past:
        whole = Evidence(preprocessor, past.records, past.lanes)
        for row, reasons in explained:
            edge = int(past.edges[np.asarray(graph.ids)[row] - 1])
            yield Case(_findings(whole, Subject(tuple(past.records.edges[:, edge].tolist()), edge), reasons)[0])
    else:
        for row, reasons in explained:
            findings, edges = _findings(evidence, subject := subject_of(row), reasons)
            own = None if subject.edge is None else evidence.transaction(subject.edge)
            yield Case(findings, evidence.neighbourhood(subject, edges), own)


def account_cases(
    graph: Graph, records: Records, preprocessor: Preprocessor, explainer: Explainer, rows: np.ndarray, count: int
) -> Iterator[Case]:
    """The same for accounts of a graph whose nodes are in another order than the `records` of their edges."""
    evidence = Evidence(preprocessor, records)
    parties = positions_of(np.asarray(graph.ids), records.ids).tolist()
    found = explainer.reasons(graph, rows, count, lambda cell, row: evidence.cell(cell, Subject((parties[row],))))
    for row, reasons in zip(rows.tolist(), found, strict=True):
        named = [one._replace(nodes=tuple(parties[node] for node in one.nodes)) for one in reasons]
        yield Case(_findings(evidence, Subject((parties[row],)), named)[0])


def _findings(evidence: Evidence, subject: Subject, reasons: list[Reason]) -> tuple[tuple[Finding, ...], list[int]]:
    """The reasons with their evidence, and all the edges that they cite."""
    behind = [evidence.behind(reason, subject) for reason in reasons]
    findings = tuple(
        Finding(*reason[:3], evidence.counterparties(edges, subject), tuple(map(evidence.transaction, edges)))
        for reason, edges in zip(reasons, behind, strict=True)
    )
    return findings, [edge for edges in behind for edge in edges.tolist()]


def reason_columns(cases: Sequence[Case], count: int) -> dict[str, np.ndarray]:
    columns = dict[str, np.ndarray]()
    for place in range(count):
        reasons = [case.reasons[place] if place < len(case.reasons) else Finding("", "", 0, (), ()) for case in cases]
        cells = {
            "": [reason.text for reason in reasons],
            "_counterparties": [" | ".join(reason.counterparties) for reason in reasons],
            "_transactions": [" | ".join(str(one.row) for one in reason.transactions) for reason in reasons],
        }
        if any(case.neighbourhood is None for case in cases):
            rows = [" | ".join(f"{one.table}:{one.row}" for one in reason.rows) for reason in reasons]
            cells = {"": cells[""], "_rows": rows}
        columns |= {f"reason_{place + 1}{suffix}": np.array(texts, object) for suffix, texts in cells.items()}
    return columns
