"""Joining under the unit `account`, and the baseline that it is measured against."""

import numpy as np
import pytest
import torch

from fedatlas.client_app.trainer import Trainer
from fedatlas.data.graph import Graph
from fedatlas.report.site_verdict import Candidate
from fedatlas.report.tables import gains
from fedatlas.server_app.compose import compose_settings
from tests.evaluation.test_site_report import faint_signal, verdict_of
from tests.tables_support import bank_rows, make_site, run_tables, site_data

ACCOUNT = ("privacy=dp", "privacy.unit=account", "privacy.aggregation=secure")


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sites")
    mine = faint_signal(folder / "mine", 0, 25)
    return [mine, *(faint_signal(folder / f"other-{n}", n, 400, "--schema", mine / "schema.yaml") for n in (1, 2))]


def joined(folder, sites, epsilon):
    noise = (f"privacy.epsilon={epsilon}", "privacy.test_noise_seed=0", "privacy.tuning_steps=15")
    return run_tables(folder, sites, *ACCOUNT, *noise, "dataset.cutoffs=[1,2]", "rounds=30")


def test_a_site_with_few_labels_gains_over_the_best_that_it_has_alone(tmp_path, sites):
    run = joined(tmp_path, sites, 8)
    verdict, site = verdict_of(run), run.results.sites[0]
    assert site.baseline == verdict.gain.local == Candidate.LOCAL_BLEND
    assert gains(run.results)[site.name] == pytest.approx(verdict.gain.value) and site.gain > 0.02


def test_a_site_leaves_out_a_model_that_is_all_noise(tmp_path, sites):
    run = joined(tmp_path, sites, 0.001)
    verdict = verdict_of(run, 1)
    assert verdict.weights.get(Candidate.SHARED, 0) < 0.25 and verdict.outcome == "no_evidence"
    assert run.results.sites[1].gain > -0.01


def test_the_shared_model_scores_alike_on_lone_rows_and_on_the_graph(tmp_path):
    data = site_data(make_site(tmp_path / "bank", *bank_rows()))
    trainer, graph = Trainer(compose_settings([*ACCOUNT, "dataset=tables", "device=cpu"]), data), data.train.graph
    lone = Graph(graph.features, np.empty((2, 0), np.int32))
    assert graph.edges.size and trainer.logits(graph).std(dim=0).all()
    torch.testing.assert_close(trainer.logits(graph), trainer.logits(lone))


@pytest.mark.parametrize(
    ("override", "model"), [("seed=0", "perceptron"), ("model=gcn", "gcn"), ("strategy=flatland", "lorentz")]
)
def test_the_perceptron_is_only_a_default(override, model):
    assert compose_settings([*ACCOUNT, override]).model.name == model
