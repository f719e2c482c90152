"""The same model trained by the site alone: the yardstick for what joining gained. It equals `strategy=local`."""

import numpy as np

from client_app.trainer import Trainer
from fedatlas_core.data.graph import SiteData
from fedatlas_core.metrics import is_better
from fedatlas_core.protocol.settings import Settings
from models.features import mean_row
from strategies.baselines.settings import LocalSettings


def train_alone(settings: Settings, data: SiteData) -> Trainer:
    """A trainer that holds the parameters of the site's best validation round."""
    strategy = LocalSettings(name="local", personal_lr=settings.alone_lr, local_steps=settings.strategy.local_steps)
    centre = mean_row(data.train.graph.features, settings.model.scaling) if settings.model.centre else None
    trainer = Trainer(settings.replaced(strategy=strategy), data, centre)
    trainer.restore(best_of_rounds(trainer, settings.rounds))
    return trainer


def best_of_rounds(trainer: Trainer, rounds: int, start_score: float | None = None) -> np.ndarray:
    """Train on from the trainer's parameters, and give those of the best validation round."""
    half, optimisers = trainer.half({}), trainer.optimisers()
    best, best_score = trainer.snapshot(), start_score
    for round_number in range(1, rounds + 1):
        trainer.train(half, optimisers, round_number)
        if round_number % trainer.settings.scoring_interval == 0 or round_number == rounds:
            score = trainer.score(trainer.data.val)
            if is_better(score, best_score):
                best, best_score = trainer.snapshot(), score
    return best
