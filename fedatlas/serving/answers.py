"""The scores and reasons of a request's rows, as the fields of an answer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fedatlas.datasets.unseen import Unseen
from fedatlas.features.inputs import has_sparse_inputs
from fedatlas.inference.cases import Case, Past, account_cases
from fedatlas.inference.predictor import Prediction, Predictor
from fedatlas.inference.vicinity import Reach, reach_of
from fedatlas.io.cells import positions_of
from fedatlas.report.site_scores import Scores
from fedatlas.serving import messages
from fedatlas.serving.account_graph import AccountGraph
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

    def _fields(self, scores: Scores, cases: Sequence[Case]) -> Iterator[dict[str, Any]]:
        for figures, case in zip(figures_of(scores), cases or [Case(())] * len(scores), strict=True):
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
        rows = excerpt.in_history.searchsorted(asked)
        cases = self._predictor.explain(prediction, rows, reasons, pasts) if reasons else ()
        scored = self._fields(prediction.scores.rows(rows), cases)
        answers = [
            messages.ScoredTransaction(id=name, new=name in new, **one) for name, one in zip(ids, scored, strict=True)
        ]
        return messages.TransactionAnswer(transactions=answers, warnings=list(prediction.scores.warnings))


class AccountAnswerer(Answerer):
    """A transaction is answered with the scores of its ends that are the site's own."""

    @abstractmethod
    def _scored(self, accounts: np.ndarray, reasons: int) -> tuple[Scores, Sequence[Case]]:
        """`accounts` are parties of the history."""

    def answer(self, ids: Sequence[str], new: Collection[str], reasons: int) -> messages.AccountAnswer:
        ends = self._history.ends[:, self._intake.rows_of(ids)]
        chosen = np.unique(ends[self._history.own[ends]])
        scores, cases = self._scored(chosen, reasons)
        scored = zip(chosen.tolist(), scores.ids, self._fields(scores, cases), strict=True)
        accounts = {party: messages.Score(id=name, **one) for party, name, one in scored}
        answers = [
            messages.ScoredAccounts(
                id=name, new=name in new, accounts=[accounts[end] for end in dict.fromkeys(pair) if end in accounts]
            )
            for name, pair in zip(ids, ends.T.tolist(), strict=True)
        ]
        return messages.AccountAnswer(transactions=answers, warnings=list(scores.warnings))


class VicinityAnswerer(AccountAnswerer):
    """Only the accounts that are asked for are scored, from the parties that the model reads around them."""

    def __init__(self, predictor: Predictor, intake: Intake, reach: Reach) -> None:
        super().__init__(predictor, intake)
        self._graph = AccountGraph(predictor.preprocessor, intake.history, predictor.received, reach)

    def add(self, rows: np.ndarray) -> None:
        if len(rows):
            self._graph.add(rows)

    def _scored(self, accounts: np.ndarray, reasons: int) -> tuple[Scores, Sequence[Case]]:
        predictor, vicinity = self._predictor, self._graph.around(accounts)
        scores = predictor.predict_graph(vicinity, self._history.ids[accounts])
        if not (reasons and len(accounts)):
            return scores, ()
        records, _ = self._history.excerpt(self._graph.rows_of(accounts), self._history.own)
        rows = np.arange(len(accounts))
        return scores, list(
            account_cases(vicinity, records, predictor.preprocessor, predictor.explainer, rows, reasons)
        )


class WholeGraphAnswerer(AccountAnswerer):
    """All accounts are scored again, for a model whose reach has no bound."""

    def add(self, rows: np.ndarray) -> None:
        if len(rows):
            vars(self).pop("_all", None)

    @cached_property
    def _all(self) -> Prediction:
        records, owners = self._history.whole()
        unseen = Unseen(self._predictor.preprocessor, records, np.arange(records.num_accounts), (), owners)
        return self._predictor.predict(unseen)

    def _scored(self, accounts: np.ndarray, reasons: int) -> tuple[Scores, Sequence[Case]]:
        rows = positions_of(self._history.ids[accounts], self._all.scores.ids)
        return self._all.scores.rows(rows), self._predictor.explain(self._all, rows, reasons) if reasons else ()


def answerer_for(predictor: Predictor, intake: Intake) -> Answerer:
    preprocessor, memory = predictor.preprocessor, predictor.saved.memory
    if preprocessor.agreed.predict == "edges":
        return TransactionAnswerer(predictor, intake)
    reach = reach_of(predictor.saved.ensemble, predictor.member)
    # One edge can cut a rehearsal anew, and reasons with no saved typical values take them from all accounts.
    if (
        reach is None
        or preprocessor.rehearsal
        or has_sparse_inputs(preprocessor.agreed)
        or not (memory and memory.typical)
    ):
        return WholeGraphAnswerer(predictor, intake)
    return VicinityAnswerer(predictor, intake, reach)
