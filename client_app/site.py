"""A site: it answers typed requests, and knows nothing of Flower."""

import json

import numpy as np
import torch

from client_app import gate
from client_app.candidates import Candidate, Candidates
from client_app.conclusion import conclude
from client_app.store import Store
from client_app.trainer import Trainer, pick_device
from client_app.workshop import Workshop, workshop_for
from fedatlas_core.errors import ConfigError, RunError
from fedatlas_core.protocol import compression
from fedatlas_core.protocol.messages import Arrays, Ask, Card, Reply, ReplyHeader, Request, Score
from fedatlas_core.protocol.settings import Settings
from models.features import mean_row
from strategies.registry import parse_settings


class Site:
    def __init__(self, index: int, store: Store) -> None:
        self._index, self._store = index, store
        self._candidates = Candidates(store)

    def answer(self, request: Request) -> Reply:
        ask = request.header.ask
        handle = {
            Ask.HELLO: self._hello,
            Ask.JOIN: self._join,
            Ask.TRAIN: self._round,
            Ask.EVALUATE: self._round,
            Ask.CONCLUDE: self._conclude,
            Ask.EXPORT: self._export,
        }[ask]
        workshop = workshop_for(request.header.job, self._index, lambda: self._settings(request))
        torch.set_num_threads(workshop.settings.threads)
        return gate.release(ask, handle(request, workshop), workshop.settings)

    def _settings(self, request: Request) -> Settings:
        if request.header.settings is not None:
            return parse_settings(request.header.settings)
        joined = self._store.get("job")
        if not joined:
            raise ConfigError("The site has not joined this job.")
        return parse_settings(json.loads(joined["settings"].tobytes()))

    def _trainer(self, request: Request, workshop: Workshop) -> Trainer:
        return workshop.trainer or workshop.equip(self._settings(request), self._store.get("job").get("centre"))

    def _hello(self, request: Request, workshop: Workshop) -> Reply:
        data, settings = workshop.data, workshop.settings
        card = Card(
            name=data.name,
            index=self._index,
            layout=data.layout,
            examples=len(data.train),
            device=str(pick_device(settings.device)),
        )
        return Reply(
            ReplyHeader(card=card),
            {"feature_mean": self._own_mean(workshop)} if settings.model.centre else {},
        )

    def _join(self, request: Request, workshop: Workshop) -> Reply:
        settings = self._settings(request)
        job = {"settings": np.frombuffer(settings.model_dump_json().encode(), np.uint8)}
        if settings.model.centre:  # on the mean over all sites, if the feature weights are shared
            job["centre"] = request.arrays["centre"] if "centre" in request.arrays else self._own_mean(workshop)
        trainer = workshop.equip(settings, job.get("centre"))
        half = trainer.half({})
        half.start()
        summary = half.summary()
        self._store.put("job", job)
        self._store.put("memory", half.memory)
        self._store.put("personal", {"values": trainer.parameters.personal.cpu().numpy()})
        return Reply(arrays=summary)

    @staticmethod
    def _own_mean(workshop: Workshop) -> np.ndarray:
        return mean_row(workshop.data.train.graph.features, workshop.settings.model.scaling)

    def _round(self, request: Request, workshop: Workshop) -> Reply:
        header, trainer = request.header, self._trainer(request, workshop)
        personal = trainer.parameters.personal
        if len(personal):
            personal.copy_(torch.from_numpy(self._store.get("personal")["values"]))
        half = trainer.half(self._store.get("memory"))
        half.receive(request.arrays)
        self._candidates.settle(header.best_round)

        score = None
        if header.score:
            score = Score(value=trainer.score(trainer.data.val), count=len(trainer.data.val))
            if not header.scratch:
                candidate = Candidate(header.round - 1, score.value, trainer.snapshot())
                self._candidates.add(candidate, pick_here=trainer.settings.sites_pick_round)

        arrays: Arrays = {}
        state = {"memory": half.memory} if half.memory else {}
        if header.ask is Ask.TRAIN:
            optimisers = trainer.optimisers(self._store.get("personal_adam"), self._store.get("shared_adam"))
            update = trainer.train(half, optimisers, header.round).cpu().numpy()
            arrays = {**self._pack(update, trainer.settings.strategy.top_k, state), **half.upload()}
            if len(personal):
                state |= {
                    "personal": {"values": personal.cpu().numpy()},
                    "personal_adam": optimisers.personal.to_arrays(),
                }
            if optimisers.shared:
                state["shared_adam"] = optimisers.shared.to_arrays()
        if not header.scratch:
            for key, value in state.items():
                self._store.put(key, value)
        return Reply(ReplyHeader(score=score), arrays)

    def _pack(self, update: np.ndarray, share: float, state: dict[str, Arrays]) -> Arrays:
        """What Top-k leaves out is added to the next update, so that it is delayed and not lost."""
        if share == 1:
            return compression.pack(update, share)
        update = update + self._store.get("unsent").get("values", 0)
        packed = compression.pack(update, share)
        state["unsent"] = {"values": update - compression.unpack(packed, update.size, share)}
        return packed

    def _conclude(self, request: Request, workshop: Workshop) -> Reply:
        trainer = self._trainer(request, workshop)
        candidate = self._candidates.chosen(request.header.best_round)
        if candidate is None:
            raise RunError("it completed no round, so it has no model")
        trainer.restore(candidate.parameters)
        figures = trainer.network.personal_figures()
        conclusion, files = conclude(trainer, workshop.data, candidate)
        self._store.put("files", {name: np.frombuffer(content, np.uint8) for name, content in files.items()})
        self._store.put("figures", {name: np.array([value]) for name, value in figures.items()})
        return Reply(ReplyHeader(conclusion=conclusion))

    def _export(self, request: Request, workshop: Workshop) -> Reply:
        figures = {name: float(value[0]) for name, value in self._store.get("figures").items()}
        return Reply(ReplyHeader(personal=figures), self._store.get("files"))
