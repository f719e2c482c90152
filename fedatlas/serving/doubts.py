"""Signs that a single transaction was damaged on its way. One row proves nothing, so it is accepted with a warning."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view

from fedatlas.datasets.keys import bare_ids
from fedatlas.datasets.preprocessor import Preprocessor
from fedatlas.features.phrases import duration, own_name
from fedatlas.features.profile import ColumnProfile, Profile, at_midnight, week_of
from fedatlas.features.records import Records
from fedatlas.features.summaries import end_of
from fedatlas.inference.drift import FEWEST_VALUES, column_drift
from fedatlas.io.cells import evenly
from fedatlas.io.faults import quoted
from fedatlas.serving.history import History
from fedatlas.serving.reading import Row

#: The present is the median time of so many latest arrivals, so that a few wrong ones do not move it.
_LATEST = 101
#: In weeks: how far ahead of the present, and behind it, a transaction may lie.
_AHEAD, _BEHIND = 2, 43
#: The columns of so many latest arrivals are compared with those of training.
_COMPARED = 1_000


class Doubts:
    def __init__(self, preprocessor: Preprocessor, export: Records, trained: Profile | None) -> None:
        self._preprocessor, self._dated, self._week = preprocessor, export.clock.is_dated, week_of(preprocessor.agreed)
        self._exported = export.edges.shape[1]
        self._columns = (
            next((one.columns for one in trained.tables.values() if one.source == "edges"), {}) if trained else {}
        )
        bare = bare_ids(pa.array(export.ids, pa.string())).to_pylist()
        self._padded = {short: full for short, full in zip(bare, export.ids, strict=True) if short != full}
        times = np.empty(0) if export.edge_times is None else export.edge_times[~np.isnan(export.edge_times)]
        self._end = end_of(times) if len(times) else np.nan
        latest = np.sort(times[times <= self._end])[-_COMPARED:]
        self._ahead = max(_AHEAD * self._week, 3 * np.diff(latest).max(initial=0))
        self._has_clocks = self._dated and len(times) > 0 and self._at_midnight(times[evenly(len(times))]).mean() < 0.05

    def of(
        self, history: History, rows: np.ndarray, sent: Sequence[Row], known_parties: int
    ) -> Iterator[tuple[int, str]]:
        """Yield each doubt about rows that were just added to `known_parties` parties, with its row's place."""
        is_new_party = history.ends[:, rows] >= known_parties
        if self._padded and is_new_party.any():
            names = history.ids[history.ends[:, rows][is_new_party]]
            bare = bare_ids(pa.array(names, pa.string())).to_pylist()
            for at, name, short in zip(np.nonzero(is_new_party)[1].tolist(), names, bare, strict=True):
                if short in self._padded:
                    yield at, f"names a new party, {quoted(name)}. Is it {quoted(self._padded[short])} less its zeros?"
        if history.times is None or np.isnan(self._end):
            return
        times, before = history.times[rows], history.times[max(rows[0] - _LATEST, self._exported) : rows[0]]
        arrived = np.concatenate([np.full(_LATEST - len(before), self._end), np.fmax(before, self._end)])
        presents = np.median(sliding_window_view(np.append(arrived, np.fmax(times[:-1], self._end)), _LATEST), axis=1)
        gaps = times - presents
        for at in np.flatnonzero((gaps > self._ahead) | (gaps < -_BEHIND * self._week)).tolist():
            side = "after the latest transactions. Check its year, and that the export has no weeks missing"
            side = side if gaps[at] > 0 else "before the latest transactions. Check its year"
            yield at, f"is dated {duration(round(abs(gaps[at])), dated=self._dated)} {side}."
        for at in np.flatnonzero(self._at_midnight(times)).tolist() if self._has_clocks else ():
            if not any(":00" in cell for cell in sent[at].values()):
                yield at, "has a date with no time of day, where the export's transactions have one."

    def of_columns(self, history: History) -> list[str]:
        """Warn of number columns of the latest arrivals that differ from those of training."""
        first, preprocessor, warnings = max(len(history) - _COMPARED, self._exported), self._preprocessor, list[str]()
        for column in preprocessor.agreed.edges.columns if len(history) - first >= FEWEST_VALUES else ():
            if column.type == "number" and (then := self._columns.get(column.name)):
                now = ColumnProfile.of_numbers(history.values(column.name)[first:], is_quantity=True)
                own = own_name(column.name, preprocessor.mapping.edges, preprocessor)
                name = f"{quoted(own)} in the latest transactions"
                warnings += [drift.text for drift in column_drift(name, then, now)]
        return warnings

    def _at_midnight(self, times: np.ndarray) -> np.ndarray:
        return at_midnight(times, self._preprocessor.mapping.time_zone)
