"""The model file that the server writes holds the shared parameters, and nothing that a site reported exactly."""

import json
import os
import random

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file

import fedatlas
from fedatlas.cli import main
from fedatlas.testing.runs import QUICK, community_graph, graphs_run, small_run
from tests.deploy_support import PRIVATE, RealGrid, deployed_run, launch, make_sites

FILE = "shared-model.safetensors"


def description(run):
    with safe_open(run.folder / FILE, "numpy") as file:
        return json.loads(file.metadata()["fedatlas"])


def under(prefix, path):
    return {name.removeprefix(prefix): array for name, array in load_file(path).items() if name.startswith(prefix)}


@pytest.mark.parametrize("job", ["strategy=feddk", "strategy=fedstar", "strategy=flatland", "model=trees"])
def test_under_privacy_no_byte_depends_on_validation_or_test_data(tmp_path, monkeypatch, job):
    def run_with(change):
        graphs = [community_graph(seed) for seed in range(3)]
        for graph in graphs:
            change(graph)
        with monkeypatch.context() as patch:
            patch.setattr(os, "urandom", random.Random(0).randbytes)
            return graphs_run(tmp_path, graphs, *PRIVATE, job, "eval_every=1")

    def other_held_out_data(graph):
        graph.y[~graph.train_mask] = (graph.y[~graph.train_mask] + 1) % 3
        graph.val_mask[:20] = False

    def other_training_labels(graph):
        graph.y[graph.train_mask] = (graph.y[graph.train_mask] + 1) % 3

    first, second, third = map(run_with, (lambda graph: None, other_held_out_data, other_training_labels))
    assert first.results.val != second.results.val
    assert (first.folder / FILE).read_bytes() == (second.folder / FILE).read_bytes()
    assert (first.folder / FILE).read_bytes() != (third.folder / FILE).read_bytes()


@pytest.mark.parametrize(
    ("job", "has_personal"), [("strategy=fedavg", False), ("strategy=flatland", True), ("model=trees", False)]
)
def test_it_holds_the_shared_parameters_by_name_and_no_personal_one(tmp_path, job, has_personal):
    run = small_run(tmp_path, job, "rounds=1")
    site = run.results.sites[0]
    shared = under(f"group-{site.group}/", run.folder / FILE)
    at_site = under("shared/", run.folder / "sites" / site.name / "model.safetensors")
    assert shared and (shared.keys() != at_site.keys()) == has_personal
    for name, values in shared.items():
        np.testing.assert_array_equal(values, at_site[name], err_msg=name)
    assert site.name.encode() not in (run.folder / FILE).read_bytes()


def test_without_real_noise_it_claims_nothing(tmp_path):
    for privacy in ((), (*PRIVATE, "privacy.test_noise_seed=1")):
        described = description(small_run(tmp_path, *privacy))
        assert described["privacy"] is None and "no privacy guarantee" in described["notice"]


def test_an_extended_run_says_that_the_earlier_one_counts(tmp_path):
    first = small_run(tmp_path, *PRIVATE)
    second = launch([f"extend={first.folder}", "rounds=2", f"output={tmp_path / 'second'}"])
    assert first.results.job not in description(first)["notice"]
    assert first.results.job in description(second)["notice"]


def test_a_real_run_writes_it_with_its_guarantee_and_audits_it(tmp_path, capsys):
    run = deployed_run(tmp_path, RealGrid(make_sites(tmp_path, ["north", "south"])), *PRIVATE, "rounds=2")
    assert description(run)["privacy"] == run.results.privacy and run.results.privacy["epsilon"] > 0
    with pytest.raises(fedatlas.DataError, match="only a run's shared parameters"):
        fedatlas.load(run.folder / FILE)
    (run.folder / FILE).write_bytes(b"changed")
    assert main(["audit", str(run.folder)]) == 2
    assert FILE in capsys.readouterr().err


def test_a_run_that_shares_nothing_has_none(tmp_path):
    assert not (small_run(tmp_path, "strategy=local", *QUICK).folder / FILE).exists()
