"""Scores and reasons from one member of a saved model. `predict`, `evaluate` and `serve` all go through here."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from fedatlas.data.graph import Graph
from fedatlas.data.labels import is_labelled
from fedatlas.datasets.loading import read_unseen
from fedatlas.datasets.preprocessor import Preprocessor
from fedatlas.datasets.tables import SiteTables
from fedatlas.datasets.unseen import Unseen
from fedatlas.errors import ConfigError, DataError, suggest
from fedatlas.features.across.counterparties import CounterpartyFeatures
from fedatlas.features.across.received import RECEIVED_FILE, Received
from fedatlas.features.groups import feature_groups
from fedatlas.features.profile import Profile
from fedatlas.inference.alerts import waiting_rows
from fedatlas.inference.cases import Case, cases_of
from fedatlas.inference.drift import ExportCheck, rate_drift, unknown_codes
from fedatlas.inference.evidence import Evidence
from fedatlas.inference.model_file import SiteModel
from fedatlas.inference.parts import Part, examples_of, parts_of
from fedatlas.inference.reasons import Explainer
from fedatlas.inference.wiring import outputs_of
from fedatlas.io.cells import as_numpy
from fedatlas.io.table import RawTable
from fedatlas.report.site_scores import TRANSACTION_ID, Scores
from fedatlas.report.site_verdict import Candidate
from fedatlas.schema.mapping import SiteMapping

#: A log is scored in blocks, since a model may need its own copy of the rows.
_ROWS_AT_ONCE = 200_000


class NewFiles(NamedTuple):
    unseen: Unseen
    #: Where they are unlike the files of training.
    drift: tuple[str, ...]
    #: Of a log, by row: the site's own id of each transaction, if it has ids.
    transaction_ids: np.ndarray | None


class Prediction(NamedTuple):
    scores: Scores
    #: (2, scores): which of `parts` gave each score, and its row in that part's graph.
    places: np.ndarray
    #: A rehearsal's parts are built anew on each call, since they may not fit in memory together.
    parts: Callable[[], Iterable[tuple[Graph, Evidence]]]

    def rows(self, chosen: np.ndarray) -> "Prediction":
        return Prediction(self.scores.rows(chosen), self.places[:, chosen], self.parts)


class Predictor:
    """`use` names the member, by default the one that the site kept. Reasons use the column names of `mapping`."""

    def __init__(
        self, saved: SiteModel, received: Received | None, use: str | None = None, mapping: SiteMapping | None = None
    ) -> None:
        self.saved, self._mapping = saved, mapping
        self.received, self._has_received = received or Received(), received is not None
        self.member, self._ensemble = use or saved.chosen, saved.ensemble
        if self.member not in self._ensemble.members:
            raise ConfigError(f"This site has no model '{use}'. {suggest(str(use), self._ensemble.members)}")
        self.profile = saved.memory.profile if saved.memory else None
        self.calibration = saved.memory.calibrations.get(self.member) if saved.memory else None

    @cached_property
    def trained(self) -> Preprocessor:
        """The preprocessor that read the files of training."""
        if (preprocessor := self.saved.preprocessor) is None:
            raise DataError(
                f"The model of {self.saved.site} was trained on a graph, so it has no schema to read tables by. "
                "Score a PyG Data in Python: fedatlas.load(...).predict(data)."
            )
        if preprocessor.across.sources and not self._has_received:
            raise DataError(f"This model reads what crossed from the other sites: copy {RECEIVED_FILE} along with it.")
        return preprocessor

    @cached_property
    def preprocessor(self) -> Preprocessor:
        return self.trained.model_copy(update={"mapping": self._mapping}) if self._mapping else self.trained

    @cached_property
    def explainer(self) -> Explainer:
        memory, tables = self.saved.memory, self.received.tables
        groups = feature_groups(self.preprocessor, tables[0].length if tables else None)
        return Explainer(self._ensemble, self.member, groups, memory.typical if memory else None)

    def read(
        self, folder: Path, look: Callable[[SiteTables], None] = lambda _: None, *, allow_damage: bool = False
    ) -> NewFiles:
        """Read the mapping's files, and compare them with those of training. `look` is shown their text."""
        preprocessor, notes = self.preprocessor, dict[str, Any]()

        def note(tables: SiteTables) -> None:
            look(tables)
            notes.update(codes=unknown_codes(preprocessor.agreed, tables), has_labels=tables.has_labels)
            columns = _id_columns(preprocessor.mapping) or _id_columns(self.trained.mapping)
            log = tables.edges if preprocessor.agreed.predict == "edges" else None
            if log and columns and all(map(log.table.find, columns)):
                notes["ids"] = transaction_ids(log.table, columns)

        unseen, drift = read_unseen(self.trained, folder, preprocessor.mapping, note), []
        if self.profile:
            now = Profile.of(preprocessor, unseen.records)
            now = now if notes["has_labels"] else now.model_copy(update={"labelled": None})  # that has its own warning
            drift = list(ExportCheck(preprocessor, self.profile, now, notes["codes"]).findings())
        if not allow_damage and (damage := [one.text for one in drift if one.is_damage]):
            remedy = (
                "Export them again. If they are right, go on with --allow-damage, or in Python and JSON allow_damage."
            )
            raise DataError("\n".join(["The files look damaged, so nothing was scored.", *damage, remedy]))
        return NewFiles(unseen, tuple(one.text for one in drift), notes.get("ids"))

    def predict_files(
        self, files: NewFiles, since: Any = None, *, unlabelled_only: bool = False, strict: bool = False
    ) -> Prediction:
        """Score the rows that are asked for, with all warnings. The options are those of `Model.predict`."""
        (unseen, drift, own_ids), usual = files, self.saved.memory and self.saved.memory.alert_rate
        if unseen.preprocessor.rehearsal and unseen.owners:
            unseen = replace(unseen, only=unseen.preprocessor.rehearsal.part)
        if unlabelled_only and self.trained.mapping.labels and not self.preprocessor.mapping.labels:
            raise ConfigError("This site's labels are in a file of their own, so --unlabelled-only needs its folder.")
        start = unseen.records.clock.setting(None if since is None else str(since), "--since")
        scores, places, parts = self.predict(unseen)
        if usual and self.member == self.saved.chosen:
            drift += tuple(rate_drift(usual, int((scores.scores > scores.threshold).sum()), len(scores)))
        if strict and drift:
            raise DataError("\n".join(["The files are unlike those that the model was trained on.", *drift]))
        rows, notes = waiting_rows(scores, start, unlabelled_only=unlabelled_only)
        extra = scores.extra if own_ids is None else {TRANSACTION_ID: own_ids[scores.ids - 1], **scores.extra}
        scores = replace(scores, extra=extra, warnings=(*scores.warnings, *drift, *notes), drift=drift)
        return Prediction(scores, places, parts).rows(rows)

    def predict(self, unseen: Unseen, received: Received | None = None) -> Prediction:
        """Score the examples of some tables, in the order of their file."""
        examples, received = examples_of(unseen), self._with_rehearsed(unseen, received or self.received)
        warnings: list[str] = []

        def build_parts() -> Iterator[Part]:
            for part in parts_of(unseen):
                stale = part.site_graph.apply(received) if unseen.preprocessor.across.sources else []
                warnings[:] = warnings or stale
                yield part

        parts = build_parts if unseen.preprocessor.rehearsal else cache(lambda: list(build_parts()))
        count = int(examples.numbers.max(initial=-1)) + 1
        outputs, places = np.zeros((count, len(self.saved.classes))), np.full((2, count), -1, np.int32)
        for index, (site_graph, numbers, decides, _) in enumerate(parts()):
            rows = np.flatnonzero(numbers < count)
            rows = rows[decides[rows] | (places[0, numbers[rows]] < 0)]
            outputs[numbers[rows]] = self._outputs(site_graph.graph, rows, self.member)
            places[0, numbers[rows]], places[1, numbers[rows]] = index, rows
        scores = self._scores(examples.ids, outputs[examples.numbers])
        labels = examples.labels if is_labelled(examples.labels).any() else None
        scores = replace(scores, extra={**scores.extra, **examples.columns}, labels=labels, times=examples.times)
        scores, places = replace(scores, warnings=(*unseen.warnings, *warnings)), places[:, examples.numbers]
        return Prediction(scores, places, lambda: map(self._evidence, parts())).rows(np.flatnonzero(places[0] >= 0))

    def predict_graph(self, graph: Graph, ids: np.ndarray, evidence: Evidence | None = None) -> Prediction:
        """Score the first rows of inputs that are already built, one for each id. Reasons need the `evidence`."""
        rows = np.arange(len(ids))
        scores = self._scores(ids, self._outputs(graph, rows, self.member))
        places = np.stack([np.zeros_like(rows), rows])
        return Prediction(scores, places, lambda: [(graph, evidence)] if evidence else [])

    def explain(self, prediction: Prediction, count: int, *, drawn: bool = False) -> list[Case]:
        """Give up to `count` reasons for each score. `drawn` adds the neighbourhood that a page shows."""
        (parts, rows), cases = prediction.places, dict[int, Case]()
        for index, (graph, evidence) in enumerate(prediction.parts() if len(rows) else ()):
            own = np.flatnonzero(parts == index)
            found = self.explainer.reasons(graph, rows[own], count, evidence.cell)
            explained = list(zip(rows[own].tolist(), found, strict=True))
            cases.update(zip(own.tolist(), cases_of(evidence, explained, drawn=drawn), strict=True))
        return [cases[place] for place in range(len(rows))]

    def _evidence(self, part: Part) -> tuple[Graph, Evidence]:
        return part.site_graph.graph, Evidence(self.preprocessor, part.site_graph.records, part.places)

    def _scores(self, ids: np.ndarray, outputs: np.ndarray) -> Scores:
        scores = self._ensemble.task.scores(ids, outputs, self.saved.classes, self.saved.label, self.calibration)
        return replace(scores, threshold=self.saved.thresholds.get(self.member))

    def _outputs(self, graph: Graph, rows: np.ndarray, member: str) -> np.ndarray:
        if (columns := graph.features.shape[1]) != (taken := self._ensemble.spec.num_features):
            raise DataError(f"The model takes {taken} features, and this graph has {columns}.")
        blocks: Iterable[tuple[Graph, np.ndarray]] = [(graph, rows)]
        if graph.parties:
            starts = range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE)
            blocks = ((graph.rows(block), np.arange(len(block))) for block in np.split(rows, starts))
        found = [outputs_of(self._ensemble, member, *block) for block in blocks if len(block[1])]
        outputs = np.concatenate(found) if found else np.empty((0, len(self.saved.classes)))
        if not np.isfinite(outputs).all():
            raise DataError("The features are too large to score. Scale them as they were scaled for training.")
        return outputs

    def _with_rehearsed(self, unseen: Unseen, received: Received) -> Received:
        """Add what a rehearsal's sites tell each other now. They are all in these files."""
        preprocessor, told = unseen.preprocessor, []
        if preprocessor.across.edges == "off" or preprocessor.rehearsal is None or received.told is None:
            return received
        teller = Candidate.TREES if Candidate.TREES in self._ensemble.members else self.member
        for site_graph, *_ in parts_of(replace(unseen, only=None)):
            rows = np.arange(site_graph.graph.num_nodes)
            scores = (
                self._outputs(site_graph.graph, rows, teller)[:, 1] if preprocessor.across.edges == "scores" else None
            )
            told.append(site_graph.export(site_graph.outsiders, scores))
        return replace(received, told=CounterpartyFeatures.joined([*told, received.told]))


def _id_columns(mapping: SiteMapping) -> tuple[str, ...]:
    """Name the columns of the edge table that hold the site's own id of each row, if the mapping knows any."""
    if mapping.labels and mapping.labels.of == "edges":
        return mapping.labels.id
    return (mapping.edges.row_id,) if mapping.edges and mapping.edges.row_id else ()


def transaction_ids(table: RawTable, columns: Sequence[str]) -> np.ndarray:
    return as_numpy(pc.binary_join_element_wise(*(table.columns[table.require(name)] for name in columns), ":"))
