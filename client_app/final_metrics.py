"""The end of a run at a site: its test scores, and the files that it keeps."""

from fedatlas.client_app.candidates import Candidate
from fedatlas.client_app.link_metrics import conclude_links
from fedatlas.client_app.remembering import remembered
from fedatlas.client_app.trainer import Trainer
from fedatlas.client_app.verdict.comparison import ModelComparison
from fedatlas.client_app.verdict.contenders import train_contenders
from fedatlas.client_app.verdict.files import report_files
from fedatlas.data.graph import SiteData
from fedatlas.model_file import SiteModel, model_files
from fedatlas.models.ensemble import Ensemble
from fedatlas.protocol.messages import FinalMetrics
from fedatlas.report.site_verdict import Contender
from fedatlas.settings.run import Settings
from fedatlas.settings.tables import RecordsSettings


def conclude(
    trainer: Trainer,
    own_data: SiteData,
    candidate: Candidate,
    finetuned: Trainer | None = None,
    alone: Trainer | None = None,
) -> tuple[FinalMetrics, dict[str, bytes]]:
    """`trainer` holds the chosen round's parameters. Its data is `own_data`, unless the strategy pools data.

    `finetuned` and `alone` are trained here where they are needed, unless the caller has trained them already.
    """
    if own_data.spec.level == "link":
        return conclude_links(trainer, candidate, finetuned, alone)
    ensemble = train_contenders(trainer, own_data, finetuned, alone)
    run = FinalMetrics(round=candidate.round, val=candidate.val, test=trainer.score(trainer.data.test))
    return kept_outcome(ensemble, own_data, trainer.settings, run)


def kept_outcome(
    ensemble: Ensemble, own_data: SiteData, settings: Settings, run: FinalMetrics
) -> tuple[FinalMetrics, dict[str, bytes]]:
    """Choose among the site's models. `run` has the scores of the one that the run itself trained, if it has any."""
    comparison = ModelComparison(ensemble, own_data, settings)
    compared = len(ensemble.members) > 1
    final = FinalMetrics(
        round=run.round,
        test_count=len(own_data.test),
        val=run.val,
        test=comparison.test_score(comparison.chosen) if run.round is None else run.test,
        alone=comparison.test_score(comparison.baseline) if comparison.baseline else run.alone,
        baseline=comparison.baseline if compared else None,
        finetuned=comparison.test_score(Contender.FINETUNED),
        trees=comparison.test_score(Contender.TREES),
        chosen=comparison.test_score(comparison.chosen) if compared else None,
    )
    verdict = comparison.verdict() if compared or isinstance(settings.dataset, RecordsSettings) else None
    memory = remembered(ensemble, comparison, own_data, settings, verdict)
    model = SiteModel(
        own_data.name, ensemble, comparison.chosen, comparison.thresholds, own_data.preprocessing, memory=memory
    )
    files = model_files(model)
    if verdict:
        files |= report_files(verdict, comparison, own_data, with_page=settings.report)
    return final, files
