"""The scores and reasons of a request's rows, as the fields of an answer."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from fedatlas.features.inputs import has_sparse_inputs
from fedatlas.inference.cases import Case, Finding
from fedatlas.inference.predictor import Prediction, Predictor
from fedatlas.inference.wiring import reach_of
from fedatlas.report.site_scores import Scores
from fedatlas.serving.accounts import AllAccounts, LinkedAccounts, LoneAccounts
from fedatlas.serving.history import History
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


def live_inputs(predictor: Predictor, history: History) -> LiveInputs:
    preprocessor, memory = predictor.preprocessor, predictor.saved.memory
    schema, reach = preprocessor.agreed, reach_of(predictor.saved.ensemble, predictor.member)
    if schema.predict == "edges":
        return LiveLog(predictor, history)
    # One edge can cut a rehearsal anew, and reasons with no saved typical values take them from all accounts.
    if reach is None or preprocessor.rehearsal or has_sparse_inputs(schema) or not (memory and memory.typical):
        return AllAccounts(predictor, history)
    if schema.as_of_examples and history.times is not None:
        return LoneAccounts(predictor, history)
    return LinkedAccounts(predictor, history, reach)


class Answerer:
    def __init__(self, predictor: Predictor, intake: Intake) -> None:
        self._predictor, self.intake, self.inputs = predictor, intake, live_inputs(predictor, intake.history)
        self.answer_type = Answer[ScoredTransaction] if isinstance(self.inputs, LiveLog) else Answer[ScoredAccounts]

    def answer(self, ids: Sequence[str], new: Collection[str], wish: Transactions) -> tuple[list[Json], Sequence[str]]:
        """The fields of each transaction, and warnings. A model of accounts scores the ends that are the site's own."""
        rows, history = self.intake.rows_of(ids), self.intake.history
        if isinstance(self.inputs, LiveLog):
            scored, warnings = self._scored(rows, wish)
        else:
            ends = history.ends[:, rows]
            own = np.unique(ends[history.own[ends]])
            scored, warnings = self._scored(own, wish) if len(own) else ([], ())
            accounts = dict(zip(own.tolist(), scored, strict=True))
            pairs = map(dict.fromkeys, ends.T.tolist())
            scored = [{"accounts": [accounts[end] for end in pair if end in accounts]} for pair in pairs]
        return [one | {"id": name, "new": name in new} for name, one in zip(ids, scored, strict=True)], warnings

    def _scored(self, asked: np.ndarray, wish: Transactions) -> tuple[list[Json], Sequence[str]]:
        scores = (prediction := self.inputs.predict(asked)).scores
        rows = (scores.highest(None) if wish.alerts_only else np.arange(len(asked)))[: None if wish.reasons else 0]
        cases = dict(zip(rows.tolist(), self._predictor.explain(prediction.rows(rows), wish.reasons), strict=True))
        return list(scores_as_json(scores, cases, self._name)), scores.warnings

    def _name(self, row: int) -> Json:
        return {"id": self.intake.ids.get(row), "row": row + 1 if row < self.intake.exported else None}


def scores_as_json(
    scores: Scores, cases: Mapping[int, Case], name: Callable[[int], Json] = lambda _: {"id": None}
) -> Iterator[Json]:
    """The fields of each `Score`. From its row in the history, `name` gives a cited transaction's `id` and `row`."""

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
