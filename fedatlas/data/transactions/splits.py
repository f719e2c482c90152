"""A log's public dates, and its split by time. No label has a say in either."""

import math
from typing import NamedTuple

import numpy as np

from fedatlas.data.tables.schema import TIME_EXAMPLES, EdgeTime, stated_time
from fedatlas.data.tables.splits import show_time
from fedatlas.data.tables.summaries import end_of
from fedatlas.errors import ConfigError
from fedatlas.protocol.messages import Calendar
from fedatlas.settings.tables import TransactionsSettings

#: At most this share of the time up to the end of training goes to filling the windows.
_LONGEST_START = 0.4


class Cutoffs(NamedTuple):
    """Training is from `start` up to `training`, validation on up to `validation`, and testing after `test`."""

    start: float
    training: float
    validation: float
    test: float

    def slices(self, times: np.ndarray) -> list[slice]:
        start, (training, validation, test) = (
            np.searchsorted(times, self.start),
            np.searchsorted(times, self[1:], "right"),
        )
        return [slice(start, training), slice(training, validation), slice(test, None)]

    def note(self, time: EdgeTime) -> str:
        start, training, validation, test = (show_time(one, time.type == "date") for one in self)
        return (
            f"The transactions are split by time: training from {start} up to {training}, validation up to "
            f"{validation}, testing after {test}. Every training label is known by then."
        )


def calendar_of(time: EdgeTime, times: np.ndarray, settings: TransactionsSettings) -> tuple[Calendar, list[str]]:
    """The schema's dates. Unless privacy needs them public, they give way to an export that has moved on."""
    step, warnings = time.window / 7, []
    as_of = _stated(settings.as_of, time, "dataset.as_of")
    since, end = (math.nan if text is None else stated_time(text, time.type) for text in (time.since, time.as_of))
    first, last = (-end_of(-times), end_of(times)) if len(times) else (since, end)
    if settings.protected_unit is None:
        since = since if abs(first - since) <= time.window else step * math.floor(first / step)
        end = end if -step <= end - last <= time.window else step * math.ceil(last / step)
    end = end if as_of is None else as_of
    if not since < end:
        raise ConfigError(
            "The log needs a public start and a later end: `since` and `as_of`, under `edges.time` in schema.yaml."
        )
    if abs(last - end) > time.window:
        warnings.append(
            f"The log is taken to end at {show_time(end, time.type == 'date')}, which is far from where its "
            "transactions end. Give the export's public end as dataset.as_of, or as `edges.time.as_of` in schema.yaml."
        )
    return Calendar(since=since, as_of=end, label_delay=time.label_delay, window=time.window), warnings


def cutoffs_of(time: EdgeTime, calendar: Calendar, settings: TransactionsSettings) -> Cutoffs:
    """A model may be tested only once its training labels are known. The wait for them serves for validation."""
    since, span, delay = calendar.since, calendar.as_of - calendar.since, calendar.label_delay
    if settings.cutoffs:
        training, validation = (_stated(text, time, "dataset.cutoffs") or 0.0 for text in settings.cutoffs)
        if training > validation:
            raise ConfigError(f"dataset.cutoffs: needs the earlier time first. Got {list(settings.cutoffs)}.")
    else:
        validation = since + span * (settings.train_share + settings.val_share)
        training = min(since + span * settings.train_share, validation - delay)
    if training <= since:
        raise ConfigError(
            f"Training would end at {show_time(training, time.type == 'date')}, before the log begins, since testing "
            "must wait for the label delay. Export a longer period, or set dataset.cutoffs."
        )
    start = _stated(settings.start, time, "dataset.start")
    if start is None:
        start = since + min(2 * delay, _LONGEST_START * (training - since))
    if start >= training:
        raise ConfigError("dataset.start must be before the end of training.")
    return Cutoffs(start, training, validation, max(validation, training + delay))


def _stated(text: str | None, time: EdgeTime, key: str) -> float | None:
    if text is None:
        return None
    if math.isnan(value := stated_time(text, time.type)):
        raise ConfigError(f"{key}: needs {TIME_EXAMPLES[time.type]}. Got {text!r}.")
    return value
