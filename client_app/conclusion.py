"""The end of a run at a site: it fits its models, tells how they compare, and keeps a blend and its files."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch

from fedatlas.client_app.learners.base import Learner, Turn
from fedatlas.client_app.loaded_site import SUMS_LEARNERS
from fedatlas.client_app.remembering import remembered
from fedatlas.client_app.trainer import Trainer
from fedatlas.data.graph import SiteData
from fedatlas.datasets.preprocessor import Preprocessor, class_names, label_of, own_ids
from fedatlas.errors import TooManyLinkedRowsError
from fedatlas.evaluation.comparison import Assessment
from fedatlas.evaluation.weighing import FittedCandidates, Weighing
from fedatlas.inference.model_file import SiteModel, model_files, packed_members, unpacked_members
from fedatlas.models.ensemble import Ensemble, Member
from fedatlas.privacy.contributions import Contributions
from fedatlas.privacy.fixed_point import payload
from fedatlas.protocol.evidence import GAIN_BOUND, GAIN_FIELD, Evidence
from fedatlas.protocol.messages import Arrays, FinalMetrics, Reply, ReplyHeader
from fedatlas.report.site_page import site_page, summary
from fedatlas.report.site_scores import csv_bytes
from fedatlas.report.site_verdict import PREDICTIONS_FILE, VERDICT_FILE, Candidate
from fedatlas.settings.run import Settings
from fedatlas.settings.tables import RecordsSettings
from fedatlas.storage.packing import as_array, pack, unpack
from fedatlas.storage.results import REPORT_FILE
from fedatlas.tasks.base import build_task

#: Where the store holds the fitted models between the last requests of a job.
FITTED_KEY = "fitted"

logger = logging.getLogger(__name__)


def compare(turn: Turn, data: SiteData, learner: Learner) -> Reply:
    """Exact scores give the validation sums, and once those are pooled, the gain. Privacy allows one noised gain."""
    context, evidence = turn.context, turn.request.header.evidence
    if context.sends_noised_gain:
        return Reply(arrays=_noised_gain(turn, data, learner))
    if not context.sends_exact_scores or context.settings.privacy.is_on:
        return Reply()
    weighing = Weighing(_fitted(turn, data, learner)[0], data)
    if not weighing.can_compare:
        return Reply()
    if evidence is None:
        return Reply(ReplyHeader(validation=weighing.sums()))
    return Reply(ReplyHeader(gain=Assessment(weighing, context.settings, evidence).gain()))


def conclude(turn: Turn, data: SiteData, learner: Learner) -> tuple[FinalMetrics, dict[str, bytes]]:
    """The site's scores and its files."""
    settings, (fitted, run) = turn.context.settings, _fitted(turn, data, learner, keep=False)
    turn.state[FITTED_KEY] = {}
    final, files = kept_outcome(fitted, data, settings, run, turn.request.header.evidence or Evidence())
    for name, own, values in _companions(turn):
        files |= SUMS_LEARNERS[name](own, data, data).files(values) if name in SUMS_LEARNERS else {}
    return final, files


def kept_outcome(
    fitted: FittedCandidates, data: SiteData, settings: Settings, run: FinalMetrics, evidence: Evidence
) -> tuple[FinalMetrics, dict[str, bytes]]:
    found, ensemble = Assessment(Weighing(fitted, data), settings, evidence), fitted.ensemble
    compared = len(ensemble.members) > 1
    final = FinalMetrics(
        round=run.round,
        test_count=len(data.test),
        val=run.val,
        test=found.test_score(found.chosen) if run.round is None else run.test,
        alone=found.test_score(found.baseline) if found.baseline else None,
        baseline=found.baseline if compared else None,
        finetuned=found.test_score(Candidate.FINETUNED),
        trees=found.test_score(Candidate.TREES),
        chosen=found.test_score(found.chosen) if compared else None,
    )
    verdict = found.comparison() if compared or isinstance(settings.dataset, RecordsSettings) else None
    memory = remembered(ensemble, found, data, settings, verdict)
    files = model_files(
        SiteModel(data.name, ensemble, found.chosen, found.thresholds, data.preprocessing, memory=memory)
    )
    if verdict:
        verdict.summary = summary(verdict)
        files |= {VERDICT_FILE: verdict.model_dump_json(indent=2).encode(), PREDICTIONS_FILE: _predictions(found, data)}
        files |= {REPORT_FILE: site_page(verdict).encode()} if settings.report else {}
    return final, files


def _fitted(
    turn: Turn, data: SiteData, learner: Learner, *, keep: bool = True
) -> tuple[FittedCandidates, FinalMetrics]:
    """They are fitted once. The next request may come to another worker, so the store holds them."""
    settings = turn.context.settings
    if stored := turn.store.get(FITTED_KEY):
        tree = unpack(stored["content"].tobytes())
        ensemble = Ensemble(data.spec, build_task(settings.chosen_task, settings.dataset.metric))
        fitted = FittedCandidates(unpacked_members(tree["description"], tree["arrays"], ensemble), **tree["outputs"])
        return fitted, FinalMetrics(**tree["run"])
    fitter, run = learner.fit(turn)
    for name, own, values in _companions(turn):
        with suppress(TooManyLinkedRowsError):
            fitter.add(Candidate(f"shared_{name}"), _member(own, data, values))
    fitted = fitter.fitted()
    if keep:
        (description, arrays), outputs = packed_members(fitted.ensemble), vars(fitted).copy()
        del outputs["ensemble"]
        tree = {"description": description, "arrays": arrays, "outputs": outputs, "run": run.model_dump()}
        turn.state[FITTED_KEY] = {"content": as_array(pack(tree))}
    return fitted, run


def _companions(turn: Turn) -> Iterator[tuple[str, Settings, np.ndarray]]:
    """The joint models that were trained before the run's own, each with its settings and the server's values."""
    settings, arrays = turn.context.settings, turn.request.arrays
    for name in settings.companions:
        if name in arrays:
            yield name, settings.companion(name), arrays[name].astype(np.float32)


def _member(settings: Settings, data: SiteData, values: np.ndarray) -> Member:
    if not settings.model.by_gradient:
        return SUMS_LEARNERS[settings.model.name](settings, data, data).member(values)
    trainer = Trainer(settings, data)
    trainer.inputs(data.train.graph)  # it raises if the site is too large
    trainer.client({}).receive({"model": values})
    return trainer.as_member()


def _noised_gain(turn: Turn, data: SiteData, learner: Learner) -> Arrays:
    """The site's own model learnt from raw rows, so one person may change its output on every validation row.

    No bound for each row could hold. The site's whole gain is therefore one contribution, cut to GAIN_BOUND.
    """
    context, gain = turn.context, 0.0
    try:
        weighing = Weighing(_fitted(turn, data, learner)[0], data)
        gain = weighing.starting_gain() if weighing.can_compare else 0.0
    except Exception:
        logger.exception("The site's own models could not be compared.")  # the server must not learn even of that
    assert context.mechanism
    whole = Contributions.of_vector(torch.tensor([gain]))
    if context.masks is None:
        return {GAIN_FIELD: context.mechanism.noised("gain", whole, GAIN_BOUND).numpy()}
    steps, _ = context.mechanism.noised_share(whole, GAIN_BOUND, len(context.masks.cohort.peers), purpose="gain")
    return {GAIN_FIELD: context.masked(payload(steps, 1))}


def _predictions(found: Assessment, data: SiteData) -> bytes:
    """The test rows, with their labels, and in a yes/no task each model's score."""
    test, kept = data.test, found.test[found.chosen]
    ids = test.nodes if test.graph.ids is None else test.graph.ids[test.nodes]
    types: dict[str, np.ndarray] = {}
    if data.scored is not None:
        ids, types = own_ids(Preprocessor.checked(data.preprocessing).agreed, ids)
    classes = class_names(data.preprocessing, data.spec.num_classes)
    scores = found.task.scores(ids, kept, classes, label_of(data.preprocessing))
    scores = replace(scores, threshold=found.thresholds.get(found.chosen), extra={**scores.extra, **types})
    columns = scores.columns() | scores.label_columns(test.labels)
    if data.spec.is_binary:
        columns |= {f"score_{name}": found.test[name][:, 1] for name in Candidate if name in found.test}
    return csv_bytes(columns)
