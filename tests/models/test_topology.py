import networkx
import numpy as np
import pytest

from fedatlas.models import topology
from fedatlas.models.sparse import CPU, SparseMatrix

GRAPH = networkx.powerlaw_cluster_graph(60, 3, 0.5, seed=0)
ADJACENCY = SparseMatrix.of_edges(np.array(GRAPH.edges).T, 61, None, CPU, symmetric=True)  # the last node has no edge


def walk_returns():
    step = ADJACENCY.host.toarray() / ADJACENCY.host.sum(axis=1).clip(1)[:, None]
    return np.column_stack([np.diag(np.linalg.matrix_power(step, length)) for length in (2, 3, 4)])


@pytest.mark.parametrize("hub_paths", [0, 100, 10**6])
def test_return_probabilities_are_those_of_a_random_walk(monkeypatch, hub_paths):
    monkeypatch.setattr(topology, "_FEWEST_HUB_PATHS", hub_paths)
    monkeypatch.setattr(topology, "_COLUMNS_AT_ONCE", 4)
    monkeypatch.setattr(topology, "PATHS_PER_BLOCK", 200)
    np.testing.assert_allclose(topology.return_probabilities(ADJACENCY), walk_returns(), atol=1e-6)


def test_a_graph_too_large_for_exact_paths_gets_a_close_estimate(monkeypatch):
    monkeypatch.setattr(topology, "EXACT_PATH_BUDGET", 0)
    np.testing.assert_allclose(topology.return_probabilities(ADJACENCY), walk_returns(), rtol=0.6, atol=1e-6)


@pytest.mark.parametrize("triangles", [False, True])
def test_forman_curvature_follows_its_definition(triangles):
    by_edge = [
        4 - GRAPH.degree[u] - GRAPH.degree[v] + 3 * triangles * len(networkx.common_neighbors(GRAPH, u, v))
        for u, v in GRAPH.edges
    ]
    assert topology.mean_forman_curvature(ADJACENCY, triangles=triangles) == pytest.approx(np.mean(by_edge))
