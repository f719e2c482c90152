"""What every network offers: declared parameters, and one forward signature."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fedatlas.models.inputs import GraphInputs
from fedatlas.models.rng import StepRng
from fedatlas.settings.dataset import DataSpec
from fedatlas.settings.model import ModelSettings, Role

#: Gives each named part of a network its own generator of starting weights.
Generators = Callable[[str], torch.Generator]


class Structure(NamedTuple):
    """The nodes' structure features are `code @ weight`. The product is wide, so it is formed only where needed."""

    code: Tensor
    weight: Tensor

    def of(self, nodes: Tensor) -> Tensor:
        """A row for each node. In a stack, `nodes` has a row for each site."""
        if nodes.dim() == 1:
            return self.code.index_select(0, nodes) @ self.weight
        code = self.code.flatten(0, 1).index_select(0, nodes.flatten()).unflatten(0, nodes.shape)
        return (code @ self.weight).flatten(0, 1)


class Output(NamedTuple):
    logits: Tensor
    structure: Structure | None = None


@dataclass(frozen=True)
class Declaration:
    role: Role
    decays: bool


class Declaring(nn.Module):
    """A module that says of each of its parameters what it is for."""

    def __init__(self) -> None:
        super().__init__()
        self._declarations: dict[str, Declaration] = {}

    def declare(self, name: str, values: Tensor, role: Role, *, decays: bool = True) -> nn.Parameter:
        self.declare_role(name, role, decays=decays)
        return nn.Parameter(values)

    def declare_role(self, name: str, role: Role, *, decays: bool = True) -> None:
        """`name` may be a dotted path, to a parameter of a module that declares nothing itself."""
        self._declarations[name] = Declaration(role, decays)

    def declared_parameters(self) -> Iterator[tuple[str, nn.Parameter, Declaration]]:
        """Yield each parameter that is not frozen, with its name and its declaration."""
        declarations = {
            f"{path}.{name}".lstrip("."): declaration
            for path, module in self.named_modules()
            if isinstance(module, Declaring)
            for name, declaration in module._declarations.items()
        }
        for name, parameter in self.named_parameters():
            if parameter.requires_grad:
                if name not in declarations:
                    raise TypeError(f"The parameter {name} has no declared role.")
                yield name, parameter, declarations[name]


class Network(Declaring):
    #: Whether `forward` also works with a first dimension for the sites on every tensor. See `stacks.py`.
    stacks = False
    #: About how many values the patches of one image take, which per-example clipping holds.
    patch_values = 0

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "forward" in vars(cls) and "stacks" not in vars(cls):
            cls.stacks = False

    def forward(self, inputs: GraphInputs, rng: StepRng | None = None) -> Output:
        """Without `rng` the network is in evaluation mode."""
        raise NotImplementedError

    def edgeless_part(self) -> "Network":
        """Return the part of the network that can learn when every node's only neighbour is itself."""
        return self

    def personal_figures(self) -> dict[str, float]:
        """Return figures about the personal parameters, for the site's report."""
        return {}


@dataclass(frozen=True)
class LayerPlan:
    """A layer maps its input once for each neighbour matrix and once for the node itself, and adds the parts."""

    inputs: int
    outputs: int
    neighbour_parts: int
    root: bool
    role: Role

    @property
    def parts(self) -> int:
        return self.neighbour_parts + self.root

    def initial_weight(self, generator: torch.Generator) -> Tensor:
        return glorot(self.inputs, self.outputs, generator, self.parts)

    def split(self, projected: Tensor) -> tuple[Tensor, ...]:
        return (projected,) if self.parts == 1 else projected.split(self.outputs, dim=-1)


def plan_layers(settings: ModelSettings, spec: DataSpec, *, root: bool) -> list[LayerPlan]:
    """`layers` graph layers. The last gives the logits, unless a plain head follows it."""
    count, graph_layers = settings.layers + settings.head, settings.layers * settings.neighbours
    sizes = [spec.num_features, *[settings.width] * (count - 1), spec.num_classes]
    return [
        LayerPlan(
            sizes[index],
            sizes[index + 1],
            neighbour_parts=spec.neighbour_parts if index < graph_layers else 0,
            root=root or index >= graph_layers or bool(spec.relations),  # a node is unlike those of other types
            role=settings.head_role if index == count - 1 else Role.FEATURES,
        )
        for index in range(count)
    ]


def glorot(inputs: int, outputs: int, generator: torch.Generator, parts: int = 1) -> Tensor:
    bound = math.sqrt(6 / (inputs + outputs) / parts)
    return torch.empty(inputs, parts * outputs).uniform_(-bound, bound, generator=generator)


def first_rows(rows: Tensor, count: int) -> Tensor:
    """Return the first `count` rows, which in a sampled batch are the ones that a layer gives an output for."""
    return rows if len(rows) == count else rows[:count]


def activate(hidden: Tensor, rng: StepRng | None, rate: float) -> Tensor:
    return rng.dropout(hidden.relu(), rate) if rng else hidden.relu()
