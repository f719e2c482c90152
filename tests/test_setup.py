"""scripts/setup, with stand-ins for Python and pip that only note what they are asked."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[1]
PYTHON = """#!/bin/sh
echo "$*" >> "$CALLS"
case "$*" in
  -c*) exit ${UNFIT:-0} ;;
  "-m venv"*) rm -rf .venv; mkdir -p .venv/bin; cp "$0" .venv/bin/python; touch .venv/pip ;;
  *--version) [ -e .venv/pip ] ;;
  *"config list") echo "$PIP_SETTINGS" ;;
  *" show "*) exit 1 ;;
  *--index-url*) exit ${INDEX_IS_DOWN:-0} ;;
esac
"""


@pytest.fixture
def setup(tmp_path):
    for name in ("scripts/setup", "pyproject.toml", "constraints.txt", "hatch_build.py", "models/lorentz_rows.c"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(CHECKOUT / name, tmp_path / name)
    for name, text in {"python3": PYTHON, "nvidia-smi": "#!/bin/sh\nexit ${NO_GPU:-1}\n"}.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)

    def run(*arguments, **variables):
        (calls := tmp_path / "calls").write_text("")
        variables |= {"PATH": f"{tmp_path}:/usr/bin:/bin", "CALLS": str(calls)}
        done = subprocess.run([tmp_path / "scripts/setup", *arguments], env=variables, capture_output=True, text=True)
        return done, [line for line in calls.read_text().splitlines() if " install " in line]

    return run


def test_with_no_gpu_a_light_setup_takes_the_cpu_build_and_no_tools(setup):
    done, (torch, package) = setup("--light")
    assert done.returncode == 0 and "/whl/cpu" in torch and package.endswith("-e .") and "--quiet" not in package
    assert setup("--light")[1] == []
    assert setup()[1][-1].endswith(".[dev]")
    assert setup("--light")[1] == []


@pytest.mark.parametrize("variables", [{"NO_GPU": "0"}, {"PIP_SETTINGS": "global.index-url='https://mirror.example'"}])
def test_a_gpu_or_a_mirror_keeps_pip_to_its_own_sources(setup, variables):
    assert not any("--index-url" in call for call in setup(**variables)[1])


def test_it_goes_on_where_only_pypi_can_be_reached(setup):
    done, installs = setup(INDEX_IS_DOWN="1")
    assert done.returncode == 0 and installs[-1].endswith(".[dev]")


def test_a_python_that_cannot_work_is_refused(setup):
    done, installs = setup(UNFIT="1")
    assert done.returncode == 1 and "3.11 to 3.14" in done.stderr and not installs


@pytest.mark.parametrize("lost", [["bin/python"], ["pip", "installed"]])
def test_a_broken_environment_is_made_again(setup, tmp_path, lost):
    setup()
    for name in lost:
        (tmp_path / ".venv" / name).unlink()
    assert setup()[1] and all((tmp_path / ".venv" / name).exists() for name in lost)


@pytest.mark.slow
def test_the_cuda_tests_are_collected_without_the_developers_packages(tmp_path):
    lacking = "fastapi_offline hypothesis nbclient pandas polars psycopg statsmodels transformers xlsxwriter"
    for name in lacking.split():
        (tmp_path / f"{name}.py").write_text("raise ModuleNotFoundError(__name__)")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "PYTHONPATH": str(tmp_path), "CUDA_VISIBLE_DEVICES": ""}
    environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # some of those packages are plug-ins of pytest
    done = subprocess.run(
        [CHECKOUT / "scripts/test-cuda", "--no-setup"], env=environment, capture_output=True, text=True
    )
    assert " skipped" in done.stdout and "torch sees no CUDA device" in done.stderr, done.stdout + done.stderr
