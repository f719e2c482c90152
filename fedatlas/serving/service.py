"""What the service does, apart from HTTP."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fedatlas.data.tables.loading import read_mapping
from fedatlas.errors import ConfigError, RunError
from fedatlas.scoring import Model, TableModel
from fedatlas.serving.export import Export
from fedatlas.serving.intake import Intake
from fedatlas.serving.journal import Journal
from fedatlas.serving.messages import Answer, Labelled, Labels, Status, Transactions
from fedatlas.serving.scorers import AccountScorer, TransactionScorer


class Service:
    """Requests are taken one at a time, so each sees all that were answered before it."""

    def __init__(
        self, model: Model, site: Path, journal: Journal, use: str | None = None, id_columns: tuple[str, ...] = ()
    ) -> None:
        if model.task != "node":
            raise ConfigError("Only a model of transactions or of accounts can be served. Use `fedatlas predict`.")
        self._site, self._model = model.site, TableModel(model, use, read_mapping(site))
        if self._model.recipe.agreed.database:
            raise ConfigError("A model of a database cannot be served yet. Score its tables with `fedatlas predict`.")
        self._export = export = Export.read(self._model.trained, site, id_columns)
        self._intake = intake = Intake(export, journal)
        self.scores_transactions = self._model.recipe.agreed.predict == "edges"
        self._scorer = (TransactionScorer if self.scores_transactions else AccountScorer)(self._model, intake)
        drift = self._model.drift(intake.history.whole()[0], export.codes)
        self._warnings = [*filter(None, [model.lacks]), *export.unseen.warnings, *drift, *intake.unmatched()]
        self._lock, self._follows_journal = threading.Lock(), True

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
                site=self._site,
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
