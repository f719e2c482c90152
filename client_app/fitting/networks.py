"""Networks that a site trains by itself: from nothing, or onward from the shared one."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pkgutil import resolve_name
from typing import NamedTuple

import numpy as np
import torch

from fedatlas.client_app.fitting.best import Fitted, fit_best, steady_judge
from fedatlas.client_app.trainer import Trainer
from fedatlas.data.graph import Graph, SiteData, Split
from fedatlas.errors import DivergedError
from fedatlas.evaluation.folds import folds_of, thinned
from fedatlas.models.adam import Adam
from fedatlas.models.features import mean_row
from fedatlas.models.inputs import GraphInputs
from fedatlas.models.rng import StepRng
from fedatlas.models.settings import PerceptronSettings
from fedatlas.seeds import derive_seed
from fedatlas.settings.model import ModelSettings, Role
from fedatlas.settings.privacy import DpSettings
from fedatlas.settings.run import Settings
from fedatlas.strategies.baselines.settings import LocalSettings
from fedatlas.strategies.client import ClientStrategy

SCORE_EVERY = 5
#: Fine-tuning gets this share of the rounds and the learning rate of training alone, since its start is good already.
_FINE_SHARE = 0.5
#: A stopping point is picked on at most so many validation rows.
_MOST_JUDGED_ROWS = 50_000
_UNSHARED = LocalSettings(name="local")


class Pull(NamedTuple):
    """The weights start at `share` of the shared ones, and are pulled back there with this `strength`."""

    share: float
    rate: float
    strength: float


class Pulls(NamedTuple):
    """As many tries with the shared model as without it."""

    fine_tuning: tuple[Pull, ...]
    alone: tuple[Pull, ...]


#: The fast rates suit a linear model on rows of length 1, and the slow one a deeper model or standardised columns.
BROAD = Pulls(
    (Pull(1, 0.1, 1e-3), Pull(1, 0.3, 1e-4), Pull(0.25, 0.3, 1e-4), Pull(0.25, 0.03, 1e-2)),
    (Pull(0, 0.1, 1e-3), Pull(0, 0.3, 1e-4), Pull(0, 0.3, 1e-5), Pull(0, 0.03, 1e-2)),
)
#: For standardised columns and a handful of positives, which a fast rate or a weak pull would learn by heart.
GENTLE = Pulls(
    (Pull(1, 0.03, 1), Pull(1, 0.01, 1e-2), Pull(0.25, 0.03, 0.1)),
    (Pull(0, 0.03, 0.1), Pull(0, 0.03, 0.3), Pull(0, 0.03, 1e-2)),
)


class _WithStructure(LocalSettings):
    width: int | None

    def structure_width(self) -> int | None:
        return self.width


class LocalTrainer(Trainer):
    """A trainer that borrows the inputs that `lender` has prepared."""

    def __init__(self, settings: Settings, data: SiteData, centre: np.ndarray | None, lender: Trainer | None) -> None:
        self._lender = lender if lender and lender.centre is centre else None
        super().__init__(settings, data, centre)

    def _places(self, stacked_rows: int | None) -> tuple[torch.device, torch.device | None]:
        device, stacks_on = super()._places(stacked_rows)
        if self._lender and self._lender.device != device:
            self._lender = None
        return device, stacks_on

    def inputs(self, graph: Graph) -> GraphInputs:
        return self._lender.inputs(graph) if self._lender else super().inputs(graph)


def train_alone(settings: Settings, data: SiteData, twin: Trainer | None = None) -> Fitted[Trainer]:
    """The network is that of `twin`, with its structure channel, or else that of `strategy=local`."""
    centre = mean_row(data.train.graph.features, settings.model.scaling) if settings.model.centre else None
    trainer = LocalTrainer(_unshared(settings, settings.alone_lr, twin), data, centre, twin)
    return _at_best(trainer, partial(_rounds, trainer, trainer.client({}), settings.rounds), settings.patience)


def finetune(shared: Trainer, data: SiteData, settings: Settings | None = None, kept: float = 1.0) -> Fitted[Trainer]:
    """Train a copy and return it at its best round. With `kept` below 1 it starts nearer to a fresh network."""
    settings, share = settings or shared.settings, 1 - kept * (1 - _FINE_SHARE)
    tuner = LocalTrainer(_unshared(settings, share * settings.alone_lr, shared), data, shared.centre, shared)
    fresh = tuner.parameters.values.clone()
    tuner.network.load_state_dict(shared.network.state_dict())
    tuner.parameters.values.lerp_(fresh, 1 - kept)
    rounds = partial(_rounds, tuner, tuner.client({}), max(1, round(share * settings.rounds)), with_start=True)
    return _at_best(tuner, rounds, settings.patience)


def fit_personal(trainer: Trainer, client: ClientStrategy) -> None:
    """A site that comes after the training fits its fresh personal parameters to the finished model."""
    if len(trainer.parameters.personal):
        rounds = trainer.settings.rounds
        _at_best(trainer, partial(_rounds, trainer, client, rounds, with_start=True, only_personal=True))


def pulled(lender: Trainer, data: SiteData, model: ModelSettings, pulls: Sequence[Pull]) -> Fitted[Trainer]:
    """The best step under any of the pulls. They pull towards `lender` if it has this model, and else towards zero."""
    settings, source = lender.settings.replaced(model=model), lender.network
    if isinstance(model, PerceptronSettings):
        # It reads no edge, so a step needs only the labelled rows, and no structure channel.
        settings, source = settings.replaced(strategy=_UNSHARED), source.edgeless_part()
        data = replace(data, train=_lone_rows(data.train), val=_lone_rows(data.val))
    if model != lender.settings.model:
        settings = settings.replaced(strategy=_UNSHARED)
    tuner = LocalTrainer(settings, data, lender.centre, lender)
    fresh = tuner.parameters.values.clone()
    if model == lender.settings.model:
        tuner.network.load_state_dict(source.state_dict())
    shared = tuner.parameters.values.clone()
    # With no validation rows the last attempt is kept, and the first pull is the safest.
    steps = partial(_pulled_steps, tuner, fresh, shared)
    return _at_best(tuner, lambda val: (one for pull in pulls[::-1] for one in steps(pull, val)))


def _unshared(settings: Settings, rate: float, twin: Trainer | None) -> Settings:
    width, steps = twin.settings.strategy.structure_width() if twin else None, settings.strategy.local_steps
    return settings.replaced(strategy=_WithStructure(name="local", personal_lr=rate, local_steps=steps, width=width))


def _at_best(
    trainer: Trainer, attempts_on: Callable[[Split], Iterator[Fitted[np.ndarray]]], patience: int | None = None
) -> Fitted[Trainer]:
    settings, val = trainer.settings, trainer.data.val
    patience = patience and math.ceil(patience / settings.scoring_interval)
    if trainer.data.spec.level == "link":
        best = fit_best(attempts_on(val), lambda score: score, patience=patience)
        trainer.restore(best.model)
        return Fitted(trainer, best.outputs)
    rows, counts = thinned(val.labels, _MOST_JUDGED_ROWS, settings.seed)
    entities = None if val.entities is None else val.entities[rows]
    judged = val if len(rows) == len(val) else Split(val.graph, val.nodes[rows], val.labels[rows], entities=entities)
    folds = folds_of(judged)
    judge = steady_judge(trainer.task, judged.labels, folds, settings.balance, counts)
    best = fit_best(attempts_on(judged), judge, folds, patience)
    trainer.restore(best.model)
    if judged is val:
        return Fitted(trainer, best.outputs)
    outputs = _attempt(trainer, val).outputs  # the rows that were not judged had no say in this attempt
    outputs[rows] = best.outputs
    return Fitted(trainer, outputs)


def _attempt(trainer: Trainer, val: Split) -> Fitted[np.ndarray]:
    """Return the trainer's parameters with its validation outputs, or for links its validation score."""
    trainer.recalibrate()
    is_of_links = trainer.data.spec.level == "link"
    return Fitted(
        trainer.snapshot(), np.array([trainer.score(val) or 0]) if is_of_links else trainer.probabilities(val)
    )


def _rounds(
    trainer: Trainer,
    client: ClientStrategy,
    rounds: int,
    val: Split,
    *,
    with_start: bool = False,
    only_personal: bool = False,
) -> Iterator[Fitted[np.ndarray]]:
    optimisers, shared = trainer.optimisers(), trainer.parameters.shared.clone()
    if with_start:
        yield _attempt(trainer, val)
    for round_number in range(1, rounds + 1):
        trainer.update(client, optimisers, round_number)
        if only_personal:
            trainer.parameters.shared.copy_(shared)
        if round_number % trainer.settings.scoring_interval == 0 or round_number == rounds:
            yield _attempt(trainer, val)


def _pulled_steps(
    tuner: Trainer, fresh: torch.Tensor, shared: torch.Tensor, pull: Pull, val: Split
) -> Iterator[Fitted[np.ndarray]]:
    settings, parameters, values = tuner.settings, tuner.parameters, tuner.parameters.values
    privacy = settings.privacy
    steps = privacy.tuning_steps if isinstance(privacy, DpSettings) else min(DpSettings().tuning_steps, settings.rounds)
    values.copy_(fresh.lerp(shared, pull.share))
    # What the strategy would start from without privacy, such as the exact curvature.
    resolve_name(settings.strategy.client_class)(settings.strategy, tuner.view(), {}).start()
    client, anchor, adam = (
        ClientStrategy(settings.strategy, tuner.view(), {}),
        pull.share * shared,
        Adam.starting(values),
    )
    # Nothing pulls the structure encoder back, so it moves slowly. A curvature stays where it starts.
    rates = pull.rate * parameters.decays
    for name, role in parameters.roles.items():
        if role is Role.STRUCTURE:
            rates[parameters.spans[name]] = settings.alone_lr
    rng = StepRng(derive_seed(settings.seed, "tuning", tuner.data.name), tuner.device)
    for step in range(steps + 1 if len(tuner.data.train) else 1):
        if step:
            gradient = tuner.gradient(client, rng).addcmul_(values - anchor, parameters.decays, value=pull.strength)
            direction = torch.zeros_like(values)
            adam.step(direction, gradient, 1)
            values.addcmul_(direction, rates)
        if step % SCORE_EVERY == 0 or step == steps:
            try:
                yield _attempt(tuner, val)
            except DivergedError:
                return


def _lone_rows(split: Split) -> Split:
    graph = Graph(split.graph.features[split.nodes], split.graph.edges[:, :0])
    return replace(split, graph=graph, nodes=np.arange(len(split)))
