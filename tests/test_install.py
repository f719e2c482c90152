"""The package as users install it, run outside the checkout."""

import contextlib
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
import venv
from pathlib import Path

import numpy as np
import psutil
import pytest

import fedatlas
from fedatlas.runtimes.environment import private_environment
from fedatlas.runtimes.processes import process_family
from fedatlas.runtimes.superlink import APP_PACKAGES, free_ports
from tests.support import files_of, site_weights

CHECKOUT = Path(__file__).resolve().parents[1]
#: The default job, cut short.
SHORT = ("sites=2", "rounds=3", "dataset.accounts=300")

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not (CHECKOUT / ".git").exists(), reason="needs a git checkout")]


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
    package = next(folder.glob("*.whl"), f"git+file://{sources}")
    call(programs / "python", "-m", "pip", "install", *offline, "--ignore-installed", package)
    shutil.rmtree(sources)
    where = call(programs / "python", "-c", "import models; print(models.__file__)", folder=folder)
    assert where.startswith(str(programs.parent))
    return programs


def without(folders, *command):
    """The command, as run by a machine on which these folders are empty and cannot be written."""
    mounts = "".join(f"mount -r -t tmpfs none {shlex.quote(str(folder))} && " for folder in folders)
    return ["unshare", "--map-root-user", "--mount", "sh", "-c", f'{mounts}exec "$@"', "sh", *map(str, command)]


@contextlib.contextmanager
def two_ray_nodes(programs, hidden):
    """On loopback, with a CPU each. Gives the address, and the two `ray start` processes."""
    (port,) = free_ports(1)
    address = f"127.0.0.1:{port}"
    with tempfile.TemporaryDirectory() as name:  # short, for Ray's sockets
        scratch, log = Path(name), Path(name, "log")
        environment = private_environment(scratch / "home", address)
        environment["PATH"] = f"{programs}{os.pathsep}{environment['PATH']}"
        start = (programs / "ray", "start", "--block", "--num-cpus=1", "--node-ip-address=127.0.0.1")
        head = ("--head", f"--port={port}", "--include-dashboard=false", "--disable-usage-stats", f"--temp-dir={name}")
        with process_family(environment, scratch) as family, log.open("wb") as output:
            nodes = []
            for role in (head, (f"--address={address}",)):
                nodes.append(family.start(without(hidden, *start, "--object-store-memory=200000000", *role), output))
                while log.read_text().count("Ray runtime started") < len(nodes):
                    assert nodes[-1].poll() is None, log.read_text()
                    time.sleep(0.2)
            yield address, nodes


def hosts_sites(node):
    with contextlib.suppress(psutil.Error):
        return any("ClientAppActor" in " ".join(one.cmdline()) for one in psutil.Process(node.pid).children(True))


def test_a_copy_from_git_runs_the_default_job_on_both_runtimes(tmp_path):
    programs = installed(tmp_path, "git")
    for runtime in ("inprocess", "ray"):
        call(programs / "fedatlas", "run", *SHORT, f"runtime={runtime}", f"output={runtime}", folder=tmp_path)
    in_process, on_ray = (fedatlas.open_run(tmp_path / runtime) for runtime in ("inprocess", "ray"))
    assert in_process.results.test == on_ray.results.test
    assert on_ray.report.is_file()


def test_the_wheel_runs_on_two_ray_nodes_that_see_neither_the_checkout_nor_the_run(tmp_path):
    programs, runs = installed(tmp_path, "wheel"), tmp_path / "runs"
    runs.mkdir()
    job = (programs / "fedatlas", "run", *SHORT, "sites=4", "privacy=dp", "privacy.test_noise_seed=1")
    call(*job, "output=here", folder=runs)
    if not shutil.which("unshare") or subprocess.run(without([runs], "true"), check=False).returncode:
        pytest.skip("hiding a folder needs user namespaces")
    code, busy = [CHECKOUT / package for package in (*APP_PACKAGES, "fedatlas")], set()
    with two_ray_nodes(programs, [runs, *code]) as (address, nodes):
        command = without(code, *job, "runtime=ray", f"runtime.address={address}", "output=there")
        with subprocess.Popen(command, cwd=runs) as launcher:
            while launcher.poll() is None:
                busy |= set(filter(hosts_sites, nodes))
                time.sleep(0.5)
        assert launcher.returncode == 0
        assert len(busy) == 2 and all(node.poll() is None for node in nodes)
    here, there = (fedatlas.open_run(runs / name) for name in ("here", "there"))
    np.testing.assert_array_equal(site_weights(there), site_weights(here))
    assert there.results.privacy == here.results.privacy
    assert files_of(there) == files_of(here)
