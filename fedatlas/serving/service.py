"""What the service does, apart from HTTP."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fedatlas.datasets.opening import read_mapping
from fedatlas.errors import ConfigError, DataError
from fedatlas.inference.alerts import MOST_ALERTS, Alerts
from fedatlas.inference.model import Model
from fedatlas.io.faults import listed, quoted
from fedatlas.serving import messages
from fedatlas.serving.answers import Answerer, answerer_for, scores_as_json
from fedatlas.serving.doubts import Doubts
from fedatlas.serving.export import Export
from fedatlas.serving.intake import Intake
from fedatlas.serving.journal import Journal
from fedatlas.serving.queue import Queue
from fedatlas.serving.reading import Value, cell

#: The status shows so many of the latest warnings about single transactions.
_MOST_DOUBTS = 20


class TableService:
    """It scores the tables of a request as `fedatlas predict` would, and keeps nothing of them."""

    def __init__(self, model: Model, use: str | None = None) -> None:
        if model.task != "node":
            raise ConfigError(
                "A request holds rows of tables, so only their models are served. Use `fedatlas predict`."
            )
        self._model, self._predictor = model, model.predictor(use)
        self._trained = self._predictor.trained  # which refuses a model that reads no tables
        self._warnings, self._lock = [*filter(None, [model.lacks])], threading.Lock()

    @property
    def follows_transactions(self) -> bool:
        """Whether the model can be served with a history, which grows by rows of one edge table."""
        schema, mapping = self._trained.agreed, self._trained.mapping
        return bool(mapping.edges) and not (schema.database or schema.is_typed or schema.entity)

    def score(self, request: messages.Tables) -> messages.TablesAnswer:
        known = self._trained.mapping.database.tables if self._trained.mapping.database else ()
        if unknown := [name for name in request.tables or () if name not in known]:  # a name could pass for a URL
            raise DataError(
                f"The model reads no table {listed(unknown)}. It reads {listed(known, 20) or 'nodes and edges'}."
            )
        sent = {key: _as_arrow(getattr(request, key), key) for key in ("nodes", "edges", "tables")}
        explained: dict[str, Any] = {"top": MOST_ALERTS, "reasons": request.reasons} if request.reasons else {}
        with self._lock:
            scores = self._model.predict(
                **sent, use=self._predictor.member, allow_damage=request.allow_damage, **explained
            )
        if isinstance(scores, Alerts) and scores.scored > len(scores):
            raise DataError(f"At most {MOST_ALERTS:,} rows get reasons. Send fewer, or set `reasons` to 0.")
        cases = dict(enumerate(scores.cases)) if isinstance(scores, Alerts) else {}
        return messages.TablesAnswer(scores=scores_as_json(scores, cases), warnings=scores.warnings)

    def status(self) -> messages.ModelStatus:
        return messages.ModelStatus(site=self._model.site, model=self._predictor.member, warnings=self._warnings)


def _as_arrow(sent: messages.Table | dict[str, messages.Table] | None, name: str) -> Any:
    if not isinstance(sent, messages.Table):
        return {key: _as_arrow(table, key) for key, table in sent.items()} if sent else None
    for number, row in enumerate(sent.rows, 1):
        if len(row) != len(sent.columns):
            raise DataError(f"{quoted(name)}, row {number}: {len(row)} values for {len(sent.columns)} columns.")
    return pa.table([_column([row[at] for row in sent.rows]) for at in range(len(sent.columns))], sent.columns)


def _column(values: list[Value]) -> pa.Array:
    """Numbers stay numbers, so that the site's decimal mark does not apply to them."""
    with suppress(pa.ArrowException, OverflowError, TypeError):
        if any(isinstance(value, float | list) for value in values):
            return pa.array(values)
    return pa.array(list(map(cell, values)), pa.string())


class Service(TableService):
    """It also keeps the site's history."""

    def __init__(
        self,
        model: Model,
        site: Path,
        journal: Journal,
        use: str | None = None,
        id_columns: tuple[str, ...] = (),
        *,
        allow_damage: bool = False,
    ) -> None:
        super().__init__(model, use)
        assert self.follows_transactions
        self._predictor, self._journal = model.predictor(use, read_mapping(site)), journal
        self._export = Export(self._predictor, site, id_columns, allow_damage=allow_damage)
        self._doubts = Doubts(self._predictor.preprocessor, self._export.batch.records, self._predictor.profile)
        self._warnings += [*self._export.batch.warnings, *self._answerer.intake.unmatched()]
        self.answer_type, self.queue = self._answerer.answer_type, Queue(self._accepted, self._lock)

    @cached_property
    def _answerer(self) -> Answerer:
        """Build all that the service holds in memory, from the export and the journal."""
        return answerer_for(self._predictor, Intake(self._export, self._journal, self._doubts))

    def accept(self, request: messages.Transactions) -> messages.Answer[Any]:
        return self.queue.submit(request).result()

    def take_back(self, name: str) -> messages.TakenBack:
        with self._lock:
            self._answerer.intake.take_back(name)
            del self._answerer
        return messages.TakenBack(id=name)

    def label(self, request: messages.Labels) -> messages.Labelled:
        with self._lock:
            self._answerer.intake.label([(one.id, one.label) for one in request.labels])
        return messages.Labelled(labelled=len(request.labels))

    def status(self) -> messages.Status:
        export = self._export
        with self._lock:
            intake = self._answerer.intake
            doubts = [text for texts in intake.warnings.values() for text in texts][-_MOST_DOUBTS:]
            return messages.Status(
                site=self._model.site,
                model=self._predictor.member,
                scores=self._answerer.scores,
                exported=intake.exported,
                added=len(intake.history) - intake.exported,
                required_columns=export.required,
                optional_columns=[name for name in export.columns if name not in export.required],
                warnings=[*doubts, *self._doubts.of_columns(intake.history), *self._warnings],
            )

    def _accepted(self, requests: Sequence[messages.Transactions]) -> list[messages.Answer[Any]] | None:
        """Answer a group, or return None to have it split. The journal is written last, once all has gone well."""
        answerer, intake = self._answerer, self._answerer.intake
        checked = intake.check([(one.id, one.row) for request in requests for one in request.transactions])
        if checked.batch.warnings and len(requests) > 1:  # they count the rows of all requests
            return None
        records = checked.batch.records
        is_stranger = np.array([not intake.history.knows(party) for party in records.ids])
        try:
            if len(rows := intake.add(checked)):
                answerer.inputs.add(rows)
            scored, warnings = answerer.answer(intake.rows_of(checked.ids), requests[0])
            for at, (name, fields) in enumerate(zip(checked.ids, scored, strict=True)):
                fields.update(id=name, new=at in checked.new)
            shared, answers = [*warnings, *self._doubts.of_columns(intake.history)], []
            for first, end in pairwise(accumulate((len(one.transactions) for one in requests), initial=0)):
                parties = np.unique(records.edges[:, first:end])
                own = [text for name in checked.ids[first:end] for text in intake.warnings.get(name, ())]
                answer = self.answer_type(
                    transactions=scored[first:end],
                    new_parties=records.ids[parties[is_stranger[parties]]].tolist(),
                    warnings=[*checked.batch.warnings, *own, *shared],
                )
                answers.append(answer)
            intake.store(checked)
        except BaseException:
            del self._answerer
            raise
        return answers
