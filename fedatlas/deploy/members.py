"""Who belongs to the consortium: the public keys in the coordinator's `keys/`, and in its folders for those out."""

from pathlib import Path
from typing import NamedTuple

from fedatlas.deploy import keys
from fedatlas.deploy.layout import coordinator_kit, note
from fedatlas.errors import ConfigError, suggest
from fedatlas.storage.files import write_atomically

ACTIVE, SUSPENDED, REMOVED = "active", "suspended", "removed"


class Member(NamedTuple):
    name: str
    state: str
    file: Path

    @property
    def key(self) -> bytes:
        return keys.read_public_key(self.file)


def members(kit: Path) -> dict[str, Member]:
    """Return the sites by name. A file that is put back in `keys/` by hand counts, as it does for `fedatlas admit`."""
    found = {
        file.stem: Member(file.stem, state, file)
        for state in (REMOVED, SUSPENDED, ACTIVE)
        for file in _folder(coordinator_kit(kit), state).glob("[!.]*.pub")
    }
    return dict(sorted(found.items()))


def check_key(kit: Path, name: str, key: bytes) -> None:
    if key in map(keys.read_public_key, _folder(kit, keys.REVOKED_FOLDER).glob("*.pub")):
        raise ConfigError(
            f"This key of {name} was replaced, and is never admitted again. The site must make a new one."
        )
    for other in members(kit).values():
        if other.name != name and other.name.casefold() == name.casefold():
            raise ConfigError(f"{name} is known here as {other.name}.")
        if other.name != name and other.key == key:
            raise ConfigError(f"{name} and {other.name} have the same public key: each site needs its own.")


def add(kit: Path, name: str, key: bytes, *, replace: bool = False) -> str:
    """Admit a site's key, and return a sentence that says what was done. A suspended site stays suspended."""
    known, details = members(kit).get(name), {"site": name, "key": keys.node_fingerprint(key)}
    check_key(kit, name, key)
    if known is None and replace:
        raise ConfigError(f"There is no site {name} whose key could be replaced. {suggest(name, members(kit))}")
    state = SUSPENDED if known and known.state == SUSPENDED else ACTIVE
    if known and known.key != key:
        if not replace:
            raise ConfigError(f"{name} has another key here. If the site lost it, or it is not safe, add --replace.")
        details["revoked"] = keys.node_fingerprint(known.key)
        revoked = _folder(kit, keys.REVOKED_FOLDER) / keys.revoked_file_name(name, known.key)
        write_atomically(revoked, known.key, public=True)
    elif known and known.state != REMOVED:
        return f"{name} has this key already, and is {state}."
    write_atomically(file := _folder(kit, state) / f"{name}.pub", key, public=True)
    if known and known.file != file:
        known.file.unlink()
    note(kit, "key replaced" if "revoked" in details else "site approved", **details)
    return f"{name} has the key {details['key']}, and is {state}."


def move(kit: Path, name: str, state: str) -> str:
    """Suspend, readmit or remove."""
    if (known := members(kit).get(name)) is None:
        raise ConfigError(f"There is no site {name}. {suggest(name, members(kit))}")
    if known.state == state:
        return f"{name} is {state} already."
    if known.state == REMOVED:
        raise ConfigError(f"{name} was removed. To return, it sends a request, which you approve.")
    key, action = keys.node_fingerprint(known.key), "readmitted" if state == ACTIVE else state
    _folder(kit, state).mkdir(exist_ok=True)
    known.file.replace(_folder(kit, state) / known.file.name)
    note(kit, f"site {action}", site=name, key=key)
    return f"{name} is {action}."


def _folder(kit: Path, state: str) -> Path:
    return kit / "keys" if state == ACTIVE else kit / "keys" / state
