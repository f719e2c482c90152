"""Scoring new data with a site's saved model, offline."""

import importlib
import os
from dataclasses import fields, replace
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any, cast

import numpy as np

from fedatlas.alerts.cases import Case, cases_in, reason_columns
from fedatlas.alerts.drift import Codes, data_drift, rate_drift, unknown_codes
from fedatlas.alerts.listing import MOST_REASONS, Alerts, refuse_too_many
from fedatlas.alerts.memory import OR_OLDER
from fedatlas.alerts.reasons import Explainer, factors_of
from fedatlas.data.across.received import RECEIVED_FILE, Received
from fedatlas.data.edge_use import as_trained
from fedatlas.data.graph import Graph
from fedatlas.data.hetero_data import HeteroLayout, flattened, is_hetero
from fedatlas.data.links.graph import LinkGraph, Links
from fedatlas.data.links.named import saved_terms
from fedatlas.data.pyg_data import read_graph
from fedatlas.data.tables.faults import listed
from fedatlas.data.tables.frames import is_frame, mapped_like
from fedatlas.data.tables.loading import read_mapping
from fedatlas.data.tables.mapping import SiteMapping
from fedatlas.data.tables.recipe import Recipe, class_names, label_of
from fedatlas.data.tables.records import Records
from fedatlas.data.tables.unseen import Unseen, read_unseen
from fedatlas.errors import ConfigError, DataError, suggest
from fedatlas.model_card import card_of
from fedatlas.model_file import LINKS_FILE, MODEL_FILE, SiteModel, read_model
from fedatlas.models.ensemble import Gnn, Scorer
from fedatlas.models.links.context import LinkInputs
from fedatlas.models.links.network import LinkNetwork
from fedatlas.models.links.suggestions import top_links
from fedatlas.models.pyg.settings import Build, custom_model
from fedatlas.report.site_scores import Scores, Suggestions, write_output
from fedatlas.report.site_verdict import Contender
from fedatlas.settings.run import DATASET_KINDS
from fedatlas.table_scoring import Scored, TableScorer
from fedatlas.tasks.calibration import Calibration, Fit

__all__ = ["Alerts", "Model", "Scores", "Suggestions", "load"]

PathLike = str | os.PathLike[str]


class Model:
    """The model that a site kept, and the others that it compared."""

    def __init__(self, saved: SiteModel, received: Received | None = None, file: Path | None = None) -> None:
        self._saved, self._received, self._file = saved, received, file
        self.site, self.chosen, self.names = saved.site, saved.chosen, tuple(saved.ensemble.members)
        self.task, self.target = saved.ensemble.spec.level, saved.ensemble.spec.target
        self.classes = () if self.task == "link" else class_names(saved.preprocessing, saved.ensemble.spec.num_classes)

    def __repr__(self) -> str:
        return f"Model(site={self.site!r}, chosen={self.chosen!r}, classes={self.classes!r})"

    @property
    def lacks(self) -> str | None:
        """What the file cannot give that most can, as a sentence."""
        if self.task == "link" or self._fit(self.chosen):
            return None
        if self._saved.memory:
            columns = self._saved.ensemble.task.calibrated_columns
            return f"This model gives no {columns}: its validation data had too few labels to calibrate on{OR_OLDER}."
        return (
            "This model was saved by FedAtlas 0.1.0, so it gives no `probability` and cannot warn of drift, and its "
            "reasons take their typical values from the files being scored. Train again to get these."
        )

    def predict(
        self,
        data: Any = None,
        *,
        nodes: Any = None,
        edges: Any = None,
        tables: Any = None,
        use: str | None = None,
        top: int | None = None,
        reasons: int | None = None,
        strict: bool = False,
    ) -> Scores:
        """Score a site's folder or a PyG `Data`, or else `nodes` and `edges` like those it was trained on.

        Those are paths, or pandas, Polars or Arrow tables; or dicts of them, if it was trained on several.
        A model of a database takes `tables`, as `Site` does.
        A model of images or of whole graphs takes the path of such files.
        `use` is one of `names`, in place of the model that the site kept.
        `top` keeps only so many highest scores, in order. `reasons` makes the result `Alerts`, with up to so many
        reasons each: for the `top`, or else for all that are predicted positive. `strict` makes drift an error.
        """
        name = self._member(use)
        if self.task == "link":
            raise ConfigError("This model ranks links: call `suggest`.")
        are_tables = self.task == "node" and (data is None or isinstance(data, str | os.PathLike))
        self._check_request(top, reasons, strict=strict, are_tables=are_tables)
        if self.task == "node" and (data is None) == (nodes is None and edges is None and tables is None):
            raise ConfigError(
                "Name what to score: either a site's folder, or a node table and its edge table, or `tables`."
            )
        if not are_tables:
            scores = self._score_graph(data, name) if self.task == "node" else self._score_examples(data, name)
            return scores.rows(scores.highest(top)) if top else scores
        if data is None:
            with mapped_like(self._recipe(), nodes, edges, tables) as mapping:
                scores, found = self._score_tables(Path(), mapping, name)
        else:
            mapping = read_mapping(_absolute(data))
            scores, found = self._score_tables(_absolute(data), mapping, name)
        if strict and scores.drift:
            raise DataError("\n".join(["The files are unlike those that the model was trained on.", *scores.drift]))
        if reasons:
            return self._alerts(scores, found, mapping, name, top, reasons)
        return scores.rows(scores.highest(top)) if top else scores

    def explainer(self, use: str | None = None, mapping: SiteMapping | None = None) -> Explainer:
        """It gives reasons for rows of inputs that are already built, in the column names of `mapping`."""
        memory, tables = self._saved.memory, self._received.tables if self._received else ()
        factors = factors_of(self._recipe(mapping), tables[0].length if tables else None)
        return Explainer(self._saved.ensemble, self._member(use), factors, memory.typical if memory else None)

    def calibrated(self, scores: np.ndarray, use: str | None = None) -> np.ndarray | None:
        """The `probability` of each of these scores, if the model has a calibration."""
        fit = self._fit(self._member(use))
        return fit(scores) if isinstance(fit, Calibration) else None

    def write_card(self, path: PathLike) -> None:
        """One HTML page for a reviewer."""
        write_output(_absolute(path), card_of(self._saved, self._file).page().encode())

    def suggest(self, data: PathLike | None = None, *, top: int = 10, use: str | None = None) -> Suggestions:
        """A link model's best items for each user, missing facts, or next contacts.

        They follow from the links in `data`, or else from those that the site had when it trained.
        """
        if self.task != "link":
            raise ConfigError("This model gives classes: call `predict`.")
        saved = self._saved
        member, path = cast(Gnn, saved.ensemble.members[self._member(use)]), None if data is None else _existing(data)
        _check_count("top", top)
        if path is not None:
            graph, warnings = self._source().read_new(saved.preprocessing, path)
        elif saved.links is not None:
            graph, warnings = LinkGraph.of(saved_terms(saved.preprocessing), Links(*saved.links)), []
        else:
            raise DataError(f"Name a file of links, or copy {LINKS_FILE} along with the model.")
        context = LinkInputs(graph, scaling=member.settings.scaling, directed=False)
        columns, notes = top_links(cast(LinkNetwork, member.network), context, top)
        return Suggestions(columns, (*warnings, *notes))

    def _source(self) -> ModuleType:
        return importlib.import_module(DATASET_KINDS[self._saved.preprocessing["kind"]].source)

    def _member(self, use: str | None) -> str:
        if (name := use or self.chosen) not in self.names:
            raise ConfigError(f"This site has no model '{name}'. {suggest(str(name), self.names)}")
        return name

    def _fit(self, name: str) -> Fit | None:
        return self._saved.memory.calibrations.get(name) if self._saved.memory else None

    def _check_request(self, top: int | None, reasons: int | None, *, strict: bool, are_tables: bool) -> None:
        if top is not None:
            _check_count("top", top)
        if reasons is not None:
            _check_count("reasons", reasons)
        if (reasons or strict) and not are_tables:
            raise ConfigError("Reasons and the check for drift name the columns of a schema, so they are for tables.")
        if strict and not self._saved.memory:
            raise ConfigError(f"Drift cannot be checked, so leave out --strict. {self.lacks}")
        if reasons and reasons > MOST_REASONS:
            raise ConfigError(f"An alert has at most {MOST_REASONS} reasons, and {reasons} were asked for.")
        if reasons and not top and not self._saved.ensemble.spec.is_binary:
            raise ConfigError("The label has no positive class, so say with --top how many scores get reasons.")
        refuse_too_many((top or 0) if reasons else 0)

    def _score_graph(self, data: Any, name: str) -> Scores:
        if is_frame(data):
            raise ConfigError("Say which table this is: predict(nodes=table), predict(edges=table), or both.")
        if self._saved.ensemble.spec.transactions:
            raise ConfigError("This model scores a log of transactions: name its folder, or its file as `edges`.")
        spec, layout = self._saved.ensemble.spec, self._saved.preprocessing.get("hetero")
        if is_hetero(data) != bool(layout) or (spec.relations and not layout):
            trained = "a HeteroData" if layout else "typed tables" if spec.relations else "a graph without types"
            raise ConfigError(f"The model was trained on {trained}, and scores only that.")
        try:
            flat = flattened(data, HeteroLayout.checked(layout)) if layout else None
            graph, left_out = as_trained(flat.site if flat else read_graph(data), spec)
        except ValueError as error:
            raise DataError(f"Cannot score this graph: {error}") from None
        ids = flat.ids if flat else np.arange(graph.num_nodes)
        scores = self._scores(ids, self._probabilities(graph, len(ids), name), name, left_out)
        return replace(scores, extra={**scores.extra, "type": flat.types}) if flat else scores

    def _score_examples(self, data: Any, name: str) -> Scores:
        if not isinstance(data, str | os.PathLike):
            raise ConfigError("Name the folder or file to score, in the form that the model was trained on.")
        graph = self._source().read_new(self._saved.preprocessing, self._saved.ensemble.spec, _existing(data))
        return self._scores(graph.ids, self._probabilities(graph, graph.num_examples, name), name)

    def _recipe(self, mapping: SiteMapping | None = None) -> Recipe:
        if "agreed" not in self._saved.preprocessing:
            raise DataError(
                f"The model of {self.site} was trained on a graph, so it has no schema to read tables by. "
                "Score a PyG Data in Python: fedatlas.load(...).predict(data)."
            )
        recipe = Recipe.checked(self._saved.preprocessing)
        return recipe.model_copy(update={"mapping": mapping}) if mapping else recipe

    def _score_tables(self, folder: Path, mapping: SiteMapping, name: str) -> tuple[Scores, Scored]:
        model, codes = TableModel(self, name, mapping), dict[tuple[str, str], list[str]]()
        recipe = model.trained
        unseen = read_unseen(recipe, folder, mapping, lambda tables: codes.update(unknown_codes(recipe.agreed, tables)))
        if recipe.rehearsal and unseen.owners:
            unseen = replace(unseen, only=recipe.rehearsal.part)
        scores, found = model.score(unseen, model.received)
        memory, drift = self._saved.memory, model.drift(unseen.records, codes)
        if memory and memory.alert_rate and name == self.chosen:
            drift += rate_drift(memory.alert_rate, int((scores.scores > scores.threshold).sum()), len(scores))
        extra, warnings = {**scores.extra, **found.extra}, (*scores.warnings, *drift)
        return replace(scores, extra=extra, warnings=warnings, drift=tuple(drift)), found

    def _alerts(
        self, scores: Scores, found: Scored, mapping: SiteMapping, name: str, top: int | None, count: int
    ) -> Alerts:
        chosen = scores.highest(top)
        refuse_too_many(len(chosen))
        recipe, explainer = self._recipe(mapping), self.explainer(name, mapping)
        (parts, rows), by_place = found.places[:, chosen], dict[int, Case]()
        for index, part in enumerate(found.parts()):
            if len(places := np.flatnonzero(parts == index)):
                by_place.update(zip(places, cases_in(part, recipe, explainer, rows[places], count), strict=True))
        cases, kept = tuple(by_place[place] for place in range(len(chosen))), scores.rows(chosen)
        kept = replace(kept, extra={**kept.extra, **reason_columns(cases, count)})
        shared = {field.name: getattr(kept, field.name) for field in fields(Scores)}
        return Alerts(**shared, plain=kept, cases=cases, site=self.site, member=name, scored=len(scores))

    def _scores(self, ids: np.ndarray, probabilities: np.ndarray, name: str, warnings: tuple[str, ...] = ()) -> Scores:
        task, label = self._saved.ensemble.task, label_of(self._saved.preprocessing)
        scores = task.scores(ids, probabilities, self.classes, label, self._fit(name))
        return replace(scores, threshold=self._saved.thresholds.get(name), warnings=warnings)

    def _probabilities(self, graph: Graph, count: int, name: str) -> np.ndarray:
        ensemble, columns = self._saved.ensemble, graph.features.shape[1]
        if columns != ensemble.spec.num_features:
            raise DataError(f"The model takes {ensemble.spec.num_features} features, and this graph has {columns}.")
        probabilities = Scorer(ensemble, graph, np.arange(count)).probabilities(name)
        if not np.isfinite(probabilities).all():
            raise DataError("The features are too large to score. Scale them as they were scaled for training.")
        return probabilities


class TableModel:
    """One of a model's members, for the tables of one mapping, or else of the one that it was trained with."""

    def __init__(self, model: Model, use: str | None, mapping: SiteMapping | None) -> None:
        self._model, self.member = model, model._member(use)
        self.trained, self.recipe = model._recipe(), model._recipe(mapping)
        if self.recipe.across.sources and model._received is None:
            raise DataError(f"This model reads what crossed from the other sites: copy {RECEIVED_FILE} along with it.")
        self.received = model._received or Received()

    @cached_property
    def explainer(self) -> Explainer:
        return self._model.explainer(self.member, self.recipe.mapping)

    def score(self, unseen: Unseen, received: Received) -> tuple[Scores, Scored]:
        model, name = self._model, self.member
        own_model = Contender.TREES if Contender.TREES in model.names else name
        scorer = TableScorer(unseen, received, model._probabilities, own_model)
        is_log = model._saved.ensemble.spec.transactions
        found = scorer.transactions(name) if is_log else scorer.accounts(name, len(model.classes))
        return model._scores(found.ids, found.probabilities, name, found.warnings), found

    def drift(self, records: Records, codes: Codes) -> list[str]:
        memory = self._model._saved.memory
        return list(data_drift(self.recipe, memory.profile, records, codes)) if memory and memory.profile else []


def load(path: PathLike, model: Build | None = None) -> Model:
    """`path` is a site's folder in a run, `RUN_DIR/sites/NAME`, or the model file in it.

    `model` is the function that `fedatlas.run` was given, if it was given one.
    """
    place = _absolute(path)
    file = place / MODEL_FILE if place.is_dir() else place
    if not file.is_file():
        nearby = [place / "sites", place, place.parent]
        sites = sorted({found.parent.name for folder in nearby for found in folder.glob(f"*/{MODEL_FILE}")})
        hint = f" Here NAME is one of {listed(sites)}." if sites else ""
        raise DataError(f"There is no saved model at {place}. Name a site of a run, as in RUN_DIR/sites/NAME.{hint}")
    with custom_model(model):
        saved = read_model(file)
    kinds = {one.settings.name for one in saved.ensemble.members.values() if isinstance(one, Gnn)}
    if model is not None and "custom" not in kinds:
        raise ConfigError(f"{file} was trained with model={kinds.pop()}, and not by a function: leave model out.")
    return Model(saved, Received.beside(file), file)


def _check_count(name: str, count: Any) -> None:
    if isinstance(count, bool) or not isinstance(count, int | np.integer) or count < 1:
        raise ConfigError(f"{name} must be a whole number, 1 or more, and is {count!r}.")


def _existing(path: PathLike) -> Path:
    if not os.path.exists(_absolute(path)):  # noqa: PTH110  Path's own raises for a name that is too long
        raise DataError(f"{path} does not exist.")
    return _absolute(path)


def _absolute(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise ConfigError(f"Expected the path of a file or folder, and got a {type(path).__name__} that is none.")
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111  Path's own raises for an unknown ~user
