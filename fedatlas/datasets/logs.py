"""`dataset=transactions`: each site's log, with an example for each labelled transaction."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fedatlas.data.graph import AccountRows, Graph, Place, SiteData, Split
from fedatlas.datasets import sources
from fedatlas.datasets.preprocessor import Preprocessor
from fedatlas.datasets.site_data import with_label_counts
from fedatlas.datasets.source import read_whole, site_records
from fedatlas.datasets.splits import log_cutoffs
from fedatlas.datasets.unit_rules import refuse_unfit_to_cross, require_own_parties
from fedatlas.errors import ConfigError
from fedatlas.features.across.cross_site import CrossSiteData
from fedatlas.features.across.totals import read_list
from fedatlas.features.profile import Profile
from fedatlas.features.records import UNLABELLED, Records
from fedatlas.features.summaries import end_of
from fedatlas.features.transactions.log import Log
from fedatlas.protocol.messages import Calendar
from fedatlas.schema.definition import EdgeTime
from fedatlas.settings.across import window_length
from fedatlas.settings.tables import TransactionsSettings
from fedatlas.storage.audit import digest_of


@dataclass(frozen=True, eq=False, kw_only=True)
class LogCrossSiteData(CrossSiteData):
    log: Log
    calendar: Calendar
    #: The public list of counterparties, if the run has one.
    listed: np.ndarray | None


def load_site(settings: TransactionsSettings, place: Place) -> SiteData:
    name, preprocessor, records = site_records(settings, place)
    refuse_unfit_to_cross(name, records, settings)
    if settings.protected_unit:
        require_own_parties(name, records)
    return with_label_counts(_site(name, preprocessor, records, settings, place), records.label_counts, settings)


def load_pooled(settings: TransactionsSettings, place: Place) -> SiteData:
    """A rehearsal's windows are then over the whole log, and each site is scored on its own transactions."""
    if len(settings.sites) > 1 or place.count == 1:
        return sources.side_by_side(settings, place)
    name, preprocessor, own = site_records(settings, place)
    whole = _site(name, preprocessor, read_whole(settings).records()[0], settings, place)
    assert own.edge_rows is not None

    def narrowed(split: Split, lines: np.ndarray) -> Split:
        rows = np.flatnonzero(np.isin(np.asarray(split.graph.ids)[split.nodes], lines))
        return Split(split.graph.rows(split.nodes[rows]), np.arange(len(rows)), split.labels[rows])

    train = narrowed(whole.train, own.edge_rows[:0]) if place.index else whole.train
    return replace(
        whole, train=train, val=narrowed(whole.val, own.edge_rows + 1), test=narrowed(whole.test, own.edge_rows + 1)
    )


def _site(
    name: str, preprocessor: Preprocessor, records: Records, settings: TransactionsSettings, place: Place
) -> SiteData:
    time = preprocessor.agreed.edges.time
    assert time is not None
    assert records.edge_times is not None
    calendar, warnings = calendar_of(time, records.edge_times, settings)
    cutoffs, log = log_cutoffs(records.clock, calendar, settings), Log(preprocessor, records)
    labelled, parts = log.labels != UNLABELLED, cutoffs.slices(log.times)

    def split(graph: Graph, part: slice, rows: np.ndarray) -> Split:
        nodes = np.flatnonzero(rows[part])
        return Split(graph.rows(part), nodes, log.labels[part][nodes].astype(np.int64), log.times[part][nodes])

    released, spec = None, log.layout.spec
    if settings.protected_unit == "transaction":
        graph, readable = log.release(), np.arange(len(log.layout.names)) < (log.layout.spec.num_own_features or 0)
        released = AccountRows(readable, *(split(graph, part, labelled & log.counts_here) for part in parts))
    if released or settings.across.sums:
        spec = spec.model_copy(update={"counts_by_target": bool(records.counting_end)})
    train, val, test = (split(log.graph, part, labelled) for part in parts)
    return SiteData(
        name,
        spec,
        train,
        val,
        test,
        preprocessor.model_dump(mode="json"),
        (cutoffs.note(records.clock), *records.notes, *warnings),
        account_rows=released,
        site_warnings=tuple(warnings),
        cross_site=_cross_site(log, calendar, preprocessor, settings, place) if settings.across.sources else None,
        profile=Profile.of(preprocessor, records) if records.database else None,  # generated records have no tables
        records=records if settings.keeps_records else None,
        times_are_dates=records.clock.is_dated,
    )


def calendar_of(time: EdgeTime, times: np.ndarray, settings: TransactionsSettings) -> tuple[Calendar, list[str]]:
    """The schema's dates. Unless privacy needs them public, they give way to an export that has moved on."""
    step, warnings = window_length(time.window, "short"), []
    as_of = time.clock.setting(settings.as_of, "dataset.as_of")
    since, end = (math.nan if text is None else time.clock.read(text) for text in (time.since, time.as_of))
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
            f"The log is taken to end at {time.clock.show(end)}, which is far from where its "
            "transactions end. Give the export's public end as dataset.as_of, or as `edges.time.as_of` in schema.yaml."
        )
    return Calendar(since=since, as_of=end, label_delay=time.label_delay, window=time.window), warnings


def _cross_site(
    log: Log, calendar: Calendar, preprocessor: Preprocessor, settings: TransactionsSettings, place: Place
) -> LogCrossSiteData:
    listed = None
    if settings.across.cells == "list":
        listed = preprocessor.agreed.edges.prefixes[1] + read_list(
            Path(settings.sites[place.index % len(settings.sites)])
        )
        digest = digest_of("\n".join(listed).encode())
        calendar = calendar.model_copy(update={"list_hash": digest, "list_size": len(listed)})
    return LogCrossSiteData([log], calendar=calendar, log=log, listed=listed)
