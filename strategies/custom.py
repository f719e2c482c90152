"""A user's own class as the strategy of an in-process run, with checks that name a mistake in its hooks."""

import functools
import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches
from numbers import Real
from pkgutil import resolve_name
from typing import Any

import numpy as np
from torch import Tensor

from fedatlas.errors import ConfigError, FedAtlasError, RunError
from fedatlas.registry import STRATEGIES
from fedatlas.settings.strategy import StrategySettings
from fedatlas.strategies.client import ClientStrategy
from fedatlas.strategies.server import ServerStrategy

_BASES: Mapping[str, type] = {"server_class": ServerStrategy, "client_class": ClientStrategy}
#: What a hook must return: in words, and as a test of its result and its first argument.
_RETURNS: Mapping[str, tuple[str, Callable[[Any, Any], bool]]] = {
    "weight": ("a finite number from 0 up", lambda got, _: isinstance(got, Real) and 0 <= float(got) < math.inf),
    "combine": (
        "a tensor with the shape of one update",
        lambda got, updates: isinstance(got, Tensor) and got.shape == updates[0].shape,
    ),
    "extra_loss": (
        "None or a tensor of one number",
        lambda got, _: got is None or (isinstance(got, Tensor) and got.numel() == 1),
    ),
    **dict.fromkeys(
        ("configure", "summary", "upload"),
        (
            "a dict of NumPy arrays",
            lambda got, _: isinstance(got, dict) and all(isinstance(one, np.ndarray) for one in got.values()),
        ),
    ),
}
_classes: ContextVar[Mapping[str, type]] = ContextVar("strategy classes")


def __getattr__(name: str) -> type:
    """Settings name their classes by import path, and a class from a notebook has none but this one."""
    if name not in _classes.get({}):
        raise AttributeError(name)
    return _classes.get()[name]


@contextmanager
def custom_strategy(given: Any) -> Iterator[str]:
    """Offer a ServerStrategy, ClientStrategy or StrategySettings class under its own name, which is yielded."""
    if not (isinstance(given, type) and issubclass(given, (StrategySettings, *_BASES.values()))):
        raise ConfigError(
            "strategy takes a name, or a subclass of ServerStrategy, ClientStrategy or StrategySettings from "
            f"fedatlas.plugins. Give the class itself, not {given!r}."
        )
    settings = given if issubclass(given, StrategySettings) else StrategySettings
    parts: dict[str, Any] = {
        key: given if issubclass(given, base) else getattr(settings, key) for key, base in _BASES.items()
    }
    own = {key: part for key, part in parts.items() if not isinstance(part, str)}
    server = own.get("server_class") or resolve_name(parts["server_class"])
    token = _classes.set({key: _checked(part, _BASES[key]) for key, part in own.items()})
    try:
        declared: dict[str, Any] = {key: f"{__name__}:{key}" for key in own}
        declared["needs_each_update"] = settings.needs_each_update or server.combine is not ServerStrategy.combine
        with STRATEGIES.offering(
            given.__name__, type(given.__name__, (settings,), {"__module__": __name__} | declared)
        ):
            yield given.__name__
    finally:
        _classes.reset(token)


def _checked(given: type, base: type) -> type:
    """A subclass whose hooks say which of them went wrong."""
    if not (isinstance(given, type) and issubclass(given, base)):
        raise ConfigError(f"{given!r} must be a subclass of {base.__name__}.")
    hooks = {name: hook for name, hook in vars(base).items() if inspect.isfunction(hook)}
    wrapped = {}
    for name, method in inspect.getmembers(given, inspect.isfunction):
        if method.__module__.startswith("fedatlas."):
            continue
        if name in hooks:
            _check_signature(f"{given.__name__}.{name}", method, hooks[name])
            wrapped[name] = _reporting(f"{given.__name__}.{name}", method)
        elif not name.startswith("_") and (near := get_close_matches(name, hooks, n=1, cutoff=0.8)):
            raise ConfigError(
                f"{given.__name__}.{name} is no hook, so it would never be called. Did you mean '{near[0]}'? "
                "If it is a helper, start its name with an underscore."
            )
    return type(given.__name__, (given,), wrapped)


def _check_signature(where: str, method: Callable[..., Any], hook: Callable[..., Any]) -> None:
    parameters = list(inspect.signature(hook).parameters)
    try:
        inspect.signature(method).bind(*parameters)
    except TypeError:
        raise ConfigError(f"{where} must take ({', '.join(parameters)}), not {inspect.signature(method)}.") from None


def _reporting(where: str, method: Callable[..., Any]) -> Callable[..., Any]:
    wanted, fits = _RETURNS.get(where.rpartition(".")[2], ("", lambda got, first: True))

    @functools.wraps(method)
    def hook(self: Any, *arguments: Any, **options: Any) -> Any:
        try:
            result = method(self, *arguments, **options)
        except FedAtlasError:
            raise
        except Exception as error:
            if isinstance(error, ValueError) and where.endswith(".check_upload"):  # that is how it refuses
                raise
            raise RunError(f"{where} raised {type(error).__name__}: {error}") from error
        if where.endswith(".__init__") and not hasattr(self, "settings"):
            raise ConfigError(f"{where} must call super().__init__ with its arguments.")
        if not fits(result, arguments[0] if arguments else None):
            got = f"a tensor of shape {tuple(result.shape)}" if isinstance(result, Tensor) else f"{result!r:.80}"
            raise RunError(f"{where} must return {wanted}, and returned {got}.")
        return result

    return hook
