"""The end of a link run at a site: every metric beside the baselines, and the files that it keeps."""

from typing import Any, cast

from fedatlas.client_app.fitting.best import Fitted
from fedatlas.client_app.fitting.networks import finetune, train_alone
from fedatlas.client_app.snapshots import Snapshot
from fedatlas.client_app.trainer import Trainer
from fedatlas.data.graph import Split
from fedatlas.data.links.graph import LinkGraph, Links, LinkSplit
from fedatlas.evaluation.bootstrap import interval, resampled_ratios
from fedatlas.model_file import SiteModel, model_files
from fedatlas.models.ensemble import Ensemble
from fedatlas.models.links import ranking
from fedatlas.models.links.context import LinkInputs
from fedatlas.models.links.matching import term_matches
from fedatlas.models.links.network import LinkNetwork
from fedatlas.privacy.fine_print import fine_print
from fedatlas.protocol.messages import FinalMetrics
from fedatlas.report.pages import LinkIntervals, link_page
from fedatlas.report.site_scores import csv_bytes
from fedatlas.seeds import derive_seed
from fedatlas.settings.dataset import RankMetric
from fedatlas.storage.results import REPORT_FILE
from fedatlas.tasks.links import link_sums

MATCHES_FILE = "matches.csv"


def conclude_links(
    trainer: Trainer, snapshot: Snapshot, finetuned: Fitted[Trainer] | None = None, alone: Fitted[Trainer] | None = None
) -> tuple[FinalMetrics, dict[str, bytes]]:
    settings, data = trainer.settings, trainer.data
    splits = [cast(LinkSplit, split) for split in (data.train, data.val, data.test)]
    terms, own = splits[2].graph.terms, "shared" if settings.strategy.shared_roles() else "alone"
    trained = {own: trainer}
    if own == "shared" and (settings.compare_alone or finetuned):
        trained["finetuned"] = (finetuned or finetune(trainer, data)).model
    if own == "shared" and settings.compare_alone:
        trained["alone"] = (alone or train_alone(settings, data, twin=trainer)).model
    chosen = _chosen(trained, data.val, wary=bool(settings.unit))
    rankers: dict[str, Any] = {name: one.network for name, one in trained.items()}
    rankers["popularity"] = ranking.by_popularity
    if terms.kind == "events":
        rankers["repeats"] = ranking.by_repeats
    inputs = trainer.inputs(data.test.graph)
    sums = {name: link_sums(ranker, inputs, data.test) for name, ranker in rankers.items()}
    measures: dict[Any, Any] = {name: ranking.means(one) for name, one in sums.items()}
    scores = {name: one.get(settings.dataset.metric) for name, one in measures.items()}
    final = FinalMetrics(
        round=snapshot.round,
        test_count=len(data.test),
        val=snapshot.val,
        test=scores[own],
        alone=scores.get("alone"),
        baseline="alone" if {"shared", "alone"} <= trained.keys() else None,
        finetuned=scores.get("finetuned"),
        chosen=scores[chosen] if len(trained) > 1 else None,
        measures=measures,
    )

    # Every link that the site has is kept beside the model, so that `predict` suggests none of them again.
    parts = [one.links for one in splits] if terms.kind != "events" else [splits[2].graph.links, splits[2].links]
    known = Links.joined(parts)
    ensemble = Ensemble(data.spec, trainer.task, {name: one.as_member() for name, one in trained.items()})
    model = SiteModel(data.name, ensemble, chosen, {}, data.preprocessing, known.stacked())
    files = model_files(model)
    if settings.report:
        metric = cast(RankMetric, settings.dataset.metric)
        intervals = link_intervals(sums, metric, derive_seed(settings.seed, "bootstrap"))
        files[REPORT_FILE] = link_page(
            data.name, metric, final, intervals, chosen, (*data.notes, *fine_print(settings))
        ).encode()
    if terms.kind == "triples" and own == "shared" and terms.own[0] and terms.agreed[0]:
        context = cast(LinkInputs, trainer.inputs(LinkGraph.of(terms, known)))
        files[MATCHES_FILE] = csv_bytes(term_matches(cast(LinkNetwork, trainer.network), context, data.term_names))
    return final, files


def _chosen(trained: dict[str, Trainer], val: Split, *, wary: bool) -> str:
    """The best on validation data. What came through noise must lead training alone by more than luck."""
    merits = {name: one.score(val) or 0 for name, one in trained.items()}
    best = max(merits, key=merits.__getitem__)
    if not (wary and len(val) and {"shared", "alone"} <= trained.keys()):
        return best
    alone = trained["alone"]
    metric, inputs = cast(RankMetric, alone.settings.dataset.metric), alone.inputs(val.graph)
    sums = [link_sums(one.network, inputs, val)[metric] for one in (trained[best], alone)]
    first, second = resampled_ratios(sums, derive_seed(alone.settings.seed, "choice"))
    return best if interval(first - second)[0] > 0 else "alone"


def link_intervals(sums: dict[str, ranking.QuerySums], metric: RankMetric, seed: int) -> LinkIntervals:
    """A query is drawn with all its answers, and for all models at once, so that their differences are paired."""
    flat = {(model, name): pair for model, own in sums.items() for name, pair in own.items()}
    drawn = dict(zip(flat, resampled_ratios(list(flat.values()), seed), strict=True)) if flat else {}
    scores = {model: {name: interval(drawn[model, name]) for name in own} for model, own in sums.items()}
    are_compared = {("shared", metric), ("alone", metric)} <= drawn.keys()
    gain = interval(drawn["shared", metric] - drawn["alone", metric]) if are_compared else None
    return LinkIntervals(max((len(totals) for totals, _ in flat.values()), default=0), scores, gain)
