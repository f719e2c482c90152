"""`fedatlas provision`"""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from fedatlas.cli.flags import command
from fedatlas.errors import ConfigError

_SEVERAL = {"nargs": "+", "action": "extend"}


@command("provision")
def write_kits(
    *,
    server: Annotated[str | None, "HOST[:PORT]", "where the sites reach the coordinator (default port: 9092)"] = None,
    sites: Annotated[Sequence[str], "NAME[=KEY.pub]", "with a key, if the site made its own", _SEVERAL] = (),
    schema: Annotated[Path | None, "AGREED.yaml", "copied into each site's kit"] = None,
    ca: Annotated[Path | None, "FILE", "the root of your own PKI, which is to sign the server's certificate"] = None,
    passphrase_file: Annotated[Path | None, "FILE", "its first line protects the authority's key"] = None,
    coordinator: Annotated[Path | None, "KIT", "the coordinator's kit, if it is no longer in DIR"] = None,
    demo: Annotated[bool, "", "three kits that hold generated banks and are ready to start"] = False,
    out: Annotated[Path, "DIR", ""],
) -> None:
    """Write a coordinator kit and one kit for each site.

    examples:
      fedatlas provision --server fed.example.org:9092 --out kits     the coordinator alone; the sites send requests
      fedatlas provision --server fed.example.org:9092 --sites north south east=east.pub --out kits
      fedatlas provision --sites west --out kits                      adds a site
      fedatlas provision --demo --out docker/demo
    """
    from fedatlas.deploy import keys, tls
    from fedatlas.deploy.kits import parse_sites, provision
    from fedatlas.deploy.layout import CERTIFICATE_FILE, Server, is_coordinator

    if ca and passphrase_file:
        raise ConfigError("With --ca, the authority's key stays in your PKI: leave --passphrase-file out.")
    if demo:
        from fedatlas.deploy.demo import provision_demo

        if server or sites or schema or passphrase_file or coordinator or ca:
            raise ConfigError("--demo has its own server, sites and schema: give only --out.")
        written = provision_demo(out)
    elif server or sites:
        address, named = Server.parse(server) if server else None, parse_sites(sites) if sites else {}
        passphrase = keys.read_passphrase(passphrase_file)
        written = provision(out, address, named, schema, passphrase=passphrase, coordinator=coordinator, own_ca=ca)
    else:
        raise ConfigError("Give --server, --sites or both, or --demo.")
    coordinator = coordinator or out / "coordinator"
    for kit in written:
        print(f"Wrote {kit}")
        if not is_coordinator(coordinator):
            entry = shlex.quote(f"{kit.name}={kit.name}.pub")
            print(f"  Take {out / 'authority/sites' / kit.name}.pub to the coordinator. There: ", end="")
            print(f"fedatlas consortium add KIT {entry}")
    print("Each kit's README.md says what to do." if written else "Every kit is there already.")
    if written and (out / "authority" / keys.CA_KEY_FILE).exists():
        print(f"Keep {out / 'authority'} offline: it signs certificates.")
    if is_coordinator(coordinator) and not (coordinator / CERTIFICATE_FILE).exists():
        print(f"Have {coordinator / tls.REQUEST_FILE} signed. Then: ", end="")
        print(f"fedatlas consortium renew {coordinator} --certificate FILE")
