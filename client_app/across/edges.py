"""`across.edges`: tell each other site of the accounts that deal with its own, and hear the same from it."""

import logging
from dataclasses import replace

import numpy as np

from fedatlas.client_app.across.holders import Holders, holders_for
from fedatlas.client_app.across.step import Step, received_in
from fedatlas.client_app.fitting.trees import held_out_scorer
from fedatlas.features.across.counterparties import CounterpartyFeatures
from fedatlas.privacy.fields import LETTERS_FIELD
from fedatlas.privacy.refusal import Refusal
from fedatlas.protocol.messages import Arrays
from fedatlas.storage.packing import as_array, pack

_TOLD_KEY = "told in job"

logger = logging.getLogger(__name__)


def ask(step: Step) -> Arrays:
    """Empty letters say that the site takes part. One that does not consent sends none, and so is told nothing."""
    if not _consents(step):
        return {}
    _holders(step)
    return {LETTERS_FIELD: np.empty((len(step.post.cohort.peers), 0), np.uint8)}


def export(step: Step) -> Arrays:
    """What is told follows from this site's own files and roster. Nothing that another site sent is read."""
    _require_consent(step)
    settings, job = step.turn.context.settings, step.turn.request.header.job.encode()
    if (told_in := step.turn.store.get(_TOLD_KEY)) and told_in["job"].tobytes() == job:
        raise Refusal("less_privacy", "The site has already told the others of its accounts in this job.")
    step.turn.state[_TOLD_KEY] = {"job": as_array(job)}
    what, outsiders = settings.across.edges, step.cross_site.outside_ids
    assert what != "off"
    export_to = step.cross_site.exporter(held_out_scorer(step.data, settings) if what == "scores" else None)
    sites = _holders(step).of(outsiders)
    told = {site: export_to(outsiders[sites == site]) for site in step.post.others}
    texts = {site: pack(one.as_tree()) for site, one in told.items()}
    return step.send(what, texts, {site: len(one.times) for site, one in told.items()})


def apply(step: Step) -> Arrays:
    """A site is heard only about its own accounts, so it cannot change what this site reads of any other."""
    _require_consent(step)
    what, holders = step.turn.context.settings.across.edges, _holders(step)
    assert what != "off"
    width = 1 if what == "scores" else step.cross_site.summary_width
    parts = [CounterpartyFeatures.empty(width)]
    for site, text in step.inbox(what).items():
        try:
            told = CounterpartyFeatures.of_letter(text, width)
        except ValueError as error:
            logger.warning("The %s from %s are not used: %s.", what, site, error)
            continue
        parts.append(told.about(holders.of(told.ids) == site, step.cross_site.most_told))
    return step.keep(replace(received_in(step.turn.store), told=CounterpartyFeatures.joined(parts)))


def _holders(step: Step) -> Holders:
    return holders_for(step.host, step.turn.context.settings, step.data, step.turn.request.header.job)


def _consents(step: Step) -> bool:
    context = step.turn.context
    return context.policy is None or context.settings.across.edges in context.policy.across


def _require_consent(step: Step) -> None:
    if not _consents(step):
        raise Refusal(
            "less_privacy", f"The policy does not list {step.turn.context.settings.across.edges} under `across`."
        )
