"""The site's side of a strategy: the hooks that a learner calls. As it stands, it is FedAvg's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, Protocol, Self, TypeVar

import numpy as np
from torch import Tensor

from fedatlas.models.base import Network, Output, Structure
from fedatlas.models.flat import FlatParameters
from fedatlas.models.inputs import GraphInputs
from fedatlas.protocol.messages import Arrays
from fedatlas.settings.dataset import DataSpec
from fedatlas.settings.model import ModelSettings
from fedatlas.settings.privacy import Purpose
from fedatlas.settings.strategy import StrategySettings
from fedatlas.tasks.loaders import Examples

SettingsT = TypeVar("SettingsT", bound=StrategySettings)


class Mechanisms(Protocol):
    """Bounded, noised and charged figures of the data. Each comes with the standard deviation of its noise."""

    def noised_sums(
        self, purpose: Purpose, rows: Tensor, groups: Tensor, count: int, *, nonnegative: bool = False
    ) -> tuple[np.ndarray, float]:
        """The sum of each group's rows. There is a row for each example, and each unit's part is cut to length 1.

        With `nonnegative`, a negative entry counts as zero, and the sums need less noise.
        """

    def noised_degrees(self, edges: Tensor, examples: Tensor, num_nodes: int) -> tuple[np.ndarray, float]:
        """How many of the examples have each capped degree."""


@dataclass(frozen=True)
class SiteView:
    """What a client strategy may look at. Validation and test labels are not in it."""

    network: Network
    parameters: FlatParameters
    spec: DataSpec
    training: Examples
    training_loss: Callable[[], float]
    seed: int
    model: ModelSettings
    #: Counts examples that the strategy passes through a network of its own.
    count_passes: Callable[[int], None]
    #: Under differential privacy, the only source of what the strategy sends or remembers.
    mechanisms: Mechanisms | None = None
    #: Under `blog-noise`, perturbs the features that the strategy is about to send.
    blur: Callable[[np.ndarray], np.ndarray] = np.asarray


class ClientStrategy(Generic[SettingsT]):
    """One is made for each request. Whatever must outlast the request goes in `memory`."""

    #: The attributes that `extra_loss` and `example_losses` read, which a stack of sites holds end to end. A class
    #: that has its own loss and does not name them trains one site at a time.
    loss_tensors: ClassVar[tuple[str, ...] | None] = ()
    #: Whether its weights may stay in a stack on the device for the whole round. Then no hook of a round may read
    #: them, and `adjust_gradient` must take a row for each site. A subclass must say so again.
    on_device: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.on_device = vars(cls).get("on_device", False)
        if vars(cls).keys() & {"extra_loss", "example_losses"} and "loss_tensors" not in vars(cls):
            cls.loss_tensors = None

    def __init__(self, settings: SettingsT, site: SiteView, memory: Arrays) -> None:
        self.settings, self.site, self.memory = settings, site, memory

    def start(self) -> None:
        """Set the starting values of the personal parameters."""

    def summary(self) -> Arrays:
        """What the server needs before round 1. Its names must be in the settings' `summary_fields`."""
        return {}

    def receive(self, offer: Arrays) -> None:
        """Load the server's offer into the shared parameters."""
        self.site.parameters.load(shared=offer["model"])

    def extra_loss(self, output: Output, batch: Examples) -> Tensor | None:
        return None

    @classmethod
    def observe(cls, clients: Sequence[Self], structure: Structure, inputs: GraphInputs) -> None:
        """See the structure features of a step of one site, or of a stack of them."""

    def example_losses(self, output: Output, inputs: GraphInputs, rows: Tensor) -> Tensor | None:
        """Under DP-SGD, in place of `extra_loss`: one loss for each training example, from its own row of `output`."""
        return None

    def adjust_gradient(self, gradient: Tensor) -> None:
        """Change, in place, the flat gradient of all parameters before each step."""

    def upload(self) -> Arrays:
        """What goes beside the update. Its names must be in the settings' `upload_fields`."""
        return {}
