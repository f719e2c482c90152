"""`across.sums`: agree on a key that the server lacks, add the site's counts under masks, and keep the totals."""

import hashlib
import hmac
import json

import numpy as np

from fedatlas.client_app.across.step import Step, received_in
from fedatlas.client_app.masking import layout_of
from fedatlas.datasets.logs import LogCrossSiteData
from fedatlas.errors import RunError
from fedatlas.features.across.totals import Cells, Table
from fedatlas.privacy.fine_print import takes_own_noise_off
from fedatlas.privacy.fixed_point import STEPS_PER_COUNT, UNITS_PER_COUNT
from fedatlas.privacy.masks import Masks
from fedatlas.privacy.refusal import Refusal
from fedatlas.protocol.messages import Arrays, Periods
from fedatlas.settings.across import window_length
from fedatlas.storage.audit import digest_of
from fedatlas.storage.packing import as_array

_KEY, _NOISE = "table key", "own noise in {}"


def deal(step: Step) -> Arrays:
    share, others = _key_share(step), step.post.others
    return step.send("key shares", dict.fromkeys(others, share), dict.fromkeys(others, 1))


def add(step: Step) -> Arrays:
    """One array for each table. Its last entry is a 1, by which the server sees that the masks have cancelled."""
    own, context, periods, cross_site = step.post.own, step.turn.context, _periods(step), _cross_site(step)
    shares = step.inbox("key shares") | {own.name: _key_share(step)}
    key = hashlib.sha256(b"".join(shares[site] for site in sorted(shares))).digest()
    cells, cohort = _cells(step, key), step.post.cohort
    context.settings.across.refuse_large(cells.size, periods.count)
    for name, (_, end) in periods.spans.items():
        if end > periods.closed(name, cross_site.calendar):
            raise Refusal("less_privacy", f"The server asks for {name} of a period that is not closed at this site.")
    step.turn.state[_KEY] = {"key": as_array(key), "periods": as_array(periods.model_dump_json().encode())}
    # The key is in the masks' context, so they cancel only if every site counts into the same cells.
    shown = digest_of(
        json.dumps([periods.model_dump(), cross_site.calendar.list_hash, key.hex()], sort_keys=True).encode()
    )
    context.masks = Masks(own, context.header.round, cohort, shown, 1, layout_of(context.settings, step.data))
    arrays: Arrays = {}
    for name, (first, end) in periods.spans.items():
        counts = cross_site.log.table(name, cells, periods.length, first, end)
        sent = context.mechanism.noised_counts(counts, len(cohort.peers)) if context.mechanism else counts
        arrays[name] = context.masked(np.append(sent, 1), width=4, label=name)
        if takes_own_noise_off(context.settings):
            noise = (sent / STEPS_PER_COUNT - counts) * UNITS_PER_COUNT
            step.turn.state[_KEY][_NOISE.format(name)] = np.rint(noise).astype(np.int32)
    return arrays


def keep(step: Step) -> Arrays:
    kept, arrays = step.turn.store.get(_KEY), step.turn.request.arrays
    cells, periods = _cells(step, kept["key"].tobytes()), Periods.model_validate_json(kept["periods"].tobytes())
    tables = [
        Table(name, cells, periods.length, first, arrays[name], kept.get(_NOISE.format(name)))
        for name, (first, _) in periods.spans.items()
    ]
    step.turn.state[_KEY] = {key: kept[key] for key in ("key", "periods")}
    if any((table.end, table.units.shape[1:]) != (periods.spans[table.name][1], (cells.size,)) for table in tables):
        raise RunError("the server sent misshapen totals")
    return step.keep(received_in(step.turn.store).with_tables(tables))


def _key_share(step: Step) -> bytes:
    """The site's part of the key, which decides which counterparties share a cell.

    Without privacy a repeated run must get the same key. It then comes from the site's own secret, and still changes
    with the seed, the other sites and the log's period.
    """
    settings, own = step.turn.context.settings, step.post.own
    if settings.unit:
        return own.derived(_KEY)
    terms = json.dumps([_KEY, settings.seed, sorted(step.post.others), _cross_site(step).calendar.model_dump()])
    return hmac.digest(step.host.identity(own.name).private_bytes_raw(), terms.encode(), "sha256")


def _periods(step: Step) -> Periods:
    settings, periods = step.turn.context.settings, step.turn.request.header.periods
    if periods is None or not set(periods.spans) <= set(settings.across.tables(noised=bool(settings.unit))):
        raise Refusal("less_privacy", "The server asks for a table that the job's settings do not name.")
    # A length that the server picked could cut out one transaction's moment.
    shortest = settings.across.period or window_length(_cross_site(step).calendar.window, "short")
    if periods.length < shortest or (settings.across.period and periods.length != shortest):
        raise Refusal("less_privacy", "The server asks for periods of another length than the job's settings give.")
    return periods


def _cells(step: Step, key: bytes) -> Cells:
    """Under noise a transaction must be in one cell only."""
    settings, listed = step.turn.context.settings, _cross_site(step).listed
    if listed is not None:
        return Cells(len(listed), listed)
    return Cells(settings.across.hashed_cells(noised=bool(settings.unit)), key=key, hashes=1 if settings.unit else 2)


def _cross_site(step: Step) -> LogCrossSiteData:
    assert isinstance(step.cross_site, LogCrossSiteData)
    return step.cross_site
