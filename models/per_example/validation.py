"""Whether a network treats each example on its own, as per-example clipping assumes."""

import numpy as np
import torch
from torch.nn.modules.batchnorm import _BatchNorm

from fedatlas.data.graph import Graph
from fedatlas.errors import ConfigError
from fedatlas.models.base import Network
from fedatlas.models.per_example.batches import Batch, isolated, whole_graphs
from fedatlas.settings.dataset import DataSpec

_PROBE_ROWS = 4


def probe_batch(spec: DataSpec, device: torch.device, others: float = 1.0) -> Batch:
    """Generated rows. All but the first example's are multiplied by `others`."""
    rows = np.random.default_rng(0).standard_normal((_PROBE_ROWS, spec.num_features), np.float32)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    rows[2 if spec.level == "graph" else 1 :] *= others
    if spec.level == "graph":
        pairs = Graph(rows, np.array([[0, 2], [1, 3]]), sizes=np.array([2, 2]))
        return next(whole_graphs(pairs, torch.from_numpy(rows), directed=spec.directed, device=device).of())
    return next(isolated(torch.from_numpy(rows), spec.neighbour_parts, device).of())


def refuse_batch_norm(network: Network, unit: str) -> None:
    for name, module in network.named_modules():
        if isinstance(module, _BatchNorm):
            raise _unsound(f"The model's layer '{name}' is a BatchNorm, which mixes the examples of a batch.", unit)


@torch.no_grad()
def refuse_mixing(network: Network, spec: DataSpec, unit: str) -> None:
    """No real data is looked at, so the refusal tells nothing of it."""
    refuse_batch_norm(network, unit)
    device = next(network.parameters()).device
    first, second = (network.edgeless_part()(probe_batch(spec, device, one).inputs).logits[0] for one in (1, -3))
    if not torch.allclose(first, second, rtol=1e-5, atol=1e-7, equal_nan=True):
        raise _unsound("The model has a layer that mixes the examples of a batch, as BatchNorm does.", unit)


def _unsound(cause: str, unit: str) -> ConfigError:
    return ConfigError(f"{cause} That breaks privacy.unit={unit}: use a model without it, or privacy.unit=site.")
