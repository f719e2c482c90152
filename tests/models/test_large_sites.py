"""A graph is prepared, trained on and scored on the device: on a pretended GPU everywhere, and on a real one."""

import contextlib
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

import fedatlas
from fedatlas.data.graph import Graph, Place, Relations
from fedatlas.datasets.sources import load_site
from fedatlas.errors import ConfigError
from fedatlas.models import devices, sparse, topology
from fedatlas.models.footprint import Extent, scoring_bytes, step_bytes
from fedatlas.models.inputs import GraphInputs
from fedatlas.server_app.compose import compose_settings
from fedatlas.settings.run import Settings
from fedatlas.testing.runs import QUICK, site_weights
from tests.database_support import clinic, init_clinic
from tests.pretend_gpu import pretend_gpu

RNG = np.random.default_rng(0)
#: With repeats, loops, a hub, and two nodes that have no edge.
EDGES = np.hstack([RNG.integers(58, size=(2, 300)), [np.zeros(58, int), np.arange(58)]])
PLAIN = Graph(RNG.standard_normal((60, 5), np.float32), EDGES)
WEIGHTS = RNG.integers(3, size=EDGES.shape[1]).astype(np.float32)
GRAPHS = {
    "plain": PLAIN,
    "weighted": replace(PLAIN, edge_weight=WEIGHTS),
    "typed": replace(PLAIN, relations=Relations(RNG.integers(2, size=EDGES.shape[1]), 3)),
    "one-way": replace(PLAIN, edge_weight=WEIGHTS, one_way=True),
    "small graphs": replace(PLAIN, edges=EDGES[:, EDGES[0] // 30 == EDGES[1] // 30], sizes=np.array([30, 30])),
    "no edges": replace(PLAIN, edges=EDGES[:, :0]),
}


@pytest.fixture(params=["pretended", pytest.param("real", marks=pytest.mark.cuda)])
def gpu(request):
    return pretend_gpu if request.param == "pretended" else contextlib.nullcontext


def prepared(graph, directed, device):
    inputs = GraphInputs(graph, scaling="auto", directed=directed, device=torch.device(device))
    rows, found = inputs.features.dense().requires_grad_(), [inputs.structure, inputs.bands, inputs.features.norms]
    for weighting in ("symmetric", "mean", "centroid", "sum"):
        for matrix in inputs.neighbours(weighting):
            found += [product := matrix @ rows, *torch.autograd.grad(product.square().sum(), rows)]
    found.append(inputs.band_members @ rows)
    assert {one.device.type for one in found} == {device}
    curvature = topology.mean_forman_curvature(inputs.shape, triangles=True)
    return [curvature, *(one.detach().cpu().numpy() for one in found)]


@pytest.mark.parametrize(("directed", "path_budget"), [(False, 10**6), (True, 0)])
@pytest.mark.parametrize("name", GRAPHS)
def test_a_gpu_prepares_a_graph_as_the_cpu_does(monkeypatch, gpu, name, directed, path_budget):
    monkeypatch.setattr(topology, "EXACT_PATH_BUDGET", path_budget)
    monkeypatch.setattr(topology, "_FEWEST_HUB_PATHS", 200)
    monkeypatch.setattr(topology, "PATHS_PER_BLOCK", 1500)
    monkeypatch.setattr(sparse, "_MANY_ENTRIES", 100)
    monkeypatch.setattr(sparse, "_PIECE", 16)
    expected = prepared(GRAPHS[name], directed, "cpu")
    monkeypatch.setattr(sparse.SparseMatrix, "host", property(lambda _: pytest.fail("The host did the work.")))
    with gpu():
        found = prepared(GRAPHS[name], directed, "cuda")
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-4, atol=1e-3)


def random_site(nodes, edges):
    rng = np.random.default_rng(0)
    arrays = rng.standard_normal((nodes, 8), np.float32), rng.integers(nodes, size=(2, edges)), np.arange(nodes) % 3
    return Data(**dict(zip(("x", "edge_index", "y"), map(torch.from_numpy, arrays), strict=True)))


def trained(folder, data, *job):
    short = ("strategy=fedadam", "rounds=1", "adapt=false", "device=cuda")
    run = fedatlas.run([data], *QUICK, *short, *job, output=folder, quiet=True)
    return run, folder / "sites" / run.results.sites[0].name


@pytest.mark.parametrize(
    ("edges", "job"),
    [
        (40_000, "model=gcn model.width=8"),
        (2000, "model=gcn model.layers=4 model.input_dropout=0.5"),
        (2000, "model=sage dataset.directed=true"),
        (10_000, "model=gat"),
        (2000, "model=lorentz model.layers=3"),
        (2000, "strategy=fedstar model.width=8 dataset.split=[0.9,0.05,0.05]"),
    ],
)
def test_the_estimate_of_memory_is_high_but_not_wildly(monkeypatch, tmp_path, edges, job):
    monkeypatch.setattr(sparse, "_MANY_ENTRIES", 1)
    data = random_site(2000, edges)
    with pretend_gpu() as training:
        _, folder = trained(tmp_path, data, *job.split())
    model = fedatlas.load(folder, device="cuda")
    with pretend_gpu() as scoring:
        model.predict(data)
    gnn, graph = model.saved.ensemble.members[model.chosen], Graph(data.x.numpy(), data.edge_index.numpy())
    for estimate, usage in ((step_bytes, training), (scoring_bytes, scoring)):
        size = estimate(gnn.settings, model.saved.ensemble.spec, graph, gnn.structure_width)
        if (job, estimate) == ("model=gat", step_bytes):
            assert size is None
        else:
            assert 1 < size / usage.peak < 4


def test_the_estimate_of_memory_counts_a_databases_linked_rows(tmp_path):
    site = init_clinic(tmp_path / "site", clinic())
    settings = compose_settings(["dataset=tables", f"dataset.sites=[{site}]", "model=gcn", "sites=1"])
    data = load_site(settings.dataset, Place(0, 1, 0, tmp_path))
    graph, read = data.train.graph, data.train.graph.with_linked_rows()
    assert Extent.of(settings.model, data.spec, graph)[:2] == (read.num_nodes, read.edges.shape[1])
    assert read.num_nodes > 2 * graph.num_nodes
    size, of_the_read = (scoring_bytes(settings.model, data.spec, one, None) for one in (graph, read))
    assert 1 <= size / of_the_read < 2


def test_a_gpu_reads_the_whole_graph_only_if_it_fits(monkeypatch, tmp_path):
    data, sampled = random_site(200, 1000), ("fanout=1", "sample_above=100")

    def weights(name, memory, *job):
        with pretend_gpu(memory=memory):
            return site_weights(trained(tmp_path / name, data, *job)[0]).tolist()

    whole, told = weights("small", 2**32), weights("told", 2**32, *sampled)
    monkeypatch.setattr(Settings, "large_above", 100)
    assert weights("fits", 2**32, "fanout=1") == whole != told == weights("too large", 2**30, "fanout=1")


def test_predict_takes_a_gpu_for_a_large_graph_that_fits(monkeypatch, tmp_path):
    data = random_site(200, 1000)
    _, folder = trained(tmp_path, data, "device=cpu", "strategy=fedstar")
    expected = fedatlas.load(folder, device="cpu").predict(data).probabilities
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    for least, memory, on_gpu in ((2**30, 2**32, False), (1, 2**32, True), (1, 2**30, False)):
        monkeypatch.setattr(devices, "_LEAST_BYTES_TO_SCORE", least)
        with pretend_gpu(memory=memory) as kernels:
            np.testing.assert_allclose(fedatlas.load(folder).predict(data).probabilities, expected, atol=1e-5)
        assert any(name.startswith("_embedding_bag") for name in kernels) == on_gpu
    with pytest.raises(ConfigError, match="not 'gpu'"):
        fedatlas.load(folder, device="gpu")
