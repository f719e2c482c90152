"""Alerts with their reasons and what is behind those, from the records that were scored."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fedatlas.features.records import LinkedRow
from fedatlas.inference.evidence import Evidence, Neighbourhood, Transaction
from fedatlas.inference.reasons import Reason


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
    #: The alert itself, if it is a transaction.
    transaction: Transaction | None = None


def cases_of(evidence: Evidence, explained: Sequence[tuple[int, list[Reason]]], *, drawn: bool) -> Iterator[Case]:
    """Find what each reason of some rows of a graph cites. `drawn` adds what only a page shows."""
    if rows_behind := evidence.records.rows_behind:
        wanted = {(one.query.column, row) for row, reasons in explained for one in reasons if one.query}
        cited = {key: tuple(rows_behind(*key)) for key in sorted(wanted)}  # so that each table is sorted once
        for row, reasons in explained:
            linked = (cited[one.query.column, row] if one.query else () for one in reasons)
            yield Case(tuple(Finding(*one[:3], (), (), own) for one, own in zip(reasons, linked, strict=True)))
        return
    subjects = [evidence.subject(row) for row, _ in explained]
    behind = [
        [evidence.behind(reason, subject).tolist() for reason in reasons]
        for subject, (_, reasons) in zip(subjects, explained, strict=True)
    ]
    edges = {edge for of_row in behind for own in of_row for edge in own}
    edges |= {subject.edge for subject in subjects if drawn and subject.edge is not None}
    shown = dict(zip(edges, evidence.transactions(list(edges)), strict=True))
    for subject, (_, reasons), of_row in zip(subjects, explained, behind, strict=True):
        centres, findings = set(map(evidence.name, subject.parties)), []
        for reason, own in zip(reasons, of_row, strict=True):
            transactions = tuple(shown[edge] for edge in own)
            ends = dict.fromkeys(end for one in transactions for end in (one.source, one.target))
            findings.append(Finding(*reason[:3], tuple(end for end in ends if end not in centres), transactions))
        around = evidence.neighbourhood(subject, [edge for own in of_row for edge in own]) if drawn else None
        yield Case(tuple(findings), around, shown[subject.edge] if drawn and subject.edge is not None else None)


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
