"""Scores and reasons for what has just come in, through the code that scores files."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fedatlas.alerts.cases import Finding, findings_of, reasons_in
from fedatlas.alerts.evidence import Evidence, Subject
from fedatlas.data.across.border import Holding
from fedatlas.data.across.told import positions_of
from fedatlas.data.tables.unseen import Unseen
from fedatlas.report.site_scores import Scores
from fedatlas.scoring import TableModel
from fedatlas.serving import messages
from fedatlas.serving.excerpts import Excerpts
from fedatlas.serving.intake import Intake
from fedatlas.table_scoring import Scored

Findings = tuple[Finding, ...]


def figures_of(scores: Scores) -> Iterator[dict[str, Any]]:
    """For each row, the fields of a `Score` but for its id and its reasons."""
    named = {"prediction": scores.predictions, "score": scores.scores, "probability": scores.calibrated}
    rest = {name: one for name, one in scores.columns().items() if name not in ("id", *named)}
    for row in range(len(scores)):
        columns = {name: values.item(row) for name, values in rest.items() if not name.startswith("reason_")}
        yield {name: None if values is None else values.item(row) for name, values in named.items()} | {
            "columns": columns
        }


class Scorer(ABC):
    def __init__(self, model: TableModel, intake: Intake) -> None:
        self._model, self._intake, self._history = model, intake, intake.history

    @abstractmethod
    def add(self, rows: np.ndarray) -> None:
        """Of rows that the history has just got."""

    @abstractmethod
    def answer(self, ids: Sequence[str], new: Collection[str], reasons: int) -> messages.Answer: ...

    def _scores(
        self,
        scores: Scores,
        found: Scored,
        chosen: np.ndarray,
        explain: Callable[[int, Holding, np.ndarray], Iterable[Findings]] | None,
    ) -> Iterator[dict[str, Any]]:
        """`explain` takes a part's number, the part, and rows of its graph."""
        (parts, rows), findings = found.places[:, chosen], dict[int, Findings]()
        for number, part in enumerate(found.parts() if explain and len(chosen) else ()):
            if explain and len(places := np.flatnonzero(parts == number)):
                findings.update(zip(places.tolist(), explain(number, part, rows[places]), strict=True))
        for place, figures in enumerate(figures_of(scores.rows(chosen))):
            yield figures | {"reasons": list(map(self._reason, findings.get(place, ())))}

    def _reason(self, finding: Finding) -> messages.Reason:
        intake = self._intake
        cited = [
            {**one._asdict(), "id": intake.ids.get(one.row - 1), "row": one.row if one.row <= intake.exported else None}
            for one in finding.transactions
        ]
        return messages.Reason.model_validate({**finding._asdict(), "transactions": cited})


class TransactionScorer(Scorer):
    """Only the new rows are described."""

    def __init__(self, model: TableModel, intake: Intake) -> None:
        super().__init__(model, intake)
        self._excerpts = Excerpts(model.recipe, intake.history, model.received)

    def add(self, rows: np.ndarray) -> None:
        if len(rows):
            self._excerpts.add(rows)

    def answer(self, ids: Sequence[str], new: Collection[str], reasons: int) -> messages.TransactionAnswer:
        asked, recipe, history = self._intake.rows_of(ids), self._model.recipe, self._history
        excerpt, explainer = self._excerpts.of(asked), self._model.explainer
        scores, found = self._model.score(excerpt, excerpt.received)

        def explain(number: int, part: Holding, rows: np.ndarray) -> Iterator[Findings]:
            # The excerpt has the rows' own cells, and only the whole history has what came before them.
            own, whole = (
                Evidence(recipe, part.records),
                Evidence(recipe, history.view(), excerpt.indexes[number].rows_of),
            )
            edges = excerpt.in_history[np.asarray(part.graph.ids)[rows] - 1].tolist()
            for edge, (_, found) in zip(edges, reasons_in(part.graph, own, explainer, rows, reasons), strict=True):
                yield findings_of(whole, Subject(tuple(history.ends[:, edge].tolist()), edge), found)[0]

        scored = self._scores(scores, found, excerpt.in_history.searchsorted(asked), explain if reasons else None)
        answers = [
            messages.ScoredTransaction(id=name, new=name in new, **one) for name, one in zip(ids, scored, strict=True)
        ]
        return messages.TransactionAnswer(transactions=answers, warnings=list(scores.warnings))


class AccountScorer(Scorer):
    """All accounts are scored again: ages count from the latest transactions, so a new one can move every input."""

    def add(self, rows: np.ndarray) -> None:
        if len(rows):
            vars(self).pop("_all", None)

    @cached_property
    def _all(self) -> tuple[Scores, Scored]:
        records, owners = self._history.whole()
        unseen = Unseen(self._model.recipe, records, np.arange(records.num_accounts), (), owners)
        return self._model.score(unseen, self._model.received)

    def answer(self, ids: Sequence[str], new: Collection[str], reasons: int) -> messages.AccountAnswer:
        scores, found = self._all
        names = self._history.ids[self._history.ends[:, self._intake.rows_of(ids)]]
        ends = positions_of(names.ravel(), scores.ids).reshape(2, -1)
        chosen = np.unique(ends[ends >= 0])

        def explain(_: int, part: Holding, rows: np.ndarray) -> Iterator[Findings]:
            evidence = Evidence(self._model.recipe, part.records)
            for subject, found in reasons_in(part.graph, evidence, self._model.explainer, rows, reasons):
                yield findings_of(evidence, subject, found)[0]

        scored = self._scores(scores, found, chosen, explain if reasons else None)
        accounts = {at: messages.Score(id=scores.ids[at], **one) for at, one in zip(chosen, scored, strict=True)}
        answers = [
            messages.ScoredAccounts(
                id=name, new=name in new, accounts=[accounts[at] for at in dict.fromkeys(pair) if at >= 0]
            )
            for name, pair in zip(ids, ends.T.tolist(), strict=True)
        ]
        return messages.AccountAnswer(transactions=answers, warnings=list(scores.warnings))
