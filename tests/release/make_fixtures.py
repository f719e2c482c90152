"""Write a release's fixtures with that release's own code, whatever the checkout holds.

python tests/release/make_fixtures.py [VERSION]
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
#: The commit of each release, and the script that runs under it.
RELEASES = {"0.1.0": ("a741c27", "write_0_1_0.py"), "0.1.0-52aec04": ("52aec04", "write_52aec04.py")}
NO_CALLING_OUT = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
}


def make(version):
    commit, script = RELEASES[version]
    with tempfile.TemporaryDirectory() as scratch:
        source, made = Path(scratch) / "source", Path(scratch) / "made"
        source.mkdir()
        archive = subprocess.run(["git", "archive", commit], cwd=HERE.parents[1], check=True, stdout=subprocess.PIPE)
        subprocess.run(["tar", "-x", "-C", source], input=archive.stdout, check=True)
        (beside := source / "tests" / "release").mkdir(exist_ok=True)
        for file in HERE.glob("*.py"):
            shutil.copy(file, beside)
        paths = os.pathsep.join(map(str, (source / "src", source)))
        own = {"PYTHONPATH": paths, "XDG_CACHE_HOME": f"{scratch}/cache", "OMP_NUM_THREADS": "1"}
        environment = {**os.environ, **NO_CALLING_OUT, **own}
        subprocess.run([sys.executable, "-P", beside / script, made], cwd=scratch, env=environment, check=True)
        shutil.rmtree(HERE / version, ignore_errors=True)
        shutil.copytree(made, HERE / version, symlinks=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("version", nargs="?", choices=RELEASES, default=list(RELEASES)[-1])
    make(parser.parse_args().version)
