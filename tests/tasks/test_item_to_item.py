import numpy as np
import pytest

import fedatlas
from fedatlas.data.link_graph import LinkGraph, Links, Terms
from fedatlas.models.links import item_to_item
from fedatlas.models.links.context import LinkInputs, Queries
from fedatlas.models.links.item_to_item import ItemWeights
from tests.task_support import run, tastes, write_rows

HEADER = ("user", "item", "time")


def context_of(taken):
    (users, items), (heads, tails) = taken.shape, taken.nonzero()
    terms = Terms("interactions", tuple(map(str, range(items + users))), agreed=(items, 1), first_user=items)
    graph = LinkGraph.of(terms, Links(heads + items, np.zeros_like(heads), tails))
    return LinkInputs(graph, scaling="none", directed=False)


def ridge_on_the_other_items(taken, penalty):
    scores = np.empty(taken.shape)
    for item in range(taken.shape[1]):
        others = np.delete(taken, item, axis=1)
        gram = others.T @ others + penalty * np.eye(others.shape[1])
        scores[:, item] = others @ np.linalg.solve(gram, others.T @ taken[:, item])
    return scores


@pytest.mark.parametrize(("users", "items", "most"), [(12, 30, 100), (30, 12, 100), (30, 25, 10)])
def test_each_item_is_a_ridge_regression_on_the_others(users, items, most, monkeypatch):
    monkeypatch.setattr(item_to_item, "MOST_ROWS", most)
    taken = (np.random.default_rng(0).random((users, items)) < 0.3) * (np.arange(items) != 3) * 1.0
    context = context_of(taken)
    weights, queries = ItemWeights(context.graph, 2.0), 2 * np.arange(items, items + users)
    assert len(weights.items) == min(most, taken.any(axis=0).sum())
    expected = np.zeros(taken.shape)
    expected[:, weights.items] = ridge_on_the_other_items(taken[:, weights.items], 2.0)
    scores, some = weights(Queries(context, queries)).numpy(), np.array([items - 1, 3, 0])
    np.testing.assert_allclose(scores[taken == 0], expected[taken == 0], atol=1e-4)
    np.testing.assert_array_equal(weights(Queries(context, queries, some)).numpy(), scores[:, some])


@pytest.fixture(scope="module")
def poorly_trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tastes")
    job = ("dataset=interactions", f"dataset.path={write_rows(folder / 'a.csv', [HEADER, *tastes()])}", "sites=1")
    return run(
        folder, *job, "rounds=1", "alone_lr=1e-9", "strategy.server_lr=1e-9", "compare_alone=true", "report=true"
    )


def test_alone_is_the_best_of_the_sites_own_models(poorly_trained):
    (site,), metric = poorly_trained.results.sites, poorly_trained.results.metric
    assert site.baseline in ("item_to_item", "local_blend")
    assert site.alone == site.measures[site.baseline][metric] > site.measures["alone"][metric] + 0.1
    assert site.chosen > site.test + 0.1
    assert "Item-to-item, alone" in (poorly_trained.folder / "sites" / "a" / "report.html").read_text()


@pytest.mark.parametrize("member", ["item_to_item", "local_blend", "blend"])
def test_a_file_of_one_user_gets_what_that_user_gets_from_all_links(poorly_trained, member, tmp_path):
    model, user = fedatlas.load(poorly_trained.folder / "sites" / "a"), tastes()[0][0]
    file = write_rows(tmp_path / "one.csv", [HEADER, *(row for row in tastes() if row[0] == user)])
    whole, one = (model.suggest(data, top=2, use=member).columns() for data in (None, file))
    assert len(one["item"]) == 2 and (np.diff(one["score"]) <= 0).all()
    if member == "item_to_item":  # a network also reads the other users in the file
        assert list(one["item"]) == list(whole["item"][whole["user"] == user])
