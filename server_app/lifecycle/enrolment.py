"""Before round 1: meet the sites, refuse what cannot work, say what will run, and set up the strategy."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from fedatlas.errors import ConfigError, DataError
from fedatlas.models.memory import refuse_too_large_for_server
from fedatlas.privacy.fine_print import run_notes
from fedatlas.privacy.wording import NO_GUARANTEE
from fedatlas.protocol.messages import Arrays, Reply, SiteInfo
from fedatlas.server_app.exchange.base import Exchange
from fedatlas.server_app.federation import Federation
from fedatlas.server_app.lifecycle.across import periods_for
from fedatlas.server_app.lifecycle.checkpoints import Checkpoints
from fedatlas.server_app.lifecycle.greeting import greet, on_sites_terms, refuse_unlike_specs
from fedatlas.server_app.lifecycle.privacy_warnings import warnings_for
from fedatlas.server_app.roster import Roster
from fedatlas.server_app.rounds.trials import adapts_model
from fedatlas.settings.adapt import FEWEST_ROUNDS, FORM_KEYS
from fedatlas.settings.run import Settings
from fedatlas.storage.packing import Tree

MAX_LISTED_SITES = 20


def enrol(
    settings: Settings,
    job: str,
    nodes: list[int],
    exchange: Exchange,
    roster: Roster,
    before_join: Callable[[Settings], object],
) -> Federation:
    """Greet the sites and check that they fit. None has joined the result yet, so nothing has been spent."""
    if len(nodes) > MAX_LISTED_SITES and not exchange.sites_recover:
        # Data that cannot fill so many sites fails at each alike, so one is asked before all are.
        first, silent = nodes[:1], Roster(lambda _: None)
        greet(on_sites_terms(settings, job, first, exchange), job, first, exchange, silent, founding=True)
    settings = on_sites_terms(settings, job, nodes, exchange)
    greetings = greet(settings, job, nodes, exchange, roster, founding=True)
    roster.stop_if_all_failed(exchange.names_of(nodes), "to start")
    for name, greeting in greetings.items():
        roster.members[name] = greeting.info
        exchange.bind(name, greeting.node)
    roster.require_quorum(exchange.names_of(nodes), settings.quorum, "at the start")
    hellos = {name: greeting.reply for name, greeting in greetings.items()}
    infos = list(roster.members.values())
    settings = settings.replaced(strategy=settings.strategy.fitted_to([info.spec for info in infos]))
    refuse_unlike_specs(settings, infos)
    refuse_too_large_for_server(settings, infos[0].spec)
    if not any(info.examples for info in infos):
        raise DataError("No site has a training label.")
    if settings.is_masked and (count := sum(info.examples > 0 for info in infos)) < settings.privacy.smallest_cohort:
        raise ConfigError(settings.privacy.too_few_sites(count))
    if settings.across.sources and len(infos) < (least := settings.across.fewest_sites(settings)):
        raise ConfigError(
            f"across.{settings.across.sources[0]} needs at least {least} sites, and there are {len(infos)}."
        )
    periods_for(settings, infos)
    earlier = _earlier(settings, infos) if settings.extend else None
    asked = settings
    settings, fixed_rule = _without_what_needs_scores(settings, infos)
    notes = _announce_limits(settings, hellos, roster) + fixed_rule
    if earlier:
        notes.append(f"This run trained on from job {settings.earlier_job}.")
        if settings.privacy.is_on:
            notes[-1] += " What that run spent is not in this one's ε, but a real site's ledger adds the two."

    arrays = welcome_arrays(settings, hellos, roster)
    federation = Federation(settings, job, exchange, roster, earlier["welcome_arrays"] if earlier else arrays, notes)
    if settings.strategy.shared_roles() and not federation.strategy.model_size:
        raise ConfigError(
            f"{settings.strategy.name} has nothing to share: with these settings, {settings.model.name} keeps every "
            "parameter at the site. Give the model a shared layer, or train the sites apart with strategy=local."
        )
    before_join(asked)
    if earlier:
        federation.strategy.warm_start(earlier["strategy"])
    return federation


def _without_what_needs_scores(settings: Settings, infos: list[SiteInfo]) -> tuple[Settings, list[str]]:
    """Turn off early stopping and the probe where scores may not steer. Also return any note."""
    withheld = any(info.scores not in ("simulation", "exact") for info in infos)
    if withheld or settings.privacy.is_on or settings.aggregation == "async" or not settings.model.by_gradient:
        settings = settings.replaced(patience=None)
    if not (reason := settings.bars_probe or ("a site withholds its scores" if withheld else None)):
        can_choose = {"strategy", *FORM_KEYS} & {*settings.adapt} or adapts_model(settings)
        return settings if can_choose else settings.replaced(adapt=()), []
    note = f"strategy=auto has no probe, since {reason}. Its fixed rule is {settings.strategy.name}."
    is_news = "strategy" in settings.adapt and settings.rounds >= FEWEST_ROUNDS
    return settings.replaced(adapt=()), [note] if is_news else []


def _announce_limits(settings: Settings, hellos: Mapping[str, Reply], roster: Roster) -> list[str]:
    """Say the limits of the privacy and of the data, and return those sentences for the results."""
    if settings.privacy.is_on and (unprotected := settings.privacy.unprotected):
        roster.say(NO_GUARANTEE[unprotected])
    notes = [*run_notes(settings), *settings.dataset.notes()]
    infos = list(roster.members.values())
    if settings.private_form and not (settings.refresh or settings.describe):
        # A simulation knows the true sizes.
        sizes = [(hellos[info.name].header.personal or {}).get("examples", info.examples) for info in infos]
        notes += warnings_for(settings, infos[0].spec, sizes)
    notes += _site_notes(hellos)
    for note in notes:
        roster.say(note)
    return [*notes, *settings.form.notes]


def _site_notes(hellos: Mapping[str, Reply]) -> list[str]:
    """Return each note once, with the names of its sites unless all sites have it."""
    sites: dict[str, list[str]] = {}
    for name, reply in hellos.items():
        for note in reply.header.notes or ():
            sites.setdefault(note, []).append(name)
    return [note if len(names) == len(hellos) else f"At {', '.join(names)}: {note}" for note, names in sites.items()]


def announce_run(federation: Federation) -> None:
    settings, roster = federation.settings, federation.roster
    rounds = f"up to {settings.rounds}" if settings.patience else settings.rounds
    generated = " (generated data)" if settings.dataset.generated else ""
    roster.say(
        f"{settings.strategy.name} with {settings.model.name} on {settings.dataset.name}{generated}: "
        f"{len(federation.sites)} sites, {rounds} rounds, privacy {settings.privacy.name}."
    )
    by_device: dict[str, list[str]] = {}
    for site in federation.sites:
        by_device.setdefault(roster.members[site].device, []).append(site)
    for device, sites in by_device.items() if set(by_device) != {"cpu"} else ():
        roster.say(f"On {device}: {', '.join(sites) if len(sites) <= MAX_LISTED_SITES else f'{len(sites)} sites'}")


def _earlier(settings: Settings, infos: list[SiteInfo]) -> Tree:
    """The last state of the run that this one extends."""
    final = Checkpoints(Path(str(settings.extend))).final()
    founder = SiteInfo(**final["members"][0][1])
    refuse_unlike_specs(settings, [founder.model_copy(update={"name": "the earlier run"}), *infos])
    return final


def welcome_arrays(settings: Settings, hellos: Mapping[str, Reply], roster: Roster) -> Arrays:
    if not (settings.model.centre and settings.shares_features):
        return {}
    means, weights = (
        [one.arrays["feature_mean"] for one in hellos.values()],
        [roster.members[one].examples for one in hellos],
    )
    return {"centre": np.average(means, axis=0, weights=weights).astype(np.float32)}
