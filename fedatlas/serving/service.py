"""What the service does, apart from HTTP."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from fedatlas.data.tables.faults import listed, quoted
from fedatlas.data.tables.loading import read_mapping
from fedatlas.errors import ConfigError, DataError, RunError
from fedatlas.inference.alerts import MOST_ALERTS, Alerts
from fedatlas.inference.drift import data_drift
from fedatlas.inference.model import Model
from fedatlas.serving.answers import AccountAnswerer, TransactionAnswerer, figures_of, reasons_of
from fedatlas.serving.export import Export
from fedatlas.serving.form import Value, cell
from fedatlas.serving.intake import Intake
from fedatlas.serving.journal import Journal
from fedatlas.serving.messages import (
    Answer,
    Labelled,
    Labels,
    ModelStatus,
    Score,
    Status,
    Table,
    Tables,
    TablesAnswer,
    Transactions,
)


class TableService:
    """It scores the tables of a request as `fedatlas predict` would, and keeps nothing of them."""

    def __init__(self, model: Model, use: str | None = None) -> None:
        if model.task != "node":
            raise ConfigError(
                "A request holds rows of tables, so only their models are served. Use `fedatlas predict`."
            )
        self._whole, self._model = model, model.predictor(use)
        self._model.received  # noqa: B018  a model that cannot be served is refused at the start
        self._warnings, self._lock = [*filter(None, [model.lacks])], threading.Lock()

    @property
    def follows_transactions(self) -> bool:
        """Whether one more row of one edge table is all that a new score needs."""
        schema = self._model.trained.agreed
        return bool(self._model.trained.mapping.edges) and not (schema.database or schema.is_typed or schema.entity)

    def score(self, request: Tables) -> TablesAnswer:
        known = self._model.trained.mapping.database.tables if self._model.trained.mapping.database else ()
        if unknown := [name for name in request.tables or () if name not in known]:  # a name could pass for a URL
            raise DataError(
                f"The model reads no table {listed(unknown)}. It reads {listed(known, 20) or 'nodes and edges'}."
            )
        sent = {key: _as_arrow(getattr(request, key), key) for key in ("nodes", "edges", "tables")}
        explained: dict[str, Any] = {"top": MOST_ALERTS, "reasons": request.reasons} if request.reasons else {}
        with self._lock:
            scores = self._whole.predict(**sent, use=self._model.member, **explained)
        if isinstance(scores, Alerts) and scores.scored > len(scores):
            raise DataError(f"At most {MOST_ALERTS:,} rows get reasons. Send fewer, or set `reasons` to 0.")
        reasons = [reasons_of(case) for case in scores.cases] if isinstance(scores, Alerts) else []
        answers = [
            Score(id=str(scores.ids[row]), **figures, reasons=reasons[row] if reasons else [])
            for row, figures in enumerate(figures_of(scores))
        ]
        return TablesAnswer(scores=answers, warnings=list(scores.warnings))

    def status(self) -> ModelStatus:
        return ModelStatus(site=self._whole.site, model=self._model.member, warnings=self._warnings)


def _as_arrow(sent: Table | dict[str, Table] | None, name: str) -> Any:
    if not isinstance(sent, Table):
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
    """It also keeps the site's history. Requests are taken one at a time, so each sees all that came before it."""

    def __init__(
        self, model: Model, site: Path, journal: Journal, use: str | None = None, id_columns: tuple[str, ...] = ()
    ) -> None:
        super().__init__(model, use)
        assert self.follows_transactions
        self._model = model.predictor(use, read_mapping(site))
        self._export = export = Export.read(self._model.trained, site, id_columns)
        self._intake = intake = Intake(export, journal)
        self.scores_transactions = self._model.recipe.agreed.predict == "edges"
        self._scorer = (TransactionAnswerer if self.scores_transactions else AccountAnswerer)(self._model, intake)
        drift = (
            data_drift(self._model.recipe, profile, intake.history.whole()[0], export.codes)
            if (profile := model.saved.memory and model.saved.memory.profile)
            else ()
        )
        self._warnings += [*export.unseen.warnings, *drift, *intake.unmatched()]
        self._follows_journal = True

    def accept(self, request: Transactions) -> Answer:
        with self._turn():
            intake = self._intake
            checked = intake.check([(one.id, one.row) for one in request.transactions])
            strangers = [party for party in checked.batch.records.ids if not intake.history.knows(party)]
            intake.store(checked)
            self._follows_journal = False
            self._scorer.add(intake.add(checked))
            self._follows_journal = True
            new = {entry.id for entry in checked.entries}
            answer = self._scorer.answer(checked.ids, new, request.reasons)
            return answer.model_copy(update={"new_parties": strangers, "warnings": checked.warnings + answer.warnings})

    def label(self, request: Labels) -> Labelled:
        with self._turn():
            self._intake.label([(one.id, one.label) for one in request.labels])
        return Labelled(labelled=len(request.labels))

    def status(self) -> Status:
        form = self._export.form
        with self._turn():
            return Status(
                site=self._whole.site,
                model=self._model.member,
                scores="transactions" if self.scores_transactions else "accounts",
                exported=self._intake.exported,
                added=len(self._intake.history) - self._intake.exported,
                required_columns=list(form.required),
                optional_columns=[name for name in form.columns if name not in form.required],
                warnings=self._warnings,
            )

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with self._lock:
            if not self._follows_journal:
                raise RunError(
                    "A request failed halfway, so memory may lack what the journal has. Restart the service."
                )
            yield
