"""The scores and reasons of a request's rows, as the fields of an answer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fedatlas.datasets.unseen import Unseen
from fedatlas.features.across.counterparties import positions_of
from fedatlas.inference.cases import Case, Past
from fedatlas.inference.predictor import Prediction, Predictor
from fedatlas.report.site_scores import Scores
from fedatlas.serving import messages
from fedatlas.serving.excerpts import Excerpts
from fedatlas.serving.intake import Intake


def figures_of(scores: Scores) -> Iterator[dict[str, Any]]:
    """For each row, the fields of a `Score` but for its id and its reasons."""
    named = {"prediction": scores.predictions, "score": scores.scores, "probability": scores.calibrated}
    rest = {name: one for name, one in scores.columns().items() if name not in ("id", *named)}
    for row in range(len(scores)):
        columns = {name: values.item(row) for name, values in rest.items() if not name.startswith("reason_")}
        yield {name: None if values is None else values.item(row) for name, values in named.items()} | {
            "columns": columns
        }


def reasons_of(case: Case, name: Callable[[int], dict[str, Any]] = lambda _: {"id": None}) -> list[messages.Reason]:
    """`name` gives the `id` and `row` that a cited transaction is shown with, from its row in the history."""
    reasons = []
    for finding in case.reasons:
        cited = [one._asdict() | name(one.row - 1) for one in finding.transactions]
        rows = [one._asdict() for one in finding.rows]
        reasons.append(messages.Reason.model_validate(finding._asdict() | {"transactions": cited, "rows": rows}))
    return reasons


class Answerer(ABC):
    """It picks the rows of the history that a request needs, and words their scores as an answer."""

    def __init__(self, predictor: Predictor, intake: Intake) -> None:
        self._predictor, self._intake, self._history = predictor, intake, intake.history

    @abstractmethod
    def add(self, rows: np.ndarray) -> None:
        """Take note of rows that were just added to the history."""

    @abstractmethod
    def answer(self, ids: Sequence[str], new: Collection[str], reasons: int) -> messages.Answer: ...

    def _fields(
        self, prediction: Prediction, rows: np.ndarray, reasons: int, pasts: Sequence[Past] = ()
    ) -> Iterator[dict[str, Any]]:
        cases = self._predictor.explain(prediction, rows, reasons, pasts) if reasons else [Case(())] * len(rows)
        for figures, case in zip(figures_of(prediction.scores.rows(rows)), cases, strict=True):
            yield figures | {"reasons": reasons_of(case, self._name)}

    def _name(self, row: int) -> dict[str, Any]:
        return {"id": self._intake.ids.get(row), "row": row + 1 if row < self._intake.exported else None}


class TransactionAnswerer(Answerer):
    """Only the new rows are described."""

    def __init__(self, predictor: Predictor, intake: Intake) -> None:
        super().__init__(predictor, intake)
        self._excerpts = Excerpts(predictor.preprocessor, intake.history, predictor.received)

    def add(self, rows: np.ndarray) -> None:
        if len(rows):
            self._excerpts.add(rows)

    def answer(self, ids: Sequence[str], new: Collection[str], reasons: int) -> messages.TransactionAnswer:
        excerpt = self._excerpts.of(asked := self._intake.rows_of(ids))
        prediction = self._predictor.predict(excerpt, excerpt.received)
        pasts = [Past(self._history.view(), index.rows_of, excerpt.in_history) for index in excerpt.indexes]
        scored = self._fields(prediction, excerpt.in_history.searchsorted(asked), reasons, pasts)
        answers = [
            messages.ScoredTransaction(id=name, new=name in new, **one) for name, one in zip(ids, scored, strict=True)
        ]
        return messages.TransactionAnswer(transactions=answers, warnings=list(prediction.scores.warnings))


class AccountAnswerer(Answerer):
    """All accounts are scored again: ages count from the latest transactions, so a new one can move every input."""

    def add(self, rows: np.ndarray) -> None:
        if len(rows):
            vars(self).pop("_all", None)

    @cached_property
    def _all(self) -> Prediction:
        records, owners = self._history.whole()
        unseen = Unseen(self._predictor.preprocessor, records, np.arange(records.num_accounts), (), owners)
        return self._predictor.predict(unseen)

    def answer(self, ids: Sequence[str], new: Collection[str], reasons: int) -> messages.AccountAnswer:
        scores = self._all.scores
        names = self._history.ids[self._history.ends[:, self._intake.rows_of(ids)]]
        ends = positions_of(names.ravel(), scores.ids).reshape(2, -1)
        chosen = np.unique(ends[ends >= 0])
        scored = self._fields(self._all, chosen, reasons)
        accounts = {at: messages.Score(id=scores.ids[at], **one) for at, one in zip(chosen, scored, strict=True)}
        answers = [
            messages.ScoredAccounts(
                id=name, new=name in new, accounts=[accounts[at] for at in dict.fromkeys(pair) if at >= 0]
            )
            for name, pair in zip(ids, ends.T.tolist(), strict=True)
        ]
        return messages.AccountAnswer(transactions=answers, warnings=list(scores.warnings))
