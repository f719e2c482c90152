"""The coordinator's record of its real sites: the key of each node, and the receipts of each site's ledger."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from fedatlas.privacy.ledger import Opening
from fedatlas.privacy.plan import plan_for
from fedatlas.protocol.messages import Failure, Reply, ReplyHeader, Request, RequestHeader, RequestType
from fedatlas.registry import parse_settings
from fedatlas.settings.dataset import OwnDataSettings
from fedatlas.settings.privacy import DpSettings
from fedatlas.settings.run import Settings
from fedatlas.storage.audit import code_hash
from fedatlas.storage.records import CoordinatorRecords
from fedatlas.storage.signing import fingerprint

#: A site may have charged its ledger before it failed in one of these ways. Every other failure is a refusal.
_AFTER_CHARGING = ("crashed", "diverged", "bad_state")


class Credential(NamedTuple):
    """As the SuperLink knows a node. Without node authentication it has no name."""

    name: str
    key: str


class ReceiptRecorder:
    def __init__(self, settings: Settings, records: CoordinatorRecords | None) -> None:
        self._settings, self.records = settings, records
        self._credentials: dict[int, Credential] = {}
        self._asked: dict[int, tuple[str, int | None]] = {}
        self._greeted: list[tuple[str, str]] = []
        self._begun = False

    def meet(self, nodes: Iterable[Any]) -> set[int]:
        """Note the credentials of Flower's nodes, and return the ids of those that may take part."""
        met = {
            one.node_id: Credential(one.name, fingerprint(one.public_key) if one.public_key else "") for one in nodes
        }
        self._credentials |= met
        # Where keys are admitted by name, one that was registered by hand could call itself anything.
        return {node for node, credential in met.items() if credential.name or not (self.records and credential.key)}

    def name_of(self, node: int) -> str:
        return self._credentials[node].name if node in self._credentials else ""

    def keys(self, job: str) -> dict[str, list[str]]:
        """Each site's fingerprints. It has two if its key was replaced during the job."""
        keys: dict[str, list[str]] = {}
        for site, key in dict.fromkeys(self.records.receipts.keys(job) if self.records else self._greeted):
            keys.setdefault(site, []).append(key)
        return keys

    def sending(self, node: int, request: Request) -> Request:
        header, site = request.header, self.name_of(node)
        if not (self.records and site):
            return request
        book = self.records.receipts
        if header.type is RequestType.JOIN:
            if not self._begun:
                self._begun = True
                self.records.note("run started", self._settings.runtime.operator, job=header.job)
            opening = _opening(header).model_dump_json()
            book.joining(site, header.job, self._credentials[node].key, opening, self._settings.across.edges)
        self._asked[node] = header.job, None if header.type is RequestType.HELLO else book.asking(site, header.job)
        return replace(request, header=header.model_copy(update={"held": book.mark(site)}))

    def heard(self, node: int, reply: Reply) -> Reply:
        header, (site, key) = reply.header, self._credentials.get(node, Credential("", ""))
        if header.info and site and header.info.name != site:
            # On public or generated data a site goes by its part's name, unless it has signed with that name.
            if isinstance(self._settings.dataset, OwnDataSettings) or self._settings.needs_keys:
                cause = f"it has the key of {site} and calls itself {header.info.name}"
                detail = f"{cause}. Write `name: {site}` in its site.yaml"
                return Reply(ReplyHeader(failure=Failure(code="crashed", detail=detail)))
            header = header.model_copy(update={"info": header.info.model_copy(update={"name": site})})
        if header.info and key:
            self._greeted.append((header.info.name, key))
        if self.records and node in self._asked:
            job, request = self._asked.pop(node)
            if header.receipt:
                self.records.receipts.answered(site, job, request, header.receipt)
            elif header.failure and header.failure.code not in _AFTER_CHARGING:
                self.records.receipts.refused(request)
        return replace(reply, header=header)


def _opening(header: RequestHeader) -> Opening:
    settings = parse_settings(header.settings or {})
    return Opening(
        job=header.job,
        strategy=settings.strategy.name,
        plan=plan_for(settings) if isinstance(settings.privacy, DpSettings) else None,
        unprotected=settings.privacy.unprotected,
        code_hash=code_hash(),
        refreshes=settings.refresh and settings.earlier_job,
    )
