"""Where a site runs, which decides whose data, policy and ledger it uses."""

import hashlib
import hmac
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar, Self

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from fedatlas.client_app.stand_in import log_hidden, without_rows
from fedatlas.data.graph import Place, SiteData
from fedatlas.datasets import sources
from fedatlas.errors import ConfigError
from fedatlas.inference.model_file import MODEL_FILE
from fedatlas.privacy.identity import public_hex, read_key, read_roster
from fedatlas.privacy.ledger import LEDGER_FILE
from fedatlas.privacy.policy import policy_file
from fedatlas.privacy.receipts import LedgerKey, cipher_of
from fedatlas.settings.allow_list import SPLIT_KEYS
from fedatlas.settings.dataset import DatasetSettings, OwnDataSettings
from fedatlas.settings.privacy import NoisedSettings
from fedatlas.settings.run import Settings
from fedatlas.settings.site import SITE_FILE
from fedatlas.storage.files import Disk


class Host(ABC):
    #: Whether exact figures and the site's own files may go to the server. The gate goes by it.
    simulated: ClassVar[bool]
    index: int

    @property
    def key(self) -> Hashable:
        """Tells apart the sites that one process serves."""
        return self.index

    def locate(self, dataset: DatasetSettings, settings: Settings) -> tuple[DatasetSettings, Place]:
        return dataset, Place(self.index, settings.site_count, settings.seed, Path(settings.data_root))

    def load(self, dataset: DatasetSettings, place: Place) -> SiteData:
        return sources.load_site(dataset, place)

    @abstractmethod
    def policy(self, settings: Settings) -> Path | None: ...

    @abstractmethod
    def ledger(self, settings: Settings, site: str) -> Path | None: ...

    @abstractmethod
    def earlier_model(self, run: Path, site: str) -> Path: ...

    @abstractmethod
    def identity(self, site: str) -> Ed25519PrivateKey: ...

    @abstractmethod
    def roster(self) -> Callable[[str], str | None]:
        """Return a function from a site's name to its pinned public signing key, or to None."""


@dataclass(frozen=True)
class SimulatedHost(Host):
    simulated: ClassVar[bool] = True
    index: int
    disk: Disk = Path
    keeps_ledger: bool = False

    def locate(self, dataset: DatasetSettings, settings: Settings) -> tuple[DatasetSettings, Place]:
        return dataset, replace(super().locate(dataset, settings)[1], disk=self.disk)

    def policy(self, settings: Settings) -> Path | None:
        """Return the policy in the site's own data folder, or else the one that `privacy.policy` names."""
        dataset, privacy = settings.dataset, settings.privacy
        if isinstance(dataset, OwnDataSettings) and (paths := dataset.paths(Path(settings.data_root))):
            own = PrivacyPaths.of(paths[min(self.index, len(paths) - 1)]).policy
            if own.exists():
                return own
        named = privacy.policy if isinstance(privacy, NoisedSettings) else None
        return self.disk(Path(named)) if named else None

    def ledger(self, settings: Settings, site: str) -> Path | None:
        """A simulation never touches a real ledger: with privacy on, it gets fresh ones in its run folder."""
        return (
            self.disk(Path(str(settings.refresh or settings.output), "sites", site, LEDGER_FILE))
            if self.keeps_ledger
            else None
        )

    def earlier_model(self, run: Path, site: str) -> Path:
        return self.disk(run / "sites" / site / MODEL_FILE)

    def identity(self, site: str) -> Ed25519PrivateKey:
        return _simulated_identity(site)

    def roster(self) -> Callable[[str], str | None]:
        return lambda site: public_hex(_simulated_identity(site))


@lru_cache(maxsize=2**12)
def _simulated_identity(site: str) -> Ed25519PrivateKey:
    """A simulated site has no owner to pin a roster, and its server holds all its files. So its key is no secret."""
    return Ed25519PrivateKey.from_private_bytes(hashlib.sha256(f"simulated {site}".encode()).digest())


def read_row_by_row(dataset: DatasetSettings) -> DatasetSettings:
    """A real site reads its files alike under every unit, or the choice of a unit would be a question about them."""
    return dataset if dataset.row_by_row else dataset.protecting("row")


def _split_secret(site: Path) -> int:
    """It comes from the key of the receipts, which lasts from job to job and is in every backup."""
    cipher_of(site)  # makes that key if there is none yet
    return int.from_bytes(hmac.digest(bytes.fromhex(LedgerKey.read(site).secret), b"split", "sha256"))


@dataclass(frozen=True)
class PrivacyPaths:
    """A real site is given both by its owner. No path that comes from the server ever takes their place."""

    policy: Path
    ledger: Path

    @classmethod
    def of(cls, folder: Path) -> Self:
        return cls(policy_file(folder), folder / LEDGER_FILE)


@dataclass(frozen=True)
class RealHost(Host):
    simulated: ClassVar[bool] = False
    paths: PrivacyPaths
    index: int = 0
    #: The site's own files and name, in place of whatever the settings list. Without them it serves part `index`.
    folder: Path | None = None
    name: str | None = None
    #: The site's own values for keys of `dataset`.
    own: Mapping[str, Any] = field(default_factory=dict, hash=False)

    @property
    def key(self) -> Hashable:
        return self

    def locate(self, dataset: DatasetSettings, settings: Settings) -> tuple[DatasetSettings, Place]:
        dataset, place = super().locate(dataset, settings)
        if self.folder is None:
            return dataset, place
        if dataset.protected_unit:  # the server must not choose, or know, which examples train
            place = replace(place, seed=_split_secret(self.folder), is_secret=True)
        return self.with_own_values(dataset), replace(place, index=0, count=1)

    def with_own_values(self, dataset: DatasetSettings) -> DatasetSettings:
        own = {**self.own, "sites": (str(self.folder),)}
        checked = dataset.checked(dataset.model_dump() | own, f"{SITE_FILE}: dataset")
        return dataset.model_copy(update={key: getattr(checked, key) for key in own})

    def load(self, dataset: DatasetSettings, place: Place) -> SiteData:
        is_private = self.folder and dataset.protected_unit
        data = self._load_privately(dataset, place) if is_private else super().load(dataset, place)
        return replace(data, name=self.name or data.name)

    def _load_privately(self, asked: DatasetSettings, place: Place) -> SiteData:
        """Whether the files can be read is settled on the site's own split, so the server's has no say in it."""
        asked = read_row_by_row(asked)
        fields = type(asked).model_fields
        defaults = {key: fields[key].default for key in SPLIT_KEYS if key in fields and key not in self.own}
        stand_in = None
        if (own := asked.model_copy(update=defaults)) != asked:
            with suppress(ConfigError):  # a short log needs the server's dates
                stand_in = without_rows(super().load(own, place))
        try:
            return super().load(asked, place)
        except Exception as error:
            if stand_in is None or isinstance(error, ConfigError):  # which reads no row
                raise
            log_hidden(error)
            return stand_in

    def policy(self, settings: Settings) -> Path:
        return self.paths.policy

    def ledger(self, settings: Settings, site: str) -> Path:
        return self.paths.ledger

    def earlier_model(self, run: Path, site: str) -> Path:
        return run / MODEL_FILE

    def identity(self, site: str) -> Ed25519PrivateKey:
        return read_key(self.paths.ledger.parent)

    def roster(self) -> Callable[[str], str | None]:
        return read_roster(self.paths.ledger.parent).sites.get
