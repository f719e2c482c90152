"""A transaction's inputs that need no other transaction."""

from collections.abc import Iterator

import numpy as np

from fedatlas.features.phrases import Phrase, clock, yes_or_no
from fedatlas.features.records import Records
from fedatlas.io.zones import local_clock
from fedatlas.schema.columns import encoded_columns, feature_names
from fedatlas.schema.definition import Schema

_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_CLOCK = {
    "hour": Phrase("Time of day", "{}", lambda hour: (hour + 2) / 4, clock),
    "hour sine": Phrase("Time of day"),
    "hour cosine": Phrase("Time of day"),
    "weekday": Phrase("Weekday", "{}", lambda day: 2 * day + 3, lambda day: _WEEKDAYS[round(day)]),
}


def plain_inputs(schema: Schema) -> dict[str, Phrase]:
    """The inputs that come from a transaction's time and ends, by name."""
    of_time = _CLOCK if schema.edges.time and schema.edges.time.type == "date" else {}
    return of_time | {"to itself": Phrase("Paid to itself", "{}", show=yes_or_no)}


def own_names(schema: Schema) -> list[str]:
    return [*(name for column in schema.edges.columns for name in feature_names(column)), *plain_inputs(schema)]


def own_columns(schema: Schema, records: Records, order: np.ndarray, times: np.ndarray) -> Iterator[np.ndarray]:
    for column in schema.edges.columns:
        yield from encoded_columns(column, records.edge_values[column.name][order])
    if schema.edges.time and schema.edges.time.type == "date":
        days, part = np.divmod(local_clock(times, records.clock.zone), 1)
        yield from (4 * part - 2, np.sin(2 * np.pi * part), np.cos(2 * np.pi * part), ((days + 3) % 7 - 3) / 2)
    yield records.edges[0, order] == records.edges[1, order]


def party_names(schema: Schema) -> list[str]:
    names = [*(name for column in schema.columns for name in feature_names(column)), "outside"]
    return [f"{end} {name}" for end in ("payer", "payee") for name in names]


def party_columns(schema: Schema, records: Records, ends: np.ndarray) -> Iterator[np.ndarray]:
    """What the node table says of each end. An outside counterparty has zeros."""
    outsiders = len(records.ids) - records.num_accounts
    for end in ends:
        for column in schema.columns:
            yield from (
                np.pad(one, (0, outsiders))[end] for one in encoded_columns(column, records.values[column.name])
            )
        yield end >= records.num_accounts
