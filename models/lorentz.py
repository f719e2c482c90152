"""A fully Lorentz GNN (Chen et al. 2022) in a space of the site's own."""

import math
from collections.abc import Iterable
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedatlas.models.base import Declaring, LayerPlan, Network, Output, activate, first_rows, plan_layers
from fedatlas.models.features import affine
from fedatlas.models.inputs import GraphInputs
from fedatlas.models.lorentz_compiled import CompiledLayer, can_compute
from fedatlas.models.lorentz_math import centroid, exponential_map, time_of
from fedatlas.models.rng import StepRng
from fedatlas.models.sparse import SparseMatrix
from fedatlas.settings.dataset import DataSpec
from fedatlas.settings.model import ModelSettings, Role

MIN_K = 0.05


class LorentzLayer(Declaring):
    """y = W_s x_s + w_t x_t + b, lifted to (√(|y|² + K), y), then the centroid of each neighbourhood.

    The column w_t that multiplies the time-like coordinate is personal.
    """

    def __init__(self, plan: LayerPlan, generator: torch.Generator) -> None:
        super().__init__()
        self.plan = plan
        width = plan.parts * plan.outputs
        self.space_weight = self.declare("space_weight", plan.initial_weight(generator), plan.role)
        self.time_weight = self.declare("time_weight", torch.zeros(1, width), Role.PERSONAL)
        self.bias = self.declare("bias", torch.zeros(width), plan.role)

    def forward(self, space: Tensor, neighbours: list[SparseMatrix], k: Tensor) -> Tensor:
        """From the space-like parts of the input points to those of the output points."""
        if self._is_compiled(space, neighbours):
            return self._compiled(space, None, self.space_weight, neighbours, k)
        return self._mapped(space @ self.space_weight, time_of(space, k), neighbours, k)

    def from_tangents(self, projected: Tensor, norms: Tensor, neighbours: list[SparseMatrix], k: Tensor) -> Tensor:
        """The inputs are tangent vectors at the origin with these norms, and `projected` is them times the weight."""
        if self._is_compiled(projected, neighbours):
            return self._compiled(projected, norms, None, neighbours, k)
        time, factor = exponential_map(norms, k)
        return self._mapped(factor * projected, time, neighbours, k)

    def _mapped(self, projected: Tensor, time: Tensor, neighbours: list[SparseMatrix], k: Tensor) -> Tensor:
        mapped = affine(projected + self.bias, time, self.time_weight)
        first, *rest = (
            centroid(neighbours[index], part, k) if index < self.plan.neighbour_parts else part
            for index, part in enumerate(self.plan.split(mapped))
        )
        return sum((first_rows(part, len(first)) for part in rest), first)

    def _is_compiled(self, rows: Tensor, neighbours: list[SparseMatrix]) -> bool:
        """Per-example clipping puts stand-ins for the matrices and the parameters, and must see each use of one."""
        plain = isinstance(self.bias, Tensor) and all(isinstance(matrix, SparseMatrix) for matrix in neighbours)
        return plain and can_compute(rows)

    def _compiled(
        self, rows: Tensor, norms: Tensor | None, weight: Tensor | None, neighbours: list[SparseMatrix], k: Tensor
    ) -> Tensor:
        learning = torch.is_grad_enabled()
        return CompiledLayer.apply(rows, norms, weight, self.time_weight, self.bias, k, neighbours, self.plan, learning)


class Curved(Network):
    """A network in a Lorentz space whose K is personal."""

    def open_space(self) -> None:
        self.raw_k = self.declare("raw_k", torch.zeros(1), Role.PERSONAL, decays=False)
        self.set_k(1.0)

    @property
    def k(self) -> Tensor:
        return functional.softplus(self.raw_k) + MIN_K

    def set_k(self, k: float) -> None:
        above_floor = k - MIN_K
        with torch.no_grad():
            self.raw_k.fill_(above_floor + math.log(-math.expm1(-above_floor)))

    def personal_figures(self) -> dict[str, float]:
        return {"curvature": -1 / self.k.item()}


class LorentzGNN(Curved):
    stacks = True

    def __init__(self, settings: ModelSettings, spec: DataSpec, generator: torch.Generator) -> None:
        super().__init__()
        self.settings = settings
        self.open_space()
        self.layers = nn.ModuleList(
            LorentzLayer(plan, generator) for plan in plan_layers(settings, spec, root=settings.root)
        )

    def forward(self, inputs: GraphInputs, rng: StepRng | None = None) -> Output:
        k, features = self.k, inputs.features
        first, *rest = cast(Iterable[LorentzLayer], self.layers)
        space = features.project(first.space_weight, rng, self.settings.input_dropout)
        space = first.from_tangents(space, features.norms, inputs.neighbours("centroid"), k)
        for depth, layer in enumerate(rest, 1):
            space = activate(space, rng, self.settings.dropout)
            space = layer(space, inputs.neighbours("centroid", depth), k)
        return Output(space)
