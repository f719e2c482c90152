"""How a site states times: as numbered steps, or as dates in its zone. In memory a date is in days from 1970 in UTC."""

import math
from typing import Literal, NamedTuple

import numpy as np

from fedatlas.errors import ConfigError
from fedatlas.io.cells import cells_of
from fedatlas.io.dates import parse_dates
from fedatlas.io.numbers import parse_numbers
from fedatlas.io.zones import DAY, instants, local_clock

TimeType = Literal["date", "number"]


class Clock(NamedTuple):
    kind: TimeType
    zone: str = "UTC"

    @property
    def is_dated(self) -> bool:
        return self.kind == "date"

    @property
    def example(self) -> str:
        return "a date, as in 2024-12-31" if self.is_dated else "a number, as in 150"

    def read(self, text: str) -> float:
        """A time from an option or the schema. It is NaN unless it can be read in just one way."""
        parsed = parse_dates(cells_of([text]), None) if self.is_dated else parse_numbers(cells_of([text]), ".")
        times = instants(parsed.values, self.zone) if self.is_dated else parsed.values
        return math.nan if parsed.ambiguous[0] else float(times[0])

    def setting(self, text: str | None, key: str) -> float | None:
        """The same, with an error that names `key` in place of NaN."""
        if text is not None and math.isnan(self.read(text)):
            raise ConfigError(f"{key} needs {self.example}. Got {text!r}.")
        return None if text is None else self.read(text)

    def show(self, time: float) -> str:
        return self.show_all(np.array([time]))[0]

    def show_all(self, times: np.ndarray) -> list[str]:
        """A missing time is a blank."""
        if not self.is_dated:
            return ["" if math.isnan(time) else f"{time:.12g}" for time in times.tolist()]
        texts = np.datetime_as_string(np.rint(local_clock(times, self.zone) * DAY).astype("datetime64[s]")).tolist()
        return ["" if text == "NaT" else text.replace("T", " ").removesuffix(" 00:00:00") for text in texts]

    def day(self, time: float) -> str:
        """Without the time of day."""
        return self.show(time).partition(" ")[0]


#: These two read and show a time as it is written, with no zone.
DATES, STEPS = Clock("date"), Clock("number")
