"""The uses of Flower beyond its public API. A Flower upgrade should need changes here and in `fleet` alone."""

import itertools
import sqlite3
import ssl
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from flwr.app import Array, ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid
from flwr.supercore.task_identity import TaskIdentity

from fedatlas.errors import RunError

SERVER_NODE_ID = 1
Record = TypeVar("Record", ArrayRecord, ConfigRecord, RecordDict)
_MESSAGE_NUMBERS = itertools.count()
_EMPTY_ARRAY = vars(Array("uint8", (0,), "numpy.ndarray", b""))


class PlainGrid(Grid):
    """A grid that only carries messages, with no SuperLink behind it."""

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> Iterable[Message]:
        raise NotImplementedError("The server pushes and pulls, so as to keep its own deadlines.")

    def _no_superlink(self, *_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError("This grid has no SuperLink.")

    set_run = create_message = _no_superlink
    run = property(_no_superlink)


def filled(record: Record, entries: Mapping[str, Any]) -> Record:
    """Add entries that are known to be sound without Flower's checks, which slow a small site's round."""
    record.__dict__["_data"].update(entries)
    return record


def array_of(dtype: str, shape: tuple[int, ...], npy: bytes) -> Array:
    """Build a Flower `Array` without its checks."""
    array = Array.__new__(Array)
    array.__dict__.update(_EMPTY_ARRAY, dtype=dtype, shape=shape, data=npy)
    return array


def claim_server_identity(run_id: int) -> None:
    """`Message(...)` reads the sender from process-wide state that only Flower's own launchers set."""
    TaskIdentity.run_id, TaskIdentity.node_id, TaskIdentity.task_id = run_id, SERVER_NODE_ID, 1


def give_id(message: Message) -> str:
    """Give a message its id. That is the SuperLink's job, so Flower has no public setter."""
    message.metadata.__dict__["_message_id"] = message_id = str(next(_MESSAGE_NUMBERS))
    return message_id


class NodeRegistry:
    """The SuperLink's nodes, through its control port. `flwr supernode list` leaves out their keys and names."""

    def __init__(self, address: str, authority: Path | None) -> None:
        self._address, self._authority = address, authority

    def nodes(self) -> list[Any]:
        """Each has a `node_id`, `name`, `public_key` in PEM, and `status`."""
        return [node for node in self._call("ListNodes").nodes_info if node.status != "unregistered"]

    def register(self, name: str, public_key: bytes) -> None:
        self._call("RegisterNode", name=name, public_key=public_key)

    def unregister(self, node: int) -> None:
        self._call("UnregisterNode", node_id=node)

    @staticmethod
    def release_keys(database: Path) -> None:
        """Flower keeps the key of an unregistered node, and refuses it ever after. No call of its own frees it."""
        try:
            with closing(sqlite3.connect(f"{database.resolve().as_uri()}?mode=rw", 30, uri=True)) as state, state:
                state.execute("UPDATE node SET public_key = NULL WHERE status = 'unregistered'")
        except sqlite3.Error as error:
            raise RunError(f"Cannot use {database}, where the SuperLink keeps its keys: {error}.") from None

    def _call(self, method: str, **fields: Any) -> Any:
        import httpx
        from flwr.proto import control_pb2
        from flwr.supercore.control import ControlHttpClient

        try:
            trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            if self._authority:
                trust.load_verify_locations(self._authority)
            client = ControlHttpClient(f"{'https' if self._authority else 'http'}://{self._address}", verify=trust)
            client.close()
            with httpx.Client(verify=trust, timeout=60, trust_env=False) as client._client:  # never through a proxy
                return getattr(client, method)(getattr(control_pb2, f"{method}Request")(**fields))
        except httpx.HTTPStatusError as error:
            raise RunError(f"The SuperLink refused {method}: {error.response.text[:300]}") from None
        except (httpx.HTTPError, OSError) as error:
            raise RunError(f"Cannot reach the SuperLink at {self._address}: {error}") from None
