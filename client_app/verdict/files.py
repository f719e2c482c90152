"""The files of a site's own report."""

from dataclasses import replace

import numpy as np

from fedatlas.client_app.verdict.comparison import ModelComparison
from fedatlas.data.graph import SiteData
from fedatlas.data.tables.recipe import Recipe, class_names, label_of, own_ids
from fedatlas.report.site_page import site_page, summary
from fedatlas.report.site_scores import csv_bytes
from fedatlas.report.site_verdict import PREDICTIONS_FILE, VERDICT_FILE, Verdict
from fedatlas.storage.results import REPORT_FILE


def report_files(verdict: Verdict, comparison: ModelComparison, data: SiteData, *, with_page: bool) -> dict[str, bytes]:
    verdict.summary = summary(verdict)
    files = {VERDICT_FILE: verdict.model_dump_json(indent=2).encode(), PREDICTIONS_FILE: _predictions(comparison, data)}
    return files | ({REPORT_FILE: site_page(verdict).encode()} if with_page else {})


def _predictions(comparison: ModelComparison, data: SiteData) -> bytes:
    """The test rows, with their labels, and in a yes/no task each model's score."""
    test, kept = data.test, comparison.test[comparison.chosen]
    ids = test.nodes if test.graph.ids is None else test.graph.ids[test.nodes]
    types: dict[str, np.ndarray] = {}
    if data.scored is not None:
        ids, types = own_ids(Recipe.checked(data.preprocessing).agreed, ids)
    classes = class_names(data.preprocessing, data.spec.num_classes)
    scores = comparison.task.scores(ids, kept, classes, label_of(data.preprocessing))
    scores = replace(scores, threshold=comparison.thresholds.get(comparison.chosen), extra={**scores.extra, **types})
    columns = scores.columns() | scores.label_columns(test.labels)
    if data.spec.is_binary:
        columns |= {f"score_{name}": probabilities[:, 1] for name, probabilities in comparison.test.items()}
    return csv_bytes(columns)
