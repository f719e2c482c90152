"""The shared model, trained on at one site with nothing shared and no noise."""

from client_app.alone import best_of_rounds
from client_app.trainer import Trainer
from fedatlas_core.data.graph import Graph, SiteData
from models.inputs import GraphInputs
from strategies.baselines.settings import LocalSettings

#: Of the rounds and the learning rate of training alone: the start is good already, and should not be forgotten.
_SHARE = 0.5


class _KeptStructure(LocalSettings):
    width: int | None

    def structure_width(self) -> int | None:
        return self.width


class _FineTuner(Trainer):
    def __init__(self, shared: Trainer, data: SiteData) -> None:
        self._shared = shared
        settings = shared.settings
        strategy = _KeptStructure(
            name="local",
            personal_lr=_SHARE * settings.alone_lr,
            local_steps=settings.strategy.local_steps,
            width=settings.strategy.structure_width(),
        )
        super().__init__(settings.replaced(strategy=strategy), data, shared.centre)
        self.network.load_state_dict(shared.network.state_dict())

    def inputs(self, graph: Graph) -> GraphInputs:
        return self._shared.inputs(graph)


def finetune(shared: Trainer, data: SiteData) -> Trainer:
    """A copy at its best validation round, which may be the start. `shared` is left as it is."""
    tuner = _FineTuner(shared, data)
    rounds = max(1, round(_SHARE * shared.settings.rounds))
    tuner.restore(best_of_rounds(tuner, rounds, start_score=tuner.score(data.val)))
    return tuner
