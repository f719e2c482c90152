"""Which examples train, validate and test: at random, by a hash, or by time."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedatlas.data.graph import Graph, Split
from fedatlas.data.labels import are_classes, is_labelled
from fedatlas.errors import ConfigError, DataError
from fedatlas.features.records import UNLABELLED, Records
from fedatlas.io.clock import Clock
from fedatlas.protocol.messages import Calendar
from fedatlas.settings.tables import TablesSettings, TransactionsSettings

TRAIN, VAL, TEST, UNUSED = range(4)
PART_NAMES = ("training", "validation", "test")
NO_EDGES = np.empty((2, 0), np.int64)
#: In a log, at most this share of the time up to the end of training goes to filling the windows.
_LONGEST_START = 0.4


def random_parts(num_nodes: int, shares: tuple[float, float, float], seed: int) -> np.ndarray:
    """TRAIN, VAL, TEST or UNUSED for each node. It looks at no label."""
    ends = np.round(np.cumsum(shares) * num_nodes)
    return np.searchsorted(ends, np.random.default_rng(seed).permutation(num_nodes), side="right")


def stratified_parts(labels: np.ndarray, shares: tuple[float, float, float], seed: int) -> np.ndarray:
    """Each class is split by the same shares."""
    parts = np.empty(len(labels), np.int64)
    for label in np.unique(labels):
        parts[labels == label] = random_parts(int((labels == label).sum()), shares, seed)
    return parts


def hash_fractions(ids: Iterable[object], seed: int) -> np.ndarray:
    digests = (hashlib.blake2b(f"{seed}:{name}".encode(), digest_size=8).digest() for name in ids)
    return np.frombuffer(b"".join(digests), "<u8") / 2.0**64


def hashed_parts(ids: Iterable[object], shares: tuple[float, float, float], seed: int) -> np.ndarray:
    """An example's part follows from its own id alone."""
    return np.searchsorted(np.cumsum(shares).round(9), hash_fractions(ids, seed), side="right")


def content_id(values: np.ndarray) -> str:
    """For an example that has no id. Copies get the same one, so none is both trained and tested on."""
    return hashlib.blake2b(values.tobytes(), digest_size=8).hexdigest()


def names_hash(names: Sequence[object]) -> str:
    """Sites compare it to learn whether they have the same classes or terms."""
    return hashlib.sha256(json.dumps(names).encode()).hexdigest()


def record_splits(
    rows: np.ndarray, labels: np.ndarray, ids: np.ndarray, parts: np.ndarray
) -> tuple[Split, Split, Split]:
    """Records do not see each other, so each split holds its own rows and no others."""

    def split(part: int) -> Split:
        own = (parts == part) & (labels >= 0)
        return Split(Graph(rows[own], NO_EDGES, ids[own]), np.arange(own.sum()), labels[own].astype(np.int64))

    return split(TRAIN), split(VAL), split(TEST)


def make_splits(graph: Graph, labels: np.ndarray, parts: np.ndarray) -> tuple[Split, Split, Split]:
    """An unlabelled node joins no split."""

    def split(part: int) -> Split:
        nodes = np.flatnonzero((parts == part) & is_labelled(labels))
        return Split(graph, nodes, labels[nodes].astype(np.int64 if are_classes(labels) else np.float32))

    return split(TRAIN), split(VAL), split(TEST)


@dataclass(frozen=True)
class SplitRule:
    train_share: float
    val_share: float
    seed: int
    cutoffs: tuple[float, float] | None = None
    place_cutoffs: bool = True

    @classmethod
    def of(cls, settings: TablesSettings, clock: Clock, seed: int) -> "SplitRule":
        return cls(settings.train_share, settings.val_share, seed, _cutoffs(settings, clock), settings.place_cutoffs)


class Assignment(NamedTuple):
    parts: np.ndarray  # TRAIN, VAL, TEST or UNLABELLED for each account
    cutoffs: tuple[float, float] | None
    notes: list[str]


def assign(records: Records, rule: SplitRule) -> Assignment:
    """No label's value has a say in where it goes."""
    if rule.cutoffs and records.label_times is None:
        raise ConfigError("dataset.cutoffs needs labels with times: set `label_time` in mapping.yaml.")
    labelled, has_entities = is_labelled(records.labels), records.entities is not None
    if records.parts is not None:
        note = "The labels are split as the site's own column says."
        return Assignment(np.where(labelled, records.parts, UNLABELLED), None, [note])
    times = np.full(records.num_accounts, np.nan) if records.label_times is None else records.label_times
    timed = labelled & ~np.isnan(times)
    times_unused = timed.any() and not (rule.cutoffs or (rule.place_cutoffs and not has_entities))
    timed &= not times_unused
    untimed = np.flatnonzero(labelled & ~timed)
    bounds = (rule.train_share, rule.train_share + rule.val_share)
    parts, keys = np.full(records.num_accounts, UNLABELLED), records.entities if has_entities else records.ids
    assert keys is not None
    parts[untimed] = hashed_parts(keys[untimed], (rule.train_share, rule.val_share, 1), rule.seed)
    if not (timed.any() or rule.cutoffs):
        reason = "The labels have no times"
        if times_unused:
            reason = "The labels have times, but a split by time needs dataset.cutoffs in this run"
        note = (
            f"{reason}, so they are split by a hash of the {'entity' if has_entities else 'id'}: "
            f"{100 * bounds[0]:.3g}% for training, {100 * rule.val_share:.3g}% for validation "
            "and the rest for testing. Scores on future data may be lower."
        )
        return Assignment(parts, None, [note])

    cutoffs = rule.cutoffs or _place_cutoffs(times[timed], bounds)
    parts[timed] = np.searchsorted(cutoffs, times[timed], "left")
    first, second = map(records.clock.show, cutoffs)
    notes = [f"The labels are split by time: training up to {first}, validation up to {second}, testing after."]
    if has_entities:
        notes.append("With cut-offs, one entity's labels may be in several splits.")
    if len(untimed):
        notes.append(f"{len(untimed):,} labels have no time, and are split by a hash of the id.")
    if records.edge_times is not None:
        notes.append("Training and validation see no edge from after their own cut-off.")
    elif records.edges.size:
        notes.append("The edges have no times, so training sees all of them, even any from after its cut-off.")
    return Assignment(parts, cutoffs, notes)


def _place_cutoffs(times: np.ndarray, bounds: tuple[float, float]) -> tuple[float, float]:
    """Labels of one time stay together, and each part gets at least one time."""
    distinct, counts = np.unique(times, return_counts=True)
    if len(distinct) < 3:
        raise DataError(
            f"The labels have only {len(distinct)} different time(s), too few for training, validation and "
            "testing. Remove `label_time` from mapping.yaml to split by id."
        )
    reached = np.cumsum(counts) / len(times)
    first, second = (int(np.abs(reached - bound).argmin()) for bound in bounds)
    first = min(first, len(distinct) - 3)
    second = min(max(second, first + (bounds[1] > bounds[0])), len(distinct) - 2)
    return float(distinct[first]), float(distinct[second])


class LogCutoffs(NamedTuple):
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

    def note(self, clock: Clock) -> str:
        start, training, validation, test = map(clock.show, self)
        return (
            f"The transactions are split by time: training from {start} up to {training}, validation up to "
            f"{validation}, testing after {test}. Every training label is known by then."
        )


def log_cutoffs(clock: Clock, calendar: Calendar, settings: TransactionsSettings) -> LogCutoffs:
    """A model may be tested only once its training labels are known. The wait for them serves for validation."""
    since, span, delay = calendar.since, calendar.as_of - calendar.since, calendar.label_delay
    if stated := _cutoffs(settings, clock):
        training, validation = stated
    else:
        validation = since + span * (settings.train_share + settings.val_share)
        training = min(since + span * settings.train_share, validation - delay)
    if training <= since:
        raise ConfigError(
            f"Training would end at {clock.show(training)}, before the log begins, since testing "
            "must wait for the label delay. Export a longer period, or set dataset.cutoffs."
        )
    start = clock.setting(settings.start, "dataset.start")
    if start is None:
        start = since + min(2 * delay, _LONGEST_START * (training - since))
    if start >= training:
        raise ConfigError("dataset.start must be before the end of training.")
    return LogCutoffs(start, training, validation, max(validation, training + delay))


def _cutoffs(settings: TablesSettings, clock: Clock) -> tuple[float, float] | None:
    if settings.cutoffs is None:
        return None
    first, second = map(clock.read, settings.cutoffs)
    if not first <= second:
        example = "dates, as in [2024-06-30,2024-09-30]" if clock.is_dated else "numbers, as in [90,120]"
        raise ConfigError(f"dataset.cutoffs: needs two {example}, the earlier first. Got {list(settings.cutoffs)}.")
    return first, second
