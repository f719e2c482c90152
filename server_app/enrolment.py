"""Before round 1: meet the sites, refuse what cannot work, and set up the strategy."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fedatlas_core.errors import ConfigError, DataError
from fedatlas_core.privacy.plan import plan_for
from fedatlas_core.privacy.wording import NO_GUARANTEE, guarantee_text
from fedatlas_core.protocol.dataset import Layout
from fedatlas_core.protocol.messages import Ask, Reply, Request, RequestHeader
from fedatlas_core.protocol.settings import Settings
from fedatlas_core.protocol.strategy import Role
from server_app.link import Link
from server_app.outlook import warnings_for
from server_app.roster import Member, Roster, check_arrays
from strategies.registry import load_half
from strategies.server import Blueprint, ServerHalf


@dataclass(frozen=True)
class Enrolment:
    settings: Settings
    half: ServerHalf
    #: What was said of privacy before any budget was spent.
    notes: list[str]


def enrol(
    settings: Settings,
    job: str,
    nodes: list[int],
    link: Link,
    roster: Roster,
    before_join: Callable[[Settings], object],
) -> Enrolment:
    """Nothing is spent until `before_join` has been called with the final settings."""
    hellos = _greet(settings, job, nodes, link, roster)
    cards = [member.card for member in roster.members.values()]
    settings = settings.replaced(strategy=settings.strategy.fitted_to([card.layout for card in cards]))
    shares_features = bool(settings.strategy.shared_roles() & {Role.FEATURES, Role.HEAD})
    if shares_features:
        _refuse_unlike_layouts(settings, roster)
    if not any(card.examples for card in cards):
        raise DataError("No site has a training label.")
    notes = _announce_privacy(settings, hellos, roster)
    before_join(settings)

    arrays = {"centre": _common_mean(hellos, roster)} if settings.model.centre and shares_features else {}
    request = Request(RequestHeader(ask=Ask.JOIN, job=job, settings=settings.model_dump(mode="json")), arrays)
    replies = link.ask({member.node: request for member in roster.members.values()})
    blueprint = Blueprint(settings.model, cards[0].layout, settings.seed, settings.rounds)
    half: ServerHalf = load_half((settings.private_form or settings.strategy).server_half)(settings.strategy, blueprint)
    summaries = {}
    for name, member in roster.members.items():
        reply = replies[member.node]
        _refuse_on_bad_input(reply)
        if reply.header.failure:
            roster.fail(name, 0, reply.header.failure)
            continue
        try:
            check_arrays(reply.arrays, half.summary_shapes())
            summaries[name] = reply.arrays
        except ValueError as error:
            roster.fail(name, 0, str(error))
    roster.stop_if_all_failed((card.name for card in cards if card.examples), "to join")
    half.admit(summaries)
    return Enrolment(settings, half, notes)


def _announce_privacy(settings: Settings, hellos: dict[str, Reply], roster: Roster) -> list[str]:
    if settings.privacy.is_on and (unprotected := settings.privacy.unprotected):
        roster.say(NO_GUARANTEE[unprotected])
    elif settings.privacy.is_on:
        roster.say(f"Each site will spend at most {guarantee_text(plan_for(settings).guarantee())}.")
    if settings.private_form is None:
        return []
    cards = [member.card for member in roster.members.values()]
    # A simulation knows the true sizes.
    sizes = [(hellos[card.name].header.personal or {}).get("examples", card.examples) for card in cards]
    notes = [*settings.private_form.notes, *warnings_for(settings, cards[0].layout, sizes)]
    for note in notes:
        roster.say(note)
    return notes


def _greet(settings: Settings, job: str, nodes: list[int], link: Link, roster: Roster) -> dict[str, Reply]:
    request = Request(RequestHeader(ask=Ask.HELLO, job=job, settings=settings.model_dump(mode="json")))
    greeted = []
    for node, reply in link.ask(dict.fromkeys(nodes, request)).items():
        _refuse_on_bad_input(reply)
        try:
            if (card := reply.header.card) is None:
                roster.fail(f"node {node}", 0, reply.header.failure or "it sent no name")
                continue
            check_arrays(reply.arrays, {"feature_mean": (card.layout.num_features,)} if settings.model.centre else {})
            greeted.append((Member(node, card), reply))
        except ValueError as error:
            roster.fail(f"node {node}", 0, str(error))
    roster.stop_if_all_failed((f"node {node}" for node in nodes), "to start")

    # Flower's node ids are random, so nothing may depend on their order.
    greeted.sort(key=lambda entry: (entry[0].card.index, entry[0].card.name))
    name, count = Counter(member.card.name.casefold() for member, _ in greeted).most_common(1)[0]
    if count > 1:
        raise DataError(f"{count} sites are named '{name}': each needs a name of its own.")
    roster.members.update({member.card.name: member for member, _ in greeted})
    return {member.card.name: reply for member, reply in greeted}


def _refuse_on_bad_input(reply: Reply) -> None:
    """Bad data or settings are for the user to mend, so they stop the run. A site that merely breaks is left out."""
    failure = reply.header.failure
    if failure and failure.code not in ("diverged", "crashed"):
        error = DataError if failure.code == "bad_data" else ConfigError
        raise error(failure.detail or f"The run cannot start: {failure.reason}.")


def _refuse_unlike_layouts(settings: Settings, roster: Roster) -> None:
    first, *others = (member.card for member in roster.members.values())
    for other in others:
        if other.layout != first.layout:
            raise DataError(
                f"{settings.strategy.name} shares weights that need one layout of the data, but {first.name} has "
                f"{_describe(first.layout)} and {other.name} has {_describe(other.layout)}. "
                "Agree on one schema, or share structure alone with strategy=fedstar."
            )


def _describe(layout: Layout) -> str:
    schema = f" (schema {layout.schema_hash[:12]})" if layout.schema_hash else ""
    return f"{layout.num_features} features and {layout.num_classes} classes{schema}"


def _common_mean(hellos: dict[str, Reply], roster: Roster) -> np.ndarray:
    means = [reply.arrays["feature_mean"] for reply in hellos.values()]
    return np.average(means, axis=0, weights=[roster.members[name].card.examples for name in hellos]).astype(np.float32)
