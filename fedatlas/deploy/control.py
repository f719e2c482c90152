"""What goes to the control port on the coordinator's loopback: `flwr` commands, and the admission of keys."""

import json
import re
import subprocess
import time
import tomllib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tomli_w
from filelock import FileLock

from fedatlas.deploy.compose import CONNECTION
from fedatlas.deploy.keys import CA_FILE, REVOKED_FOLDER, as_flower_holds, read_public_key, revoked_file_name
from fedatlas.errors import ConfigError, DataError, RunError
from fedatlas.protocol.messages import SITE_NAME_PATTERN
from fedatlas.protocol.sockets import answers
from fedatlas.runtimes.environment import flower_environment
from fedatlas.storage.files import write_atomically
from fedatlas.storage.records import CoordinatorRecords, flower_home
from fedatlas.storage.signing import fingerprint

if TYPE_CHECKING:
    from fedatlas.protocol.flower_internals import NodeRegistry

START_SECONDS = 120
DATABASE_FILE = "superlink.db"


def flower_config() -> Path:
    return flower_home() / "config.toml"


def connections(path: Path | None = None) -> dict[str, Any]:
    path = path or flower_config()
    try:
        return dict(tomllib.loads(path.read_text(encoding="utf-8-sig")).get("superlink", {})) if path.exists() else {}
    except (OSError, ValueError) as error:
        raise ConfigError(f"Cannot read {path}: {error}.") from None


def require_connection(name: str) -> None:
    """Refuse an unknown connection, for which Flower would start a SuperLink of its own."""
    if name not in connections():
        raise ConfigError(
            f"{flower_config()} has no connection named '{name}'. Type this in the coordinator's container, "
            "or set FLWR_HOME to state/flower in its kit."
        )


def flwr(*arguments: str) -> dict[str, Any]:
    command = ["flwr", *arguments, "--format", "json"]
    done = subprocess.run(command, env=flower_environment(), capture_output=True, text=True, check=False)
    try:
        answer = json.JSONDecoder(strict=False).raw_decode(done.stdout[done.stdout.index("{") :])[0]
    except ValueError:
        answer = {"error-message": (done.stdout + done.stderr).strip()}
    if not answer.get("success"):
        raise RunError(f"`flwr {' '.join(arguments[:2])}` failed: {answer.get('error-message')}")
    return dict(answer)


def admit(keys: Path, authority: Path, control: str, database: Path | None = None) -> Iterator[str]:
    """Point `flwr` at the SuperLink, and make the keys in the folder the registered ones. Says what it changes."""
    if not keys.is_dir():
        raise ConfigError(f"{keys} is not a folder of public keys.")
    home, ours = flower_config().parent, {"address": control, "root-certificates": str(authority.resolve())}
    config = {"superlink": {"default": CONNECTION, **connections(), CONNECTION: ours}}
    write_atomically(flower_config(), tomli_w.dumps(config))
    deadline = time.monotonic() + START_SECONDS
    while not answers(control):
        if time.monotonic() > deadline:
            raise RunError(f"No SuperLink answers at {control}.")
        time.sleep(0.5)
    yield from synchronise(
        _registry(ours), keys, CoordinatorRecords(home).begun(), database or home.parent / DATABASE_FILE
    )


def admit_if_reachable(kit: Path) -> Iterator[str]:
    """Admit the kit's keys now if the control port answers. From the host, a container's does not."""
    records, authority = CoordinatorRecords.of_kit(kit).begun(), kit / "tls" / CA_FILE
    ours = connections(records.folder.with_name("config.toml")).get(CONNECTION, {})
    trusted = Path(ours.get("root-certificates", ""))
    if trusted.is_file() and trusted.samefile(authority) and answers(ours["address"]):
        yield from synchronise(_registry(ours), kit / "keys", records, kit / "state" / DATABASE_FILE)
    else:
        yield "It takes effect when the coordinator starts, or if that is running, with: docker compose up admit"


def synchronise(registry: "NodeRegistry", keys: Path, records: CoordinatorRecords, database: Path) -> Iterator[str]:
    """Make the SuperLink's nodes match the keys. One key's fault stops no other change, and is raised last."""
    with FileLock(records.folder / ".admit.lock"):
        wanted, faults = admitted_keys(keys)
        registered = {(node.name, node.public_key): node.node_id for node in registry.nodes()}
        for name, key in sorted(registered.keys() - wanted.items()):
            try:
                registry.unregister(registered[name, key])
            except RunError as error:
                faults.append(f"{name} could not be shut out. {error}")
                continue
            records.note("shut out", site=name, key=fingerprint(key))
            yield f"{name or 'A key with no name'} is shut out (key {fingerprint(key)})."
        for name, key in sorted(wanted.items() - registered.keys()):
            try:
                if database.exists():
                    registry.release_keys(database)
                registry.register(name, key)
            except RunError as error:
                advice = "" if database.exists() else " If the key was shut out before, give --database."
                faults.append(f"{name} could not be admitted. {error}{advice}")
                continue
            records.note("admitted", site=name, key=fingerprint(key))
            yield f"{name} is admitted (key {fingerprint(key)})."
    if faults:
        raise RunError("\n".join(faults))


def admitted_keys(keys: Path) -> tuple[dict[str, bytes], list[str]]:
    """Each site's key as Flower holds it, and why any file was passed over."""
    found, faults = {}, []
    revoked = {read_public_key(file) for file in (keys / REVOKED_FOLDER).glob("*.pub")}
    files = sorted(keys.glob("[!.]*.pub"))
    # A Kubernetes ConfigMap has no folders, so there the revoked keys lie among the others.
    flattened = [file for file in files if _is_named_as_revoked(file)]
    revoked |= set(map(read_public_key, flattened))
    for file in (file for file in files if file not in flattened):
        try:
            if not re.fullmatch(SITE_NAME_PATTERN, file.stem):
                raise DataError(f"{file} is not named after a site.")
            if (key := read_public_key(file)) in revoked:
                raise DataError(f"{file} holds a key that was replaced, and is never admitted again.")
            found[file.stem] = as_flower_holds(key)
        except DataError as error:
            faults.append(str(error))
    owners = Counter([*found.values(), *map(str.casefold, found)])
    if twins := [name for name, key in found.items() if max(owners[key], owners[name.casefold()]) > 1]:
        faults.append(f"{', '.join(twins)}: none is admitted, since each site needs a key and a name of its own.")
    return {name: key for name, key in found.items() if name not in twins}, faults


def _is_named_as_revoked(file: Path) -> bool:
    try:
        return file.name == revoked_file_name(file.stem.rpartition(".")[0], read_public_key(file))
    except DataError:
        return False


def _registry(connection: dict[str, Any]) -> "NodeRegistry":
    from fedatlas.protocol.flower_internals import NodeRegistry  # Flower takes seconds to import

    authority = connection.get("root-certificates")
    return NodeRegistry(connection["address"], Path(authority) if authority else None)
