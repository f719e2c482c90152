"""Which models a site fits, by the kind of run and of data. None that counts as its own reads what has crossed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fedatlas.client_app.fitting.best import Fitted
from fedatlas.client_app.fitting.linear import TARGETS, fit_linear, rescaled
from fedatlas.client_app.fitting.networks import GENTLE, SCORE_EVERY, finetune, pulled, train_alone
from fedatlas.client_app.fitting.trees import fit_forest, reading, telling_columns, training_sample
from fedatlas.client_app.trainer import Trainer
from fedatlas.data.graph import SiteData, Split
from fedatlas.errors import TooManyLinkedRowsError
from fedatlas.evaluation.folds import folds_of
from fedatlas.evaluation.weighing import FittedCandidates, Outputs
from fedatlas.models.ensemble import Ensemble, Member, Scorer, Trees
from fedatlas.models.linear.member import Linear
from fedatlas.models.settings import GcnSettings, PerceptronSettings
from fedatlas.report.site_verdict import TREES_READING, Candidate
from fedatlas.settings.across import Source
from fedatlas.settings.model import ModelSettings
from fedatlas.settings.privacy import DpSettings, PrivacySettings
from fedatlas.settings.run import Settings
from fedatlas.settings.tables import RecordsSettings
from fedatlas.strategies.baselines.settings import LocalSettings
from fedatlas.tasks.base import build_task


def beside_network(
    trainer: Trainer, data: SiteData, finetuned: Fitted[Trainer] | None = None, alone: Fitted[Trainer] | None = None
) -> "Fitter":
    """`trainer` holds the run's own model. `finetuned` and `alone` are trained here unless they are given."""
    settings, fitter = trainer.settings, Fitter(trainer.settings, data)
    if is_shared := bool(settings.strategy.shared_roles()):
        fitter.add(Candidate.SHARED, trainer.as_member())
        if settings.privacy.name == "off" and not settings.compare_alone:
            return fitter
        fitter.add_network(Candidate.FINETUNED, finetuned or finetune(trainer, data))
    elif not settings.across.sources:
        alone = alone or Fitted(trainer, trainer.probabilities(data.val))
    if settings.compare_alone or not is_shared:
        # As a twin: what a strategy adds to the network, the site could have without joining.
        fitter.add_own(alone or train_alone(settings, data.reading(()), twin=trainer))
    fitter.add_trees_with_others()
    return fitter


def beside_sums(settings: Settings, data: SiteData, shared: Member | None) -> "Fitter":
    """Fit the site's own models for a run of trees or a linear model. A log's windows need no network."""
    fitter = Fitter(settings, data)
    if shared:
        fitter.add(Candidate.SHARED, shared)
    if (
        isinstance(shared, Linear)
        and settings.unit
        and settings.compare_alone
        and data.spec.is_binary
        and len(data.train)
    ):
        fitter.add(Candidate.FINETUNED, *rescaled(shared, data, build_task(settings.chosen_task)))
    if settings.compare_alone:
        fitter.add_own(None if data.spec.transactions else _network_alone(settings, data.reading(())))
    elif shared is None and settings.model.name == "linear":
        fitter.add_linear()
    elif shared is None:
        fitter.add_trees(Candidate.TREES, ())
    fitter.add_trees_with_others()
    return fitter


def with_network(settings: Settings) -> Settings:
    """Return the settings of a run that has no network, with a GCN as the model."""
    model = GcnSettings(**settings.model.model_dump(include=set(ModelSettings.model_fields)) | {"name": "gcn"})
    return settings.model_copy(update={"model": model})


def _network_alone(settings: Settings, data: SiteData) -> Fitted[Trainer]:
    settings = with_network(settings)
    try:
        return train_alone(settings, data)
    except TooManyLinkedRowsError:
        return train_alone(settings.replaced(model=settings.model.model_copy(update={"neighbours": False})), data)


class Fitter:
    def __init__(self, settings: Settings, data: SiteData) -> None:
        self._settings, self._data = settings, data
        self._ensemble = Ensemble(data.spec, build_task(settings.chosen_task, settings.dataset.metric))
        self._held_out: Outputs = {}
        is_of_tables = "agreed" in data.preprocessing or data.spec.target != "classification"
        self._has_trees = settings.compare_alone and (is_of_tables or not settings.model.by_gradient)

    def add(self, name: Candidate, model: Member, held_out: np.ndarray | None = None) -> None:
        """`held_out` is from `fit_best`, if the site's validation rows picked the model."""
        self._ensemble.members[name] = model
        self._held_out |= {} if held_out is None else {name: held_out}
        if name.is_local and self._data.cross_site:
            self._ensemble.reads[name] = ()

    def add_network(self, name: Candidate, fitted: Fitted[Trainer]) -> None:
        self.add(name, fitted.model.as_member(), fitted.outputs)

    def add_own(self, alone: Fitted[Trainer] | None) -> None:
        """All that needs no joining."""
        if alone:
            self.add_network(Candidate.ALONE, alone)
        if alone and self._settings.compare_alone and not self._data.spec.transactions:
            for name, rival in _rivals(alone.model, alone.model.data if self._data.cross_site else self._data).items():
                self.add_network(name, rival)
        if self._settings.compare_alone and self._data.spec.target in TARGETS:
            self.add_linear()
        if self._has_trees:
            self.add_trees(Candidate.TREES, ())

    def add_linear(self) -> None:
        self.add(Candidate.LINEAR, *fit_linear(self._data, self._ensemble.task, self._settings))

    def add_trees_with_others(self) -> None:
        """The site's own trees with the shared model, and with each source that crossed, for its credit."""
        settings, crossed = self._settings, self._settings.across.sources
        for name, sources in TREES_READING.items():
            is_wanted = settings.compare_alone or (sources == crossed and not settings.strategy.shared_roles())
            if is_wanted and set(sources) <= set(crossed):
                self.add_trees(name, sources)
        if self._has_trees and Candidate.SHARED in self._ensemble.members:
            self.add_trees(Candidate.TREES_SHARED, crossed, Candidate.SHARED)

    def add_trees(self, name: Candidate, sources: tuple[Source, ...], fed_by: Candidate | None = None) -> None:
        def labelled(split: Split) -> tuple[np.ndarray, np.ndarray]:
            scorer = Scorer(self._ensemble, *reading(split, sources, data.spec))
            return np.hstack(scorer.tree_inputs(fed_by, columns)), split.labels

        data, settings = self._data, self._settings
        sample, weights = training_sample(data, settings.seed)
        columns, folds = telling_columns(sample), folds_of(data.val)
        forest, held_out = fit_forest(
            labelled(sample), labelled(data.val), folds, data.spec.num_classes, settings, weights
        )
        self.add(name, Trees(forest, fed_by, columns), held_out)
        if sources != settings.across.sources:
            self._ensemble.reads[name] = sources

    def fitted(self) -> FittedCandidates:
        return FittedCandidates.of(
            replace(self._ensemble, members=dict(self._ensemble.members)), self._data, self._held_out
        )


def _rivals(alone: Trainer, data: SiteData) -> Mapping[Candidate, Fitted[Trainer]]:
    """Other networks that a site would try if it had not joined. The run's own may be a poor choice for that."""
    settings, model = alone.settings, alone.settings.model
    if data.spec.level != "node":
        return {}
    if isinstance(settings.dataset, RecordsSettings):
        small: dict[str, Any] = {"layers": 1, "width": 16, "root": True, "dropout": 0.0, "scaling": model.scaling}
        models: dict[Candidate, ModelSettings] = {
            Candidate.PERCEPTRON: PerceptronSettings(name="perceptron", head=True, **small)
        }
        models |= {Candidate.ONE_LAYER: GcnSettings(name="gcn", **small)} if data.spec.has_edges else {}
        return {name: pulled(alone, data, rival, GENTLE.alone) for name, rival in models.items() if rival != model}
    if not isinstance(settings.privacy, DpSettings):
        return {}
    # Noise keeps the shared model small, and a site alone has no such limit.
    larger = settings.replaced(
        privacy=PrivacySettings(),
        strategy=LocalSettings(name="local"),
        model=GcnSettings(name="gcn", root=True, centre=True, input_dropout=0.25, scaling=model.scaling),
        weight_decay=Settings.model_fields["weight_decay"].default,
        rounds=2 * settings.privacy.tuning_steps,
        eval_every=SCORE_EVERY,
    )
    return {Candidate.TWO_LAYER: train_alone(larger, data)}
