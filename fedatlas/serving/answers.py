"""The scores and reasons of a request's rows, as the fields of an answer."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, Protocol

import numpy as np

from fedatlas.features.inputs import has_sparse_inputs
from fedatlas.inference.cases import Case, Finding
from fedatlas.inference.predictor import Prediction, Predictor
from fedatlas.inference.wiring import reach_of
from fedatlas.report.site_scores import Scores
from fedatlas.serving.accounts import AllAccounts, LinkedAccounts, LoneAccounts
from fedatlas.serving.intake import Intake
from fedatlas.serving.log import LiveLog
from fedatlas.serving.messages import Answer, ScoredAccounts, ScoredTransaction, Transactions

Json = dict[str, Any]


class LiveInputs(Protocol):
    """It keeps what a model reads up to date with a history, and hands the predictor what a few scores need."""

    def add(self, rows: np.ndarray) -> None:
        """Take note of rows that were just added to the history."""

    def predict(self, asked: np.ndarray, /) -> Prediction:
        """Score these transactions of a log, or else these accounts, by their numbers in the history."""


class Answerer:
    """It answers with the score of each transaction."""

    scores: Literal["transactions", "accounts"] = "transactions"
    answer_type: type[Answer[Any]] = Answer[ScoredTransaction]

    def __init__(self, predictor: Predictor, intake: Intake, inputs: LiveInputs) -> None:
        self._predictor, self.intake, self.inputs = predictor, intake, inputs

    def answer(self, rows: np.ndarray, wish: Transactions) -> tuple[list[Json], Sequence[str]]:
        """Return the fields of these rows of the history, and warnings."""
        scores = (prediction := self.inputs.predict(rows)).scores
        told = (scores.highest(None) if wish.alerts_only else np.arange(len(rows)))[: None if wish.reasons else 0]
        cases = dict(zip(told.tolist(), self._predictor.explain(prediction.rows(told), wish.reasons), strict=True))
        return list(scores_as_json(scores, cases, self._name)), scores.warnings

    def _name(self, row: int) -> Json:
        return {"id": self.intake.ids.get(row), "row": row + 1 if row < self.intake.exported else None}


class AccountAnswerer(Answerer):
    """It answers with the scores of those ends of each transaction that are the site's own."""

    scores, answer_type = "accounts", Answer[ScoredAccounts]

    def answer(self, rows: np.ndarray, wish: Transactions) -> tuple[list[Json], Sequence[str]]:
        ends = self.intake.history.ends[:, rows]
        own = np.unique(ends[self.intake.history.own[ends]])
        scored, warnings = super().answer(own, wish) if len(own) else ([], ())
        accounts, pairs = dict(zip(own.tolist(), scored, strict=True)), map(dict.fromkeys, ends.T.tolist())
        return [{"accounts": [accounts[end] for end in pair if end in accounts]} for pair in pairs], warnings


def answerer_for(predictor: Predictor, intake: Intake) -> Answerer:
    preprocessor, memory, history = predictor.preprocessor, predictor.saved.memory, intake.history
    schema, reach = preprocessor.agreed, reach_of(predictor.saved.ensemble, predictor.member)
    if schema.examples == "edges":
        return Answerer(predictor, intake, LiveLog(predictor, history))
    # One edge can cut a rehearsal anew, and reasons with no saved typical values take them from all accounts.
    if reach is None or preprocessor.rehearsal or has_sparse_inputs(schema) or not (memory and memory.typical):
        return AccountAnswerer(predictor, intake, AllAccounts(predictor, history))
    if schema.as_of_examples and history.times is not None:
        return AccountAnswerer(predictor, intake, LoneAccounts(predictor, history))
    return AccountAnswerer(predictor, intake, LinkedAccounts(predictor, history, reach))


def scores_as_json(
    scores: Scores, cases: Mapping[int, Case], name: Callable[[int], Json] = lambda _: {"id": None}
) -> Iterator[Json]:
    """Yield the fields of each `Score`. `name` gives the `id` and `row` of a cited row of the history."""

    def reason(finding: Finding) -> Json:
        cited = [one._asdict() | name(one.row - 1) for one in finding.transactions]
        return finding._asdict() | {"transactions": cited, "rows": [one._asdict() for one in finding.rows]}

    named = {"prediction": scores.predictions, "score": scores.scores, "probability": scores.calibrated}
    rest = {key: one for key, one in scores.columns().items() if key not in ("id", *named)}
    rest = {key: one for key, one in rest.items() if not key.startswith("reason_")}
    for row in range(len(scores)):
        yield {
            "id": str(scores.ids[row]),
            **{key: None if values is None else values.item(row) for key, values in named.items()},
            "columns": {key: values.item(row) for key, values in rest.items()},
            "reasons": list(map(reason, cases[row].reasons)) if row in cases else [],
        }
