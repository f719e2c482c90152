"""A site's relay: it takes requests from the coordinator, and passes them to the site process.

It speaks as a SuperNode does, but in one process, and it only hashes the bundle that a run ships.
"""

import contextlib
import logging
import threading
import time
from pathlib import Path
from typing import NoReturn

from filelock import FileLock, Timeout
from flwr.app import Error, Message

from fedatlas.client_app.relay import pass_on
from fedatlas.deploy.releases import Releases, release_of
from fedatlas.errors import ConfigError, DataError, RunError
from fedatlas.protocol.channel import OTHER_RELEASE
from fedatlas.protocol.fleet import HEARTBEAT_SECONDS, CallError, Fleet, TurnedAwayError, UnreachableError
from fedatlas.storage.audit import code_hash
from fedatlas.storage.versioned import Stored

#: Between two looks for a request. The pause grows with the time since the last one came.
SHORTEST_POLL, LONGEST_POLL = 0.3, 3
#: The SuperLink counts a node that was killed as connected for a minute.
STALE_SECONDS, RETRY_SECONDS = 65, 2

logger = logging.getLogger(__name__)


class Session(Stored):
    """It is there while a relay is connected. One that is left behind was a relay's that was killed."""

    file_name = "relay.json"

    node: int


class Relay:
    def __init__(self, fleet: Fleet, link: Path, socket: Path) -> None:
        self._fleet, self._link, self._socket = fleet, link, socket
        self._run: tuple[int, str | None] | None = None
        self._trouble: type[RunError] | None = None
        self._stopped = threading.Event()
        self.connected = False

    def run(self) -> NoReturn:
        """It ends by a signal, or with the reason for which the site was turned away."""
        folder = self._socket.parent
        try:
            lock = FileLock(folder / ".relay.lock", timeout=0).acquire()
        except Timeout:
            raise ConfigError(f"Another relay serves {self._socket}.") from None
        except OSError as error:
            raise ConfigError(f"Cannot use {folder}: {error.strerror}.") from None
        with lock:
            self._connect()
            Session(node=self._fleet.node).write(folder)
            threading.Thread(target=self._beat, daemon=True).start()
            try:
                self._serve()
            finally:
                self._stopped.set()
                with contextlib.suppress(RunError):
                    self._fleet.deactivate(self._fleet.node)
                    (folder / Session.file_name).unlink()

    def answer(self, message: Message) -> Message:
        run = message.metadata.run_id
        if self._run is None or self._run[0] != run:
            self._run = run, release_of(self._fleet.bundle(run))
        release = self._run[1]
        try:
            if Releases.of(self._link).allows(release):
                return pass_on(message, self._socket)
        except DataError as error:
            logger.error("%s", error)
        logger.error(
            "A run was refused: its code is %s, and this site's is %s. Install the coordinator's release, or allow "
            "its code with `fedatlas releases KIT --allow HASH`.",
            release or "no bundle",
            code_hash(),
        )
        return Message(Error(OTHER_RELEASE, code_hash()), reply_to=message)

    def _connect(self) -> None:
        refusals = 0
        while True:
            try:
                if self._fleet.activate():
                    break
                if refusals * RETRY_SECONDS > STALE_SECONDS:
                    raise TurnedAwayError(
                        "Another relay is connected with this site's key. Stop it. If it is not yours, have the "
                        "coordinator replace the key."
                    )
                if refusals or not self._end_killed_session():
                    time.sleep(RETRY_SECONDS)
                refusals += 1
            except (UnreachableError, CallError) as error:
                self._note_trouble(error)
        self._note_contact()

    def _end_killed_session(self) -> bool:
        try:
            self._fleet.deactivate(Session.read(self._socket.parent).node)
        except (DataError, CallError, TurnedAwayError):  # there was none, or it had another key
            return False
        return True

    def _serve(self) -> NoReturn:
        last_request = time.monotonic()
        while True:
            try:
                message = self._fleet.receive()
                self._note_contact()
                if message:
                    self._fleet.send(self.answer(message))
                    last_request = time.monotonic()
            except (UnreachableError, CallError) as error:  # the server asks again, and the site has stored its reply
                self._note_trouble(error)
            time.sleep(min(max((time.monotonic() - last_request) / 5, SHORTEST_POLL), LONGEST_POLL))

    def _beat(self) -> None:
        while not self._stopped.wait(HEARTBEAT_SECONDS / 2):
            with contextlib.suppress(RunError):  # the next look for a request meets the same
                self._fleet.beat()

    def _note_contact(self) -> None:
        if not self.connected:
            logger.info("Connected to %s.", self._fleet.server)
        self.connected, self._trouble = True, None

    def _note_trouble(self, error: RunError) -> None:
        """Log an outage once, and wait a second."""
        if type(error) is not self._trouble:
            logger.warning("%s", error)
        self._trouble = type(error)
        self.connected &= not isinstance(error, UnreachableError)
        time.sleep(1)
