"""Building a network from settings."""

import torch

from fedatlas_core.protocol.dataset import Layout
from fedatlas_core.protocol.strategy import ModelSettings
from fedatlas_core.seeds import derive_seed
from models.base import Network
from models.euclidean import EuclideanGNN
from models.lorentz import LorentzGNN
from models.structure import StructureEncoder, WithStructure

NETWORKS = {"gcn": EuclideanGNN, "sage": EuclideanGNN, "lorentz": LorentzGNN}


def build_network(settings: ModelSettings, layout: Layout, structure_width: int | None, seed: int) -> Network:
    """The same seed gives the same starting weights on the server and at every site."""

    def generator(part: str) -> torch.Generator:
        return torch.Generator().manual_seed(derive_seed(seed, "weights", part))

    network = NETWORKS[settings.name](settings, layout, generator("task"))
    if structure_width is None:
        return network
    encoder = StructureEncoder(structure_width, generator("structure"))
    return WithStructure(network, encoder, structure_width, layout.num_classes)
