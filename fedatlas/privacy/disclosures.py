"""What a job tells the other sites with no noise, for its audit records and for a site's operator."""

from fedatlas.privacy.ledger import Entries
from fedatlas.settings.run import Settings
from fedatlas.storage.audit import AuditedDisclosure

_MEANINGS = {
    "sums": "the exact totals of transactions and frauds for each counterparty (across.sums)",
    "scores": "scores of the accounts that have transactions with them (across.edges)",
    "summaries": "summaries of the accounts that have transactions with them, with their columns and, in a log, their "
    "confirmed frauds (across.edges)",
    "key shares": "shares of the key to the totals' table",
}


def asked_for(settings: Settings) -> list[AuditedDisclosure]:
    exact = ["sums"] if settings.across.sums and not settings.unit else []
    return [AuditedDisclosure(what=what) for what in [*exact, settings.across.edges] if what != "off"]


def recorded(entries: Entries, job: str) -> list[AuditedDisclosure]:
    exact = any(one.purpose == "sums" and one.noise is None for one in entries.releases(job))
    letters = [AuditedDisclosure(what=one.what, recipients=one.recipients) for one in entries.disclosures(job)]
    return [*letters, AuditedDisclosure(what="sums")] if exact else letters


def told_text(told: AuditedDisclosure) -> str:
    counts = ", ".join(f"{count:,} to {site}" for site, count in told.recipients.items())
    meaning = _MEANINGS.get(told.what, told.what)
    return f"{meaning}: {counts}" if counts else meaning
