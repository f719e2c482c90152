"""The package as users install it, run outside the checkout."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

import fedatlas

CHECKOUT = Path(__file__).resolve().parents[1]
#: The default job, cut short.
SHORT = ("sites=2", "rounds=3", "dataset.accounts=300")


def call(*command, folder=None):
    done = subprocess.run([*map(str, command)], cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def repository(folder):
    """The working tree as it stands, committed to a repository of its own."""
    for name in call("git", "ls-files", "--cached", "--others", "--exclude-standard", folder=CHECKOUT).splitlines():
        if (CHECKOUT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, folder / name)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    for step in (["init"], ["add", "."], ["commit", "-m", "test"]):
        call("git", *identity, *step, folder=folder)
    return folder


def thin_environment(folder):
    """It sees our dependencies, but not the editable install of this checkout: a .pth file is not read in turn."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    for program in Path(sysconfig.get_path("scripts")).glob("fl[ow]*"):
        copy = shutil.copy(program, folder / "bin")
        Path(copy).write_text(f"#!{folder}/bin/python\n" + program.read_text().partition("\n")[2])
    return folder / "bin"


@pytest.mark.slow
@pytest.mark.skipif(not (CHECKOUT / ".git").exists(), reason="needs a git checkout")
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_default_job_on_both_runtimes(tmp_path, source):
    sources, programs = repository(tmp_path / "sources"), thin_environment(tmp_path / "environment")
    offline = ("--no-deps", "--no-build-isolation", "--no-index")
    if source == "wheel":
        call(sys.executable, "-m", "pip", "wheel", *offline, "-w", tmp_path, sources)
    package = next(tmp_path.glob("*.whl"), f"git+file://{sources}")
    call(programs / "python", "-m", "pip", "install", *offline, "--ignore-installed", package)
    shutil.rmtree(sources)
    where = call(programs / "python", "-c", "import models; print(models.__file__)", folder=tmp_path)
    assert where.startswith(str(programs.parent))

    for runtime in ("inprocess", "ray"):
        call(programs / "fedatlas", "run", *SHORT, f"runtime={runtime}", f"output={runtime}", folder=tmp_path)
    in_process, on_ray = (fedatlas.open_run(tmp_path / runtime) for runtime in ("inprocess", "ray"))
    assert in_process.results.test == on_ray.results.test
    assert on_ray.report.is_file()
