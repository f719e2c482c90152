"""The choice among shared, fine-tuned and local models, on data that has no schema."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

import fedatlas
from fedatlas.testing.runs import community_graph, graphs_run
from tests import task_support as made


def test_a_site_that_is_outvoted_loses_nothing_by_joining(tmp_path):
    graphs = [community_graph(seed, nodes=180, shift=seed == 0) for seed in range(4)]
    run = graphs_run(tmp_path, graphs, "strategy=fedadam", "rounds=30", "model.width=16", "compare_alone=true")
    odd = run.results.sites[0]
    assert odd.test < 0.3
    assert odd.chosen > max(0.7, odd.alone - 0.03)
    predicted = fedatlas.load(run.folder / "sites" / odd.name).predict(graphs[0]).predictions
    assert (predicted == graphs[0].y.numpy())[graphs[0].test_mask].mean() == pytest.approx(odd.chosen)


@pytest.mark.parametrize("classes", [(0, 1, 2), (0, 2), (1,)])
def test_the_linear_rival_is_logistic_regression(tmp_path, classes):
    graph = community_graph(0)
    graph.train_mask &= torch.isin(graph.y, torch.tensor(classes))
    graph.val_mask[:] = False
    run = graphs_run(tmp_path, [graph], "strategy=local", "model.scaling=none", "compare_alone=true")
    found = fedatlas.load(run.folder / "sites/site-0").predict(graph, use="linear").probabilities[:, classes]
    rows, labels = graph.x[graph.train_mask].numpy(), graph.y[graph.train_mask].numpy()
    scales = rows.std(axis=0).clip(1)
    fits = (LogisticRegression(C=penalty).fit(rows / scales, labels) for penalty in (0.01, 0.1, 1, 30))
    expected = [fit.predict_proba(graph.x.numpy() / scales) for fit in fits] if len(classes) > 1 else [1]
    assert min(np.abs(found - one).max() for one in expected) < 0.04


@pytest.mark.parametrize("kind", made.WRITERS)
def test_every_kind_of_data_has_the_choice(tmp_path, kind):
    run = made.run(tmp_path, *made.job_on(tmp_path, kind)[1], "compare_alone=true")
    site = run.results.sites[0]
    assert {"shared", "finetuned", "alone"} <= set(fedatlas.load(run.folder / "sites" / site.name).names)
    assert site.gain == pytest.approx(site.chosen - site.alone)
