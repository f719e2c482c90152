import numpy as np
import pytest
import torch
from scipy import sparse

from fedatlas.client_app.trainer import Trainer
from fedatlas.data.graph import Graph, Place
from fedatlas.datasets.sources import load_site
from fedatlas.models import neighbour_draws, sampling
from fedatlas.models.inputs import GraphInputs
from fedatlas.models.rng import StepRng
from fedatlas.models.sampling import SampledInputs, Sampler
from fedatlas.models.topology import NUM_BANDS
from fedatlas.server_app.compose import compose_settings
from fedatlas.testing.runs import QUICK, SMALL, community_graph, graphs_run, site_weights

CPU = torch.device("cpu")
BANK = ("dataset=banks", "dataset.accounts=100", "model.width=8")


def trainer_of(*overrides):
    settings = compose_settings([*QUICK, *overrides])
    return Trainer(settings, load_site(settings.dataset, Place(0, settings.site_count, 0, ".")))


def gradient(trainer):
    client, width = trainer.client({}), trainer.settings.strategy.structure_width() or 1
    prototype = np.random.default_rng(0).random((NUM_BANDS, width), np.float32)
    model = trainer.parameters.shared.numpy().copy()
    client.receive({"model": model, "prototype": prototype, "prototype_bands": np.ones(NUM_BANDS, np.float32)})
    return trainer.gradient(client, StepRng(0, CPU))


def star(leaves):
    edges = np.stack([np.zeros(leaves, np.int64), 1 + np.arange(leaves)])
    features = np.random.default_rng(0).random((leaves + 1, 2), np.float32)
    return GraphInputs(Graph(features, edges), scaling="none", directed=False, centre=None, device=CPU)


@pytest.fixture(params=["numpy", "pyg-lib"])
def drawer(request, monkeypatch):
    if request.param == "numpy":
        monkeypatch.setattr(neighbour_draws, "pyg_sampler", lambda: None)
    elif not neighbour_draws.pyg_sampler():
        pytest.skip("pyg-lib is not installed")


def test_each_entry_of_a_row_is_as_likely_as_any_other(drawer):
    matrix = sparse.csr_array(np.tril(np.ones((12, 12)), -1))  # row i has i entries
    rows = np.tile([11, 0, 2, 7], 3000)
    owners, entries = neighbour_draws.RowDraws(matrix).draw(rows, 4, np.random.default_rng(0))
    np.testing.assert_array_equal(owners, np.repeat(np.arange(len(rows)), np.minimum(rows, 4)))
    np.testing.assert_array_equal(matrix.tocoo().row[entries], rows[owners])
    assert len(set(zip(owners, entries, strict=True))) == len(entries)
    shares = np.bincount(entries, minlength=matrix.nnz) / 3000
    for row in (2, 7, 11):
        assert shares[matrix.indptr[row] : matrix.indptr[row + 1]] == pytest.approx(min(1, 4 / row), abs=0.04)


@pytest.mark.parametrize("data", [SMALL, BANK], ids=["undirected", "directed"])
@pytest.mark.parametrize(
    "job",
    [
        "strategy=feddk model=gcn",
        "strategy=feddk model=sage model.layers=3",
        "strategy=feddk model=gcn model.head=true model.root=true",
        "strategy=fedstar model=gcn",
        "strategy=fedstar model=lorentz",
        "strategy=flatland model.root=true",
        "strategy=flatland model.layers=1",
    ],
)
def test_a_sample_of_every_node_and_neighbour_gives_the_whole_graphs_gradient(data, job, drawer, lorentz_path):
    exact = (*data, *job.split(), "model.dropout=0", "model.input_dropout=0")
    trainers = trainer_of(*exact), trainer_of(*exact, "batch_size=1000", "fanout=1000")
    whole, sampled = map(gradient, trainers)
    assert isinstance(trainers[1].loader.batch(StepRng(0, CPU)).inputs, SampledInputs)
    torch.testing.assert_close(sampled, whole, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("weighting", ["symmetric", "centroid", "mean"])
def test_a_hub_reads_a_few_rows_and_is_right_on_average(weighting, drawer):
    whole, roots = star(5000), np.zeros(2000, np.int64)
    sample = SampledInputs(Sampler(whole, weighting, 1, 10), roots, np.random.default_rng(0))
    (matrix,), (exact,) = sample.neighbours(weighting), whole.neighbours(weighting)
    assert matrix.host.shape[1] <= 12 * len(roots)
    means, expected = matrix @ sample.features.project(torch.eye(2)), exact @ whole.features.project(torch.eye(2))
    torch.testing.assert_close(means.mean(dim=0), expected[0], rtol=0.02, atol=0)


def test_a_deep_models_sample_stays_bounded(monkeypatch):
    monkeypatch.setattr(sampling, "MAX_ROWS_A_HOP", 1000)
    sample = SampledInputs(Sampler(star(500), "mean", 8, 10), np.arange(50), np.random.default_rng(0))
    assert sample.neighbours("mean")[0].host.shape[1] <= 50 + 8 * 1000


@pytest.mark.parametrize("strategy", ["fedstar", "feddk", "flatland"])
def test_a_large_site_samples_by_itself_and_learns(tmp_path, strategy):
    graphs, job = [community_graph(seed) for seed in range(2)], (f"strategy={strategy}", "rounds=20", "fanout=2")
    whole, sampled = (graphs_run(tmp_path, graphs, *job, f"sample_above={nodes}") for nodes in (90, 89))
    assert sampled.results.test.mean > 0.85
    told, unbounded = (graphs_run(tmp_path, graphs, *job, option) for option in ("batch_size=90", "fanout=90"))
    np.testing.assert_array_equal(site_weights(sampled), site_weights(told))
    np.testing.assert_array_equal(site_weights(whole), site_weights(unbounded))
    assert not np.array_equal(site_weights(whole), site_weights(sampled))
