import numpy as np
import pytest
import torch
from scipy import sparse
from torch_geometric.nn import GCNConv, SAGEConv
from torch_geometric.utils import remove_self_loops, to_undirected

from fedatlas.data.graph import Graph
from fedatlas.models import euclidean
from fedatlas.models.adam import Adam
from fedatlas.models.build import build_network
from fedatlas.models.flat import FlatParameters
from fedatlas.models.inputs import GraphInputs
from fedatlas.models.rng import StepRng
from fedatlas.settings.dataset import DataSpec
from fedatlas.settings.model import Role
from tests.model_support import model_settings

CPU = torch.device("cpu")
SPEC = DataSpec(num_features=6, num_classes=3)
RNG = np.random.default_rng(0)
FEATURES = (RNG.normal(size=(20, 6)) * (RNG.random((20, 6)) < 0.5)).astype(np.float32)
EDGES = RNG.integers(19, size=(2, 50))


def inputs_of(features, centre=None, scaling="none"):
    return GraphInputs(Graph(features, EDGES), scaling=scaling, directed=False, centre=centre, device=CPU)


@pytest.mark.parametrize("name", ["gcn", "sage"])
def test_a_layer_agrees_with_pyg(name):
    network = build_network(model_settings(name, layers=1), SPEC, None, 0)
    weight = network.layers[0].weight.detach().T
    if name == "gcn":
        reference = GCNConv(6, 3, bias=False)
        reference.lin.weight.data = weight
    else:
        reference = SAGEConv(6, 3, bias=False)
        reference.lin_l.weight.data, reference.lin_r.weight.data = weight.chunk(2)
    edges = to_undirected(remove_self_loops(torch.tensor(EDGES))[0])
    torch.testing.assert_close(network(inputs_of(FEATURES)).logits, reference(torch.tensor(FEATURES), edges))


@pytest.mark.parametrize("features", [FEATURES, sparse.csr_array(FEATURES)], ids=["dense", "sparse"])
def test_a_large_graph_is_scored_part_by_part_to_the_same_logits(features, monkeypatch):
    network, inputs = build_network(model_settings("sage"), SPEC, None, 0), inputs_of(features, FEATURES[0])
    at_once = network(inputs).logits
    monkeypatch.setattr(euclidean, "PART_BY_PART_NODES", 0)
    monkeypatch.setattr("fedatlas.models.features.NodeFeatures.most_averaged", 0)
    with torch.no_grad():
        torch.testing.assert_close(network(inputs_of(features, FEATURES[0])).logits, at_once)


@pytest.mark.parametrize("name", ["gcn", "sage", "lorentz"])
@pytest.mark.parametrize("scaling", ["unit_rows", "signed_log"])
def test_sparse_features_give_what_dense_ones_do(name, scaling):
    network = build_network(model_settings(name, width=4), SPEC, None, 0)
    outcomes = []
    for features in (FEATURES, sparse.csr_array(FEATURES)):
        logits = network(inputs_of(features, FEATURES.mean(axis=0), scaling)).logits
        outcomes.append((logits, torch.autograd.grad(logits.square().sum(), list(network.parameters()))))
    torch.testing.assert_close(*outcomes, atol=1e-4, rtol=1e-4)


def test_adam_agrees_with_torch_across_a_restart():
    ours, theirs = torch.ones(5), torch.ones(5, requires_grad=True)
    reference, stored = torch.optim.Adam([theirs], lr=0.1), None
    for gradient in torch.randn(6, 5, generator=torch.Generator().manual_seed(0)):
        adam = Adam.starting(ours, stored)
        adam.step(ours, gradient, 0.1)
        stored, theirs.grad = adam.to_arrays(), gradient
        reference.step()
    torch.testing.assert_close(ours, theirs.detach())


def test_dropout_drops_its_rate_and_keeps_the_mean():
    dropped = StepRng(0, CPU).dropout(torch.ones(100_001), 0.25)
    assert (dropped == 0).float().mean() == pytest.approx(0.25, abs=0.01)
    assert dropped.mean() == pytest.approx(1, abs=0.01)


def test_a_parameter_needs_a_role_and_a_personal_one_cannot_be_shared():
    network = build_network(model_settings("gcn"), SPEC, None, 0)
    with pytest.raises(ValueError, match="personal"):
        FlatParameters(network, {Role.PERSONAL}, CPU)
    network.stray = torch.nn.Parameter(torch.zeros(1))
    with pytest.raises(TypeError, match="stray"):
        FlatParameters(network, {Role.FEATURES}, CPU)
