"""Pairwise masks (Bonawitz et al. 2017): each two sites agree on a stream, which one adds and the other subtracts."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedatlas.privacy.refusal import Refusal
from fedatlas.protocol.messages import Cohort, JobKey, Peer
from fedatlas.storage.signing import verifies


@dataclass(frozen=True)
class JobSecret:
    """One site's secret for one job. `terms` is the hash of the job's settings."""

    job: str
    terms: str
    name: str
    secret: bytes

    def signed_by(self, identity: Ed25519PrivateKey) -> JobKey:
        public = _public(self.secret)
        return JobKey(public=public, signature=identity.sign(self.signed_text(self.name, public)).hex())

    def signed_text(self, name: str, public: str) -> bytes:
        return json.dumps(["fedatlas job key", self.job, self.terms, name, public]).encode()

    def key_with(self, peer: Peer, context: bytes) -> bytes:
        """Derive a key that only this site and that peer can know."""
        return HKDF(SHA256(), 32, None, context).derive(_agreed(self.secret, peer.key.public))

    def derived(self, purpose: str) -> bytes:
        """A secret of this site alone, which is the same whenever the job asks for it."""
        return HKDF(SHA256(), 32, None, f"fedatlas {purpose}".encode()).derive(self.secret)

    def check(self, cohort: Cohort, smallest: int, pinned: Callable[[str], str | None]) -> Peer:
        """Check the cohort's keys, and return this site's entry. A peer that the server made up would reveal a mask."""
        peers = {peer.name: peer for peer in cohort.peers}
        if len(peers) < max(smallest, len(cohort.peers)):
            raise Refusal("bad_cohort", f"The cohort has {len(peers)} different sites, and must have {smallest}.")
        if self.name not in peers or peers[self.name].key.public != _public(self.secret):
            raise Refusal("bad_cohort", "The cohort does not hold this site's own key.")
        for name, peer in peers.items():
            if (identity := pinned(name)) is None:
                raise Refusal("bad_cohort", f"{name} is not on the pinned roster.")
            if not verifies(identity, peer.key.signature, self.signed_text(name, peer.key.public)):
                raise Refusal(
                    "bad_cohort", f"{name} did not sign its key in the cohort, for this job and its settings."
                )
        return peers[self.name]


@dataclass(frozen=True)
class Masks:
    """For one reply. They cancel only among sites that agree on all of these fields, and on their shares of noise."""

    own: JobSecret
    round: int
    cohort: Cohort
    model_hash: str
    weight: float
    #: What the sites' data must have in common for the sum to get all its noise, such as the schema's hash.
    layout: str = ""

    @cached_property
    def cohort_hash(self) -> str:
        """A hash of what decides the sum: who is in it, and with which weight."""
        members = sorted((peer.name, peer.weight) for peer in self.cohort.peers)
        return hashlib.sha256(json.dumps(members).encode()).hexdigest()

    def hide(self, values: np.ndarray, width: int = 8, *, bound_to: str = "") -> np.ndarray:
        """Whole numbers plus the masks, modulo what `width` bytes hold. All sites must give the same `bound_to`."""
        own, hidden, zeros = self.own, values.astype(f"<i{width}").view(f"<u{width}"), bytes(width * len(values))
        keys = sorted(peer.key.public for peer in self.cohort.peers)
        shown = [own.job, own.terms, self.round, self.cohort.attempt, self.cohort_hash, keys, self.model_hash]
        shown += [self.layout, bound_to]
        context = hashlib.sha256(json.dumps(["fedatlas mask", *shown]).encode()).digest()
        for peer in self.cohort.peers:
            if peer.name != own.name:
                cipher = Cipher(algorithms.AES(own.key_with(peer, context)), modes.CTR(bytes(16)))
                stream = np.frombuffer(cipher.encryptor().update(zeros), hidden.dtype)
                (np.add if own.name < peer.name else np.subtract)(hidden, stream, out=hidden)
        return hidden


def new_secret() -> bytes:
    return X25519PrivateKey.generate().private_bytes_raw()


@lru_cache(maxsize=2**12)
def _public(secret: bytes) -> str:
    return X25519PrivateKey.from_private_bytes(secret).public_key().public_bytes_raw().hex()


@lru_cache(maxsize=2**16)
def _agreed(secret: bytes, public: str) -> bytes:
    return X25519PrivateKey.from_private_bytes(secret).exchange(
        X25519PublicKey.from_public_bytes(bytes.fromhex(public))
    )
