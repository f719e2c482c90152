import subprocess
import sys

import pytest
from hydra import compose, initialize_config_dir
from hydra.core.override_parser.overrides_parser import OverridesParser

from fedatlas.errors import ConfigError
from fedatlas.server_app.compose import CONF, compose_settings, settings_from_run_config, sweep_choices
from fedatlas.server_app.hydra_internals import ConfigFiles


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("strategy=flatlnd", "Did you mean 'flatland'"),
        ("dataset=Cora", "Did you mean 'cora'"),
        ("round=5", "Did you mean 'rounds'"),
        ("+model.widht=5", "Did you mean 'width'"),
        ("strategy.distance=dwt", "Did you mean 'dtw'"),
        ("dataset=cora dataset.partition=metiss", "Did you mean 'metis'"),
        ("strategy=fedavg strategy.k=2", "unknown key 'k'"),
        ("rounds=0", "rounds: should be greater than or equal to 1"),
        ("rounds=true", "rounds: needs a number"),
        ("rounds=ten", "rounds: should be a valid integer"),
        ("fraction=1.5", "fraction: should be less than or equal to 1"),
        ("strategy.server_lr=nan", "strategy.server_lr: should be a finite number"),
        ("strategy.width=512", "strategy.width: should be less than or equal to 256"),
        ("dataset=cora dataset.split=[0.8,0.4,0.4]", "add up to at most 1"),
        ("strategy=flatland model=gcn", "needs model=lorentz"),
        ("strategy=fedper model.layers=1", "shares nothing"),
        ("strategy=feddk strategy.k=6 sites=5", "more groups than the 5 sites"),
        ("seed=0,1", "--multirun"),
        ("rounds", "not of the form key=value"),
    ],
)
def test_a_mistake_is_named(overrides, message):
    with pytest.raises(ConfigError, match=message):
        compose_settings(overrides.split())


@pytest.mark.parametrize(
    "file", sorted(CONF.glob("tuned/*/*.yaml")), ids=lambda file: f"{file.parent.name}-{file.stem}"
)
def test_a_tuned_config_applies_and_gives_way_to_overrides(file):
    chosen = [f"dataset={file.parent.name}", f"strategy={file.stem}"]
    assert compose_settings(chosen).eval_every is not None
    assert compose_settings([*chosen, "weight_decay=0.123"]).weight_decay == 0.123


def test_files_that_are_read_once_merge_as_hydra_merges_them():
    files = ConfigFiles(CONF, ())
    experiments = [[f"experiment={file.stem}"] for file in sorted(CONF.glob("experiment/*.yaml"))[::2]]
    for choices in (["privacy=dp", "dataset=cora", "privacy/masks=secure"], *experiments, ["~tuned"], []):
        with initialize_config_dir(str(CONF), version_base="1.3"):
            assert files.merged(OverridesParser.create().parse_overrides(choices)) == compose("config", choices)


def test_the_run_config_of_flwr_run_picks_groups_and_overrides():
    overrides = "seed=1 model.width=16 output='/tmp/my runs/a,b[1]'"
    settings = settings_from_run_config({"strategy": "flatland", "dataset": "cora", "overrides": overrides})
    assert (settings.strategy.name, settings.model.name, settings.dataset.name) == ("flatland", "lorentz", "cora")
    assert (settings.seed, settings.model.width, settings.output) == (1, 16, "/tmp/my runs/a,b[1]")


def test_a_sweep_lists_its_values():
    assert sweep_choices("seed=range(2)") == sweep_choices("seed=0,1") == ["seed=0", "seed=1"]
    assert sweep_choices("dataset.split=[0.6,0.2,0.2]") == ["dataset.split=[0.6,0.2,0.2]"]


def test_a_mistake_does_not_wait_for_torch():
    code = "import sys; from fedatlas.cli import main; print(main(['run', 'round=1']), 'torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["2", "False"]
