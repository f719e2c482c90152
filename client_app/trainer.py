"""Local training: one site's data on its device, a network to work in, and the steps of a round."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedatlas_core import metrics
from fedatlas_core.data.graph import Graph, SiteData, Split
from fedatlas_core.errors import ConfigError, RunError
from fedatlas_core.protocol.messages import Arrays
from fedatlas_core.protocol.settings import Settings
from fedatlas_core.seeds import derive_seed
from models.adam import Adam
from models.build import build_network
from models.dropout import Dropout
from models.flat import FlatParameters
from models.inputs import GraphInputs
from strategies.registry import load_half
from strategies.site import Examples, SiteHalf, SiteView


class DivergedError(RunError):
    def __init__(self) -> None:
        super().__init__("training gave NaN or infinity; lower the learning rates, or scale the features")


def pick_device(choice: str) -> torch.device:
    if choice == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(choice)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ConfigError(f"device={choice}, but this site sees {torch.cuda.device_count()} CUDA device(s).")
    return device


@dataclass
class Optimisers:
    """A site's optimiser state. `shared` is None when the shared parameters take plain SGD steps."""

    personal: Adam
    shared: Adam | None


class Trainer:
    """The network is scratch space: a caller loads all its parameters before each use."""

    def __init__(self, settings: Settings, data: SiteData, centre: np.ndarray | None = None) -> None:
        self.settings, self.data, self.centre = settings, data, centre
        self.device = pick_device(settings.device)
        strategy = settings.strategy
        self.network = build_network(settings.model, data.layout, strategy.structure_width(), settings.seed)
        self.parameters = FlatParameters(self.network, strategy.shared_roles(), self.device)
        self._initial = self.parameters.values.clone()
        self._inputs: dict[Graph, GraphInputs] = {}
        self.training = Examples(
            self.inputs(data.train.graph),
            torch.as_tensor(data.train.nodes, device=self.device),
            torch.as_tensor(data.train.labels, device=self.device),
        )
        counts = np.bincount(data.train.labels, minlength=data.layout.num_classes).clip(1)
        self._class_weights = torch.tensor(counts**-settings.balance, dtype=torch.float32, device=self.device)
        self._half_class = load_half((settings.private_form or strategy).site_half)

    def inputs(self, graph: Graph) -> GraphInputs:
        if graph not in self._inputs:
            self._inputs[graph] = GraphInputs(
                graph,
                scaling=self.settings.model.scaling,
                directed=self.data.layout.directed,
                centre=self.centre,
                device=self.device,
            )
        return self._inputs[graph]

    def half(self, memory: Arrays) -> SiteHalf:
        return self._half_class(self.settings.strategy, self.view(), memory)

    def view(self) -> SiteView:
        return SiteView(
            self.network,
            self.parameters,
            self.data.layout,
            self.training,
            self.training_loss,
            self.settings.seed,
        )

    def reset(self) -> None:
        self.parameters.values.copy_(self._initial)

    def snapshot(self) -> np.ndarray:
        """A copy of all parameters, shared and personal."""
        return self.parameters.values.cpu().numpy().copy()

    def restore(self, snapshot: np.ndarray) -> None:
        self.parameters.values.copy_(torch.from_numpy(snapshot))

    def optimisers(self, personal: Arrays | None = None, shared: Arrays | None = None) -> Optimisers:
        """Fresh optimisers, or ones that go on from stored state."""
        uses_adam = self.settings.strategy.local_optimizer == "adam"
        return Optimisers(
            Adam.starting(self.parameters.personal, personal),
            Adam.starting(self.parameters.shared, shared) if uses_adam else None,
        )

    def train(self, half: SiteHalf, optimisers: Optimisers, round_number: int) -> Tensor:
        """Take the round's local steps, and give the change of the shared parameters."""
        strategy, parameters = self.settings.strategy, self.parameters
        before = parameters.shared.clone()
        dropout = Dropout(derive_seed(self.settings.seed, "dropout", self.data.name, round_number), self.device)
        for _ in range(self.steps_per_round):
            gradient = self.gradient(half, dropout)
            gradient.addcmul_(parameters.values, parameters.decays, value=self.settings.weight_decay)
            half.adjust_gradient(gradient)
            shared, personal = gradient[: parameters.shared_size], gradient[parameters.shared_size :]
            if optimisers.shared:
                optimisers.shared.step(parameters.shared, shared, strategy.local_lr)
            else:
                parameters.shared.sub_(shared, alpha=strategy.local_lr)
            if len(personal):
                optimisers.personal.step(parameters.personal, personal, strategy.personal_lr)
        if not parameters.values.sum().isfinite():
            raise DivergedError
        return parameters.shared - before

    @property
    def steps_per_round(self) -> int:
        return self.settings.strategy.local_steps if len(self.data.train) else 0

    def gradient(self, half: SiteHalf, dropout: Dropout) -> Tensor:
        """Of the mean loss, for all parameters, as one flat vector."""
        with torch.enable_grad():
            output = self.network(self.training.inputs, dropout)
            loss, extra = self._task_loss(output.logits), half.extra_loss(output)
            return self.parameters.gradient(loss if extra is None else loss + extra)

    @torch.no_grad()
    def training_loss(self) -> float:
        return self._task_loss(self.network(self.training.inputs).logits).item() if len(self.data.train) else 0.0

    @torch.no_grad()
    def logits(self, graph: Graph) -> Tensor:
        return self.network(self.inputs(graph)).logits

    def probabilities(self, split: Split) -> np.ndarray:
        # In float64, so that confident scores do not round to a tie.
        probabilities = self.logits(split.graph)[split.nodes].double().softmax(dim=1).cpu().numpy()
        if not np.isfinite(probabilities).all():
            raise DivergedError
        return probabilities

    def score(self, split: Split) -> float | None:
        if len(split) == 0:
            return None
        return metrics.score(self.settings.dataset.metric, self.probabilities(split), split.labels)

    def _task_loss(self, logits: Tensor) -> Tensor:
        training = self.training
        return functional.cross_entropy(logits.index_select(0, training.nodes), training.labels, self._class_weights)
