import numpy as np
import torch

from fedatlas.data.graph import Graph
from fedatlas.models import deepsets
from fedatlas.models.deepsets import DeepSets
from fedatlas.models.inputs import GraphInputs
from fedatlas.protocol.messages import RequestType
from fedatlas.settings.dataset import DataSpec
from fedatlas.strategies.evidence import Validation
from fedatlas.strategies.feddk.server import FedDKServer
from fedatlas.strategies.feddk.settings import FedDKSettings
from fedatlas.strategies.server import ModelFactory
from fedatlas.testing.runs import WatchedGrid, community_graph, graphs_run, site_weights, small_run
from tests.model_support import model_settings


def test_it_finds_groups_that_label_differently_and_beats_one_model(tmp_path):
    graphs = [community_graph(seed, shift=seed % 2) for seed in range(6)]
    feddk, fedadam = (
        graphs_run(tmp_path, graphs, f"strategy={name}", "rounds=40", "adapt=false") for name in ("feddk", "fedadam")
    )
    groups = [site.group for site in feddk.results.sites]
    assert groups in ([0, 1] * 3, [1, 0] * 3)
    assert feddk.results.test.mean > fedadam.results.test.mean + 0.3


def test_it_finds_who_labels_alike_though_each_site_holds_other_classes(tmp_path):
    graphs = []
    for seed in range(8):
        graph = community_graph(seed, nodes=240, classes=4, features=16)
        is_usual = (graph.y == seed // 2) | (torch.arange(240) // 4 % 4 == 0)
        graphs.append(graph.subgraph(is_usual))
        graphs[-1].y = (graphs[-1].y + seed % 2) % 4
    run = graphs_run(tmp_path, graphs, "strategy=feddk", "rounds=40", "adapt=false")
    assert [site.group for site in run.results.sites] in ([0, 1] * 4, [1, 0] * 4)


def test_a_gain_that_luck_could_give_makes_no_clusters():
    def chosen_k(error):
        factory = ModelFactory(model_settings("gcn"), DataSpec(num_features=2, num_classes=2), seed=0, rounds=4)
        server = FedDKServer(FedDKSettings(name="feddk", max_k=2, warmup_rounds=0, descriptor_width=1), factory)
        server.admit({str(place): {"descriptor": np.full((3, 1), place)} for place in (0, 0.1, 5, 5.1)})
        server.prepare(1, [], lambda candidate, sites, rounds: Validation(0.1 * len(candidate.models), error))
        return len(server.models)

    assert (chosen_k(0.01), chosen_k(0.1)) == (2, 1)


def test_like_sites_keep_one_model(tmp_path):
    run = graphs_run(tmp_path, [community_graph(seed) for seed in range(6)], "strategy=feddk", "rounds=40")
    assert {site.group for site in run.results.sites} == {0}


def test_the_probe_leaves_no_trace(tmp_path):
    probed = small_run(tmp_path, "strategy=feddk", "strategy.probe_margin=1", "model.personal_bias=true")
    unprobed = small_run(tmp_path, "strategy=fedadam", "model.personal_bias=true")
    np.testing.assert_array_equal(site_weights(probed), site_weights(unprobed))


def test_the_probe_runs_its_rounds_on_its_sites_for_each_k(tmp_path):
    grid = WatchedGrid(4)
    small_run(tmp_path, "strategy=feddk", "strategy.probe_sites=3", "strategy.probe_rounds=2", grid=grid)
    probing = [
        one for one in grid.exchanges if one.request.header.scratch and one.request.header.type is RequestType.TRAIN
    ]
    assert len({one.site for one in probing}) == 3
    assert len(probing) == 4 * 3 * 2


def test_the_descriptor_ignores_order_and_blocks_but_not_labels(monkeypatch):
    rng = np.random.default_rng(0)
    features, edges, order = rng.random((30, 5), np.float32), rng.integers(30, size=(2, 40)), rng.permutation(30)
    labels, cpu = torch.arange(20) % 2, torch.device("cpu")

    def descriptor(features, edges, nodes, labels):
        inputs = GraphInputs(Graph(features, edges), scaling="none", directed=False, centre=None, device=cpu)
        return DeepSets(5, 20, 0).describe(inputs, torch.as_tensor(nodes), labels, 2)

    whole, moved = descriptor(features, edges, np.arange(20), labels), np.argsort(order)
    monkeypatch.setattr(deepsets, "_VALUES_AT_ONCE", 1)
    torch.testing.assert_close(whole, descriptor(features[order], moved[edges], moved[:20], labels))
    assert (whole - descriptor(features, edges, np.arange(20), 1 - labels)).norm() > 1


def test_a_new_site_joins_the_nearest_centre():
    factory = ModelFactory(model_settings("gcn"), DataSpec(num_features=2, num_classes=2), seed=0, rounds=4)
    server = FedDKServer(FedDKSettings(name="feddk", k=2, warmup_rounds=0, descriptor_width=1), factory)

    def at(**places):
        return {site: {"descriptor": np.full((3, 1), place)} for site, place in places.items()}

    server.admit(at(a=0.0, b=0.1, c=5.0, d=5.1))
    server.prepare(1, list("abcd"), probe=None)
    server.admit(at(late=4.0))
    assert server.groups["late"] == server.groups["c"] != server.groups["a"]
