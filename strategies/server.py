"""The server's side of a strategy: who is combined with whom. As it stands, it is FedAvg's: everyone with everyone."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fedatlas.errors import ConfigError
from fedatlas.models.adam import Adam
from fedatlas.models.build import build_network
from fedatlas.models.device_rows import row_of
from fedatlas.models.flat import FlatParameters
from fedatlas.models.solver import Solver
from fedatlas.protocol.messages import Arrays, Shapes
from fedatlas.seeds import derive_seed
from fedatlas.settings.dataset import DataSpec
from fedatlas.settings.model import ModelSettings
from fedatlas.settings.strategy import StrategySettings
from fedatlas.storage.packing import Tree
from fedatlas.strategies.client import SettingsT
from fedatlas.strategies.evidence import Validation


class Upload(NamedTuple):
    """What a site sends beside its update, and the round that it trained. Under asynchrony that may be long past."""

    arrays: Arrays
    round: int


class GroupUpdate(NamedTuple):
    """The weighted mean of a group's updates, or what `combine` made of them, and the sum of their weights."""

    delta: Tensor
    weight: float


@dataclass(frozen=True)
class ModelFactory:
    """What a server strategy knows of the run besides its own settings."""

    model: ModelSettings
    spec: DataSpec
    seed: int
    rounds: int
    #: Under secure aggregation, the fewest sites that a group may have. There is no probe then.
    smallest_group: int = 1
    #: If the model is fitted from sums: its solver, and what one of a site's sums is multiplied by before it is sent.
    grower: Solver | None = None
    scale_of_sums: float = 1.0

    def group_model(self, strategy: StrategySettings, values: Tensor | None = None) -> "GroupModel":
        """The starting model, or one that goes on from `values`."""
        if self.grower and strategy.shared_roles():
            return GroupSums(strategy, values, self.grower, self.scale_of_sums)
        if values is None:
            values = torch.empty(0) if self.grower else self.parameters(strategy).shared
        return GroupModel(strategy, values)

    def parameters(self, strategy: StrategySettings, variant: int = 0) -> FlatParameters:
        """Variant 0 is the starting model of every site; each other one starts somewhere else."""
        seed = derive_seed(self.seed, "variant", variant) if variant else self.seed
        network = build_network(self.model, self.spec, strategy.structure_width(), seed)
        return FlatParameters(network, strategy.shared_roles(), torch.device("cpu"))


#: Runs a throwaway strategy on these sites for so many rounds, and gives its validation score, if the sites send any.
Probe = Callable[["ServerStrategy[Any]", Sequence[str], int], Validation | None]


class GroupModel:
    """The shared parameters of one group of sites, and the server optimiser that moves them."""

    #: On a GPU: a copy of `values` as they were after the last update, which all of the group's requests share.
    _offer: np.ndarray | None = None

    def __init__(self, settings: StrategySettings, values: Tensor) -> None:
        self.settings, self.values = settings, values.clone()
        self.adam = Adam.starting(self.values) if settings.server_optimizer == "adam" else None

    def offer(self) -> np.ndarray:
        if self.values.is_cpu:
            return self.values.numpy()
        self._offer = row_of(self.values.clone()) if self._offer is None else self._offer
        return self._offer

    def apply(self, delta: Tensor) -> None:
        """The model moves to the device that the update is on."""
        self.values, self._offer = self.values.to(delta.device), None
        if self.adam:
            self.adam.first, self.adam.second = self.adam.first.to(delta.device), self.adam.second.to(delta.device)
            self.adam.step(self.values, -delta, self.settings.server_lr)
        else:
            self.values += delta

    def take(self, update: GroupUpdate) -> None:
        self.apply(update.delta)

    def extend(self) -> None:
        """Make the last model of an earlier run the first of this one."""

    @property
    def update_size(self) -> int:
        return len(self.values)

    @property
    def adjustable(self) -> Tensor:
        """A view of the values that may be moved a little with no harm."""
        return self.values


class GroupSums(GroupModel):
    """A group's joint trees or linear model. An update is the mean of its sites' sums."""

    def __init__(self, settings: StrategySettings, values: Tensor | None, solver: Solver, scale: float) -> None:
        self.settings, self.adam, self._solver, self._scale = settings, None, solver, scale
        self.values = torch.from_numpy(solver.start()) if values is None else values.clone()

    def take(self, update: GroupUpdate) -> None:
        sums = update.delta.double().numpy() * (update.weight / self._scale)
        self._solver.take(self.values.numpy(), sums, update.weight)

    def extend(self) -> None:
        self.values = torch.from_numpy(self._solver.restart(self.values.numpy()))

    @property
    def update_size(self) -> int:
        return self._solver.sums_size(self.values.numpy())

    @property
    def adjustable(self) -> Tensor:
        return torch.from_numpy(self._solver.adjustable(self.values.numpy()))


def weighted_mean(vectors: Sequence[Tensor], weights: Sequence[float]) -> Tensor:
    mean, total = torch.zeros_like(vectors[0]), sum(weights)
    for vector, weight in zip(vectors, weights, strict=True):
        mean.add_(vector, alpha=weight / total)
    return mean


class ServerStrategy(Generic[SettingsT]):
    """A round calls `prepare`, `configure`, `observe`, `weight` and `aggregate`. Sites come in one fixed order."""

    #: Whether its models and its groups' updates may be on a GPU. A subclass must say so again.
    on_device: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.on_device = vars(cls).get("on_device", False)

    def __init__(self, settings: SettingsT, factory: ModelFactory) -> None:
        if type(self).combine is not ServerStrategy.combine and not settings.needs_each_update:
            raise ConfigError(f"{settings.name} overrides combine, so its settings must set needs_each_update = True.")
        self.settings, self.factory = settings, factory
        self.models = [factory.group_model(settings)]
        self.groups: dict[str, int] = {}

    @property
    def model_size(self) -> int:
        return len(self.models[0].values)

    def update_size(self, group: int) -> int:
        return self.models[group].update_size

    def summary_shapes(self) -> Shapes:
        return {}

    def upload_shapes(self) -> Shapes:
        return {}

    def check_upload(self, upload: Arrays) -> None:
        """Raise ValueError if a finite upload of the right shapes still makes no sense."""

    def admit(self, summaries: Mapping[str, Arrays]) -> None:
        """Put each site that joined in a group."""
        self.groups.update(dict.fromkeys(summaries, 0))

    def prepare(self, round_number: int, sampled: Sequence[str], probe: Probe) -> None:
        """Regroup, if it is time to, before this round's requests go out."""

    def nearest_group(self, site: str, groups: Sequence[int]) -> int:
        """For a site whose own group is too small to be masked."""
        return groups[0]

    def configure(self, site: str) -> Arrays:
        return {"model": self.models[self.groups[site]].offer()}

    def observe(self, uploads: Mapping[str, Upload]) -> None:
        """Take in what the sites sent beside their updates. It may change their groups and weights."""

    def weight(self, site: str, examples: int) -> float:
        return examples

    def combine(self, updates: Sequence[Tensor], weights: Sequence[float]) -> Tensor:
        """One group's updates as one. Called only if the settings have `needs_each_update`."""
        return weighted_mean(updates, weights)

    def aggregate(self, updates: Mapping[int, GroupUpdate]) -> None:
        """A group of which no site answered is missing."""
        for group, update in updates.items():
            self.models[group].take(update)

    def details(self, site: str) -> dict[str, float]:
        """Figures about one site for the results."""
        return {}

    def notes(self) -> list[str]:
        """Sentences for the results: choices made, and warnings."""
        return []

    def state(self) -> Tree:
        """What a checkpoint holds: plain values and arrays."""
        models = [
            {"values": one.values.cpu().numpy(), "adam": one.adam and one.adam.to_arrays()} for one in self.models
        ]
        return {"groups": self.groups, "models": models}

    def warm_start(self, state: Tree) -> None:
        """Start from the last state of an earlier run. The sites are admitted after this, with their new data."""
        self.restore(state)
        self.groups = {}
        for model in self.models:
            model.extend()

    def restore(self, state: Tree) -> None:
        """The sites have been admitted again by then, so whatever `admit` alone sets need not be in the state."""
        self.groups, self.models = state["groups"], []
        for stored in state["models"]:
            model = self.factory.group_model(self.settings, torch.from_numpy(stored["values"]))
            model.adam = model.adam and Adam.starting(model.values, stored["adam"])
            self.models.append(model)
