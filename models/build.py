"""Building a network from settings."""

import torch

from fedatlas_core.protocol.dataset import Layout
from fedatlas_core.protocol.strategy import ModelSettings
from fedatlas_core.seeds import derive_seed
from models.base import Network
from models.euclidean import EuclideanGNN
from models.graph_classifier import EuclideanClassifier, LorentzClassifier
from models.links.network import LinkNetwork, LorentzLinkNetwork
from models.lorentz import LorentzGNN
from models.records import RecordNetwork
from models.structure import StructureEncoder, WithStructure
from models.topology import NUM_SMALL_GRAPH_COLUMNS, NUM_STRUCTURE_COLUMNS


def build_network(
    settings: ModelSettings, layout: Layout, structure_width: int | None, seed: int, own_rows: tuple[int, int] = (0, 0)
) -> Network:
    """The same seed gives the same starting weights on the server and at every site."""

    def generator(part: str) -> torch.Generator:
        return torch.Generator().manual_seed(derive_seed(seed, "weights", part))

    if layout.task == "record":
        return RecordNetwork(settings, layout, generator("task"))
    curved, encoder = settings.name == "lorentz", None
    if structure_width is not None:
        columns = NUM_SMALL_GRAPH_COLUMNS if layout.task == "graph" else NUM_STRUCTURE_COLUMNS
        encoder = StructureEncoder(structure_width, generator("structure"), columns)
    if layout.task == "graph":
        return (LorentzClassifier if curved else EuclideanClassifier)(settings, layout, encoder, generator)
    if layout.task == "link":
        return (LorentzLinkNetwork if curved else LinkNetwork)(settings, layout, encoder, generator, own_rows)
    network = (LorentzGNN if curved else EuclideanGNN)(settings, layout, generator("task"))
    return network if encoder is None else WithStructure(network, encoder, encoder.width, layout.num_classes)
