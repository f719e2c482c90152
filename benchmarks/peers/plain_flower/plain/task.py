"""A two-layer GCN of stock PyG layers."""

from functools import cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv

WIDTH = 64


class Gcn(nn.Module):
    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.first, self.second = GCNConv(features, WIDTH, cached=True), GCNConv(WIDTH, classes, cached=True)

    def forward(self, data: Data) -> Tensor:
        hidden = self.first(data.x, data.edge_index).relu()
        return self.second(functional.dropout(hidden, 0.5, self.training), data.edge_index)


@cache
def load_site(folder: str, index: int) -> tuple[Data, Gcn]:
    """The model is kept with the data, so that its layers keep their normalised edges."""
    with np.load(f"{folder}/{index}.npz") as arrays:
        data = Data(**{name: torch.from_numpy(arrays[name]) for name in arrays.files})
    return data, Gcn(data.num_features, int(data.classes))


def optimiser_for(model: Gcn) -> torch.optim.Optimizer:
    return torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)


def step(model: Gcn, data: Data, optimiser: torch.optim.Optimizer) -> None:
    optimiser.zero_grad()
    functional.cross_entropy(model(data)[data.train_mask], data.y[data.train_mask]).backward()
    optimiser.step()


@torch.no_grad()
def accuracy(model: Gcn, data: Data) -> float:
    return float((model(data).argmax(dim=1) == data.y)[data.val_mask].float().mean())
