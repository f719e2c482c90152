"""A label that is the time until an event: a column that says whether the event was seen, and one with the time."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from fedatlas.errors import DataError
from fedatlas.io.faults import listed, quoted, raise_errors
from fedatlas.io.spelling import fold, truth
from fedatlas.schema.columns.boolean import truths
from fedatlas.schema.definition import FEWEST_TIMES, Label
from fedatlas.schema.layout import CellType
from fedatlas.schema.parser import TableParser
from fedatlas.schema.public import FEWEST_PEOPLE
from fedatlas.targets.base import (
    FEWEST_IN_A_SPLIT,
    Doubt,
    LabelHints,
    Outcome,
    Splits,
    Target,
    label_columns,
    refusal,
)

if TYPE_CHECKING:
    from fedatlas.datasets.tables import SiteTables

#: A drafted grid has only these, times a power of ten, so that it holds nobody's own time.
_ROUND_TIMES = np.array([float(f"{digits}e{power}") for power in range(-6, 13) for digits in (1, 1.5, 2, 3, 5, 7)])
#: A drafted grid ends while this share of the people is still followed.
_STILL_FOLLOWED = 0.1
_DRAFTED_INTERVALS = 6


class TimeToEvent(Target):
    @classmethod
    def draft(cls, hints: LabelHints) -> Label:
        parser = hints.parser
        name, duration = _columns(parser)
        trial = parser.afresh()  # the faults are noted when the label is read
        events, times = (one[hints.rows] for one in _read(trial, name, duration))
        known = np.flatnonzero(~np.isnan(events))
        known = known[np.unique(hints.people[known], return_index=True)[1]]
        if not (events == 1).any():
            raise_errors(trial.faults)
            raise refusal(parser, "no row has an event and a duration. Name the values that are events with --event.")
        stated = hints.asked.horizon
        if not stated and (times[known] > 0).sum() < 2 * FEWEST_PEOPLE:
            raise refusal(parser, "too few people have a duration to draft the public grid of times. Give --horizon.")
        grid = _grid(events[known] == 1, times[known], stated)
        return Label(name=name, task="survival", duration=duration, grid=grid)

    def read(self, parser: TableParser) -> np.ndarray:
        events, times = _read(parser, self.label.name, str(self.label.duration))
        return np.column_stack([events, -positions_of(self.label, times)]).astype(np.float32)

    def unlisted(self, text: str) -> np.ndarray:
        raise DataError("--unlisted does not fit --task survival: a row with no event needs its own duration.")

    def unknown(self, count: int) -> np.ndarray:
        return np.full((count, 2), np.nan, np.float32)

    def as_cells(self, labels: np.ndarray) -> Iterator[tuple[str, CellType, pa.Array]]:
        """Later examples read none of it: an outcome is known only once its duration has passed."""
        yield from ()

    def outcomes(self, labels: np.ndarray) -> Iterator[Outcome]:
        events, times = events_and_times(self.label, labels)
        yield Outcome(self.label.name, events, ("censored", "event"))
        yield Outcome(str(self.label.duration), times)

    def tally(self, labels: np.ndarray) -> str:
        events, times = events_and_times(self.label, labels)
        return (
            f"{events.sum():,.0f} events and {(events == 0).sum():,} censored, followed for a median of "
            f"{np.median(times):.4g} and at most {times.max():.6g}"
        )

    def describe(self, tables: "SiteTables") -> Iterator[str]:
        assert tables.labelled
        values = listed(tables.labelled.mapping.events) or "a yes or a 1"
        yield f"An event is {values}. Any other row is censored at its {quoted(str(self.label.duration))}."
        yield f"Risks are given by the times {', '.join(self.label.outcomes)}. For others, give --horizon."

    def doubts(self, splits: Splits) -> Iterator[Doubt]:
        events = {name: int((labels[:, 0] == 1).sum()) for name, labels in splits.items()}
        if min(events.values()) < FEWEST_IN_A_SPLIT:
            tally = ", ".join(f"{count:,} for {name}" for name, count in events.items())
            problem = f"Too few events: {tally}. Under {FEWEST_IN_A_SPLIT} in a split, a score is mostly luck."
            yield problem, "Export a longer period. The site can still take part."
        positions = np.concatenate([-labels[:, 1] for labels in splits.values()])
        if len(positions) and not 1 < np.quantile(positions, 0.9) < 20 * len(self.label.grid):
            problem = f"The durations are far from the schema's times, {', '.join(self.label.outcomes)}."
            yield problem, "Check that they are in the agreed unit, such as days."


def positions_of(label: Label, times: np.ndarray) -> np.ndarray:
    """Times on the grid's own scale, on which each interval is 1 long. The last interval's pace goes on beyond it."""
    return _along(times, np.array([0, *label.grid]), np.arange(len(label.grid) + 1))


def events_and_times(label: Label, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The times are in the user's unit, without the digits that float32 added."""
    times = _along(-labels[:, 1].astype(np.float64), np.arange(len(label.grid) + 1), np.array([0, *label.grid]))
    return labels[:, 0].astype(np.float64), np.array([float(f"{time:.6g}") + 0.0 for time in times])


def _along(values: np.ndarray, known: np.ndarray, images: np.ndarray) -> np.ndarray:
    pace = (images[-1] - images[-2]) / (known[-1] - known[-2])
    return np.asarray(np.interp(values, known, images) + pace * np.clip(values - known[-1], 0, 1e30))


def _columns(parser: TableParser) -> list[str]:
    """The event's and the duration's. A mapping has the second under `more_labels`."""
    if len(columns := label_columns(parser)) != 2:
        raise refusal(parser, "a survival label needs one more column, of durations: `fedatlas init --duration`.")
    return columns


def _read(parser: TableParser, name: str, duration: str) -> tuple[np.ndarray, np.ndarray]:
    """Each row's event, as 0 or 1, and its time. Both are NaN unless both are known."""
    column, time_column = _columns(parser)
    cells, stated = parser.cells(column, name), set(map(fold, parser.mapping.events))
    events, bad, *_ = truths(cells, (lambda text: fold(text) in stated) if stated else truth)
    remedy = "Name the values that are events with --event, or mark this one with --unlabelled."
    parser.faults += parser.table.fault(column, bad, "Neither an event nor censored: {}.", remedy)
    times = parser.numbers(time_column, duration)
    parser.faults += parser.table.fault(time_column, times < 0, "A negative duration: {}.", "Mend it, or blank it.")
    problem, remedy = "With no duration, a row counts as unlabelled: {}.", "Give the time until its last contact."
    parser.faults += parser.table.fault(column, (events >= 0) & np.isnan(times), problem, remedy, is_error=False)
    known = (events >= 0) & (times >= 0)
    return np.where(known, events, np.nan), np.where(known, times, np.nan)


def _grid(had_event: np.ndarray, times: np.ndarray, stated: tuple[float, ...]) -> tuple[float, ...]:
    """The stated times, and round ones between which about as many people had their events."""

    def rounded(values: np.ndarray) -> list[float]:
        return _ROUND_TIMES[(np.searchsorted(_ROUND_TIMES, values, "right") - 1).clip(0)].tolist()

    if not stated:
        followed = max(FEWEST_PEOPLE, int(_STILL_FOLLOWED * (times > 0).sum()))
        stated = tuple(rounded(np.sort(times)[[-followed]]))
    last = max(stated)
    early = times[had_event & (times > 0) & (times <= last)]
    count = min(_DRAFTED_INTERVALS, len(early) // FEWEST_PEOPLE)
    drafted = rounded(np.quantile(early, np.arange(1, count) / count)) if count > 1 else []
    grid = {*stated, *(time for time in drafted if all(abs(time - one) > 0.2 * one for one in stated))}
    while len(grid) < FEWEST_TIMES:
        grid.add(min(grid) / 2)
    return tuple(sorted(grid))
