"""A network's parameters as two flat vectors, so that sending, averaging and stepping are single operations."""

from collections.abc import Collection, Sequence

import numpy as np
import torch
from torch import Tensor

from fedatlas.models.base import Network
from fedatlas.models.device_rows import row_of, stacked
from fedatlas.settings.model import Role


class FlatParameters:
    """Moves the parameters to `device` and makes each a view of `values`: the shared ones first, then the personal.

    A stacked site's round needs no tensor of its own. So with `defers`, what is loaded is only held, until something
    asks for `values`, `shared` or `personal`, or calls `settle`.
    """

    defers = False

    def __init__(self, network: Network, shared_roles: Collection[Role], device: torch.device) -> None:
        if Role.PERSONAL in shared_roles:
            raise ValueError("A parameter that the model declares personal cannot be shared.")
        declared = sorted(network.to(device).declared_parameters(), key=lambda one: one[2].role not in shared_roles)
        self._parameters = [parameter for _, parameter, _ in declared]
        self._values = torch.cat([parameter.detach().flatten() for parameter in self._parameters])
        self.decays = torch.empty_like(self._values)
        self.spans: dict[str, slice] = {}
        self.roles = {name: declaration.role for name, _, declaration in declared}
        start = self.shared_size = 0
        for name, parameter, declaration in declared:
            span = self.spans[name] = slice(start, start + parameter.numel())
            parameter.data = self._values[span].view(parameter.shape)
            self.decays[span] = declaration.decays
            start = span.stop
            if declaration.role in shared_roles:
                self.shared_size = start
        self.size, self._held = start, dict[str, np.ndarray]()
        self.sizes = {"shared": self.shared_size, "personal": start - self.shared_size}
        self._parts = {"shared": self._values[: self.shared_size], "personal": self._values[self.shared_size :]}

    @property
    def values(self) -> Tensor:
        self.settle()
        return self._values

    @property
    def shared(self) -> Tensor:
        self.settle()
        return self._parts["shared"]

    @property
    def personal(self) -> Tensor:
        self.settle()
        return self._parts["personal"]

    def load(self, **parts: np.ndarray) -> None:
        """Take new `shared` or `personal` values."""
        self._held |= parts
        if not self.defers:
            self.settle()

    def settle(self) -> None:
        """Put what has been loaded into the network."""
        while self._held:
            name, row = self._held.popitem()
            own = self._parts[name]
            own.copy_(torch.from_numpy(row) if isinstance(row, np.ndarray) else stacked([row], own.device)[0])

    def part(self, name: str) -> np.ndarray:
        """The `shared` or `personal` values as they are now. Later steps do not change the result."""
        if name in self._held:
            return self._held[name]
        return row_of(self._parts[name].clone()) if self.sizes[name] else np.empty(0, np.float32)

    def gradient(self, loss: Tensor, *, keep_graph: bool = False) -> Tensor:
        parts = torch.autograd.grad(loss, self._parameters, retain_graph=keep_graph, materialize_grads=True)
        return torch.cat([part.flatten() for part in parts])


def stacked_values(sites: Sequence[FlatParameters], device: torch.device) -> Tensor:
    """All parameters, with a row for each site."""
    names = [name for name, size in sites[0].sizes.items() if size]
    return torch.cat([stacked([one.part(name) for one in sites], device) for name in names], dim=1)
