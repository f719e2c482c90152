"""How a saved model does on labelled rows that it never saw, such as those of a hospital that did not train."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from fedatlas.data.labels import is_labelled, rare_count
from fedatlas.datasets.opening import read_mapping
from fedatlas.datasets.preprocessor import Preprocessor
from fedatlas.datasets.tables import SiteTables
from fedatlas.datasets.undated import with_every_label_dated
from fedatlas.datasets.unseen import Unseen
from fedatlas.errors import ConfigError, DataError
from fedatlas.evaluation.bootstrap import RESAMPLES, interval, resampled_scores
from fedatlas.evaluation.calibration import calibration
from fedatlas.inference.model import Model, PathLike, load
from fedatlas.inference.model_file import KEPT
from fedatlas.inference.parts import examples_of
from fedatlas.io.cells import positions_of
from fedatlas.io.faults import raise_errors
from fedatlas.report.site_verdict import ENOUGH_TO_JUDGE, Figure
from fedatlas.report.tables import Table, metric_name
from fedatlas.settings.dataset import Metric
from fedatlas.tasks.base import Task, build_task

#: With more rows than this, resampling them for a ROC AUC would take longer than scoring them.
_MOST_RESAMPLED = 10_000


class Evaluation(BaseModel):
    """Each of `model`, `existing` and `difference` maps a figure's name to its value, low and high."""

    format_version: int = 1
    site: str
    member: str
    rows: int
    model: dict[str, Figure]
    #: The column of an existing score, its figures, and the model's less those.
    against: str | None = None
    existing: dict[str, Figure] = {}
    difference: dict[str, Figure] = {}
    warnings: list[str] = []

    def table(self) -> Table:
        columns = {"Model": self.model}
        columns |= {self.against: self.existing, "Difference": self.difference} if self.against else {}
        rows = [[metric_name(name), *(str(own.get(name, "")) for own in columns.values())] for name in self.model]
        return Table(["With 95% intervals", *columns], rows)


def evaluate(
    model: Model | PathLike, site: PathLike, *, against: str | None = None, use: str | None = None, since: Any = None
) -> Evaluation:
    """Score all labelled rows of a site's folder. `against` names a column that holds an existing score.

    `use` and `since` are as for `Model.predict`.
    """
    model = _as_one_site(model if isinstance(model, Model) else load(model, only=use or KEPT))
    task, spec, preprocessor = model.saved.ensemble.task, model.saved.ensemble.spec, model.predictor(use).trained
    if against and not spec.is_binary:
        raise ConfigError("--against compares two scores of a yes/no label, and this model has another kind of label.")
    folder, column = Path(site).expanduser().absolute(), list[np.ndarray]()
    predictor = model.predictor(use, read_mapping(folder))

    def look(tables: SiteTables) -> None:
        if against:
            column.append(_numbers(preprocessor, tables, against))

    files = predictor.read(folder, look)
    records, undated = with_every_label_dated(preprocessor.agreed, files.unseen.records)
    files = files._replace(unseen=replace(files.unseen, records=records, warnings=(*files.unseen.warnings, *undated)))
    scores = predictor.predict_files(files, since).scores
    if scores.labels is None or not is_labelled(scores.labels).any():
        raise DataError(f"{site} has no labelled rows to evaluate on. Name the label's column in its mapping.yaml.")
    scores, warnings = scores.rows(np.flatnonzero(is_labelled(scores.labels))), list(scores.warnings)
    existing = column[0][_rows_in_file(files.unseen, scores.ids)] if against else None
    if existing is not None and np.isnan(existing).all():
        raise DataError(f"--against: '{against}' is blank for every labelled row.")
    if existing is not None and (blank := np.isnan(existing)).any():
        warnings.append(f"'{against}' is blank for {blank.sum():,} labelled rows. Both scores leave those out.")
        scores, existing = scores.rows(np.flatnonzero(~blank)), existing[~blank]
    assert scores.labels is not None
    labels, outputs = scores.labels, [scores.probabilities]
    outputs += [] if existing is None else [np.column_stack([-existing, existing])]
    own, *others = measured(task, outputs, labels)
    if not own:
        raise DataError(f"The {len(labels):,} labelled rows of {site} all have one label, so they give no score.")
    own |= calibration(task, scores.probabilities, labels, scores.calibrated)
    found = Evaluation(site=model.site, member=use or model.chosen, rows=len(labels), model=own, against=against)
    if existing is not None:
        found.existing, found.difference = others
        if existing.min() >= 0 and existing.max() <= 1:
            found.existing |= calibration(task, outputs[1], labels)
        if found.existing["roc_auc"].high < 0.5:
            warnings.append(f"'{against}' is lower for the positive class. A higher value is taken as a higher risk.")
    if (rare := rare_count(labels)) < ENOUGH_TO_JUDGE:
        warnings.append(f"There are only {rare} {task.scarce}, so the intervals are too narrow.")
    if predictor.preprocessor.mapping == preprocessor.mapping:
        warnings.append("These files have the names of those that the model learnt from. Rows that it saw flatter it.")
    return found.model_copy(update={"warnings": warnings})


def measured(task: Task[Any], models: list[np.ndarray], labels: np.ndarray) -> list[dict[str, Figure]]:
    """Each model's metrics, and of two models also their paired difference."""
    metrics: list[Metric] = ["roc_auc", "average_precision" if task.is_binary(models[0].shape[1]) else "accuracy"]
    tasks = (
        {task.settings.metric: task}
        if task.settings.metric
        else {one: build_task(task.settings, one) for one in metrics}
    )
    found: list[dict[str, Figure]] = [{} for _ in range(2 * len(models) - 1)]
    for name, own in tasks.items():
        values = [value for outputs in models if (value := own.score(outputs, labels)) is not None]
        if values:
            is_large = name == "roc_auc" and task.is_binary(models[0].shape[1]) and len(labels) > _MOST_RESAMPLED
            drawn = list(_drawn_roc_auc(models, labels) if is_large else resampled_scores(own, models, labels, seed=0))
            if len(models) == 2:
                values, drawn = [*values, values[0] - values[1]], [*drawn, drawn[0] - drawn[1]]
            for figures, value, resampled in zip(found, values, drawn, strict=True):
                figures[name] = Figure(value, *interval(resampled))
    return found


def _drawn_roc_auc(models: list[np.ndarray], labels: np.ndarray) -> np.ndarray:
    """(models, resamples), in a time that hardly grows with the rows.

    The area is the mean of either class's placements, which are each row's share of rightly ranked pairs (DeLong et
    al. 1988). A small class has its placements resampled, and the mean of a large one is drawn from a normal.
    """
    rng, drawn = np.random.default_rng(0), np.zeros((len(models), RESAMPLES))
    for label, sign in ((0, -1), (1, 1)):
        own, scores = labels == label, sign * np.array([outputs[:, 1] for outputs in models])
        ranked = zip(scores[:, own], np.sort(scores[:, ~own]), strict=True)
        below = [others.searchsorted(one) + others.searchsorted(one, "right") for one, others in ranked]
        placements, count = np.array(below) / (2 * (~own).sum()), int(own.sum())
        area = placements.mean(axis=1, keepdims=True)
        if count > _MOST_RESAMPLED // 2:
            covariance = np.atleast_2d(np.cov(placements)) / count
            drawn += rng.multivariate_normal(np.zeros(len(models)), covariance, RESAMPLES).T
        else:
            drawn += placements[:, rng.integers(count, size=(RESAMPLES, count))].mean(axis=2) - area
    return np.asarray((area + drawn).clip(0, 1))


def _as_one_site(model: Model) -> Model:
    """A site that was rehearsed by an owner column would score only that owner's rows."""
    preprocessing = model.saved.preprocessing
    if model.task != "node":
        raise ConfigError("`evaluate` is for a model of a site's tables. Score other data with `fedatlas predict`.")
    if preprocessing.get("across") or not (preprocessing.get("rehearsal") or {}).get("owner"):
        return model
    return Model(replace(model.saved, preprocessing={**preprocessing, "rehearsal": None}))


def _numbers(preprocessor: Preprocessor, tables: SiteTables, name: str) -> np.ndarray:
    """A column of the examples' table. A blank is NaN."""
    own = preprocessor.agreed.examples
    if not (cells := [column for table, column in tables.require("--against", name) if table == own]):
        raise DataError(f"--against: '{name}' must be a column of the table '{own}', which has the examples.")
    fresh = tables.afresh()
    values = fresh.parsers[own].numbers(cells[0], cells[0])
    raise_errors(fresh.faults)
    return np.asarray(values, np.float64)


def _rows_in_file(unseen: Unseen, ids: np.ndarray) -> np.ndarray:
    """Each example's row in its table, from 0. A transaction's id is that row, from 1."""
    if unseen.preprocessor.agreed.predict == "edges":
        return ids - 1
    examples = examples_of(unseen)
    return np.asarray(unseen.rows[examples.numbers[positions_of(ids, examples.ids)]])
