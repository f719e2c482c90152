"""What cannot work is refused before the work, and leaves nothing in the way of the next try."""

import numpy as np
import pytest

import fedatlas
from fedatlas.errors import ConfigError, DataError, RunError
from fedatlas.models import memory
from fedatlas.models.build import build_network
from fedatlas.server_app.compose import compose_settings
from fedatlas.settings.dataset import DataSpec
from fedatlas.testing.runs import QUICK, WatchedGrid
from tests.deploy_support import launch
from tests.task_support import facts, run, write_rows

TINY = ("dataset=families", "dataset.nodes=40", "sites=2", "rounds=4", *QUICK)


def test_one_site_shows_that_the_data_cannot_fill_them_all(tmp_path):
    file, grid = write_rows(tmp_path / "facts.csv", facts()), WatchedGrid(1000)
    with pytest.raises(DataError, match="384 facts, too few for 1000 sites"):
        launch(["dataset=triples", f"dataset.path={file}", "sites=1000", f"output={tmp_path / 'run'}"], grid)
    assert len(grid.exchanges) == 1 and not (tmp_path / "run").exists()


@pytest.mark.parametrize("model", ["gcn", "lorentz", "gat"])
def test_a_model_too_large_for_memory_is_not_built(tmp_path, monkeypatch, model):
    monkeypatch.setattr(memory, "memory_limit", lambda less_used: 4 * 10**9)
    with pytest.raises(ConfigError, match=r"model.width=4096 and model.layers=16.*at least \d\d\.\d GB.* 4.0 GB"):
        fedatlas.run(*TINY, f"model={model}", "model.width=4096", "model.layers=16", output=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("job", "spec"),
    [
        ("dataset=families model=sage strategy=fedstar", {}),
        ("dataset=families strategy=flatland", {}),
        ("dataset=families model=gat strategy=fedavg", {}),
        ("dataset=umls", {"level": "link", "vocabulary": (30, 2)}),
        ("dataset=chem", {"level": "graph"}),
        ("dataset=cifar10 strategy=fedavg", {"level": "record", "image": (1, 16, 16)}),
    ],
)
def test_parameters_are_counted_without_memory(job, spec):
    settings, spec = compose_settings(job.split()), DataSpec(num_features=256, num_classes=3, **spec)
    built = build_network(settings.model, spec, settings.strategy.structure_width(), 0)
    count = sum(one.numel() for one in built.parameters())
    assert 0.8 * count <= memory.count_parameters(settings, spec, (0, 0)) <= count


@pytest.mark.parametrize("key", ["strategy.server_lr", "strategy.personal_lr", "alone_lr", "weight_decay"])
def test_a_rate_that_overflows_is_out_of_range(key):
    with pytest.raises(ConfigError, match=rf"{key}: should be at most 1e\+30"):
        compose_settings([f"{key}=1e300"])


def test_a_run_that_diverges_at_once_leaves_no_folder(tmp_path):
    with pytest.raises(RunError, match=r"lower the learning rates, or scale the features$"):
        fedatlas.run(*TINY, "strategy=fedadam", "strategy.server_lr=1e30", output=tmp_path / "run", quiet=True)
    assert not (tmp_path / "run").exists()


def test_a_private_run_that_is_refused_before_it_spends_leaves_no_folder(tmp_path):
    images = np.random.default_rng(0).integers(0, 255, (20, 8, 8, 3), np.uint8)
    np.savez(tmp_path / "im.npz", x=images, y=np.arange(20) % 2)
    job = ("dataset=images", f"dataset.path={tmp_path / 'im.npz'}", "dataset.classes=2", "strategy=local", "privacy=dp")
    with pytest.raises(fedatlas.FedAtlasError, match="model=mlp"):
        fedatlas.run(*job, "sites=2", output=tmp_path / "run", quiet=True)
    assert not (tmp_path / "run").exists()


def test_links_are_not_pooled():
    with pytest.raises(ConfigError, match="Links cannot be pooled"):
        compose_settings(["dataset=umls", "strategy=pooled"])


def test_suggest_raises_our_own_errors(tmp_path):
    file = write_rows(tmp_path / "a.csv", facts())
    model = fedatlas.load(
        run(tmp_path, "dataset=triples", f"dataset.path={file}", "sites=1", "rounds=1").folder / "sites/a"
    )
    (tmp_path / "empty").mkdir()
    for options in (
        *({"top": top} for top in (0, "3", 2.5, None)),
        *({"data": data} for data in (7, [("a", "b", "c")], "~nobody-at-all/x", "x" * 5000, tmp_path / "empty")),
        {"use": 1},
    ):
        with pytest.raises(fedatlas.FedAtlasError):
            model.suggest(**options)
    unknown = model.suggest(write_rows(tmp_path / "b.csv", [("head", "relation", "tail"), ("a", "new", "b")]))
    assert len(unknown) == 0 and "1 fact of relations that the model has not seen" in unknown.warnings[-1]
