"""Real `flwr run`s."""

import os
import signal
import socket
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import psutil
import pytest

import fedatlas
from fedatlas.runtimes.environment import NO_CALLING_OUT, private_environment
from fedatlas.runtimes.ray import Resources, cluster_resources, federation_config, own_resources
from fedatlas.runtimes.superlink import private_superlink, stage_app
from fedatlas.server_app.compose import compose_settings
from fedatlas.testing.runs import SMALL
from tests.support import marked_processes

CHECKOUT = Path(__file__).resolve().parents[2]


@pytest.mark.parametrize(
    ("overrides", "cpus", "gpus", "share"),
    [("sites=10", 8, 0, 0.0), ("sites=10", 8, 1, 0.125), ("sites=3", 8, 2, 0.5), ("sites=9 threads=2", 6, 1, 0.3333)],
)
def test_workers_share_the_gpus(overrides, cpus, gpus, share):
    config = federation_config(compose_settings(overrides.split()), Resources(cpus, gpus))
    assert f"client-resources-num-gpus={share} " in config


def test_the_workers_follow_the_cpus_that_this_process_may_use():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        config = federation_config(compose_settings(["sites=50"]), own_resources("cpu"))
    finally:
        os.sched_setaffinity(0, allowed)
    assert "init-args-num-cpus=1 " in config


def test_a_cluster_that_is_not_there_is_named():
    with socket.socket() as silent:  # ours, and not listening
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(fedatlas.ConfigError, match=f"Cannot reach the Ray cluster at {address}"):
            cluster_resources({"RAY_ADDRESS": address}, "cpu")


def test_nothing_that_we_launch_calls_out(tmp_path, monkeypatch):
    monkeypatch.setenv("FLWR_TELEMETRY_ENABLED", "1")
    environment = private_environment(tmp_path)
    assert NO_CALLING_OUT.items() <= environment.items()
    assert (Path(environment["HOME"]) / "ray_bootstrap_config.yaml").is_file()


LOAD_AT_ONCE = """
import importlib, sys, threading, time
threading.Thread(target=importlib.import_module, args=["fedatlas"]).start()
while "fedatlas" not in sys.modules:
    time.sleep(0.001)
print(type(importlib.import_module(sys.argv[1]).app).__name__.lower())
"""


@pytest.mark.parametrize("component", ["serverapp", "clientapp"])
def test_an_app_loads_from_the_bundle_while_another_thread_is_importing_the_package(tmp_path, component):
    package = stage_app(tmp_path) / "fedatlas" / "__init__.py"
    package.write_text("import time; time.sleep(1)\n" + package.read_text())
    components = tomllib.loads((tmp_path / "pyproject.toml").read_text())["tool"]["flwr"]["app"]["components"]
    command = [sys.executable, "-c", LOAD_AT_ONCE, components[component].removesuffix(":app")]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.strip() == component, done.stderr


@pytest.mark.slow
def test_flwr_run_needs_no_arguments():
    with private_superlink() as superlink:
        superlink.family.start(["flwr", "run", str(CHECKOUT), "--stream"], superlink.scratch / "log").wait()
        assert superlink.status()[0] == "finished:completed", (superlink.scratch / "log").read_text()
        (folder,) = superlink.scratch.glob("*/runs/*")
        results = fedatlas.open_run(folder).results
    assert (len(results.sites), results.generated, results.metric) == (2, True, "average_precision")
    assert results.test.mean > 0.3


@pytest.mark.slow
def test_a_run_that_fails_on_ray_raises_its_cause(tmp_path):
    missing = ("dataset=cora", "dataset.download=false", f"data_root={tmp_path}")
    with pytest.raises(fedatlas.FedAtlasError, match=r"missing ind\.cora\.x"):
        fedatlas.run(*missing, "sites=1", "runtime=ray", output=tmp_path / "run", quiet=True)


@pytest.mark.slow
def test_ctrl_c_leaves_no_process(tmp_path):
    command = [sys.executable, "-m", "fedatlas", "run", *SMALL, "rounds=100000", "runtime=ray", "runtime.workers=1"]
    launcher = subprocess.Popen(
        [*command, f"output={tmp_path}"],
        env={**os.environ, "TEST_MARK": str(tmp_path)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits "ignore"
    )
    try:
        while not (tmp_path / "metrics.jsonl").exists():
            assert launcher.poll() is None
            time.sleep(0.2)
        family = psutil.Process(launcher.pid).children(recursive=True)
        assert len(family) > 5
    finally:
        launcher.send_signal(signal.SIGINT)
        code = launcher.wait()
    assert code == 130
    assert marked_processes(str(tmp_path)) == []
    assert not [one for one in family if one.is_running() and one.status() != psutil.STATUS_ZOMBIE]
