"""Modules as users write them, and graphs whose labels can be read only from one part of the edges."""

import numpy as np
import torch
from torch import nn
from torch_geometric.data import Data
from torch_geometric.nn import GAT, BatchNorm, GCNConv, GINEConv, GraphConv, SAGEConv


def gat(in_channels, out_channels):
    return GAT(in_channels, 8, 2, out_channels, heads=2, dropout=0.1)


class Normed(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.first, self.norm, self.last = SAGEConv(-1, 8), BatchNorm(8), GCNConv(8, out_channels, cached=True)
        self.register_buffer("projection", torch.randn(in_channels, in_channels))
        self.scale = nn.Parameter(torch.tensor(2.0), requires_grad=False)

    def forward(self, x, edge_index):
        hidden = self.norm(self.first(x @ self.projection, edge_index)).relu()
        return self.last(self.scale * hidden, edge_index).log_softmax(dim=1)


class ReadsAttributes(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.enter, self.conv = nn.Linear(in_channels, 8), GINEConv(nn.Linear(8, out_channels), edge_dim=2)

    def forward(self, x, edge_index, edge_attr):
        return self.conv(self.enter(x), edge_index, edge_attr)


class Weighs(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.conv = GraphConv(in_channels, out_channels)

    def forward(self, x, edge_index, edge_weight=None):
        return self.conv(x, edge_index, edge_weight)


def paired_graph(seed, told_by, nodes=120):
    """Each scored node has one neighbour of each colour. Its class is the colour of the one that `told_by` marks."""
    rng = np.random.default_rng(seed)
    labels, own = rng.integers(2, size=nodes), np.arange(nodes)
    x = np.vstack([np.zeros((nodes, 2)), np.eye(2)[labels], np.eye(2)[1 - labels]])
    marked, other = np.array([nodes + own, own]), np.array([2 * nodes + own, own])
    data = Data(x=torch.tensor(x, dtype=torch.float32), y=torch.tensor([*labels, *[np.nan] * (2 * nodes)]))
    if told_by == "direction":
        data.edge_index = torch.tensor(np.hstack([marked, other[::-1]]))
        return data
    data.edge_index = torch.tensor(np.hstack([marked, marked[::-1], other, other[::-1]]))
    is_marked = (torch.arange(4 * nodes) < 2 * nodes).float()
    data[told_by] = 0.1 + is_marked if told_by == "edge_weight" else torch.stack([is_marked, 1 - is_marked], dim=1)
    return data
