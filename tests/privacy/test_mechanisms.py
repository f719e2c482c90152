import numpy as np
import pytest
import torch
from scipy import stats

from fedatlas.data.graph import simple_adjacency
from fedatlas.privacy import degrees
from fedatlas.privacy.mechanism import GaussianMechanism
from fedatlas.privacy.noise import Noise
from fedatlas.privacy.plan import Allowance, Plan
from fedatlas.tasks import metrics, score_histograms


@pytest.mark.parametrize(("kind", "law"), [("gaussian", "norm"), ("laplace", "laplace"), ("uniform", "uniform")])
def test_noise_follows_its_law_and_repeats_no_value(kind, law):
    values = getattr(Noise.repeatable(kind), kind)(100_001).numpy()
    assert values.dtype == np.float64 and len(np.unique(values)) == 100_001
    assert stats.kstest(values, law).pvalue > 0.01
    for lag in (1, 50_001):  # the second pairs the cosine of each angle with its sine
        assert abs(np.corrcoef(values[lag:] ** 2, values[:-lag] ** 2)[0, 1]) < 0.02


def test_noise_owes_nothing_to_any_seed():
    def draw():
        torch.manual_seed(0)
        np.random.seed(0)
        return Noise().gaussian(4)

    assert not torch.equal(draw(), draw())
    assert not torch.equal(Noise.repeatable(7).gaussian(4), Noise.repeatable(7 + 2**32).gaussian(4))


def test_sampling_takes_each_example_on_its_own():
    plan = Plan(unit="node", delta=1e-5, allowances=(Allowance(purpose="update", noise=1, rate=0.1, steps=1),))
    mechanism = GaussianMechanism(plan, 100, Noise.repeatable(0))
    sizes = [len(mechanism.sample(100)) for _ in range(2000)]
    assert (np.mean(sizes), np.var(sizes)) == (pytest.approx(10, abs=0.3), pytest.approx(9, abs=1))


def edges_by_chance(ends, count, rng):
    """Each undirected edge once, and its priority."""
    edges = np.argwhere(np.triu(simple_adjacency(ends, count).toarray()))
    return torch.from_numpy(edges), torch.from_numpy(rng.random(len(edges)))


@pytest.mark.parametrize("edge_count", [0, 300, 600, 5000])
def test_capped_degrees_are_those_of_adding_edges_one_by_one(edge_count):
    rng, expected = np.random.default_rng(edge_count), [0] * 80
    edges, priorities = edges_by_chance(rng.integers(80, size=(2, edge_count)), 80, rng)
    for one, other in edges[priorities.argsort()].tolist():
        if max(expected[one], expected[other]) < degrees.MAX_DEGREE:
            expected[one] += 1
            expected[other] += 1
    found = [degrees.capped_histogram(edges, priorities, node[None], 80).argmax().item() for node in torch.arange(80)]
    assert found == expected


def test_one_node_moves_the_degree_histogram_by_at_most_its_bound():
    rng, moved = np.random.default_rng(0), []
    for edge_count in (0, 30, 200, 400, 2000) * 8:
        hub = [np.zeros(79, int), np.arange(1, 80)]
        edges, priorities = edges_by_chance(np.hstack([hub, rng.integers(80, size=(2, edge_count))]), 80, rng)
        whole = degrees.capped_histogram(edges, priorities, torch.arange(80), 80).numpy()
        for node in range(3):
            kept, others = (edges != node).all(dim=1), torch.arange(80) != node
            rest = degrees.capped_histogram(edges[kept], priorities[kept], others.nonzero().flatten(), 80).numpy()
            moved.append(max((whole - rest).clip(0).sum(), (rest - whole).clip(0).sum()))
    # A change is a removal and an addition, and the node itself is counted in only one of them.
    assert 2 * max(moved) - 1 == degrees.MOST_NODES_MOVED


@pytest.mark.parametrize("metric", ["accuracy", "average_precision", "roc_auc"])
@pytest.mark.parametrize("classes", [2, 3])
def test_a_histogram_without_noise_gives_nearly_the_exact_score(metric, classes):
    rng = np.random.default_rng(0)
    labels = rng.integers(classes, size=2000)
    probabilities = torch.tensor(rng.normal(size=(2000, classes)) + 2 * np.eye(classes)[labels]).softmax(1).numpy()
    rows = score_histograms.example_rows(metric, probabilities, labels)
    np.testing.assert_allclose(np.linalg.norm(rows, axis=1), 1, rtol=1e-6)
    histogram = rows.sum(axis=0).reshape(score_histograms.histogram_shape(metric, classes))
    assert score_histograms.score_of(metric, histogram) == pytest.approx(
        metrics.score(metric, probabilities, labels), abs=0.03
    )
    assert score_histograms.score_of(metric, -histogram) is None
