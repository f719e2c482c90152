"""Fine-tuning the release model, and training alone."""

from client_app.alone import train_alone
from client_app.finetune import finetune
from client_app.trainer import Trainer


def tuned_models(shared: Trainer) -> tuple[Trainer, Trainer | None]:
    alone = train_alone(shared.settings, shared.data) if shared.settings.compare_alone else None
    return finetune(shared, shared.data), alone
