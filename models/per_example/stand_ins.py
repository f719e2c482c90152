"""A copy of a network whose parameters report how they are used.

Each parameter is replaced by an object that passes `rows @ weight` and `rows + bias` to a tape. Gradients are then
built from what the tape saw and from nothing else, so a parameter that is used in any other way stays frozen, and
cannot carry one example's data past the clipping.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor

from fedatlas.models.base import Network

_PRODUCTS = (Tensor.__matmul__, Tensor.matmul, torch.matmul)
_SUMS = (Tensor.__add__, Tensor.add, torch.add)


class Tape(Protocol):
    #: Each parameter's present values.
    values: dict[str, Tensor]

    def times(self, name: str, rows: Any) -> Tensor:
        """`rows`, a tensor or `FeatureRows`, times the named weight."""

    def plus(self, name: str, rows: Tensor) -> Tensor:
        """`rows` plus the named bias."""


@dataclass(frozen=True, eq=False)
class StandIn:
    value: Callable[[], Tensor]
    times: Callable[[Any], Tensor]
    plus: Callable[[Tensor], Tensor]

    @property
    def shape(self) -> torch.Size:
        return self.value().shape

    def __add__(self, other: "StandIn | Tensor") -> "StandIn | Tensor":
        if isinstance(other, Tensor):
            return self.plus(other)
        return _derived(lambda: self.value() + other.value(), plus=lambda rows: other.plus(self.plus(rows)))

    def __matmul__(self, other: "StandIn") -> "StandIn":
        return _derived(lambda: self.value() @ other.value(), times=lambda rows: other.times(self.times(rows)))

    def __rmul__(self, factor: float) -> "StandIn":
        return _derived(lambda: factor * self.value(), times=lambda rows: factor * self.times(rows))

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not kwargs and len(args) > 1 and isinstance(args[-2], Tensor) and isinstance(args[-1], StandIn):
            if function in _PRODUCTS:
                return args[1].times(args[0])
            if function in _SUMS:
                return args[1].plus(args[0])
            if function in (torch.addmm, torch.baddbmm):
                return args[2].times(args[1]) + args[0]
        return function(*map(_constant, args), **{key: _constant(value) for key, value in (kwargs or {}).items()})


def with_stand_ins(network: Network, tape: Tape) -> Network:
    """The copy reads the tape's values, so it follows every change to them."""

    def value(name: str) -> Tensor:
        return tape.values[name]

    shadow = copy.deepcopy(network)
    for name, _ in network.named_parameters():
        path, _, own_name = name.rpartition(".")
        owner = shadow.get_submodule(path)
        delattr(owner, own_name)
        vars(owner)[own_name] = StandIn(*(partial(use, name) for use in (value, tape.times, tape.plus)))
    return shadow


def _derived(value: Callable[[], Tensor], **taped: Callable[[Any], Tensor]) -> StandIn:
    frozen = {"times": lambda rows: rows @ value(), "plus": lambda rows: rows + value()}
    return StandIn(value, **(frozen | taped))


def _constant(argument: Any) -> Any:
    return argument.value() if isinstance(argument, StandIn) else argument
