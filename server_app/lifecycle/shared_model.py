"""The one model file of a run that is fit to leave the consortium.

It holds the last round's shared parameters and the settings that describe them. The server computed these from the
sites' updates alone, so a private run's guarantee covers the whole file. Add nothing that a site reported exactly.
"""

import json
from typing import Any

import numpy as np
import torch
from safetensors.numpy import save

from fedatlas.models.build import build_network
from fedatlas.models.flat import FlatParameters
from fedatlas.protocol.messages import Arrays
from fedatlas.server_app.federation import Federation
from fedatlas.storage.results import SHARED_MODEL_KIND
from fedatlas.strategies.server import ServerStrategy

FORMAT_VERSION = 1


def shared_model_bytes(federation: Federation, guarantee: dict[str, Any] | None) -> bytes:
    """An array is named `group-N/PARAMETER`. `guarantee` is the most that a site spent, and None without privacy."""
    settings, strategy = federation.settings, federation.strategy
    arrays = {
        f"group-{group}/{name}": np.array(values, order="C")
        for group in sorted(set(strategy.groups.values()))
        for name, values in (_parameters(strategy, group) | federation.welcome_arrays).items()
    }
    description = {
        "kind": SHARED_MODEL_KIND,
        "format_version": FORMAT_VERSION,
        "notice": _notice(guarantee, settings.earlier_job),
        "privacy": guarantee,
        "earlier_job": settings.earlier_job,
        "strategy": settings.strategy.name,
        "model": settings.model.model_dump(),
        "task": settings.chosen_task.model_dump(),
        "layout": strategy.factory.spec.model_dump(),
    }
    return save(arrays, metadata={"fedatlas": json.dumps(description)})


def _parameters(strategy: ServerStrategy[Any], group: int) -> Arrays:
    factory, values = strategy.factory, strategy.models[group].values
    if factory.grower:
        return factory.grower.parameters(values.numpy())
    roles = strategy.settings.shared_roles()
    network = build_network(factory.model, factory.spec, strategy.settings.structure_width(), factory.seed)
    FlatParameters(network, roles, torch.device("cpu")).shared.copy_(values)
    return {
        name: parameter.detach().numpy()
        for name, parameter, declaration in network.declared_parameters()
        if declaration.role in roles
    }


def _notice(guarantee: dict[str, Any] | None, earlier_job: str | None) -> str:
    if guarantee is None:
        return "This model has no privacy guarantee. Its parameters can reveal the data of any site that trained it."
    notice = "This model was trained under differential privacy, and `privacy` has the guarantee of that run."
    if earlier_job:
        return f"{notice} It trained on from job {earlier_job}, so what that job and any before it spent counts too."
    return notice
