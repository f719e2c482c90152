"""A PyG graph is used whole, or the run says what is left out."""

import numpy as np
import pytest
import torch
from scipy import sparse
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.transforms import ToSparseTensor
from torch_geometric.utils import to_dense_adj, to_undirected

import fedatlas
from fedatlas.data.graph import Place
from fedatlas.datasets.pyg.data import read_graph
from fedatlas.datasets.pyg.saved import load_site, save_sites
from fedatlas.errors import DataError
from fedatlas.models.inputs import GraphInputs
from fedatlas.settings.graph_datasets import SavedSettings
from fedatlas.testing.runs import community_graph, graphs_run, site_weights
from tests.pyg_support import ReadsAttributes, Weighs, gat, paired_graph

LEARN = ("strategy=fedadam", "adapt=false", "rounds=40", "model.layers=1", "model.dropout=0", "strategy.server_lr=0.1")


def undirected(seed=0, **attributes):
    data = community_graph(seed)
    data.edge_index = to_undirected(data.edge_index)
    return data.update({name: make(data) for name, make in attributes.items()})


@pytest.mark.parametrize(
    ("told_by", "model", "overrides"),
    [
        ("edge_weight", "gcn", ""),
        ("edge_weight", "sage", "batch_size=16"),
        ("edge_weight", Weighs, ""),
        ("edge_weight", Weighs, "batch_size=16 strategy=pooled"),
        ("edge_attr", "gat", ""),
        ("edge_attr", ReadsAttributes, "batch_size=16"),
        ("direction", "gcn", "dataset.directed=true"),
        ("direction", "graphsage", ""),
        ("direction", Weighs, "batch_size=16"),
    ],
)
def test_what_the_model_reads_is_used_in_training_and_scoring(tmp_path, told_by, model, overrides):
    sites, new = [paired_graph(seed, told_by) for seed in range(2)], paired_graph(9, told_by)
    run = graphs_run(tmp_path, sites, *LEARN, *overrides.split(), model=model)
    assert run.results.test.mean > 0.95 and all("480 unknown" in one for one in run.results.notes)
    scores = fedatlas.load(run.folder / "sites" / "site-0", model=model if callable(model) else None).predict(new)
    assert (scores.predictions == new.y.numpy())[:120].mean() > 0.95 and scores.warnings == ()


@pytest.mark.parametrize(
    ("told_by", "model", "note"),
    [
        ("edge_attr", "gcn", "edge_attr is left out"),
        ("edge_attr", gat, "edge_attr is left out"),
        ("edge_weight", "gat", "edge_weight is left out"),
        ("direction", "gcn", "dataset.directed=true"),
    ],
)
def test_what_it_does_not_read_is_named(tmp_path, told_by, model, note):
    run = graphs_run(tmp_path, [paired_graph(seed, told_by) for seed in range(2)], *LEARN, model=model)
    _, said = run.results.notes
    assert note in said and run.results.test.mean < 0.7
    loaded = fedatlas.load(run.folder / "sites" / "site-0", model=model if callable(model) else None)
    (warning,) = loaded.predict(paired_graph(9, told_by)).warnings
    assert told_by in warning


@pytest.mark.parametrize(
    ("attributes", "note"),
    [
        ({"edge_weight": lambda data: -torch.ones(data.num_edges)}, "some are negative"),
        ({"edge_weight": lambda data: torch.full((data.num_edges,), torch.nan)}, "edge_weight holds NaN"),
        ({"edge_attr": lambda data: torch.ones(3, 2)}, "edge_attr has shape (3, 2)"),
        ({"pos": lambda data: torch.ones(90, 2)}, "left out: pos"),
    ],
)
def test_what_cannot_be_used_is_named_and_changes_nothing(tmp_path, attributes, note):
    plain, run = (graphs_run(tmp_path, [undirected(**more)], "strategy=fedadam") for more in ({}, attributes))
    assert plain.results.notes == [] and note in run.results.notes[0]
    np.testing.assert_array_equal(site_weights(run), site_weights(plain))


def test_our_gcn_weighs_edges_as_pygs_does():
    data = paired_graph(0, "edge_weight")
    inputs = GraphInputs(
        read_graph(data).graph, scaling="none", directed=False, centre=None, device=torch.device("cpu")
    )
    edges, weights = gcn_norm(data.edge_index, data.edge_weight)
    np.testing.assert_allclose(
        inputs.neighbours("symmetric")[0].host.toarray(), to_dense_adj(edges, edge_attr=weights)[0], atol=1e-6
    )


def test_a_model_that_reads_attributes_needs_them_everywhere(tmp_path):
    with_them, without = paired_graph(0, "edge_attr"), paired_graph(1, "edge_weight")
    with pytest.raises(fedatlas.DataError, match=r"site-1.*edge_attr"):
        graphs_run(tmp_path, [with_them, without], "model=gat")
    model = fedatlas.load(graphs_run(tmp_path, [with_them], "model=gat").folder / "sites" / "site-0")
    with pytest.raises(fedatlas.DataError, match=r"reads edge_attr of shape \(480, 2\), got none"):
        model.predict(without)


@pytest.mark.parametrize("told_by", ["direction", "edge_weight"])
@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_coo])
def test_adj_t_is_read_as_its_edges(tmp_path, told_by, layout):
    given = [paired_graph(0, told_by), ToSparseTensor(layout=layout)(paired_graph(0, told_by))]
    as_edges, as_matrix = (site_weights(graphs_run(tmp_path, [one], "dataset.directed=true")) for one in given)
    np.testing.assert_allclose(as_matrix, as_edges, atol=1e-5)


def test_amounts_are_not_taken_for_classes(tmp_path):
    prices = undirected(y=lambda data: torch.arange(90) * 55 + 104)
    with pytest.raises(fedatlas.DataError, match=r"look like amounts.*dataset.num_classes=5000"):
        graphs_run(tmp_path, [prices])
    with pytest.raises(fedatlas.DataError, match="holds the class 4999"):
        graphs_run(tmp_path, [prices], "dataset.num_classes=10")
    run = graphs_run(tmp_path, [prices], "dataset.num_classes=5000", "rounds=1")
    assert len(fedatlas.load(run.folder / "sites" / "site-0").classes) == 5000
    ages = graphs_run(tmp_path, [undirected(y=lambda data: torch.arange(90) % 30)], "rounds=1")
    assert "y is read as 30 classes" in ages.results.notes[0]


def test_labels_of_minus_and_plus_one_are_no_and_yes(tmp_path):
    notes, site = saved(tmp_path, ten_nodes((-1, 1) * 5, train_mask=torch.arange(10)))
    assert site.train.labels.tolist() == [0, 1] * 5 and "-1 is read as no" in notes[0]


@pytest.mark.parametrize(
    ("old", "new", "change"),
    [
        ("x", "feat", lambda x: x),
        ("x", "features", lambda x: x.numpy()),
        ("x", "pos", lambda x: x[:, :2]),
        ("edge_index", "edges", lambda edges: edges.T),
        ("edge_index", "edge_list", lambda edges: edges.T.tolist()),
        ("edge_index", "train_pos_edge_index", lambda edges: edges),
        ("edge_index", "adjacency", lambda edges: to_dense_adj(edges)[0].to_sparse()),
    ],
)
def test_edges_or_features_under_another_name_are_refused(old, new, change):
    data = undirected(**{new: lambda data: change(data[old])})
    assert read_graph(data).others == (new,)
    del data[old]
    with pytest.raises(ValueError, match=f"no {old}, but `{new}`.*del data.{new}"):
        read_graph(data)
    del data[new]
    assert read_graph(data).graph.num_nodes == 90


@pytest.mark.parametrize("form", [torch.as_tensor, np.asarray, sparse.csr_array])
def test_adj_is_read_in_any_form(form):
    data = undirected(adj=lambda data: form(to_dense_adj(data.edge_index)[0].numpy()))
    np.testing.assert_array_equal(data.pop("edge_index"), read_graph(data).graph.edges)


def molecules(start, y, count=60):
    def molecule(number):
        torch.manual_seed(number)
        size = 4 + number % 5
        chain = torch.stack([torch.arange(size - 1), torch.arange(1, size)])
        return Data(
            x=torch.randn(size, 3) + 2 * (number % 2), edge_index=to_undirected(chain), y=torch.tensor(y(number))
        )

    return [molecule(number) for number in range(start, start + count)]


@pytest.mark.parametrize(
    ("form", "y", "overrides"),
    [
        (list, lambda number: [[1 - number % 2 if number % 3 else np.nan, number % 2]], "task=multilabel"),
        (Batch.from_data_list, lambda number: [number % 2 * 2 - 1], ""),
        (DataLoader, lambda number: 3.0 * (number % 2) + number % 7 / 20, "task=regression dataset.label_scale=linear"),
    ],
)
def test_small_graphs_with_a_label_each_train_and_are_scored(tmp_path, form, y, overrides):
    sites = {name: form(molecules(start, y)) for name, start in (("north", 0), ("south", 60))}
    run = graphs_run(tmp_path, sites, "rounds=30", "strategy=fedavg", *overrides.split())
    assert run.results.test.mean > 0.8
    scores = fedatlas.load(run.folder / "sites" / "north").predict(form(molecules(200, y, 20)))
    found = scores.predictions if "regression" in overrides else scores.probabilities[:, 1]
    assert np.corrcoef(found, np.arange(20) % 2)[0, 1] > 0.8


def saved(tmp_path, data, target="classification", **settings):
    """The notes of a run on one site, and that site."""
    stated = SavedSettings(kind="saved", name="graphs", path=str(tmp_path), count=1, **settings)
    return save_sites({"a": data}, stated, lambda _: frozenset({"edge_index"}), target), load_site(
        stated, Place(0, 1, 0)
    )


def ten_nodes(y=(0, 1) * 5, **attributes):
    return Data(x=torch.eye(10), edge_index=torch.tensor([[0, 1], [1, 0]]), y=torch.tensor(y), **attributes)


def test_a_mask_may_be_a_column_or_node_numbers(tmp_path):
    part = torch.arange(10) % 3
    forms = [lambda mask: mask.view(-1, 1), lambda mask: mask.nonzero(), lambda mask: mask.nonzero().view(-1).tolist()]
    for form in [*forms, lambda mask: torch.stack([~mask, mask], 1)]:
        data = ten_nodes(train_mask=form(part == 0), valid_idx=form(part == 1), test_mask=form(part == 2))
        site = saved(tmp_path, data, mask_column=1)[1]
        assert [split.nodes.tolist() for split in (site.train, site.val)] == [[0, 3, 6, 9], [1, 4, 7]]
    with pytest.raises(DataError, match=r"holds 2 splits\. Choose one with dataset\.mask_column"):
        saved(tmp_path, data)
    with pytest.raises(DataError, match="or different node numbers below that"):
        saved(tmp_path, ten_nodes(train_mask=torch.tensor([3, 10])))
    site = saved(tmp_path, [ten_nodes(train_mask=torch.tensor([2, 3])), ten_nodes(train_mask=torch.tensor([4]))])[1]
    assert (site.train.nodes.tolist(), site.train.graph.edges.max()) == ([2, 3, 14], 11)


@pytest.mark.parametrize(
    ("unlabelled", "target", "counts"),
    [
        (-1, "classification", "2 of class 0, 3 of class 1, 5 unknown"),
        (0, "classification", "5 of class 0, 3 of class 1, 2 unknown"),
        (0, "multilabel", "6 yes, 10 no, 4 unknown"),
    ],
)
def test_minus_one_zero_and_one_are_asked_about_and_counted(tmp_path, unlabelled, target, counts):
    y = [-1] * 5 + [0] * 2 + [1] * 3
    data = ten_nodes(y if target == "classification" else [[one, one] for one in y])
    with pytest.raises(DataError, match=r"dataset\.unlabelled=-1\. If 0 is unknown"):
        saved(tmp_path, data, target)
    assert f"At all sites, y holds {counts}." in saved(tmp_path, data, target, unlabelled=unlabelled)[0]
    data.train_mask = torch.arange(10) >= 5
    assert len(saved(tmp_path, data, target)[1].train) == 5


@pytest.mark.parametrize(
    ("pairs", "directed"),
    [
        ([], False),
        ([(0, 1), (2, 2)], True),
        ([(0, 1), (1, 0), (1, 2)], True),
        ([(0, 1), (1, 0), (2, 2)], False),
        ([(0, 1), (1, 0), (1, 2), (2, 1), (2, 1)], False),
    ],
)
def test_a_graph_is_directed_if_an_edge_lacks_its_reverse(pairs, directed):
    data = Data(x=torch.eye(3), edge_index=torch.tensor(pairs, dtype=torch.int64).reshape(-1, 2).T)
    assert read_graph(data).is_directed == directed
