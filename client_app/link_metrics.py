"""The end of a link run at a site: every metric beside the baselines, and the files that it keeps."""

from functools import cache, partial
from typing import Any, cast

from fedatlas.client_app.fitting.best import Fitted
from fedatlas.client_app.fitting.networks import finetune, train_alone
from fedatlas.client_app.snapshots import Snapshot
from fedatlas.client_app.trainer import Trainer
from fedatlas.data.graph import Split
from fedatlas.data.link_graph import LinkGraph, Links, LinkSplit
from fedatlas.evaluation.bootstrap import interval, resampled_ratios
from fedatlas.inference.model_file import SiteModel, model_files
from fedatlas.models.ensemble import Ensemble
from fedatlas.models.links import ranking
from fedatlas.models.links.context import LinkInputs
from fedatlas.models.links.item_to_item import ItemToItem, ItemWeights
from fedatlas.models.links.matching import term_matches
from fedatlas.models.links.network import LinkNetwork
from fedatlas.privacy.fine_print import fine_print
from fedatlas.protocol.messages import FinalMetrics
from fedatlas.report.pages import LinkIntervals, link_page
from fedatlas.report.site_scores import csv_bytes
from fedatlas.seeds import derive_seed
from fedatlas.settings.dataset import RankMetric
from fedatlas.settings.run import Settings
from fedatlas.storage.results import REPORT_FILE
from fedatlas.tasks.links import link_sums

MATCHES_FILE = "matches.csv"
#: What is tried for an item-to-item model: its penalty, and the weight of its scores beside a network's logits.
PENALTIES, WEIGHTS = (100, 300, 1000), (10, 30, 100)
#: The models that need no other site.
_LOCAL = ("alone", "item_to_item", "local_blend")


class _Rankings:
    """The ranks that a site's models give to one split's links. Each is computed once."""

    def __init__(self, trainer: Trainer, members: dict[str, Any], split: Split) -> None:
        self.members, self.context, self._split = members, cast(LinkInputs, trainer.inputs(split.graph)), split
        self._weights = cache(partial(ItemWeights, self.context.graph))
        self._sums: dict[str | ItemToItem, ranking.QuerySums] = {}

    def sums(self, model: str | ItemToItem) -> ranking.QuerySums:
        """`model` is a member's name, or an item-to-item model that need not be a member."""
        if isinstance(model, str) and isinstance(self.members[model], ItemToItem):
            model = self.members[model]
        if model not in self._sums:
            self._sums[model] = link_sums(self._ranker(model), self.context, self._split)
        return self._sums[model]

    def score(self, model: str | ItemToItem, metric: RankMetric) -> float:
        return ranking.means(self.sums(model)).get(metric, 0)

    def _ranker(self, model: str | ItemToItem) -> ranking.Ranker:
        if isinstance(model, str):
            return ranking.model_ranker(self.members[model].network, self.context)
        return model.ranker(self._weights(model.penalty), self._ranker(model.network) if model.network else None)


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
    members: dict[str, Any] = {name: one.as_member() for name, one in trained.items()}
    metric, val = cast(RankMetric, settings.dataset.metric), _Rankings(trainer, members, data.val)
    if terms.kind == "interactions" and settings.compare_alone and len(data.train):
        members |= _item_to_item_models(val, metric)
    chosen, baseline = _chosen(val, metric, settings)
    test = _Rankings(trainer, members, data.test)
    sums = {name: test.sums(name) for name in members}
    rankers = {"popularity": ranking.by_popularity}
    if terms.kind == "events":
        rankers["repeats"] = ranking.by_repeats
    sums |= {name: link_sums(ranker, test.context, data.test) for name, ranker in rankers.items()}
    measures: dict[Any, Any] = {name: ranking.means(one) for name, one in sums.items()}
    scores = {name: one.get(settings.dataset.metric) for name, one in measures.items()}
    final = FinalMetrics(
        round=snapshot.round,
        test_count=len(data.test),
        val=snapshot.val,
        test=scores[own],
        alone=scores[baseline] if baseline else None,
        baseline=baseline if own == "shared" else None,
        finetuned=scores.get("finetuned"),
        chosen=scores[chosen] if len(members) > 1 else None,
        measures=measures,
    )

    # Every link that the site has is kept beside the model, so that `predict` suggests none of them again.
    parts = [one.links for one in splits] if terms.kind != "events" else [splits[2].graph.links, splits[2].links]
    known = Links.joined(parts)
    ensemble = Ensemble(data.spec, trainer.task, members)
    model = SiteModel(data.name, ensemble, chosen, {}, data.preprocessing, known.stacked())
    files = model_files(model)
    if settings.report:
        compared = (chosen, final.baseline) if final.baseline else None
        intervals = link_intervals(sums, metric, derive_seed(settings.seed, "bootstrap"), compared)
        files[REPORT_FILE] = link_page(
            data.name, metric, final, intervals, chosen, (*data.notes, *fine_print(settings))
        ).encode()
    if terms.kind == "triples" and own == "shared" and terms.own[0] and terms.agreed[0]:
        context = cast(LinkInputs, trainer.inputs(LinkGraph.of(terms, known)))
        files[MATCHES_FILE] = csv_bytes(term_matches(cast(LinkNetwork, trainer.network), context, data.term_names))
    return final, files


def _item_to_item_models(val: _Rankings, metric: RankMetric) -> dict[str, ItemToItem]:
    """Return the best item-to-item model by itself, with the site's network, and with the joint one."""
    merit = partial(val.score, metric=metric)
    own = max((ItemToItem(penalty, WEIGHTS[1]) for penalty in PENALTIES), key=merit)
    blends = {
        name: max((ItemToItem(own.penalty, weight, network) for weight in WEIGHTS), key=merit)
        for name, network in (("local_blend", "alone"), ("blend", "finetuned"))
        if network in val.members
    }
    return {"item_to_item": own, **blends}


def _chosen(val: _Rankings, metric: RankMetric, settings: Settings) -> tuple[str, str | None]:
    """The best model on validation data, and the best that needs no other site.

    What came through noise must lead the latter by more than luck.
    """
    merit = partial(val.score, metric=metric)
    best, local = max(val.members, key=merit), max(filter(_LOCAL.__contains__, val.members), key=merit, default=None)
    if not (settings.unit and local and val.sums(best)):
        return best, local
    sums = [val.sums(name)[metric] for name in (best, local)]
    first, second = resampled_ratios(sums, derive_seed(settings.seed, "choice"))
    return best if interval(first - second)[0] > 0 else local, local


def link_intervals(
    sums: dict[str, ranking.QuerySums], metric: RankMetric, seed: int, compared: tuple[str, str] | None
) -> LinkIntervals:
    """A query is drawn with all its answers, and for all models at once, so that their differences are paired."""
    flat = {(model, name): pair for model, own in sums.items() for name, pair in own.items()}
    drawn = dict(zip(flat, resampled_ratios(list(flat.values()), seed), strict=True)) if flat else {}
    scores = {model: {name: interval(drawn[model, name]) for name in own} for model, own in sums.items()}
    pair = [drawn[model, metric] for model in compared or () if (model, metric) in drawn]
    gain = interval(pair[0] - pair[1]) if pair else None
    return LinkIntervals(max((len(totals) for totals, _ in flat.values()), default=0), scores, gain)
