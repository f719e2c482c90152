"""Which site holds each account. No other site is asked, so none can claim an account that is not its own."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa

from fedatlas.client_app.dp.data_rules import dataset_to_load
from fedatlas.client_app.host import Host
from fedatlas.data.graph import Place, SiteData
from fedatlas.datasets.preprocessor import Preprocessor
from fedatlas.datasets.source import site_records
from fedatlas.errors import FedAtlasError
from fedatlas.io.cells import matches, positions_of
from fedatlas.privacy.identity import read_roster
from fedatlas.privacy.refusal import Refusal
from fedatlas.settings.run import Settings
from fedatlas.settings.tables import TablesSettings

_WILDCARDS = {"?": "[^:]", "*": "[^:]*"}


@dataclass(frozen=True)
class Holders:
    #: By site: from some ids to whether each fits that site.
    fits: Mapping[str, Callable[[np.ndarray], np.ndarray]]

    def of(self, ids: np.ndarray) -> np.ndarray:
        """Each id's site. It is blank for an id that fits none, or several."""
        sites, counts = np.full(len(ids), "", object), np.zeros(len(ids), int)
        for site, fits in self.fits.items():
            found = fits(ids)
            sites[found] = site
            counts += found
        return np.where(counts == 1, sites, "")


def holders_for(host: Host, settings: Settings, data: SiteData, job: str) -> Holders:
    if host.simulated:
        dataset, place = host.locate(dataset_to_load(settings), settings)
        return _simulated(job, dataset, replace(place, index=0))
    ledger = host.ledger(settings, data.name)
    assert ledger
    if not (banks := read_roster(ledger.parent).banks):
        raise Refusal(
            "no_banks",
            "across.edges needs to know which site holds which accounts. Run `fedatlas site pin` again, with "
            "--bank SITE=CODE for each other site.",
        )
    preprocessor = Preprocessor.checked(data.preprocessing)
    return Holders({site: partial(_fit, _pattern(codes, preprocessor)) for site, codes in banks.items()})


def _pattern(codes: Sequence[str], preprocessor: Preprocessor) -> str:
    """A code is the first part of an id in parts, or a whole id. It follows the party's type, if ids have one."""
    if preprocessor.mapping.edges and preprocessor.mapping.edges.ignore_leading_zeros:
        codes = [re.sub(r"^0+(.)", r"\1", code) for code in codes]
    types = "|".join(map(re.escape, preprocessor.agreed.edges.prefixes))
    banks = "|".join("".join(_WILDCARDS.get(char) or re.escape(char) for char in code) for code in codes)
    return f"^({types})({banks})(:|$)"


def _fit(pattern: str, ids: np.ndarray) -> np.ndarray:
    return matches(pa.array(ids, pa.large_string()), pattern) & (ids != "")


@lru_cache(maxsize=1)
def _simulated(_job: str, dataset: TablesSettings, place: Place) -> Holders:
    """A simulated site has no owner to pin a roster, and all sites' files are at hand."""
    fits = {}
    for index in range(place.count):
        with suppress(FedAtlasError):  # that site has reported it, and is out of the run
            name, _, records = site_records(dataset, replace(place, index=index))
            fits[name] = partial(_is_among, records.ids[: records.num_accounts])
    return Holders(fits)


def _is_among(own: np.ndarray, ids: np.ndarray) -> np.ndarray:
    return positions_of(ids, own) >= 0
