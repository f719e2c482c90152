"""The compose files of the kits and of the demo. This is the one place that says how each container starts.

Only folders are mounted. A mounted file cannot be replaced from inside, and loses its mount when replaced from outside.
"""

import shlex
from importlib.metadata import version
from typing import Any

import yaml

from fedatlas.protocol.proxies import BYPASS_VARIABLES, LOOPBACK
from fedatlas.runtimes.environment import NO_CALLING_OUT

Services = dict[str, dict[str, Any]]

CONNECTION = "consortium"
APP_FOLDER = "/app"
DEMO_SITES = ("bank-1", "bank-2", "bank-3")
DEMO_HOST, DEMO_PORT = "coordinator", 9092

# In a container the defaults stand. The variables let the same commands run side by side on one host.
LISTEN, SERVER, METRICS_PORT = "FEDATLAS_LISTEN", "FEDATLAS_SERVER", "FEDATLAS_METRICS_PORT"
PROXY = "FEDATLAS_PROXY"
CONTROL_PORT, FLEET_PORT = "FEDATLAS_CONTROL_PORT", "FEDATLAS_FLEET_PORT"
_CONTROL_PORT = f"${{{CONTROL_PORT}:-8000}}"
_METRICS_PORT = f"${{{METRICS_PORT}:-9464}}"
_METRICS = f"--metrics ${{FEDATLAS_METRICS_HOST:-127.0.0.1}}:{_METRICS_PORT}"
#: Docker hands its own proxy settings to every container, and the coordinator only ever calls itself.
_NO_PROXY = dict.fromkeys(BYPASS_VARIABLES, "*")
#: As the Dockerfile has them.
IMAGE_ENVIRONMENT = {
    "PYTHONUNBUFFERED": "1",
    "HOME": "/tmp",
    "USER": "fedatlas",
    **NO_CALLING_OUT,
    "TORCH_DISABLE_NATIVE_JIT": "1",
    "FEDATLAS_CACHE": "/site/cache",
    **dict.fromkeys(BYPASS_VARIABLES, LOOPBACK),
}
_SOCKET = "/run/fedatlas/site.sock"


def coordinator_services(port: int, kit: str = ".", *, published: bool = True) -> Services:
    fleet_port = f"${{{FLEET_PORT}:-{port}}}"
    state, tls = f"{kit}/state:/state", f"{kit}/tls:/tls:ro"
    coordinator = _service(
        "coordinator",
        f"fedatlas coordinate --state /state {_METRICS} "
        f"flower-superlink --fleet-api-address ${{{LISTEN}:-0.0.0.0}}:{fleet_port} "
        f"--host 127.0.0.1 --port {_CONTROL_PORT} "
        "--ssl-ca-certfile /tls/ca.crt --ssl-certfile /tls/server.crt --ssl-keyfile /tls/server.key "
        "--enable-supernode-auth --database /state/superlink.db --disable-runtime-dependency-installation",
        [state, tls, f"{kit}/runs:{APP_FOLDER}/runs"],
        flower_home="/state/flower",
        ping=f"127.0.0.1:{_CONTROL_PORT}",
    )
    coordinator |= {"working_dir": APP_FOLDER} | ({"ports": [f"{fleet_port}:{fleet_port}"]} if published else {})
    admit = _service(
        "coordinator",
        f"fedatlas admit /keys --ca /tls/ca.crt --control 127.0.0.1:{_CONTROL_PORT}",
        [state, tls, f"{kit}/keys:/keys:ro"],
        flower_home="/state/flower",
    )
    admit |= {
        "restart": "on-failure:3",
        # The control port has no authentication, so it is on the coordinator's own loopback alone.
        "network_mode": "service:coordinator",
        "depends_on": {"coordinator": {"condition": "service_healthy"}},
    }
    return {"coordinator": coordinator, "admit": admit}


def site_services(server: str, kit: str = ".", prefix: str = "", *, direct: bool = False) -> Services:
    """`site` has the data and no network. `relay` has the network and no data."""
    socket = f"{prefix}socket:/run/fedatlas"
    own = [f"{kit}/site:/site", f"{kit}/site/policy:/site/policy:ro", f"{kit}/data:/data:ro"]
    site = _service("site", f"fedatlas site serve /site --publish --socket {_SOCKET}", [*own, socket], ping=_SOCKET)
    relay = _service(
        "site",
        f"fedatlas relay /link --server ${{{SERVER}:-{server}}} --socket {_SOCKET} {_METRICS}",
        [f"{kit}/link:/link:ro", socket],
        ping=f"127.0.0.1:{_METRICS_PORT}",
    )
    relay["environment"] |= _NO_PROXY if direct else {"grpc_proxy": f"${{{PROXY}:-}}"}
    return {
        f"{prefix}site": site | {"network_mode": "none"},
        f"{prefix}relay": relay | {"depends_on": {f"{prefix}site": {"condition": "service_started"}}},
    }


def gpu_override() -> str:
    devices = [{"driver": "nvidia", "count": 1, "capabilities": ["gpu"]}]
    site = {"image": _image("site-cuda"), "deploy": {"resources": {"reservations": {"devices": devices}}}}
    return _text("For a site with a GPU: docker compose -f compose.yaml -f compose.cuda.yaml up -d", {"site": site})


def demo_text() -> str:
    services = coordinator_services(DEMO_PORT, "./demo/coordinator", published=False)
    for name in DEMO_SITES:
        services |= site_services(f"{DEMO_HOST}:{DEMO_PORT}", f"./demo/sites/{name}", f"{name}-", direct=True)
    comment = "Three generated banks on one host; see docs/deployment.md. Made by fedatlas/deploy/compose.py."
    return compose_text(comment, "demo", services, networks={"default": {"internal": True}})


def compose_text(comment: str, name: str, services: Services, **more: Any) -> str:
    sources = [mount.split(":")[0] for service in services.values() for mount in service["volumes"]]
    named: dict[str, Any] = {source: {} for source in sources if not source.startswith(".")}
    return _text(comment, services, name=f"fedatlas-{name}", **({"volumes": named} if named else {}), **more)


def _text(comment: str, services: Services, **more: Any) -> str:
    document = yaml.safe_dump({"services": services, **more}, sort_keys=False, default_flow_style=None, width=110)
    return f"# {comment}\n{document}"


def _image(target: str) -> str:
    return f"fedatlas-{target}:{version('fedatlas')}"


def _shared(mount: str) -> str:
    """Under SELinux, `z` labels a folder so that all of the kit's containers may use it. Elsewhere it does nothing."""
    return f"{mount},z" if mount.endswith(":ro") else f"{mount}:z"


def _service(
    image: str, command: str, volumes: list[str], *, flower_home: str | None = None, ping: str | None = None
) -> dict[str, Any]:
    flower = {"FLWR_HOME": flower_home, **NO_CALLING_OUT, **_NO_PROXY}
    service = {
        "image": _image(image),
        "pull_policy": "never",  # the name is on no registry of ours, so a pull would fetch a stranger's image
        "command": shlex.split(command),
        "environment": {"HOME": "/tmp", **(flower if flower_home else {})},
        "volumes": list(map(_shared, volumes)),
        "user": "${FEDATLAS_USER:-1000:1000}",
        "read_only": True,
        "tmpfs": ["/tmp"],
        "cap_drop": ["ALL"],
        "security_opt": ["no-new-privileges:true"],
        "init": True,
        "restart": "unless-stopped",
    }
    if ping:
        check = {"test": ["CMD", "fedatlas", "ping", ping], "interval": "15s", "timeout": "10s", "start_period": "90s"}
        service["healthcheck"] = check
    return service
