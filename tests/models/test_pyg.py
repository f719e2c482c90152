"""PyG's ready models and users' own modules, through the adapter."""

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from torch import nn
from torch_geometric import nn as pyg

import fedatlas
from fedatlas.data.graph import Graph
from fedatlas.models.build import build_network
from fedatlas.models.flat import FlatParameters
from fedatlas.models.inputs import GraphInputs
from fedatlas.models.pyg.settings import custom_model
from fedatlas.models.sampling import SampledInputs, Sampler
from fedatlas.settings.dataset import DataSpec
from fedatlas.settings.model import Role
from fedatlas.testing.runs import QUICK, community_graph, graphs_run, site_weights, small_run
from tests.model_support import model_settings
from tests.pyg_support import Normed, ReadsAttributes, gat
from tests.task_support import rings_and_chains, write_tu

CPU = torch.device("cpu")
SPEC = DataSpec(num_features=8, num_classes=3)


def graphs(count=3):
    return [community_graph(seed) for seed in range(count)]


def network_of(build, spec=SPEC, **values):
    with custom_model(build):
        return build_network(model_settings("custom", **values), spec, None, 0)


@pytest.mark.parametrize(
    ("name", "pyg_class"),
    [("gat", pyg.GAT), ("gatv2", pyg.GAT), ("graphsage", pyg.GraphSAGE), ("gin", pyg.GIN), ("pna", pyg.PNA),
     ("edgecnn", pyg.EdgeCNN), ("mlp", pyg.MLP)],
)  # fmt: skip
def test_a_ready_model_is_pygs_own_and_learns(tmp_path, name, pyg_class):
    assert type(build_network(model_settings(name), SPEC, None, 0).module) is pyg_class
    run = graphs_run(tmp_path, graphs(2), f"model={name}", "strategy=fedadam", "model.width=32", "rounds=30")
    assert run.results.test.mean > 0.65


@pytest.mark.parametrize("strategy", ["feddk", "fedstar", "fedprox", "fedper", "ifca", "pooled"])
def test_a_function_learns_under_each_strategy(tmp_path, strategy):
    run = graphs_run(tmp_path, graphs(), f"strategy={strategy}", "rounds=25", "strategy.personal_lr=0.05", model=gat)
    assert run.results.model == "custom" and not run.results.failures
    assert run.results.test.mean > 0.85


@pytest.mark.parametrize("build", [gat, Normed])
def test_a_function_learns_from_samples(tmp_path, build):
    run = graphs_run(tmp_path, graphs(), "rounds=25", "batch_size=16", "fanout=3", model=build)
    assert run.results.test.mean > 0.85


@pytest.mark.parametrize("directed", [False, True])
def test_a_sample_of_all_neighbours_gives_the_whole_graphs_logits(directed):
    data, rng = community_graph(0), np.random.default_rng(0)
    graph = Graph(data.x.numpy(), data.edge_index.numpy(), edge_attr=rng.random((data.num_edges, 2), np.float32))
    spec = SPEC.model_copy(update={"edge_shape": (2,), "directed": directed})
    network = build_network(model_settings("gat", width=8), spec, None, 0)
    whole, roots = GraphInputs(graph, scaling="none", directed=directed, centre=None, device=CPU), np.array([7, 3, 40])
    sample, few = (SampledInputs(Sampler(whole, "mean", network.trace.hops, most), roots, rng) for most in (99, 2))
    torch.testing.assert_close(network(sample).logits, network(whole).logits[roots])
    assert len(few.pyg.x) <= 3 * (1 + 2 + 4)


def test_buffers_are_saved_and_outlast_a_change_of_worker(tmp_path):
    sites = graphs()
    run = graphs_run(tmp_path, sites, "strategy=fedadam", "rounds=10", model=Normed)
    folder = run.folder / "sites" / "site-0"
    saved = load_file(folder / "model.safetensors")
    assert np.abs(saved["shared/module.norm.module.running_mean"]).max() > 0.1
    assert saved["shared/module.scale"] == 2 and saved["shared/module.projection"].shape == (8, 8)

    module = Normed(8, 3).eval()
    module.load_state_dict(
        {k.removeprefix("shared/module."): torch.tensor(v) for k, v in saved.items() if "/module." in k}
    )
    scores = fedatlas.load(folder, model=Normed).predict(sites[0])
    np.testing.assert_allclose(scores.probabilities, module(sites[0].x, sites[0].edge_index).exp().detach(), atol=1e-5)
    right = scores.predictions == sites[0].y.numpy()
    assert right[sites[0].test_mask].mean() == pytest.approx(run.results.sites[0].test)

    reloading = graphs_run(tmp_path, sites, "strategy=fedadam", "rounds=10", "runtime.cache_gb=0", model=Normed)
    np.testing.assert_array_equal(site_weights(reloading), site_weights(run))


def test_the_seed_decides_and_the_global_generator_is_left_alone(tmp_path):
    torch.manual_seed(1)
    state, first = torch.get_rng_state(), graphs_run(tmp_path, graphs(2), model=gat)
    assert torch.equal(torch.get_rng_state(), state)
    torch.manual_seed(2)
    np.testing.assert_array_equal(site_weights(graphs_run(tmp_path, graphs(2), model=gat)), site_weights(first))


def test_loading_needs_the_same_function(tmp_path):
    own = graphs_run(tmp_path, graphs(1), model=gat).folder / "sites" / "site-0"
    ready = graphs_run(tmp_path, graphs(1), "model=gat").folder / "sites" / "site-0"
    with pytest.raises(fedatlas.ConfigError, match=r"fedatlas.load\(path, model=build\)"):
        fedatlas.load(own)
    with pytest.raises(fedatlas.ConfigError, match=r"does not build the network that was saved.*has shape"):
        fedatlas.load(own, model=lambda inputs, outputs: pyg.GAT(inputs, 16, 2, outputs, heads=2))
    with pytest.raises(fedatlas.ConfigError, match="trained with model=gat"):
        fedatlas.load(ready, model=gat)
    assert len(fedatlas.load(ready).predict(community_graph(5))) == 90


def test_the_last_layer_is_the_head_and_patterns_make_parameters_personal():
    roles = FlatParameters(network_of(Normed, personal=["norm", "*lin_l.bias"]), {Role.FEATURES}, CPU).roles
    by_role = {role: {name.removeprefix("module.") for name in roles if roles[name] is role} for role in Role}
    assert by_role[Role.HEAD] == {"last.bias", "last.lin.weight"}
    assert by_role[Role.PERSONAL] == {"running", "norm.module.weight", "norm.module.bias", "first.lin_l.bias"}
    assert by_role[Role.FEATURES] == {"first.lin_l.weight", "first.lin_r.weight"}


def test_a_sequential_and_a_single_layer_are_called_by_their_own_arguments():
    def sequential(inputs, outputs):
        layers = [(pyg.GCNConv(inputs, 4), "x, edge_index, edge_weight -> x"), nn.ReLU(), nn.Linear(4, outputs)]
        return pyg.Sequential("x, edge_index, edge_weight", layers)

    weighted = SPEC.model_copy(update={"weighted": True})
    for build, hops, reads in [(sequential, 1, True), (pyg.GCNConv, 1, True), (gat, 2, False), (nn.Linear, 0, False)]:
        assert network_of(build).trace.hops == hops
        with custom_model(build):
            assert ("edge_weight" in model_settings("custom").edge_inputs(weighted)) == reads


class Pooling(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.conv, self.last = pyg.GraphConv(in_channels, 16), nn.Linear(16, out_channels)

    def forward(self, x, edge_index, batch):
        return self.last(pyg.global_max_pool(self.conv(x, edge_index).relu(), batch))


@pytest.mark.parametrize(
    ("model", "job"),
    [
        ("graphsage", "strategy=fedstar"),
        ("gat", "strategy=feddk model.personal_ends=true strategy.warmup_rounds=99 strategy.personal_lr=0.02"),
        (Pooling, "strategy=fedadam"),
        (Pooling, "strategy=fedadam privacy=dp privacy.epsilon=1e4 privacy.declared_size=30 privacy.test_noise_seed=0"),
    ],
)
def test_whole_graphs(tmp_path, model, job):
    molecules = [(atoms + ring, edges, ring) for atoms, edges, ring in rings_and_chains(80, atoms=2)]
    data = ["dataset=tu", f"dataset.path={write_tu(tmp_path / 'rings', molecules)}", "dataset.split=[0.5,0.2,0.3]"]
    data += ["dataset.classes=[-1,1]", "dataset.node_labels=[3]"]
    steps = ["sites=2", "rounds=15", "strategy.local_lr=0.02", "model.width=16", *QUICK, *job.split()]
    assert fedatlas.run(*data, *steps, model=model, output=tmp_path / "run", quiet=True).results.test.mean > 0.8


class Wrong(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.layer = nn.Linear(in_channels, out_channels)


class Pair(Wrong):
    def forward(self, x, edge_index):
        return self.layer(x), x


class Typed(Wrong):
    def forward(self, x, edge_index, edge_type):
        return self.layer(x)


class Remembers(Wrong):
    last = 0

    def forward(self, x, edge_index):
        logits, self.last = self.layer(x + self.last), len(x)
        return logits


SHARED = nn.Linear(8, 3)


@pytest.mark.parametrize(
    ("model", "overrides", "reason"),
    [
        (SHARED, "", "takes a function that makes a module"),
        (lambda inputs, outputs: SHARED, "", "must make new layers"),
        (lambda inputs, outputs: None, "", "must return a torch.nn.Module"),
        (lambda inputs: None, "", "cannot be built.*TypeError"),
        (lambda inputs, outputs: pyg.GCNConv(5, outputs), "", "fails on a generated graph.*shapes"),
        (lambda inputs, outputs: pyg.GCNConv(inputs, 7), "", r"3 classes. It returned shape \(8, 7\)"),
        (Pair, "", "It returned a tuple"),
        (Typed, "", "needs edge_type"),
        (Remembers, "", "depends on the graphs that it saw before"),
        (ReadsAttributes, "", "needs edge_attr, and this data has none"),
        (gat, "strategy=flatland", "needs model=lorentz"),
        (gat, "runtime=ray", "in-process runs only.*plug-in"),
        (gat, "model=sage", "not both"),
        (gat, "model.personal=[head]", "'head' names no parameter"),
        (gat, "model.personal_bias=true", "model.personal="),
        (pyg.GCNConv, "strategy=fedper", "share"),
        ("gat", "model.heads=3", "cannot be shared among heads=3"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(tmp_path, model, overrides, reason):
    with pytest.raises(fedatlas.ConfigError, match=reason):
        graphs_run(tmp_path, graphs(2), *overrides.split(), model=model)


def test_links_and_images_are_refused(tmp_path):
    for dataset, examples in [("umls", "links"), ("synthetic", "images or vectors")]:
        with pytest.raises(fedatlas.ConfigError, match=f"model=gat does not fit {examples}"):
            fedatlas.run(dataset=dataset, model="gat", strategy="fedadam", output=tmp_path)


@pytest.mark.cuda
@pytest.mark.parametrize("job", ["model.batch_norm=true", "batch_size=8", "privacy=dp privacy.test_noise_seed=1"])
def test_cuda_agrees_with_the_cpu(tmp_path, job):
    same = ["model=gat", "model.dropout=0", *job.split()]
    on_cpu, on_gpu = (small_run(tmp_path, *same, f"device={device}") for device in ("cpu", "cuda"))
    assert on_gpu.results.test.mean == pytest.approx(on_cpu.results.test.mean, abs=0.05)
