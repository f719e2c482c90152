"""What every step has at hand."""

from collections.abc import Mapping
from dataclasses import dataclass

from fedatlas.client_app.host import Host
from fedatlas.client_app.learners.base import Turn
from fedatlas.client_app.store import Store
from fedatlas.data.graph import SiteData
from fedatlas.features.across.cross_site import CrossSiteData
from fedatlas.features.across.received import Received
from fedatlas.privacy.fields import LETTERS_FIELD
from fedatlas.privacy.ledger import Disclosed, Disclosure
from fedatlas.privacy.letters import Post
from fedatlas.protocol.messages import Arrays
from fedatlas.storage.audit import digest_of
from fedatlas.storage.packing import as_array

RECEIVED_KEY = "received"


@dataclass(frozen=True)
class Step:
    turn: Turn
    data: SiteData
    post: Post
    host: Host

    @property
    def cross_site(self) -> CrossSiteData:
        assert self.data.cross_site
        return self.data.cross_site

    def send(self, what: Disclosed, texts: Mapping[str, bytes], counts: dict[str, int]) -> Arrays:
        context = self.turn.context
        context.disclosure = Disclosure(job=context.header.job, what=what, recipients=counts)
        return {LETTERS_FIELD: self.post.sealed(what, texts)}

    def inbox(self, what: Disclosed) -> dict[str, bytes]:
        return self.post.opened(what, self.turn.request.arrays)

    def keep(self, received: Received) -> Arrays:
        self.turn.state[RECEIVED_KEY] = as_stored(received)
        return {}


def as_stored(received: Received) -> Arrays:
    content = received.as_bytes()
    return {"content": as_array(content), "digest": as_array(digest_of(content).encode())}


def received_in(store: Store) -> Received:
    stored = store.get(RECEIVED_KEY)
    return Received.of(stored["content"].tobytes()) if stored else Received()
