import gzip

import numpy as np
import pytest
from scipy import sparse

import fedatlas
from fedatlas.errors import DataError
from tests.public_support import load, write_ogb


@pytest.mark.parametrize(
    ("name", "nodes", "columns", "classes"),
    [
        ("cora", 2485, 1433, 7),
        ("citeseer", 2120, 3703, 6),
        ("pubmed", 19717, 500, 3),
        ("photo", 7487, 745, 8),
        ("computers", 13381, 767, 10),
        ("tolokers", 11758, 10, 2),
        ("texas", 183, 1703, 5),
    ],
)
def test_the_largest_component_has_its_published_size(data_root, name, nodes, columns, classes):
    site = load(name, data_root, "dataset.download=false")
    assert (site.train.graph.num_nodes, site.spec.num_features, site.spec.num_classes) == (nodes, columns, classes)
    assert len(site.train) == round(0.2 * nodes)
    assert sorted([*site.train.nodes, *site.val.nodes, *site.test.nodes]) == list(range(nodes))
    assert sparse.issparse(site.train.graph.features) == (name != "tolokers")


@pytest.mark.parametrize("strategy", ["feddk", "fedstar", "flatland"])
def test_joining_pays_on_cora(tmp_path, data_root, strategy):
    settings = {"dataset": "cora", "sites": 10, "rounds": 30, "data_root": data_root, "report": False}
    results = fedatlas.run("dataset.download=false", strategy=strategy, output=tmp_path, quiet=True, **settings).results
    assert results.test.mean > 0.81 and np.mean([site.chosen for site in results.sites]) > results.alone.mean


@pytest.mark.parametrize(("newline", "start"), [("\n", ""), ("\r\n", "\ufeff")])
def test_ogb_files_are_read(tmp_path, newline, start):
    write_ogb(tmp_path, newline, start)
    site = load("ogbn-arxiv", tmp_path)
    assert site.train.graph.edges.shape == (2, 60)
    np.testing.assert_array_equal(site.test.labels, site.test.graph.features[site.test.nodes].argmax(axis=1))


def test_each_seed_draws_a_split_of_its_own(tmp_path):
    write_ogb(tmp_path)
    first, again, *others = (load("ogbn-arxiv", tmp_path, seed=seed).train for seed in (0, *range(30)))
    np.testing.assert_array_equal(first.nodes, again.nodes)
    shared = np.mean([np.isin(first.nodes, other.nodes).mean() for other in others])
    assert shared == pytest.approx(len(first) / first.graph.num_nodes, abs=0.07)


def test_a_changed_file_is_read_again_and_its_fault_named(tmp_path):
    raw = write_ogb(tmp_path)
    load("ogbn-arxiv", tmp_path)
    (raw / "edge.csv.gz").write_bytes(gzip.compress(b"0,60\n"))
    with pytest.raises(DataError, match="an edge names a node outside 0 to 59"):
        load("ogbn-arxiv", tmp_path)
