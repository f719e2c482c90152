"""A real site: its folder, and the terms on which it answers a server that it does not trust."""

import json
import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from fedatlas.client_app.approvals import objection
from fedatlas.client_app.file_store import STATE_FILE, FileStore
from fedatlas.client_app.gate import guarded
from fedatlas.client_app.host import PrivacyPaths, RealHost, read_row_by_row
from fedatlas.client_app.outcome import keep_outcome, note_round
from fedatlas.client_app.site import Site
from fedatlas.data.graph import Place
from fedatlas.datasets import sources
from fedatlas.drafting.checks import refuse_unfit_folder
from fedatlas.errors import ConfigError
from fedatlas.privacy.ledger import Ledger
from fedatlas.privacy.policy import read_policy
from fedatlas.privacy.receipts import with_receipt
from fedatlas.privacy.recovery import refuse_if_restored
from fedatlas.privacy.refusal import Refusal
from fedatlas.protocol.messages import SIMULATION_REQUESTS, Failure, Reply, ReplyHeader, Request
from fedatlas.registry import parse_settings, plugins_named
from fedatlas.settings.allow_list import refuse_unlisted
from fedatlas.settings.dataset import OwnDataSettings
from fedatlas.settings.graph_datasets import PublicSettings
from fedatlas.settings.run import DATASET_KINDS, Settings
from fedatlas.settings.site import RUNS_FOLDER, SiteConfig, site_name
from fedatlas.settings.tables import SCHEMA_FILE, holds_a_log
from fedatlas.settings.task_datasets import FilesSettings
from fedatlas.storage.audit import code_hash
from fedatlas.storage.packing import DamagedError

logger = logging.getLogger(__name__)


class DeployedSite:
    def __init__(self, folder: Path) -> None:
        self.name, self.folder = site_name(folder), folder.resolve()
        self.config, self._paths = SiteConfig.of(self.folder), PrivacyPaths.of(self.folder)
        own = RealHost(self._paths, 0, self.folder, self.name, self.config.dataset)
        self._host = own if self.config.part is None else RealHost(self._paths, self.config.part)

    def check(self) -> None:
        """Raise now what would make the site refuse every job. Each request is checked again."""
        policy = read_policy(self._paths.policy)
        Ledger(self._paths.ledger).read()
        if self._host.folder:
            self._read_files(is_private=not policy.unprotected)

    def _read_files(self, *, is_private: bool) -> None:
        """Load the files under the site's own settings, so that only its operator hears of a fault in them."""
        kind = "transactions" if holds_a_log(self.folder) else self.config.kind
        dataset = self._host.with_own_values(DATASET_KINDS[kind].checked({"kind": kind, "name": kind}))
        try:
            sources.load_site(read_row_by_row(dataset) if is_private else dataset, Place(0, 1, 0))
        except ConfigError as error:
            if not dataset.scores_transactions:
                raise
            logger.warning("%s", error)  # a run may bring the dates that a log lacks
        if (self.folder / SCHEMA_FILE).is_file():
            refuse_unfit_folder(self.folder, own_columns=is_private, private=is_private)

    def reply_to(self, read: Callable[[], Request]) -> Reply:
        """It never raises. Of a failure, only the code and the site's name leave."""
        reply = guarded(lambda: self.answer(read()), simulated=False)
        if failure := reply.header.failure:
            return Reply(ReplyHeader(failure=Failure(code=failure.code, site=self.name)))
        return reply

    def answer(self, request: Request) -> Reply:
        """Pass the answer through `gate.guarded`: an error's text is for the site alone."""
        header, position, terms = request.header, None, None
        if header.type in SIMULATION_REQUESTS:
            raise ConfigError(f"A real site refuses '{header.type}', which is for simulations.")
        if header.settings is not None:
            self._check_plugins(header.settings)
            asked = parse_settings(header.settings)
            refuse_unlisted(asked)
            position, terms = self._position(asked), self._on_own_terms(asked)
            header = header.model_copy(update={"settings": terms.model_dump(mode="json")})
        if not header.asks_terms and (code := objection(self.folder, self.name, header, terms)):
            return Reply(ReplyHeader(failure=Failure(code=code)))
        request, job_folder = replace(request, header=header), self.folder / RUNS_FOLDER / header.job

        with FileLock(self.folder / ".site.lock"):  # `fedatlas site reconcile` takes it too
            refuse_if_restored(self.folder, header)
            store = FileStore(job_folder / STATE_FILE)
            if header.settings is None and (job := store.get("job")):  # the policy may have changed since
                self._check_plugins(json.loads(job["settings"].tobytes()))
            site = Site(self._host, store)
            reply = store.answer_once(request, lambda one: note_round(store, one, site.answer(one)))
            self._keep_outcome(job_folder, store, request, reply)
            reply = with_receipt(reply, self.folder, header.held)
        logger.info("Answered '%s'.", header.type, extra={"job": header.job, "round": header.round})
        if info := reply.header.info:
            info = info.model_copy(update={"index": position, "code_hash": code_hash()})
            return replace(reply, header=reply.header.model_copy(update={"info": info}))
        return reply

    def _keep_outcome(self, folder: Path, store: FileStore, request: Request, reply: Reply) -> None:
        """The outcome is made of the rows, so of a private job the server hears only of a full disk."""
        try:
            keep_outcome(folder, store, request, reply, self.name)
        except Exception as error:
            if isinstance(error, DamagedError) or reply.header.spent is None:
                raise
            logger.exception("The site's own files of the job could not be written.")

    def _check_plugins(self, settings: Mapping[str, Any]) -> None:
        """Refuse unlisted plug-ins. It must run before the settings are parsed, since parsing imports them."""
        if plugins_named(settings):
            read_policy(self._paths.policy).check_plugins(settings)

    def _position(self, asked: Settings) -> int:
        """Return this site's index in a simulation of the same settings, so that sums are added in the same order."""
        if not isinstance(asked.dataset, OwnDataSettings):
            return self.config.part or 0
        names = [Path(folder).name for folder in asked.dataset.sites]
        return names.index(self.name) if self.name in names else len(names)

    def _on_own_terms(self, asked: Settings) -> Settings:
        """Return the settings with the site's own paths, device and threads, and with downloads off."""
        dataset, part = asked.dataset, self.config.part
        if asked.strategy.pools_data:
            raise ConfigError(f"{asked.strategy.name} needs all data in one place, so it is for simulations.")
        if part is None and self.config.kind not in (dataset.kind, dataset.scores_transactions and "tables"):
            raise Refusal("other_dataset", f"The run is on {dataset.kind}, and this site holds {self.config.kind}.")
        if part is not None and not (dataset.generated or isinstance(dataset, PublicSettings)):
            raise Refusal("other_dataset", "With `part` in site.yaml, the site serves public or generated data only.")
        if part is not None and part >= asked.site_count:
            raise Refusal("other_dataset", f"The site serves part {part}, and the run has {asked.site_count} parts.")
        own: dict[str, Any] = {"download": False} if isinstance(dataset, PublicSettings) else {}
        if isinstance(dataset, FilesSettings):
            own |= {"path": None, "public": ()}
        earlier = asked.earlier_job and str(self.folder / RUNS_FOLDER / asked.earlier_job)
        return asked.replaced(
            dataset=dataset.model_copy(update=own),
            data_root=str(self.folder / self.config.data_root),
            device=self.config.device,
            threads=self.config.threads,
            report=True,
            output=None,
            extend=None if asked.refresh else earlier,
            refresh=earlier if asked.refresh else None,
        )
