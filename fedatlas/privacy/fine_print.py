"""What a job's headline ε leaves unsaid. It goes into `fedatlas privacy plan` and the reports."""

from collections.abc import Mapping, Sequence

from fedatlas.privacy.fields import unmasked_fields
from fedatlas.privacy.plan import planned_guarantee
from fedatlas.privacy.wording import epsilon_text
from fedatlas.settings.privacy import DpSettings, Guarantee, Unit
from fedatlas.settings.run import Settings

_NOT_COVERED: Mapping[Unit, str] = {
    "entity": "the public list of codes or items, and a person who is in the data under several ids",
    "node": "a counterparty's own data, and a person's other nodes",
    "record": "a person's other records",
    "transaction": "all of one account's transactions together",
    "account": "an account's transactions, as they show in its counterparties' rows",
    "row": "any node's columns, and any edge",
}


def limits_of(guarantee: Guarantee) -> list[str]:
    sentences = []
    if guarantee.epsilon_without_trust is not None:
        sentences.append(
            f"If all the other sites collude with the server, ε is {epsilon_text(guarantee.epsilon_without_trust)}."
        )
    if guarantee.unit in _NOT_COVERED:
        sentences.append(f"Not covered: {_NOT_COVERED[guarantee.unit]}. A person at several sites has a larger ε.")
    return sentences


def takes_own_noise_off(settings: Settings) -> bool:
    """A site that does so sees what one colluder would, so the noise must allow for at least one."""
    privacy, across = settings.privacy, settings.across
    return isinstance(privacy, DpSettings) and across.sums and across.denoise and privacy.assumed_colluders != 0


def what_is_unmasked(fields: Sequence[str], *, noised: bool) -> str:
    noise = " with all their noise" if noised else " with no noise"
    own = f"; and its {', '.join(fields)},{noise}" if fields else ""
    return (
        "Of the updates, the server learns only each group's sum. Still unmasked: each site's name, size and any "
        f"scores that it allows{own}."
    )


def fine_print(settings: Settings) -> list[str]:
    """Return the sentences that qualify the guarantee of all that the job may release."""
    sentences, private = [], isinstance(settings.privacy, DpSettings)
    if private and not settings.privacy.unprotected:
        sentences += limits_of(planned_guarantee(settings))
        if settings.unit == "transaction" and not settings.dataset.scores_transactions:
            sentences.append(
                "The same ε covers one account's own columns and label. Moving a transaction to other accounts counts "
                "as two changes: a removal and an addition."
            )
        if takes_own_noise_off(settings) and planned_guarantee(settings).colluders is not None:
            sentences.append(
                "Each site takes its own noise off the totals. A site that gives its model files or its scores to the "
                "server, or to a party that other sites give theirs to, counts as a colluder. If they will, set "
                "across.denoise=false."
            )
    if settings.is_masked and not settings.refresh:
        sentences.append(what_is_unmasked(unmasked_fields(settings), noised=private))
    return sentences + disclosures(settings)


def run_notes(settings: Settings) -> list[str]:
    """Return what a run prints beside its headline. With a guarantee, that is only what leaves outside it."""
    return fine_print(settings) if settings.privacy.unprotected else disclosures(settings)


def disclosures(settings: Settings) -> list[str]:
    """Return sentences on what the other sites learn with no noise."""
    sentences = []
    if settings.across.sums and not settings.unit:
        who = "every site and the server learn" if settings.across.cells == "list" else "every site learns"
        sentences.append(
            f"A disclosure, with no ε: {who} the exact total of transactions and of confirmed frauds for each "
            "counterparty and period."
        )
    if settings.across.edges != "off":
        told = "a score" if settings.across.edges == "scores" else "the columns and history, with any confirmed frauds,"
        sentences.append(
            f"A disclosure, with no ε: if both policies allow it, a site tells another {told} of each account that has "
            "a transaction with one of that site's. The server learns only roughly how much is told."
        )
    return sentences
