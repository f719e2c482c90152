"""A site's model as one safetensors file."""

import json

import numpy as np
from safetensors.numpy import save

from fedatlas_core.data.graph import SiteData
from fedatlas_core.protocol.settings import Settings
from models.base import Network

MODEL_FILE = "model.safetensors"
FORMAT_VERSION = 1


def saved_model(network: Network, settings: Settings, data: SiteData, centre: np.ndarray | None) -> bytes:
    arrays = {name: parameter.detach().cpu().numpy() for name, parameter in network.named_parameters()}
    if centre is not None:
        arrays["centre"] = centre
    description = {
        "format_version": FORMAT_VERSION,
        "site": data.name,
        "model": settings.model.model_dump(),
        "structure_width": settings.strategy.structure_width(),
        "layout": data.layout.model_dump(),
        "preprocessing": dict(data.preprocessing),
    }
    return save(arrays, metadata={"fedatlas": json.dumps(description)})
