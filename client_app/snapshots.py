"""The models that may yet turn out best: the one scored last, and the best before it.

The server hears a round's scores only after the site has trained on, so the site holds that round's shared and
personal parameters until a later request says whether it was the best.
"""

from dataclasses import dataclass

import numpy as np

from fedatlas.client_app.store import Store
from fedatlas.tasks.metrics import is_better

_LATEST, _BEST = "latest", "best"


@dataclass(frozen=True)
class Snapshot:
    round: int
    val: float | None
    parameters: np.ndarray


def steadier(best: Snapshot, last: Snapshot, val_count: int) -> Snapshot:
    """Return the last snapshot, unless the best is ahead by two standard errors. On few labels it may be lucky."""
    if best.val is None or last.val is None:
        return last if best.val is None else best
    return best if best.val - last.val > 2 * np.sqrt(max(last.val * (1 - last.val), 0.01) / val_count) else last


class Snapshots:
    #: Emptying these keys of the store forgets every snapshot.
    LABELS = (f"{_LATEST}.label", f"{_BEST}.label")
    KEYS = (_LATEST, _BEST, *LABELS)

    def __init__(self, store: Store) -> None:
        self._store = store

    def add(self, number: int, val: float | None, shared: np.ndarray, personal: np.ndarray, *, pick_here: bool) -> None:
        """With `pick_here` the site goes by its own scores, not by the round that the server names."""
        if pick_here:
            if (best := self._label(_BEST)) and not is_better(val, best[1]):
                return
            # Else the sites' best rounds would each keep a whole stack on the device.
            shared, personal = np.asarray(shared), np.asarray(personal)
        key = _BEST if pick_here else _LATEST
        self._store.put(key, {"shared": shared, "parameters": personal})  # apart, so that a host can hold one copy
        self._store.put(f"{key}.label", {"label": np.array([number, np.nan if val is None else val], np.float64)})

    def settle(self, best_round: int | None) -> None:
        latest = self._label(_LATEST)
        if latest and latest[0] == best_round:
            self._store.move(_LATEST, _BEST)
            self._store.move(f"{_LATEST}.label", f"{_BEST}.label")

    def chosen(self, best_round: int | None) -> Snapshot | None:
        """Return the best round's snapshot. A site that missed that round takes the better of the two it holds."""
        held = filter(None, map(self._held, (_BEST, _LATEST)))
        return max(held, key=lambda one: (one.round == best_round, one.val or 0, one.round), default=None)

    def latest(self) -> Snapshot | None:
        return self._held(_LATEST)

    def _held(self, key: str) -> Snapshot | None:
        if (label := self._label(key)) is None:
            return None
        stored = self._store.get(key)
        return Snapshot(*label, np.concatenate([stored[part] for part in ("shared", "parameters") if part in stored]))

    def _label(self, key: str) -> tuple[int, float | None] | None:
        stored = self._store.get(f"{key}.label")
        if not stored:
            return None
        round_number, val = stored["label"]
        return int(round_number), None if np.isnan(val) else float(val)
