"""Stars give the falls that scoring the whole changed graph would."""

from dataclasses import replace

import numpy as np
import pytest

from fedatlas.data.graph import Graph
from fedatlas.inference import stars
from fedatlas.inference.changes import Change, without
from fedatlas.inference.occlusion import Occlusion
from fedatlas.models.ensemble import Blend, Scorer
from tests.serving.test_accounts import LISTED, NETWORKS, account_site, blend_of_all, payments

NODES = 60


@pytest.fixture(scope="module", params=[{}, {"directed: true": "directed: false"}], ids=["directed", "undirected"])
def ensemble(request, tmp_path_factory):
    site = account_site(tmp_path_factory.mktemp("site"), payments(0), LISTED, request.param)
    ensemble = blend_of_all(site, {**NETWORKS, "gat": ({"name": "gat"}, None)}).saved.ensemble
    shallow = tuple(name for name in ensemble.members if name not in ("deep", "gat", "blend"))
    return replace(ensemble, members={**ensemble.members, "blend": Blend(shallow)})


def falls_of_both_kinds(ensemble, member, edges, rows):
    rng, width = np.random.default_rng(0), ensemble.spec.num_features
    graph, typical = Graph(rng.normal(size=(NODES, width)).astype(np.float32), edges), rng.normal(size=width)
    changes = [Change([0], typical), Change(range(3, 20), typical), Change(range(width), typical, "others")]

    def odds(graph, row):
        return ensemble.task.strength(Scorer(ensemble, graph, np.array([row])).probabilities(member)[0, 1])

    def changed(row, change):
        nodes = np.flatnonzero((np.arange(NODES) == row) == (change.of == "own"))
        return without(graph, nodes, change.inputs, typical)

    expected = [[odds(graph, row) - odds(changed(row, change), row) for change in changes] for row in rows]
    return Occlusion(ensemble, member, graph).falls(rows, changes), np.array(expected)


@pytest.mark.parametrize("member", ["blend", "trees", "gcn"])
def test_falls_are_exact_for_two_layers_even_among_linked_rows(ensemble, member, monkeypatch):
    monkeypatch.setattr("fedatlas.inference.occlusion._ROWS_AT_ONCE", 100)
    edges = np.random.default_rng(1).integers(NODES - 1, size=(2, 200))
    found, expected = falls_of_both_kinds(ensemble, member, edges, np.array([*edges[:, 0], *edges[:, 1], NODES - 1]))
    assert np.abs(expected).max(axis=0).min() > 0.01
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_network_of_unknown_reach_gets_a_pass_for_each_change(ensemble):
    edges = np.random.default_rng(1).integers(NODES, size=(2, 200))
    np.testing.assert_allclose(*falls_of_both_kinds(ensemble, "gat", edges, edges[:, 0]), atol=1e-4)


@pytest.mark.parametrize("member", ["gcn", "deep"])
def test_a_few_neighbours_stand_for_all_of_a_hub(ensemble, member, monkeypatch):
    monkeypatch.setattr(stars, "MOST_NEIGHBOURS", 15)
    edges = np.stack([np.arange(1, NODES), np.zeros(NODES - 1, int)])
    found, expected = falls_of_both_kinds(ensemble, member, edges, np.array([0]))
    assert 0 < np.abs(found - expected).max() < 0.25 * np.abs(expected).max()


def test_a_hubs_structure_is_not_counted_among_its_neighbours_inputs(tmp_path, monkeypatch):
    site = account_site(tmp_path, payments(0), LISTED, {})
    ensemble = blend_of_all(site, {"deaf": (NETWORKS["deaf"][0], 8)}).saved.ensemble
    monkeypatch.setattr(stars, "MOST_NEIGHBOURS", 3)
    edges = np.random.default_rng(1).integers(NODES, size=(2, 600))
    np.testing.assert_allclose(*falls_of_both_kinds(ensemble, "deaf", edges, np.arange(5)), atol=1e-5)
