"""Alerts with their reasons and what is behind those, from the records that were scored."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fedatlas.alerts.evidence import Evidence, Neighbourhood, Subject, Transaction
from fedatlas.alerts.reasons import Explainer, Reason
from fedatlas.data.across.border import Holding
from fedatlas.data.graph import Graph
from fedatlas.data.tables.recipe import Recipe
from fedatlas.data.tables.records import LinkedRow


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
    neighbourhood: Neighbourhood | None
    #: If the alert is one.
    transaction: Transaction | None


def cases_in(holding: Holding, recipe: Recipe, explainer: Explainer, rows: np.ndarray, count: int) -> Iterator[Case]:
    evidence = Evidence(recipe, holding.records)
    if rows_behind := holding.records.rows_behind:
        found = list(reasons_in(holding.graph, evidence, explainer, rows, count))
        wanted = {(one.behind.column, subject.parties[0]) for subject, own in found for one in own if one.behind}
        cited = {key: tuple(rows_behind(*key)) for key in sorted(wanted)}  # so that each table is sorted once
        for subject, reasons in found:
            behind = (cited[one.behind.column, subject.parties[0]] if one.behind else () for one in reasons)
            yield Case(
                tuple(Finding(*one[:3], (), (), own) for one, own in zip(reasons, behind, strict=True)), None, None
            )
        return
    for subject, reasons in reasons_in(holding.graph, evidence, explainer, rows, count):
        findings, edges = findings_of(evidence, subject, reasons)
        around = evidence.neighbourhood(subject, edges)
        yield Case(findings, around, None if subject.edge is None else evidence.transaction(subject.edge))


def reasons_in(
    graph: Graph, evidence: Evidence, explainer: Explainer, rows: np.ndarray, count: int
) -> Iterator[tuple[Subject, list[Reason]]]:
    def subject_of(row: int) -> Subject:
        is_log = explainer.ensemble.spec.transactions
        return evidence.transaction_at(int(np.asarray(graph.ids)[row])) if is_log else Subject((row,))

    found = explainer.reasons(graph, rows, count, lambda cell, row: evidence.cell(cell, subject_of(row)))
    return zip(map(subject_of, rows.tolist()), found, strict=True)


def findings_of(evidence: Evidence, subject: Subject, reasons: list[Reason]) -> tuple[tuple[Finding, ...], list[int]]:
    """With the edges that they cite."""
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
