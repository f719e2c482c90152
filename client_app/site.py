"""A site: it checks a request against its policy, has its learner answer, and passes the reply through the gate."""

import json
import logging
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import torch

from fedatlas.client_app import gate, lockstep, masking
from fedatlas.client_app.across.step import RECEIVED_KEY, as_stored
from fedatlas.client_app.across.steps import answer_across
from fedatlas.client_app.conclusion import FITTED_KEY, compare, conclude
from fedatlas.client_app.dp.data_rules import unit_count
from fedatlas.client_app.host import Host
from fedatlas.client_app.learners.base import Turn
from fedatlas.client_app.loaded_site import LoadedSite, load_site, spec_for
from fedatlas.client_app.privacy_context import PrivacyContext
from fedatlas.client_app.snapshots import Snapshots
from fedatlas.client_app.stand_in import log_hidden, without_rows
from fedatlas.client_app.store import Store
from fedatlas.client_app.terms import own_terms
from fedatlas.client_app.trials import switch_trial
from fedatlas.data.graph import SiteData
from fedatlas.errors import ConfigError
from fedatlas.features.across.received import RECEIVED_FILE, REFRESHED_FILE, Received
from fedatlas.models.devices import device_for, pick_device
from fedatlas.models.features import mean_row
from fedatlas.models.memory import count_parameters, refuse_too_large_for_site
from fedatlas.privacy.masks import Masks
from fedatlas.privacy.policy import Policy, read_policy
from fedatlas.privacy.refusal import Refusal
from fedatlas.protocol.messages import Arrays, Reply, ReplyHeader, Request, RequestHeader, RequestType, SiteInfo
from fedatlas.registry import parse_settings
from fedatlas.settings.privacy import DpSettings
from fedatlas.settings.run import Settings
from fedatlas.settings.tables import TablesSettings
from fedatlas.storage.audit import digest_of
from fedatlas.storage.packing import as_array

#: What one job leaves in the store. It may have been fitted under a weaker unit, so the next job must not see it.
_JOB_STATE = ("job", "personal_adam", "shared_adam", "unsent", "files", "figures", "conclusion", "passes", "trees")

logger = logging.getLogger(__name__)


class Site:
    """It knows nothing of Flower. Its caller passes each answer through `gate.guarded`."""

    def __init__(self, host: Host, store: Store) -> None:
        self._host, self._store = host, store

    def answer(self, request: Request) -> Reply:
        header, host = request.header, self._host
        job = self._store.get("job")
        job = job if job and job["id"].tobytes() == header.job.encode() else {}
        settings = self._settings(request, job)
        if header.type is RequestType.JOIN:
            job = switch_trial(self._store, job, header.trial, settings)
        policy = read_policy(path) if (path := host.policy(settings)) else None
        if header.asks_terms:
            return self._terms(header, settings, policy)
        context = PrivacyContext(settings, header, policy, simulated=host.simulated)
        with gate.watching(context):
            site = load_site(header.job, host, settings, policy)
            context.attach(site.data.name, host.ledger(settings, site.data.name), joined=bool(job))
            torch.set_num_threads(settings.threads)
            if settings.is_masked and header.type is RequestType.TRAIN:
                context.masks = masking.masks_for(request, settings, host, site.data, job)
            elif settings.is_masked and header.type is RequestType.COMPARE and context.sends_noised_gain:
                secret, cohort = masking.checked_cohort(
                    header, settings, host, site.data.name, job, settings.privacy.smallest_cohort
                )
                context.masks = Masks(secret, header.round, cohort, digest_of(b"gain"), 1)
            turn = Turn(request, context, self._store)
            resent = header.type is RequestType.JOIN and bool(job)
            reply = gate.release(self._reply_or_stand_in(turn, site, job), context, resent=resent)
            for key, value in turn.state.items():
                self._store.put(key, value)
            return reply

    @staticmethod
    def _settings(request: Request, job: Arrays) -> Settings:
        """Once a site has joined a job, no round can bring other settings."""
        if request.header.type in (RequestType.HELLO, RequestType.JOIN):
            return parse_settings(request.header.settings or {})
        if not job:
            raise ConfigError("The site has not joined this job.")
        return stored_settings(job["settings"].tobytes())

    def _terms(self, header: RequestHeader, settings: Settings, policy: Policy | None) -> Reply:
        """A site with a policy reads no row for this. A simulated one without a policy goes by its true size."""
        privacy, host = settings.privacy, self._host
        if not isinstance(privacy, DpSettings):
            raise ConfigError("Only privacy=dp has terms to ask for.")
        dataset, place = host.locate(settings.dataset, settings)
        folders = dataset.sites if isinstance(dataset, TablesSettings) else ()
        folder = Path(folders[place.index % len(folders)]) if folders else None
        terms = own_terms(privacy, folder, policy, privacy.declared_size)
        settings = settings.replaced(privacy=privacy.settled([terms]))
        # The policy has its say at the next HELLO. A refusal here would leave the keys at the server's values.
        context = PrivacyContext(settings, header, None, simulated=host.simulated)
        with gate.watching(context):
            if policy is None:  # only in a simulation
                size = unit_count(settings, load_site(header.job, host, settings, policy).data)
                terms = own_terms(privacy, folder, policy, max(size, privacy.declared_size))
            return gate.release(Reply(ReplyHeader(terms=terms)), context)

    def _reply_or_stand_in(self, turn: Turn, site: LoadedSite, job: Arrays) -> Reply:
        """Under differential privacy a real site fails only where it would fail with no rows."""
        context = turn.context
        try:
            site.take_in(self._store)
            return self._reply(turn, site, job)
        except Exception as error:
            if context.simulated or context.mechanism is None:
                raise
            # Nothing of the first try leaves, and the second takes and is charged for the same steps.
            context.mechanism.steps.clear()
            turn.state.clear()
            reply = self._reply(turn, LoadedSite(site.dataset, site.place, without_rows(site.data)), job)
            log_hidden(error)
            if turn.request.header.type in (RequestType.COMPARE, RequestType.CONCLUDE):
                turn.state.clear()  # a model that was made of no rows is not worth keeping
            return reply

    def _reply(self, turn: Turn, site: LoadedSite, job: Arrays) -> Reply:
        match turn.request.header.type:
            case RequestType.HELLO:
                return self._hello(turn, site)
            case RequestType.JOIN:
                return self._join(turn, site, job)
            case RequestType.ACROSS:
                return answer_across(turn, site.data, self._host, job)
            case RequestType.TRAIN | RequestType.EVALUATE:
                turn.state |= {FITTED_KEY: {}} if self._store.get(FITTED_KEY) else {}  # a resumed job may train on
                return site.learner_for(turn.context.settings, job.get("centre")).answer_round(turn)
            case RequestType.COMPARE:
                return compare(turn, site.data, site.learner_for(turn.context.settings, job.get("centre")))
            case RequestType.CONCLUDE:
                learner = site.learner_for(turn.context.settings, job.get("centre"))
                reply = learner.conclude(turn, partial(conclude, turn, site.data, learner))
                if "files" in turn.state and site.data.cross_site:
                    name = REFRESHED_FILE if turn.context.settings.refresh else RECEIVED_FILE
                    turn.state["files"][name] = (self._store.get(RECEIVED_KEY) or as_stored(Received()))["content"]
                return reply
            case RequestType.EXPORT:
                figures = {name: float(value[0]) for name, value in self._store.get("figures").items()}
                return Reply(ReplyHeader(personal=figures), self._store.get("files"))
        raise ConfigError(f"A site does not answer '{turn.request.header.type}'.")

    def _hello(self, turn: Turn, site: LoadedSite) -> Reply:
        data, context = site.data, turn.context
        declared_size = context.mechanism.declared_size if context.mechanism and not context.simulated else None
        refuse_too_large_for_site(context.settings, data, declared_size)
        if context.settings.needs_keys:
            masking.check_roster(self._host, data.name)
        info = SiteInfo(
            name=data.name,
            index=self._host.index,
            spec=spec_for(context.settings, data),
            examples=context.count_to_send(len(data.train)),
            device=str(self._device(context.settings, data)),
            scores=context.scores,
            sends_gain=context.sends_noised_gain,
            calendar=data.cross_site.calendar if context.settings.across.sums and data.cross_site else None,
        )
        # For the warning that the noise will drown the signal. A real site's declared size serves there.
        is_told = context.plan and context.sends_exact_scores
        exact = {"examples": float(unit_count(context.settings, data))} if is_told else None
        arrays = {"feature_mean": _own_mean(site, context.settings)} if context.settings.model.centre else {}
        for note in () if context.simulated else data.site_notes:
            logger.info("%s", note)
        notes = data.site_notes if context.simulated else ()
        if context.simulated and not context.settings.privacy.is_on:
            notes += tuple(f"Warning: {warning}" for warning in data.site_warnings)
        else:
            for warning in data.site_warnings:
                logger.warning("%s", warning)
        return Reply(ReplyHeader(info=info, personal=exact, notes=notes or None), arrays)

    def _device(self, settings: Settings, data: SiteData) -> torch.device:
        """A simulation too small for the GPU does not wait for CUDA to start. At a real site, no row has a say."""
        if settings.device != "auto" or not (self._host.simulated and torch.cuda.is_available()):
            return pick_device(settings.device)
        weights = count_parameters(settings, data.spec, data.own_rows)
        return device_for("auto", lockstep.company() * data.train.graph.num_nodes * weights)

    def _join(self, turn: Turn, site: LoadedSite, joined: Arrays) -> Reply:
        request, settings = turn.request, turn.context.settings
        job = {"id": as_array(request.header.job.encode()), "settings": as_array(settings.model_dump_json().encode())}
        if request.header.trial:
            job["trial"] = as_array(request.header.trial.id.encode())
        if joined and settings.needs_keys != ("secret" in joined):
            raise Refusal("less_privacy", "The job began with another privacy.aggregation, and that cannot change.")
        if joined:  # again: the summary is made and charged once a job
            turn.state["job"] = joined | job
            site.learner_for(settings, joined.get("centre"))  # among all the sites, so that it stacks as it did before
            return self._joined(site, joined, self._store.get("summary"))
        if settings.needs_keys:
            job |= masking.new_job_secret(settings)
        if settings.model.centre:  # on the mean over all sites, if the feature weights are shared
            job["centre"] = request.arrays["centre"] if "centre" in request.arrays else _own_mean(site, settings)
        if self._store.get("job") or request.header.trial:
            for key in (*_JOB_STATE, FITTED_KEY, RECEIVED_KEY, *Snapshots.LABELS):
                self._store.put(key, {})
        folder = settings.refresh or settings.extend
        earlier = self._host.earlier_model(Path(folder), site.data.name) if folder else None
        summary = site.new_learner(settings, job.get("centre")).join(turn, earlier)
        turn.state |= {"summary": summary, "job": job}
        return self._joined(site, job, summary)

    def _joined(self, site: LoadedSite, job: Arrays, summary: Arrays) -> Reply:
        key = masking.job_key(self._host, site.data.name, job) if "secret" in job else None
        return Reply(ReplyHeader(key=key), summary)


def _own_mean(site: LoadedSite, settings: Settings) -> np.ndarray:
    return mean_row(site.data.train.graph.features, settings.model.scaling)


@lru_cache(maxsize=4)
def stored_settings(text: bytes) -> Settings:
    return parse_settings(json.loads(text))
