"""A kit's commands among the bind mounts of its compose file, in a mount namespace."""

import shlex
import subprocess
import sys

import pytest
import yaml

from fedatlas.deploy.demo import fill_with_generated_bank
from fedatlas.privacy.policy import policy_file, read_policy
from tests.consortium_support import does
from tests.deploy_support import BANKS
from tests.support import program

FEDATLAS = f"{shlex.quote(sys.executable)} -m fedatlas"


@pytest.fixture
def kits(tmp_path):
    does("provision", "--server", "fed.example.org", "--sites", "north", "--out", tmp_path / "kits")
    return tmp_path / "kits"


def container(kit, service, root, script):
    """The script runs in `root`, which stands for the container's. The kit is at kit/, as the guides mount it."""
    unshare = [program("unshare"), "--mount", "--map-root-user"]
    if subprocess.run([*unshare, "mount", "--bind", kit, kit], capture_output=True, check=False).returncode:
        pytest.skip("mount namespaces are not allowed here")
    lines = [f"mkdir -p {shlex.quote(str(root))}", f"cd {shlex.quote(str(root))}"]
    for volume in [*yaml.safe_load((kit / "compose.yaml").read_text())["services"][service]["volumes"], ".:/kit"]:
        source, target, *mode = volume.split(":")
        if source.startswith("."):
            lines.append(f"[ -e .{target} ] || mkdir -p .{target}")
            lines.append(
                f"mount --bind -o {'ro' if mode == ['ro,z'] else 'rw'} {shlex.quote(str(kit / source))} .{target}"
            )
    command = [*unshare, "sh", "-ec", "\n".join([*lines, script])]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def test_only_folders_are_mounted(kits):
    for kit in (kits / "coordinator", kits / "sites/north"):
        services = yaml.safe_load((kit / "compose.yaml").read_text())["services"].values()
        sources = [volume.split(":")[0] for service in services for volume in service["volumes"]]
        assert [one for one in sources if one.startswith(".") and not (kit / one).is_dir()] == []


def test_the_policy_is_written_and_confirmed_in_the_sites_container(kits, tmp_path):
    fill_with_generated_bank(kit := kits / "sites/north", 0, BANKS, None)
    for file in (policy_file(kit / "site"), kit / "site/ledger.jsonl"):
        file.unlink()
    script = f"cd kit; {FEDATLAS} privacy init site --size 500; {FEDATLAS} privacy confirm site"
    with container(kit, "site", tmp_path / "root", script) as process:
        process.communicate()
    assert process.returncode == 0
    policy = read_policy(kit / "site/policy/policy.yaml")
    assert policy.declared_size == 500 and policy.own_columns


def test_an_edited_policy_is_seen_by_the_site_and_stays_read_only(kits, tmp_path):
    kit = kits / "sites/north"
    does("privacy", "init", kit / "site", "--size", 500, "--units", "site")
    file, inside = policy_file(kit / "site"), policy_file(kit / "site").relative_to(kit)
    writes = (f"echo >> {inside}", f"rm {inside}", f"mv {inside.parent} site/moved", "touch site/runs")
    tries = "\n".join(f"if ({write}) 2> /dev/null; then echo '{write}'; fi" for write in writes)
    script = f"echo mounted; read edited; grep -x 'declared_size: 700' {inside}\n{tries}"
    with container(kit, "site", tmp_path / "root", script) as process:
        assert process.stdout.readline() == "mounted\n"
        read_policy(file).model_copy(update={"declared_size": 700}).rewrite(file)
        assert process.communicate("\n")[0].splitlines() == ["declared_size: 700", "touch site/runs"]
