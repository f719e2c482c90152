"""What a site puts in its model file for later: calibrations, a profile of its data, and the model card's figures."""

import numpy as np

from fedatlas.data.graph import Graph, SiteData
from fedatlas.data.labels import rare_count
from fedatlas.datasets.preprocessor import Preprocessor
from fedatlas.evaluation.comparison import Assessment
from fedatlas.features.groups import feature_groups
from fedatlas.inference.memory import AlertRate, Memory, Review
from fedatlas.inference.reasons import Typical
from fedatlas.inference.review import Tested, drivers
from fedatlas.io.cells import evenly
from fedatlas.models.ensemble import Blend, Ensemble, Scorer
from fedatlas.privacy.fine_print import fine_print
from fedatlas.privacy.plan import planned_guarantee
from fedatlas.privacy.wording import NO_GUARANTEE, guarantee_text
from fedatlas.report.site_verdict import Comparison
from fedatlas.settings.run import Settings
from fedatlas.storage.audit import code_hash, config_hash
from fedatlas.tasks.calibration import Calibration, LabelCalibrations

_RATE_ROWS = 50_000


def remembered(
    ensemble: Ensemble, comparison: Assessment, data: SiteData, settings: Settings, verdict: Comparison | None
) -> Memory:
    chosen, threshold = comparison.chosen, comparison.thresholds.get(comparison.chosen)
    task, tested_on = ensemble.task, (comparison.test[chosen], data.test.labels)
    fits = {str(name): fit for name, val in comparison.val.items() if (fit := task.calibrate(val, data.val.labels))}
    for name, fit in fits.items():  # a blend has the site's own intercepts, from more labels than these
        if isinstance(ensemble.members[name], Blend) and isinstance(fit, Calibration | LabelCalibrations):
            fits[name] = fit.shrunk(rare_count(data.val.labels))
    review = Review(
        privacy=_privacy(settings),
        hashes={"Code": code_hash(), "Settings": config_hash(settings)},
        verdict=verdict,
        score_bins=task.reliability(*tested_on, None),
        probability_bins=task.reliability(*tested_on, fits[chosen]) if chosen in fits else [],
    )
    memory = Memory(calibrations=fits, review=review)
    if data.profile is None:
        return memory

    preprocessor = Preprocessor.checked(data.preprocessing)
    factors, (graph, count) = feature_groups(preprocessor), _all_rows(data)
    scored = np.arange(count) if data.scored is None else data.scored
    typical, tested = (
        Typical.of(graph, count, factors, data.scored),
        Tested(data.test, comparison.test[chosen], ensemble.task, threshold),
    )
    figures = {
        "segments": tested.segments(factors),
        "periods": tested.periods(dated=data.times_are_dates),
        "drivers": drivers(ensemble, chosen, data.val, factors, typical) if settings.report else {},
    }
    rate = None
    if threshold is not None and len(scored):
        scores = Scorer(ensemble, graph, scored[evenly(len(scored), _RATE_ROWS)]).probabilities(chosen)[:, 1]
        rate = AlertRate(rows=len(scores), alerts=int((scores > threshold).sum()))
    return memory.model_copy(
        update={
            "profile": data.profile,
            "typical": typical,
            "alert_rate": rate,
            "review": review.model_copy(update=figures),
        }
    )


def _all_rows(data: SiteData) -> tuple[Graph, int]:
    """A graph whose first so many rows are like those that will be scored, with or without a label."""
    assert data.profile
    if not data.spec.transactions:
        return data.test.graph, data.profile.accounts
    graph = next((one.graph for one in (data.test, data.val) if one.graph.num_nodes), data.train.graph)
    rows = evenly(graph.num_nodes, _RATE_ROWS)
    return graph.rows(rows), len(rows)


def _privacy(settings: Settings) -> list[str]:
    if reason := settings.privacy.unprotected:
        return [NO_GUARANTEE[reason], *fine_print(settings)]
    return [
        f"What left the site in this run has at most {guarantee_text(planned_guarantee(settings))}.",
        *fine_print(settings),
    ]
