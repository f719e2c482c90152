"""DP-SGD on a PyG module: each example's own gradient, clipped, and a refusal where that cannot hold."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch_geometric import nn as pyg

import fedatlas
from fedatlas.client_app.dp.release import release_trainer
from fedatlas.data.graph import Graph
from fedatlas.models.per_example.clipping import clipping_weights
from fedatlas.models.pyg.settings import custom_model
from fedatlas.strategies.client import ClientStrategy
from fedatlas.testing.runs import community_graph, graphs_run
from tests.client_app.private.test_sensitivity import clipped_sum
from tests.privacy_support import DP, HUB, HUGE, NOT_A_NUMBER, RARE, hostile_site, settings_for, without
from tests.pyg_support import Normed, gat


class Branches(nn.Module):
    """Its branch on a value keeps it from running under vmap."""

    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.conv = pyg.GCNConv(in_channels, out_channels)

    def forward(self, x, edge_index):
        return self.conv(x if x.abs().max() < 1e3 else x.sign(), edge_index)


class Tracks(Branches):
    def __init__(self, in_channels, out_channels):
        super().__init__(in_channels, out_channels)
        self.register_buffer("mean", torch.zeros(in_channels))

    def forward(self, x, edge_index):
        if self.training:
            self.mean.lerp_(x.mean(dim=0), 0.1)
        return self.conv(x - self.mean, edge_index)


class Centres(Branches):
    def forward(self, x, edge_index):
        return self.conv(x - x.mean(dim=0), edge_index)


def trainer_of(build, unit, data):
    with custom_model(build):
        trainer = release_trainer(settings_for("strategy=fedadam", "model=custom", f"privacy.unit={unit}"), data)
    return trainer, ClientStrategy(trainer.settings.strategy, None, {})


@pytest.mark.parametrize("unit", ["node", "record", "row"])
@pytest.mark.parametrize("build", [gat, Branches])
def test_one_unit_moves_the_sum_by_at_most_the_clip_norm(build, unit):
    data = hostile_site()
    if unit == "row":  # features are not protected there, and a NaN would spoil every neighbour's gradient
        split = replace(data.train, graph=replace(data.train.graph, features=np.nan_to_num(data.train.graph.features)))
        data = replace(data, train=split)
    trainer, client = trainer_of(build, unit, data)
    whole, moves = clipped_sum(trainer, client), []
    for node in (HUB, HUGE, NOT_A_NUMBER, RARE):
        other, client = trainer_of(build, unit, without(data, unit, node))
        moves.append(float((clipped_sum(other, client) - whole).norm()))
    assert max(moves) == pytest.approx(trainer.privacy.clip, rel=1e-4)


@pytest.mark.parametrize("unit", ["node", "row"])
@pytest.mark.parametrize("build", [gat, Branches])
def test_the_sum_is_that_of_each_examples_own_clipped_gradient(build, unit):
    data = hostile_site()
    graph = replace(data.train.graph, features=np.nan_to_num(data.train.graph.features).clip(-3, 3))
    trainer, client = trainer_of(build, unit, replace(data, train=replace(data.train, graph=graph)))
    parameters, chosen = trainer.parameters, np.array([0, 5, 9])
    weights, expected = torch.empty_like(parameters.values), torch.zeros_like(parameters.values)
    for name, weight in clipping_weights(trainer.network).items():
        weights[parameters.spans[name]] = weight
    seen = graph if unit == "row" else Graph(graph.features, np.tile(np.arange(40), (2, 1)))
    for node in chosen:
        logits = trainer.network(trainer.inputs(seen)).logits[node]
        gradient = weights * parameters.gradient(functional.cross_entropy(logits, trainer.training.labels[node]))
        expected += gradient * min(1, trainer.privacy.clip / gradient.norm())
    torch.testing.assert_close(clipped_sum(trainer, client, chosen).float(), expected, atol=1e-5, rtol=1e-4)
    assert not clipped_sum(trainer, client, chosen[:0]).any()


def test_weights_that_see_no_input_get_no_noise():
    data = hostile_site()
    trainer, _ = trainer_of(gat, "node", replace(data, spec=data.spec.model_copy(update={"num_own_features": 4})))
    spans, trained = trainer.parameters.spans, torch.zeros_like(trainer.blind).index_fill_(0, trainer._trained, True)
    first = spans["module.convs.0.lin.weight"]
    assert trainer.blind.sum() == 8 * 2 and trainer.blind[first].view(8, 6)[:, 4:].all()
    assert trained[first].view(8, 6)[:, :4].all() and not trained[spans["module.convs.0.att_src"]].any()


@pytest.mark.parametrize(
    ("strategy", "unit"), [("feddk", "node"), ("fedstar", "record"), ("fedstar", "row"), ("fedstar", "site")]
)
def test_it_learns_through_the_noise(tmp_path, strategy, unit):
    loose = [f"privacy.unit={unit}", "privacy.epsilon=1e4", "privacy.declared_size=30", "privacy.test_noise_seed=0"]
    sites = [community_graph(seed) for seed in range(3)]
    run = graphs_run(tmp_path, sites, *DP, *loose, f"strategy={strategy}", "rounds=12", model=gat)
    assert run.results.test.mean > 0.8 and not run.results.failures


@pytest.mark.parametrize(
    ("build", "unit", "reason"),
    [
        (Normed, "node", "'module.norm.module' is a BatchNorm"),
        (Normed, "row", "is a BatchNorm"),
        (Tracks, "record", "buffer 'mean' follows the data"),
        (Centres, "node", "mixes the examples"),
    ],
)
def test_a_module_that_clipping_cannot_bound_is_refused(tmp_path, build, unit, reason):
    sites = [community_graph(seed) for seed in range(2)]
    with pytest.raises(fedatlas.ConfigError, match=f"{reason}.*privacy.unit={unit}"):
        graphs_run(tmp_path, sites, *DP, "strategy=fedadam", f"privacy.unit={unit}", model=build)
    assert not graphs_run(tmp_path, sites, *DP, "strategy=fedadam", "privacy.unit=site", model=build).results.failures
