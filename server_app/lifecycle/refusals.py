"""Sites that do not take a job at its start: waiting for their operators, going on without them, or stopping."""

from collections.abc import Callable, Collection, Mapping

from fedatlas.errors import ConfigError, DataError
from fedatlas.protocol.messages import Failure, Reply, Request
from fedatlas.server_app.exchange.base import Exchange
from fedatlas.server_app.exchange.deployed import GRACE_SECONDS
from fedatlas.server_app.roster import needed
from fedatlas.settings.run import Settings

ASK_AGAIN_SECONDS = 5
MAX_NAMED = 10


def is_refusal(failure: Failure) -> bool:
    """Bad data or settings are for someone to mend. A site that merely breaks is left out."""
    return failure.code not in ("diverged", "crashed")


def await_approvals(
    settings: Settings, hello: Request, replies: dict[int, Reply], exchange: Exchange, say: Callable[[str], None]
) -> dict[int, Reply]:
    """Up to the deadline. Once a quorum has approved, the rest have a little longer, and can still come in later."""
    clock, told = exchange.clock, None
    deadline = clock.monotonic() + settings.round_timeout
    while held := [node for node, one in replies.items() if one.header.failure and one.header.failure.code == "held"]:
        if _can_go_on(settings, replies.values()):
            deadline = min(deadline, clock.monotonic() + GRACE_SECONDS)
        at_best = [Reply() if node in held else reply for node, reply in replies.items()]
        if clock.monotonic() > deadline or not _can_go_on(settings, at_best):
            break
        if told != held:
            told = held
            say(f"Waiting for {', '.join(sorted(exchange.names_of(held)))} to approve job {hello.header.job}.")
        clock.sleep(ASK_AGAIN_SECONDS)
        # One that is away for a moment has not decided.
        again = exchange.ask_nodes(dict.fromkeys(held, hello), 0).items()
        replies = replies | {
            node: one for node, one in again if not one.header.failure or is_refusal(one.header.failure)
        }
    return replies


def stop_on_refusal(settings: Settings, replies: Mapping[str, Reply], exchange: Exchange) -> None:
    """Unless the sites are real, and those that are willing make the quorum."""
    failures = {site: reply.header.failure for site, reply in replies.items() if reply.header.failure}
    refusals = {site: failure for site, failure in failures.items() if is_refusal(failure)}
    if not refusals or (exchange.sites_recover and _can_go_on(settings, replies.values())):
        return
    first = next(iter(refusals.values()))
    error = DataError if first.code == "bad_data" else ConfigError
    if not exchange.sites_recover:
        raise error(first.detail or f"The run cannot start: {first.reason}.")
    count = max(settings.sites or 0, len(replies))
    text = "The run cannot start." + "".join(
        f"\n  {site}: {refusals[site].reason}" for site in sorted(refusals)[:MAX_NAMED]
    )
    if settings.quorum:
        text += f"\nquorum={settings.quorum:g} needs {needed(settings.quorum, count)} of the {count} sites."
    elif willing := len(replies) - len(failures):
        text += f"\nTo go on with the other {willing}, give quorum={willing * 100 // count / 100:g}."
    raise error(text)


def _can_go_on(settings: Settings, replies: Collection[Reply]) -> bool:
    """With no quorum, a run does without no site that refuses. Asynchronous rounds have `buffer` in its place."""
    failures = [reply.header.failure for reply in replies if reply.header.failure]
    if not any(map(is_refusal, failures)):
        return True
    if not settings.quorum and settings.aggregation != "async":
        return False
    return len(replies) - len(failures) >= needed(settings.quorum, max(settings.sites or 0, len(replies)))
