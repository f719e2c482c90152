import networkx
import numpy as np
import pytest

from fedatlas.datasets.partition import induced_edges, partition
from fedatlas.errors import DataError

METHODS = ["metis", "louvain", "label_skew", "random"]
EDGES = np.array(networkx.connected_caveman_graph(8, 10).edges).T
LABELS = np.arange(80) % 4


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("count", [1, 4, 33, 80])
@pytest.mark.parametrize("edges", [EDGES, EDGES[:, :0]])
def test_no_site_is_empty_and_a_seed_repeats(method, count, edges):
    sites = partition(method, edges, LABELS, count, seed=1)
    assert set(sites) == set(range(count))
    np.testing.assert_array_equal(sites, partition(method, edges, LABELS, count, seed=1))


@pytest.mark.parametrize("method", ["metis", "louvain"])
def test_communities_stay_whole(method):
    sites = partition(method, EDGES, LABELS, 4, seed=0)
    assert (sites[EDGES[0]] != sites[EDGES[1]]).sum() <= 8


def test_a_low_concentration_skews_the_labels():
    def purity(concentration):
        sites = partition("label_skew", EDGES, LABELS, 4, 0, concentration)
        return np.mean([np.bincount(sites[label == LABELS]).max() / 20 for label in range(4)])

    assert purity(0.05) > 0.7 > 0.5 > purity(100)


def test_more_sites_than_nodes_are_refused():
    with pytest.raises(DataError, match="80 nodes into 81 sites"):
        partition("random", EDGES, LABELS, 81, 0)


def test_cut_edges_are_dropped_and_the_rest_renumbered():
    kept = induced_edges(np.array([[0, 1, 3], [1, 3, 2]]), np.array([False, True, False, True]))
    assert kept.tolist() == [[0], [1]]
