"""The Dockerfile, its pins and the Helm charts, as far as they can be checked with no engine and no cluster."""

import json
import re
import subprocess
import tomllib
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from fedatlas.deploy import compose
from fedatlas.deploy.local import interpolated
from fedatlas.package import TOP_FOLDERS, app_files
from tests.support import program

CHECKOUT = Path(__file__).resolve().parents[3]
DOCKERFILE = (CHECKOUT / "docker/Dockerfile").read_text().replace("\\\n", " ")
METRICS = {"from": [{"namespaceSelector": {"matchLabels": {"team": "watch"}}}]}
VALUES = {
    "coordinator": {
        "tlsSecret": "tls",
        "keysConfigMap": "keys",
        "storage": {"existingClaim": "kit"},
        "service": {"sites": ["192.0.2.0/24"]},
    },
    "site": {
        "server": "fed.example.org:9092",
        "linkSecret": "link",
        "kitClaim": "kit",
        "egress": {"to": ["192.0.2.7/32"]},
    },
}


def pins(*files):
    lines = [line for file in files for line in file.read_text().replace("\\\n", "").splitlines() if "==" in line]
    unmarked = (re.sub(r' ; \w+ == "\w+"', "", line).split("==") for line in lines)
    return {canonicalize_name(name): rest.split() for name, rest in unmarked}


def test_the_images_take_nothing_without_a_hash_and_no_ray():
    stages = set(re.findall(r" AS (\S+)", DOCKERFILE))
    for base in set(re.findall(r"^FROM (\S+)", DOCKERFILE, re.MULTILINE)) - stages:
        assert re.search(r"@sha256:[0-9a-f]{64}$", base)
    for install in re.findall(r"pip install[^&\n]*", DOCKERFILE):
        assert "--no-deps" in install and ("--require-hashes" in install or "--no-index" in install)
    locked, tested = pins(*CHECKOUT.glob("docker/requirements/*.txt")), pins(CHECKOUT / "constraints.txt")
    assert "ray" not in locked
    for name, (pinned, *hashes) in locked.items():
        assert hashes and all(re.fullmatch(r"--hash=sha256:[0-9a-f]{64}", one) for one in hashes)
        assert [pinned.removesuffix("+cpu")] == tested.get(name, [pinned]), f"{name}: run docker/lock"
    needed = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert {canonicalize_name(Requirement(one).name) for one in needed} <= locked.keys(), "run docker/lock"


def is_sent(path):
    """By .dockerignore's rules: the last line that matches the path, or a folder above it, decides."""
    sent = True
    for line in (CHECKOUT / ".dockerignore").read_text().splitlines():
        pattern = re.escape(line.removeprefix("!")).replace(r"\*\*/", "(.+/)?").replace(r"\*", "[^/]*")
        if re.fullmatch(f"{pattern}(/.*)?", path):
            sent = line.startswith("!")
    return sent


def test_only_source_can_enter_an_image():
    copied = [
        one for line in re.findall(r"^COPY (?!--from)(.*)", DOCKERFILE, re.MULTILINE) for one in line.split()[:-1]
    ]
    assert {"fedatlas", *TOP_FOLDERS} <= set(copied) and all(map(is_sent, copied)) and "." not in copied
    tracked = subprocess.run(["git", "ls-files", *copied], cwd=CHECKOUT, capture_output=True, text=True, check=False)
    assert [file for file in {*tracked.stdout.splitlines(), *app_files()} if not is_sent(file)] == []
    secrets = ("kits/authority/ca.key", "data/accounts.csv", "runs/a/model.safetensors", "north.backup", ".env")
    for folder in ("", "docker/demo/", "fedatlas/data/", *(f"{name}/" for name in TOP_FOLDERS)):
        assert [name for name in secrets if is_sent(folder + name)] == []
    assert not list(CHECKOUT.glob("docker/*.dockerignore")), "BuildKit would read it in place of the root's"


def test_up_gives_a_service_the_images_environment():
    (line,) = re.findall(r"^ENV (.*)", DOCKERFILE, re.MULTILINE)
    assert dict(pair.split("=") for pair in line.split()) == compose.IMAGE_ENVIRONMENT


def helm(action, chart, tmp_path, **changes):
    values = {"image": {"repository": "registry.example.org/fedatlas"}, **VALUES[chart], **changes}
    (tmp_path / "values.json").write_text(json.dumps(values))
    command = [program("helm"), *action.split(), CHECKOUT / "charts" / chart, "--values", tmp_path / "values.json"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def rendered(chart, tmp_path, **changes):
    done = helm("template north", chart, tmp_path, **changes)
    assert done.returncode == 0, done.stderr
    return done.stdout


def of_kind(text, kind):
    return [one for one in yaml.safe_load_all(text) if one and one["kind"] == kind]


def test_the_charts_are_valid_kubernetes(tmp_path):
    other = {
        "coordinator": {"service": {"type": "ClusterIP", "sites": ["10.0.0.0/8"]}},
        "site": {"proxy": "http://proxy:3128", "socketClassName": "local", "seLinuxLevel": "s0:c1,c2"},
    }
    texts = [
        rendered(chart, tmp_path, **more) for chart in VALUES for more in ({}, {"metrics": METRICS, **other[chart]})
    ]
    (tmp_path / "all.yaml").write_text("\n".join(texts))
    command = [program("kubernetes-validate"), "--strict", tmp_path / "all.yaml"]
    checked = subprocess.run(command, capture_output=True, text=True, check=False)
    objects = list(filter(None, yaml.safe_load_all("\n".join(texts))))
    assert (checked.returncode, checked.stdout.count("passed for")) == (0, len(objects)), (
        checked.stdout + checked.stderr
    )
    for chart in VALUES:
        assert helm("lint --strict", chart, tmp_path).returncode == 0
        assert yaml.safe_load((CHECKOUT / "charts" / chart / "Chart.yaml").read_text())["appVersion"] == version(
            "fedatlas"
        )


@pytest.mark.parametrize(("metrics", "host"), [({}, "127.0.0.1"), (METRICS, "0.0.0.0")])
@pytest.mark.parametrize("chart", VALUES)
def test_a_chart_runs_the_compose_files_commands_within_limits(tmp_path, chart, metrics, host):
    services = compose.coordinator_services(9092) | compose.site_services("fed.example.org:9092")
    pods = [
        one["spec"]["template"]["spec"] for one in of_kind(rendered(chart, tmp_path, metrics=metrics), "Deployment")
    ]
    containers = [container for pod in pods for container in pod["containers"]]
    assert len(containers) == 2 and all(pod["securityContext"]["runAsNonRoot"] for pod in pods)
    for container in containers:
        service = services[container["name"]]
        words = [interpolated(word, {"FEDATLAS_METRICS_HOST": host}) for word in service["command"]]
        assert container["command"] == words or f"&& {' '.join(words)};" in container["command"][-1]
        mounted = {mount["mountPath"]: mount.get("readOnly", False) for mount in container["volumeMounts"]}
        wanted = {mount.split(":")[1]: ":ro" in mount for mount in service["volumes"]}
        assert mounted == wanted | {"/tmp": False}
        assert container["resources"]["limits"].keys() >= {"cpu", "memory"}
        assert container["securityContext"]["readOnlyRootFilesystem"]


def test_only_the_relay_reaches_out_and_only_the_fleet_port_is_open(tmp_path):
    site = rendered("site", tmp_path)
    for deployment in of_kind(site, "Deployment"):
        labels = deployment["spec"]["template"]["metadata"]["labels"]
        policies = [one["spec"] for one in of_kind(site, "NetworkPolicy")]
        own = [one for one in policies if one["podSelector"]["matchLabels"].items() <= labels.items()]
        assert own and all(one["policyTypes"] == ["Ingress", "Egress"] and "ingress" not in one for one in own)
        rules = [rule for one in own for rule in one.get("egress", [])]
        is_relay = labels["app.kubernetes.io/component"] == "relay"
        assert [rule["ports"][0]["port"] for rule in rules if rule["to"]] == [9092, 53] * is_relay
    (policy,) = of_kind(rendered("coordinator", tmp_path), "NetworkPolicy")
    assert policy["spec"]["ingress"] == [{"ports": [{"port": 9092}], "from": [{"ipBlock": {"cidr": "192.0.2.0/24"}}]}]
    assert "egress" not in policy["spec"] and "Egress" in policy["spec"]["policyTypes"]


def test_a_value_that_would_open_everything_or_is_mistyped_is_refused(tmp_path):
    for chart, change, named in [
        ("site", {"egress": {"to": []}}, "egress"),
        ("site", {"sever": "x:1"}, "sever"),
        ("coordinator", {"service": {"sites": []}}, "sites"),
        ("coordinator", {"storage": {}}, "existingClaim"),
        ("coordinator", {"image": {"repository": ""}}, "repository"),
    ]:
        done = helm("template north", chart, tmp_path, **change)
        assert done.returncode and named in done.stderr
