"""Training the models that a site compares. All learn from the same split, and validation says when each stops."""

from dataclasses import replace

import numpy as np

from fedatlas.client_app.alone import train_alone
from fedatlas.client_app.finetune import finetune
from fedatlas.client_app.trainer import Trainer
from fedatlas.client_app.verdict.logistic import logistic_regression
from fedatlas.client_app.verdict.rivals import train_rivals
from fedatlas.client_app.verdict.trees import fit_forest, telling_columns, training_sample
from fedatlas.data.graph import SiteData, Split
from fedatlas.models.ensemble import Blend, Ensemble, Gnn, Scorer, Trees
from fedatlas.models.forest import Forest
from fedatlas.models.settings import GcnSettings
from fedatlas.report.site_verdict import TREES_READING, Contender
from fedatlas.settings.across import Source
from fedatlas.settings.model import ModelSettings
from fedatlas.settings.privacy import ACCOUNT_UNITS, OWN_ROW_UNITS
from fedatlas.settings.run import Settings
from fedatlas.tasks.base import build_task

#: The local half of the joint blend is the first of these that the site has. Beside `two_layer`, `alone` adds little
#: that its twin, the fine-tuned model, does not.
_OWN_HALF = (Contender.TWO_LAYER, Contender.LOCAL_BLEND, Contender.ALONE, Contender.TREES)
_ENOUGH_TO_PICK, _PICKED_PARTS = 100, 4


def train_contenders(trainer: Trainer, data: SiteData, finetuned: Trainer | None, alone: Trainer | None) -> Ensemble:
    """With privacy off and `compare_alone=false`, just the run's own model."""
    settings = trainer.settings
    if not settings.strategy.shared_roles() and not settings.across.sources:
        return local_contenders(trainer, data)
    if settings.privacy.name == "off" and not settings.compare_alone and settings.strategy.shared_roles():
        return Ensemble(data.spec, trainer.task, {Contender.SHARED: trainer.as_member()})
    local = Ensemble(data.spec, trainer.task)
    if settings.compare_alone or not settings.strategy.shared_roles():
        # As a twin: what a strategy adds to the network, the site could have without joining.
        local = local_contenders(alone or train_alone(settings, data.reading(()), twin=trainer), data)
    local = _with_what_crossed(local, data, settings)
    if not settings.strategy.shared_roles():
        return local
    return with_joint_contenders(local, trainer, finetuned or finetune(trainer, data), data)


def contenders_of_trees(settings: Settings, data: SiteData, shared: Forest | None) -> Ensemble:
    """A log's windows leave a network nothing to add. Accounts have the same local rivals as in any other run."""
    ensemble = Ensemble(data.spec, build_task(settings.chosen_task, settings.dataset.metric))
    if settings.compare_alone and not data.spec.transactions:
        ensemble = local_contenders(train_alone(with_network(settings), data.reading(())), data)
    if (settings.compare_alone or shared is None) and Contender.TREES not in ensemble.members:
        _add_trees(ensemble, Contender.TREES, data, settings, ())
    ensemble = _with_what_crossed(ensemble, data, settings)
    if shared is None:
        return ensemble
    own, ensemble.members = _own_half(ensemble, settings), {Contender.SHARED: Trees(shared), **ensemble.members}
    if own:
        _add_trees(ensemble, Contender.TREES_SHARED, data, settings, settings.across.sources, Contender.SHARED)
        if not settings.unit:  # the joint trees have then read all that the site's own have, in many more rows
            ensemble.members[Contender.BLEND] = Blend((*[Contender.SHARED] * 3, own))
        elif not data.spec.transactions:  # with no windows to read, they would only dilute a log's own trees
            ensemble.members[Contender.BLEND] = Blend((Contender.SHARED, own))
    return ensemble


def with_network(settings: Settings) -> Settings:
    """For a run of trees, the network that goes with the same data."""
    model = GcnSettings(**settings.model.model_dump(include=set(ModelSettings.model_fields)) | {"name": "gcn"})
    return settings.model_copy(update={"model": model})


def local_contenders(alone: Trainer, data: SiteData) -> Ensemble:
    """`alone`, the rivals that suit the kind of data, and the blend of them all. None reads what has crossed."""
    settings, ensemble = alone.settings, Ensemble(data.spec, alone.task, {Contender.ALONE: alone.as_member()})
    members = ensemble.members
    if settings.compare_alone:
        members |= {name: rival.as_member() for name, rival in train_rivals(alone, alone.data if data.border else data)}
    if settings.compare_alone and _is_plain_graph(settings, data) and data.spec.target == "classification":
        members[Contender.LINEAR] = logistic_regression(alone)
    if data.border:
        ensemble.reads |= {name: () for name, member in members.items() if isinstance(member, Gnn)}
    if _with_trees(settings, data):
        _add_trees(ensemble, Contender.TREES, data, settings, ())
    if len(members) > 1:
        members[Contender.LOCAL_BLEND] = _picked(ensemble, data, ()) or Blend(tuple(members))
    return ensemble


def with_joint_contenders(local: Ensemble, shared: Trainer, finetuned: Trainer, data: SiteData) -> Ensemble:
    settings = shared.settings
    members = {Contender.SHARED: shared.as_member(), Contender.FINETUNED: finetuned.as_member(), **local.members}
    ensemble = replace(local, members=members)
    if _with_trees(settings, data):
        _add_trees(ensemble, Contender.TREES_SHARED, data, settings, settings.across.sources, Contender.SHARED)
    if own := _own_half(local, settings):
        # A model of accounts' rows is fit to score as it is, and fine-tuning on a few positives may spoil it.
        unchanged: tuple[Contender, ...] = (Contender.SHARED, own) if settings.unit in OWN_ROW_UNITS else ()
        if settings.unit in ACCOUNT_UNITS and Contender.TREES_SHARED in members:
            unchanged += (Contender.TREES_SHARED,)
        is_of_graphs = data.spec.level == "graph" and _with_trees(settings, data) and not settings.unit
        if _is_plain_graph(settings, data) or is_of_graphs:
            # Most of the blend is joint, since no noise has spoilt that part.
            unchanged = (Contender.SHARED, Contender.FINETUNED)
        picked = _picked(ensemble, data, (Contender.FINETUNED,))
        members[Contender.BLEND] = picked or Blend((Contender.FINETUNED, own, *unchanged))
    return ensemble


def _picked(ensemble: Ensemble, data: SiteData, start: tuple[Contender, ...]) -> Blend | None:
    """For an amount, a mean with a weak model is weak. So each part is the one that then adds most on validation."""
    if data.spec.target != "regression" or len(data.val) < _ENOUGH_TO_PICK:
        return None
    scorer, parts = Scorer(ensemble, data.val.graph, data.val.nodes), list[str](start)
    single = [name for name, member in ensemble.members.items() if not isinstance(member, Blend)]

    def merit_with(name: str) -> float:
        mean = np.mean([scorer.probabilities(part) for part in (*parts, name)], axis=0)
        return ensemble.task.merit(mean, data.val.labels)

    while len(parts) < _PICKED_PARTS:
        parts.append(max(single, key=merit_with))
    return Blend(tuple(parts))


def _own_half(local: Ensemble, settings: Settings) -> Contender | None:
    """A part of the joint blend owes nothing to joint training, which limits the harm of a poor shared model."""
    crossed = [name for name, sources in TREES_READING.items() if sources == settings.across.sources]
    return next((name for name in (*crossed, *_OWN_HALF) if name in local.members), None)


def _with_what_crossed(local: Ensemble, data: SiteData, settings: Settings) -> Ensemble:
    """The site's own trees with each source, and with both, so that each can be given its credit."""
    for name, sources in TREES_READING.items():
        wanted = settings.compare_alone or (sources == settings.across.sources and not settings.strategy.shared_roles())
        if wanted and set(sources) <= set(settings.across.sources):
            _add_trees(local, name, data, settings, sources)
    return local


def _is_plain_graph(settings: Settings, data: SiteData) -> bool:
    """Tables have trees for a rival, and under privacy the graph has a larger network."""
    return settings.dataset.level == "node" and not (_with_trees(settings, data) or settings.unit)


def _with_trees(settings: Settings, data: SiteData) -> bool:
    """For whatever came as tables, and where there are no classes for a logistic regression."""
    return settings.compare_alone and ("agreed" in data.preprocessing or data.spec.target != "classification")


def _add_trees(
    ensemble: Ensemble,
    name: Contender,
    data: SiteData,
    settings: Settings,
    sources: tuple[Source, ...],
    fed_by: Contender | None = None,
) -> None:
    def labelled(split: Split) -> tuple[np.ndarray, np.ndarray]:
        graph, nodes = split.graph, split.nodes
        if data.spec.transactions:  # only these rows need be copied
            graph, nodes = graph.rows(nodes), np.arange(len(nodes))
        return np.hstack(Scorer(ensemble, graph.reading(sources), nodes).tree_inputs(fed_by, columns)), split.labels

    sample, weights = training_sample(data, settings.seed)
    columns = telling_columns(sample)
    forest = fit_forest(labelled(sample), labelled(data.val), data.spec.num_classes, settings, weights)
    ensemble.members[name] = Trees(forest, fed_by, columns)
    if sources != settings.across.sources:
        ensemble.reads[name] = sources
