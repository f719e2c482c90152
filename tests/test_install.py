"""The package as users install it, run outside the checkout."""

import io
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import numpy as np
import pytest

import fedatlas
from fedatlas.models.lorentz_compiled import LIBRARY
from fedatlas.testing.runs import site_weights
from tests.support import files_of, marked_processes
from tests.two_ray_nodes import ISOLATED

CHECKOUT = Path(__file__).resolve().parents[1]
#: The default job, cut short.
SHORT = ("sites=2", "rounds=3", "dataset.accounts=300")

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not (CHECKOUT / ".git").exists(), reason="needs a git checkout")]


@pytest.fixture(autouse=True)
def no_other_copy(monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)


def call(*command, folder=None):
    done = subprocess.run([*map(str, command)], cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def repository(folder):
    """The working tree as it stands, committed to a repository of its own."""
    for name in call("git", "ls-files", "--cached", "--others", "--exclude-standard", folder=CHECKOUT).splitlines():
        if (CHECKOUT / name).is_file() or (CHECKOUT / name).is_symlink():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, folder / name, follow_symlinks=False)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    for step in (["init"], ["add", "."], ["commit", "-m", "test"]):
        call("git", *identity, *step, folder=folder)
    return folder


def thin_environment(folder):
    """It sees our dependencies, but not the editable install of this checkout: a .pth file is not read in turn."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    scripts = Path(sysconfig.get_path("scripts"))
    for program in (*scripts.glob("fl[ow]*"), scripts / "ray"):
        copy = shutil.copy(program, folder / "bin")
        Path(copy).write_text(f"#!{folder}/bin/python\n" + program.read_text().partition("\n")[2])
    return folder / "bin"


def installed(folder, source):
    """The programs' folder of an environment that holds a copy, whose sources are then gone."""
    sources, programs = repository(folder / "sources"), thin_environment(folder / "environment")
    offline = ("--no-deps", "--no-build-isolation", "--no-index")
    if source == "wheel":
        call(sys.executable, "-m", "pip", "wheel", *offline, "-w", folder, sources)
    if source == "zip":
        call("git", "archive", "--prefix=fedatlas-main/", "-o", folder / "fedatlas.zip", "HEAD", folder=sources)
    package = next(folder.glob("*.[wz][hi][lp]"), f"git+file://{sources}")
    call(programs / "python", "-m", "pip", "install", *offline, "--ignore-installed", package)
    shutil.rmtree(sources)
    where = call(programs / "python", "-c", "from fedatlas import models; print(models.__file__)", folder=folder)
    assert where.startswith(str(programs.parent))
    return programs


def test_a_copy_from_git_gives_the_same_result_on_both_runtimes(tmp_path, monkeypatch, installed_example, example):
    """Sites share Ray's workers, which must find the plug-ins and the compiled Lorentz layer."""
    programs, job = installed(tmp_path, "git"), (*SHORT, "sites=4", "fraction=0.75", "compare_alone=false")
    job += ("model=lorentz", "strategy=example_median", "task=example_focal")
    monkeypatch.setenv("PYTHONPATH", str(installed_example))
    (tmp_path / "models.py").write_text("raise ImportError('the user has a module of this name')")
    monkeypatch.setenv("TEST_MARK", str(tmp_path))
    call(programs / "fedatlas", "run", *job, "runtime=ray", "runtime.workers=2", "output=ray", folder=tmp_path)
    assert marked_processes(str(tmp_path)) == []
    in_process, on_ray = fedatlas.run(*job, output=tmp_path / "here", quiet=True), fedatlas.open_run(tmp_path / "ray")
    np.testing.assert_array_equal(site_weights(on_ray), site_weights(in_process))
    assert in_process.results.test == on_ray.results.test
    assert on_ray.report.is_file()


def test_a_zip_of_the_repository_installs(tmp_path):
    assert "strategy:" in call(installed(tmp_path, "zip") / "fedatlas", "run", "--show", folder=tmp_path)


def test_the_bundle_of_a_copy_that_followed_the_links_finds_its_settings(tmp_path):
    from flwr.cli.build import build_fab_from_disk

    copy = shutil.copytree(repository(tmp_path / "linked"), tmp_path / "copy", ignore=shutil.ignore_patterns(".git"))
    zipfile.ZipFile(io.BytesIO(build_fab_from_disk(copy))).extractall(tmp_path / "bundle")
    script = "from fedatlas.server_app import compose; compose.compose_settings(['dataset=cora']); print(compose.CONF)"
    assert call(sys.executable, "-c", script, folder=tmp_path / "bundle").strip() == str(tmp_path / "bundle/conf")


OWN_SCRIPT = """
import sys, conf, strategies, server_app, fedatlas
from models import gnn
run = fedatlas.run("dataset=families", "dataset.nodes=60", "sites=2", "rounds=2", "report=false", output="run")
assert run.results.test.mean is not None and gnn.OWN and strategies.OWN and server_app.OWN
assert not {"opacus", "geoopt"} & sys.modules.keys()
"""


def test_a_script_beside_its_own_modules_imports_those_and_no_library_that_it_does_not_need(tmp_path):
    own = dict.fromkeys(["models/gnn.py", "strategies.py", "server_app.py"], "OWN = True")
    for name, text in (own | {"conf/config.yaml": "a: 1", "train.py": OWN_SCRIPT}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    call(sys.executable, "train.py", folder=tmp_path)
    assert len(fedatlas.open_run(tmp_path / "run").results.sites) == 2


@pytest.mark.parametrize("compiler", ["cc", "false", "no-such-compiler"])
def test_the_wheel_has_the_kernels_only_if_a_compiler_works(tmp_path, monkeypatch, compiler):
    monkeypatch.setenv("CC", compiler)
    call(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, folder=CHECKOUT)
    (wheel,) = tmp_path.glob("*.whl")
    built = compiler == "cc" and shutil.which("cc") is not None
    with zipfile.ZipFile(wheel) as files:
        assert any(name.endswith(f"{LIBRARY}.so") for name in files.namelist()) == built
        assert {name.partition("/")[0] for name in files.namelist() if ".dist-info/" not in name} == {"fedatlas"}
    assert wheel.name.endswith("-any.whl") != built


def test_the_wheel_runs_on_two_ray_nodes_that_see_neither_the_checkout_nor_the_run(tmp_path):
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"], check=False).returncode:
        pytest.skip("needs `unshare`, `ip` and user namespaces")
    program, runs = installed(tmp_path, "wheel") / "fedatlas", tmp_path / "runs"
    runs.mkdir()
    job = (*SHORT, "sites=4", "privacy=dp", "privacy.test_noise_seed=1", "privacy.tuning_steps=5")
    fedatlas.run(*job, output=runs / "here", quiet=True)
    call(*ISOLATED, sys.executable, "-m", "tests.two_ray_nodes", program, *job, "output=there", folder=CHECKOUT)
    here, there = (fedatlas.open_run(runs / name) for name in ("here", "there"))
    np.testing.assert_array_equal(site_weights(there), site_weights(here))
    assert there.results.privacy == here.results.privacy
    assert set(files_of(there)) >= set(files_of(here))
