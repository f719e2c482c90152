"""A transaction's inputs from all sites' totals. They use only periods that were over, and their labels known."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from fedatlas.features.across.totals import RunningTotals, Table
from fedatlas.features.phrases import EvidenceQuery, Phrase, duration, percent, whole
from fedatlas.features.transactions.history import Horizon
from fedatlas.features.transactions.scales import read_share
from fedatlas.schema.columns import CLIP
from fedatlas.settings.across import TableName, window_length

#: In sevenths of the window, which are days for a window of a week.
FRAUD_SPANS, COUNT_SPANS = (1, 4, 7, 14, 30), (1, 7, 30)


def total_inputs(tables: Sequence[TableName], horizon: Horizon, period: float | None = None) -> dict[str, Phrase]:
    """The inputs by name. `period` is the length of the tables' periods, and changes only the phrases."""
    inputs, period = dict[str, Phrase](), period or horizon.length("short")

    def within(span: int) -> str:
        return f"in {duration(periods_in(span, horizon, period) * period, dated=horizon.dated)}"

    for end, party in ((1, "payee"), (0, "payer"))[: 1 + horizon.one_kind]:
        name, who = f"{party} at all sites:", f"${party.capitalize()}'s"
        query = EvidenceQuery("in", "fraud", end, horizon.length("long"))
        frauds = partial(Phrase, f"{who} known frauds at all sites", query=query)
        if "frauds" in tables:
            for span in FRAUD_SPANS:
                read = partial(_read_density, periods_in(span, horizon, period))
                inputs[f"{name} frauds {span}"] = frauds(f"{{}} {within(span)}", read, whole)
            inputs[f"{name} frauds at their densest"] = frauds()
        for span in COUNT_SPANS if "counts" in tables else ():
            count, share = f"received {{}} times {within(span)}", f"{{}} of what it received {within(span)}"
            inputs[f"{name} count {span}"] = Phrase(f"{who} activity at all sites", count, _read_total, whole)
            inputs[f"{name} fraud share {span}"] = frauds(share, read_share, percent)
    return inputs


def _read_density(periods: int, density: float) -> float:
    return max(density, 0) * math.sqrt(periods)


def _read_total(value: float) -> float:
    return math.expm1(2 * value)


def periods_in(span: int, horizon: Horizon, period: float) -> int:
    return max(1, round(window_length(span * horizon.window, "short") / period))


def total_columns(
    tables: Sequence[Table], ids: np.ndarray, ends: np.ndarray, times: np.ndarray, horizon: Horizon
) -> Iterator[np.ndarray]:
    """The totals are of what a party was paid. If payers are paid too, theirs are looked up as well."""
    frauds = RunningTotals([table for table in tables if table.name == "frauds"], ids)
    all_counts = [table for table in tables if table.name == "counts"]
    counts, known = RunningTotals(all_counts, ids) if all_counts else None, times - horizon.label_delay

    def periods(span: int) -> int:
        return periods_in(span, horizon, frauds.length)

    for parties in ends[::-1][: 1 + horizon.one_kind]:
        densest = np.full(len(times), -CLIP)
        for count in map(periods, FRAUD_SPANS):
            # Over the root of the periods, every span has the same noise, and a run of frauds stands out of it.
            density = np.clip(frauds.before(known, parties, count) / count**0.5, -CLIP, CLIP)
            densest = np.maximum(densest, density)
            yield density
        yield densest
        for count in map(periods, COUNT_SPANS if counts else ()):
            assert counts
            yield np.minimum(np.log1p(counts.before(times, parties, count).clip(0)) / 2, CLIP)
            share = frauds.before(known, parties, count) / counts.before(known, parties, count).clip(1)
            yield 4 * share.clip(0, 1)
