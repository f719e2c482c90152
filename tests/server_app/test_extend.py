from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load_file

from fedatlas.cli import main
from fedatlas.datasets.generated import families
from fedatlas.errors import ConfigError, DataError
from fedatlas.protocol.messages import RequestType
from fedatlas.testing.runs import WatchedGrid, site_weights, small_run
from tests.deploy_support import kill_after, killed_run, launch
from tests.support import server_weights
from tests.task_support import listed, run, tastes, write_rows

STILL = ("rounds=1", "strategy.server_lr=1e-12", "strategy.personal_lr=1e-12")
FAMILIES = "dataset.families=[{}]"


@pytest.fixture(autouse=True)
def lasting_names(monkeypatch):
    """A generated site is named after its family, and here it must keep its name when that changes."""
    load = families.load_site
    monkeypatch.setattr(families, "load_site", lambda one, place: replace(load(one, place), name=place.default_name))


def extended(earlier, *overrides, grid=None):
    return launch([f"extend={earlier.folder}", *overrides, f"output={earlier.folder}+"], grid)


@pytest.mark.parametrize("strategy", ["feddk", "fedstar", "flatland", "fedper", "ifca", "local"])
def test_it_starts_where_the_earlier_run_ended_as_a_new_job(tmp_path, strategy):
    first = small_run(tmp_path, f"strategy={strategy}", "eval_every=4")
    second = extended(first, *STILL)
    np.testing.assert_allclose(site_weights(second), site_weights(first), atol=1e-6)
    assert second.results.job != first.results.job


def test_own_items_keep_their_embeddings_by_name(tmp_path):
    rows = tastes()
    file = write_rows(tmp_path / "a.csv", rows)
    first = run(tmp_path, "dataset=interactions", listed([file]), "sites=1", "rounds=3")
    write_rows(file, [*rows, ("user0", "a new item", 1e9)])
    before, after = (
        load_file(one.folder / "sites" / "a" / "model.safetensors")["shared/terms.own"]
        for one in (first, extended(first, *STILL))
    )
    np.testing.assert_allclose(after[1:], before, atol=1e-6)


def test_a_site_that_drifts_is_regrouped_and_the_others_stay(tmp_path):
    first = small_run(tmp_path, "sites=6", "dataset.nodes=200", FAMILIES.format("scale_free,bipartite"), "rounds=30")
    assert [site.group for site in first.results.sites] == [0, 1] * 3
    changes = ("rounds=2", FAMILIES.format("scale_free,bipartite," * 2 + "bipartite,bipartite"))
    second = extended(first, *changes)
    assert [site.group for site in second.results.sites] == [0, 1, 0, 1, 1, 1]
    assert [note for note in second.results.notes if "drifted" in note] == ["site-4 drifted, and moved to group 1."]
    tolerant = launch([f"extend={first.folder}", *changes, "strategy.drift_tolerance=99", f"output={tmp_path / 'new'}"])
    assert [site.group for site in tolerant.results.sites] == [0, 1] * 3


@pytest.mark.parametrize(("memory", "groups"), [(8, [0, 0, 0, 1]), (0, [0, 0, 0, 0])])
def test_the_memory_bank_gives_a_returning_shape_its_old_group(tmp_path, memory, groups):
    job = ("dataset.nodes=200", FAMILIES.format("bipartite"), "strategy.groups=1", f"strategy.memory={memory}")
    away = extended(small_run(tmp_path, *job), FAMILIES.format("scale_free"))
    back = extended(away, "rounds=12", FAMILIES.format("scale_free," * 3 + "bipartite"))
    assert [site.group for site in back.results.sites] == groups
    assert any("memory bank" in note for note in back.results.notes) == bool(memory)


@pytest.mark.parametrize("strategy", ["feddk", "fedstar"])
def test_an_extended_run_that_is_killed_resumes_to_the_same_end(tmp_path, strategy):
    first = small_run(tmp_path, f"strategy={strategy}", "checkpoint_every=2")
    job = (f"extend={first.folder}", FAMILIES.format("bipartite,scale_free"))
    unbroken = launch([*job, f"output={tmp_path / 'unbroken'}"])
    folder = killed_run(tmp_path / "killed", WatchedGrid(4, kill_after(1, RequestType.TRAIN, 4)), *job)
    np.testing.assert_array_equal(server_weights(launch([f"resume={folder}"])), server_weights(unbroken))


@pytest.mark.parametrize("strategy", ["feddk", "fedstar", "flatland"])
def test_a_private_run_is_extended_on_a_budget_of_its_own(tmp_path, strategy):
    first = small_run(tmp_path, f"strategy={strategy}", "privacy=dp", "privacy.tuning_steps=2")
    results = extended(first, "privacy.epsilon=2").results
    assert results.privacy["epsilon"] == pytest.approx(2, abs=0.01) and not results.failures


@pytest.mark.parametrize("change", ["model.width=16", "strategy=feddk", "seed=1", "strategy.width=8", "privacy=dp"])
def test_what_the_stored_models_depend_on_cannot_change(tmp_path, change):
    with pytest.raises(ConfigError, match="extend cannot change that"):
        extended(small_run(tmp_path, "rounds=1"), change)


def test_data_of_another_layout_is_refused(tmp_path):
    first = run(
        tmp_path, "dataset=interactions", f"dataset.path={write_rows(tmp_path / 'a.csv', tastes())}", "rounds=1"
    )
    with pytest.raises(DataError, match="the earlier run has 60 agreed terms"):
        extended(first, f"dataset.path={write_rows(tmp_path / 'b.csv', tastes(prefix='x'))}")


def test_the_command_writes_a_new_folder_and_leaves_the_old(tmp_path, monkeypatch):
    first = small_run(tmp_path, "rounds=1")
    before = (first.folder / "results.json").read_bytes()
    monkeypatch.chdir(tmp_path)
    assert main(["extend", str(first.folder), "rounds=2"]) == 0
    assert len(list(tmp_path.glob("runs/*/results.json"))) == 1
    assert (first.folder / "results.json").read_bytes() == before
