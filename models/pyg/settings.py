"""Settings that build a PyG module: the base of every model plug-in, and the user's own function."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import field_validator

from fedatlas.errors import ConfigError
from fedatlas.settings.base import omissible
from fedatlas.settings.dataset import DataSpec, TaskLevel, as_texts
from fedatlas.settings.model import ModelSettings, Networks
from fedatlas.settings.run import Settings

if TYPE_CHECKING:
    from torch import nn

#: From the numbers of input columns and of classes to a new module.
Build = Callable[[int, int], "nn.Module"]
ADAPTERS: Networks = {
    "node": "fedatlas.models.pyg.adapter:PygNetwork",
    "graph": "fedatlas.models.pyg.graph_classifier:PygGraphClassifier",
}


class PygModelSettings(ModelSettings):
    networks = ADAPTERS
    #: Whether `edge_attr` comes as (edges, edge_dim), whatever its shape in the data.
    flat_edge_attr: ClassVar[bool] = True

    #: The module's parameters that stay at each site: names, the names of their layers, or patterns with `*`.
    personal: tuple[str, ...] = omissible(())

    _personal_as_texts = field_validator("personal", mode="before")(as_texts)

    @property
    def depth(self) -> int | None:
        return None

    def build(self, in_channels: int, out_channels: int, edge_dim: int | None) -> "nn.Module":
        """A new module, called as `(x, edge_index)`. `edge_dim` is None if the data has no `edge_attr`."""
        raise NotImplementedError

    def validate_for(self, run: Settings) -> None:
        super().validate_for(run)
        adapted = self._adapts(run.dataset.level)
        if self.personal_bias and adapted:
            raise ValueError(
                "model.personal_bias is for our own layers. For a PyG model: \"model.personal=['*bias']\"."
            )
        if self.personal and not adapted:
            raise ValueError(f"model.personal is for PyG models, and on this data model={self.name} is our own.")

    def graph_only_keys(self, level: TaskLevel) -> tuple[str, ...]:
        return ("personal_ends",) if self._adapts(level) else super().graph_only_keys(level)

    def edge_inputs(self, spec: DataSpec) -> frozenset[str]:
        from fedatlas.models.pyg.module import edge_inputs

        return edge_inputs(self, spec)

    def _adapts(self, level: TaskLevel) -> bool:
        return self.networks[level] == ADAPTERS.get(level)


_function: ContextVar[Build | None] = ContextVar("model function", default=None)


@contextmanager
def custom_model(build: Any) -> Iterator[None]:
    """Within it, `model=custom` calls `build`. No setting or file holds code, so the function travels beside them."""
    if hasattr(build, "parameters") and not isinstance(build, type):
        raise ConfigError(
            "model takes a function that makes a module, since each site needs its own: "
            f"model=lambda in_channels, out_channels: {type(build).__name__}(...)."
        )
    if not (build is None or callable(build)):
        raise ConfigError(f"model takes a function build(in_channels, out_channels), got {build!r}.")
    token = _function.set(build)
    try:
        yield
    finally:
        _function.reset(token)


class CustomSettings(PygModelSettings):
    flat_edge_attr = False

    scaling: Literal["auto", "unit_rows", "signed_log", "none"] = "none"

    def build(self, in_channels: int, out_channels: int, edge_dim: int | None) -> "nn.Module":
        if (function := _function.get()) is None:
            raise ConfigError(
                "This model is built by your own function, which no file holds. Give it in Python, as "
                "fedatlas.run(..., model=build) or fedatlas.load(path, model=build), or make it a plug-in."
            )
        return function(in_channels, out_channels)

    def validate_for(self, run: Settings) -> None:
        if run.runtime.name != "inprocess":
            raise ValueError(
                f"A function serves in-process runs only, since no code is sent to a site. For "
                f"runtime={run.runtime.name}, make it a plug-in and name it: see docs/python.md."
            )
        super().validate_for(run)
