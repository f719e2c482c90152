"""Before round 1: carry the sites' sealed letters to each other, and add up their masked tables."""

import math
from collections.abc import Mapping
from functools import reduce
from pathlib import Path

import numpy as np

from fedatlas.errors import ConfigError, DataError, RunError
from fedatlas.privacy.fields import LETTERS_FIELD
from fedatlas.privacy.fixed_point import STEPS_PER_COUNT, UNITS_PER_COUNT
from fedatlas.protocol.messages import (
    AcrossStep,
    Arrays,
    Calendar,
    Periods,
    Request,
    RequestHeader,
    RequestType,
    SiteInfo,
)
from fedatlas.server_app.federation import Federation
from fedatlas.settings.across import window_length
from fedatlas.settings.run import Settings
from fedatlas.storage.versioned import Stored

#: The usual period, in sevenths of the window. Each noised cell has the same noise, so those are fewer and longer.
_EXACT_SEVENTHS, _NOISED_SEVENTHS = 1, 2
#: A longer log gets longer periods.
_MOST_PERIODS = 128

Inboxes = Mapping[str, Arrays]


class Added(Stored):
    """The periods that a run and its refreshes have added up. The next refresh goes on from there."""

    file_name = "periods.json"

    periods: Periods


def periods_for(settings: Settings, infos: list[SiteInfo]) -> Periods | None:
    """Return the periods that are closed at every site and have not been added up yet."""
    if not settings.across.sums:
        return None
    calendars = [info.calendar for info in infos if info.calendar]
    if len({(one.list_hash, one.list_size) for one in calendars}) > 1:
        raise DataError("The sites' lists of counterparties differ. Give each the same counterparties.csv.")
    since, as_of = min(one.since for one in calendars), min(one.as_of for one in calendars)
    calendar, noised = calendars[0].model_copy(update={"since": since, "as_of": as_of}), bool(settings.unit)
    tables = settings.across.tables(noised=noised)
    if settings.refresh:
        earlier = Added.read(Path(settings.refresh), f"{settings.refresh} has no totals to refresh").periods
        firsts = {name: earlier.spans[name][1] for name in tables}
    else:
        earlier = Periods(length=settings.across.period or _usual_length(calendar, noised=noised), spans={})
        firsts = dict.fromkeys(tables, math.floor(since / earlier.length))
    spans = {name: (first, end) for name, first in firsts.items() if (end := earlier.closed(name, calendar)) > first}
    if not settings.refresh and len(spans) < len(tables):
        raise ConfigError("No period is closed yet: the logs are shorter than the label delay and one across.period.")
    periods = Periods(length=earlier.length, spans=spans)
    settings.across.refuse_large(calendar.list_size or settings.across.hashed_cells(noised=noised), periods.count)
    return periods


def _usual_length(calendar: Calendar, *, noised: bool) -> float:
    seventh = window_length(calendar.window, "short")
    fewest = math.ceil((calendar.as_of - calendar.since) / seventh / _MOST_PERIODS)
    return seventh * max(_NOISED_SEVENTHS if noised else _EXACT_SEVENTHS, fewest)


def let_cross(federation: Federation, folder: Path) -> None:
    settings = federation.settings
    if settings.across.edges != "off":
        _pass_on_edges(federation)
    periods = periods_for(settings, [federation.roster.members[site] for site in federation.sites])
    if periods and periods.spans:
        _add_up(federation, periods)
        earlier = Added.read(folder, "").periods.spans if settings.refresh else {}
        Added(periods=periods.model_copy(update={"spans": earlier | periods.spans})).write(folder)
    elif periods:
        federation.announce(
            "No new period has closed, so the totals stay as they were. Give the new end as dataset.as_of."
        )


def _pass_on_edges(federation: Federation) -> None:
    """A site that fails drops out of the rest, and the others go on."""
    inboxes: Inboxes = {site: {} for site in federation.sites}
    steps: tuple[AcrossStep, ...] = ("ask", "tell")
    for step in steps:
        inboxes = _delivered(federation, step, inboxes)
        if len(inboxes) < 2:
            inboxes = {}
            break
    _ask(federation, "hear", inboxes)
    if out := [site for site in federation.sites if site not in inboxes]:
        what = federation.settings.across.edges
        needs = "two sites whose policies allow it, and who have pinned each other's banks"
        federation.announce(f"No {what} crossed to or from {', '.join(out)}: that takes {needs}.")


def _add_up(federation: Federation, periods: Periods) -> None:
    """There is no second try with fewer sites: the two sums could be subtracted."""
    settings, roster = federation.settings, federation.roster
    inboxes = _delivered(federation, "deal", {site: {} for site in federation.sites})
    if len(inboxes) < (least := settings.across.fewest_sites(settings)):
        raise RunError(f"across.sums needs {least} sites, and {len(inboxes)} answered.{roster.reasons(roster.failing)}")
    replies = _ask(federation, "add", inboxes, periods)
    if missing := [site for site in inboxes if site not in replies]:
        raise RunError(
            f"The totals cannot be unmasked without {', '.join(missing)}. Resume when it is back, or start a new run."
            + roster.reasons(missing)
        )
    totals: Arrays = {}
    for name, (first, end) in periods.spans.items():
        try:
            total = reduce(np.add, (reply.pop(name).view(np.int32) for reply in replies.values()))
            counts = total[:-1].reshape(end - first, -1) / (STEPS_PER_COUNT if settings.unit else 1)
            cancelled = total[-1] == len(replies)
        except (KeyError, ValueError):
            cancelled = False
        if not cancelled:
            raise RunError("The masks of the totals did not cancel: do all sites run the same release?")
        totals[name] = np.rint(counts * UNITS_PER_COUNT).astype(np.int32)
    _ask(federation, "keep", dict.fromkeys(inboxes, totals))


def _delivered(federation: Federation, step: AcrossStep, inboxes: Inboxes) -> Inboxes:
    """Take a step, and return for each site that wrote letters those that the others wrote to it."""
    places = {site: place for place, site in enumerate(inboxes)}
    letters = {site: arrays.get(LETTERS_FIELD, np.empty(0)) for site, arrays in _ask(federation, step, inboxes).items()}
    letters = {site: rows for site, rows in letters.items() if rows.ndim == 2 and len(rows) == len(places)}
    return {site: {other: rows[places[site]] for other, rows in letters.items() if other != site} for site in letters}


def _ask(
    federation: Federation, step: AcrossStep, inboxes: Inboxes, periods: Periods | None = None
) -> dict[str, Arrays]:
    cohort = federation.cohort_of(inboxes)
    header = RequestHeader(type=RequestType.ACROSS, job=federation.job, step=step, cohort=cohort, periods=periods)
    requests = {site: Request(header, arrays) for site, arrays in inboxes.items()}
    replies = federation.ask(requests, 1 if periods else federation.settings.quorum, 0)
    return {site: reply.arrays for site, reply in replies.items()}
