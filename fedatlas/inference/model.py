"""Scoring new data with a site's saved model, offline."""

import importlib
import os
import re
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from fedatlas.data.link_graph import LinkGraph, Links
from fedatlas.datasets.links.named import saved_terms
from fedatlas.datasets.opening import read_mapping
from fedatlas.datasets.pyg.data import read_graph
from fedatlas.datasets.pyg.edge_use import as_trained
from fedatlas.datasets.pyg.hetero_data import HeteroLayout, flattened, is_hetero
from fedatlas.datasets.unseen import mapped_like
from fedatlas.errors import ConfigError, DataError
from fedatlas.features.across.received import Received
from fedatlas.inference.alerts import MOST_REASONS, Alerts, refuse_too_many, with_known_labels
from fedatlas.inference.model_file import LINKS_FILE, MODEL_FILE, SiteModel, read_model
from fedatlas.inference.predictor import Predictor
from fedatlas.io.faults import listed
from fedatlas.io.frames import is_frame
from fedatlas.models.ensemble import Gnn
from fedatlas.models.pyg.settings import Build, custom_model
from fedatlas.report.site_scores import Scores, Suggestions, write_output
from fedatlas.schema.mapping import SiteMapping
from fedatlas.settings.run import DATASET_KINDS, DEVICE_PATTERN

__all__ = ["Alerts", "Model", "Scores", "Suggestions", "load"]

PathLike = str | os.PathLike[str]


class Model:
    """The model that a site kept, and the others that it compared."""

    def __init__(self, saved: SiteModel, received: Received | None = None, file: Path | None = None) -> None:
        self.saved, self._received, self._file = saved, received, file
        self.site, self.chosen, self.names = saved.site, saved.chosen, tuple(saved.ensemble.members)
        self.task, self.target, self.classes = saved.ensemble.spec.level, saved.ensemble.spec.target, saved.classes

    def __repr__(self) -> str:
        return f"Model(site={self.site!r}, chosen={self.chosen!r}, classes={self.classes!r})"

    @property
    def lacks(self) -> str | None:
        """What the file cannot give that most can, as a sentence."""
        memory = self.saved.memory
        if memory is None or self.chosen in memory.calibrations:
            return memory.lacks if memory else None
        columns = self.saved.ensemble.task.calibrated_columns
        return memory.lacks or f"This model gives no {columns}: its validation data had too few labels to calibrate on."

    def predictor(
        self, use: str | None = None, mapping: SiteMapping | None = None, horizon: float | None = None
    ) -> Predictor:
        saved = self.saved
        if horizon is not None:
            task = saved.ensemble.task.at_horizon(horizon, saved.label)
            saved = replace(saved, ensemble=replace(saved.ensemble, task=task))
        return Predictor(saved, self._received, use, mapping)

    def predict(
        self,
        data: Any = None,
        *,
        nodes: Any = None,
        edges: Any = None,
        tables: Any = None,
        use: str | None = None,
        since: Any = None,
        unlabelled_only: bool = False,
        top: int | None = None,
        reasons: int | None = None,
        allow_damage: bool = False,
        strict: bool = False,
        horizon: float | None = None,
    ) -> Scores:
        """Score a site's folder or a PyG `Data`, or else `nodes` and `edges` like those it was trained on.

        Those are paths, or pandas, Polars or Arrow tables; or dicts of them, if it was trained on several.
        A model of a database takes `tables`, as `Site` does.
        A model of images or of whole graphs takes the path of such files.
        `use` is one of `names`, in place of the model that the site kept.
        `since` keeps the rows from that time on, and `unlabelled_only` those with no label yet. All rows are read.
        `top` keeps only so many highest scores, in order. `reasons` makes the result `Alerts`, with up to so many
        reasons each: for the `top`, or else for all that are predicted positive.
        Files that look damaged are an error unless `allow_damage` is set. `strict` makes any other drift one too.
        `horizon` is the time by which a survival model gives the risk. By default it is the last of its grid.
        """
        predictor = self.predictor(use, horizon=horizon)
        if self.task == "link":
            raise ConfigError("This model ranks links: call `suggest`.")
        are_tables = self.task == "node" and (data is None or isinstance(data, str | os.PathLike))
        self._check_request(top, reasons, strict=strict, are_tables=are_tables)
        if self.task == "node" and (data is None) == (nodes is None and edges is None and tables is None):
            raise ConfigError(
                "Name what to score: either a site's folder, or a node table and its edge table, or `tables`."
            )
        if not are_tables:
            if since is not None or unlabelled_only:
                raise ConfigError("--since and --unlabelled-only choose rows of tables, and this data is no table.")
            scores = (self._score_graph if self.task == "node" else self._score_examples)(data, predictor)
            return scores.rows(scores.highest(top)) if top else scores

        folder = Path() if data is None else _absolute(data)
        mapped = (
            mapped_like(predictor.trained, nodes, edges, tables) if data is None else nullcontext(read_mapping(folder))
        )
        with mapped as mapping:
            predictor = self.predictor(use, mapping, horizon)
            files = predictor.read(folder, allow_damage=allow_damage)
        prediction = predictor.predict_files(files, since, unlabelled_only=unlabelled_only, strict=strict)
        scores = prediction.scores
        if not (top or reasons):
            return scores
        highest = scores.highest(top)
        alerts = with_known_labels(scores.rows(highest))
        if not reasons:
            return alerts
        refuse_too_many(len(highest))
        cases = predictor.explain(prediction.rows(highest), reasons, drawn=True)
        return Alerts.of(alerts, cases, reasons, site=self.site, member=predictor.member, scored=len(scores))

    def write_card(self, path: PathLike) -> None:
        """One HTML page for a reviewer."""
        from fedatlas.inference.card import Card

        write_output(_absolute(path), Card(self.saved, self._file).page().encode())

    def suggest(self, data: PathLike | None = None, *, top: int = 10, use: str | None = None) -> Suggestions:
        """A link model's best items for each user, missing facts, or next contacts.

        They follow from the links in `data`, or else from those that the site had when it trained.
        """
        from fedatlas.models.links.suggestions import top_links

        if self.task != "link":
            raise ConfigError("This model gives classes: call `predict`.")
        saved = self.saved
        member, path = self.predictor(use).member, None if data is None else _existing(data)
        _check_count("top", top)
        own = None if saved.links is None else LinkGraph.of(saved_terms(saved.preprocessing), Links(*saved.links))
        if path is not None:
            graph, warnings = self._source().read_new(saved.preprocessing, path)
        elif own:
            graph, warnings = own, []
        else:
            raise DataError(f"Name a file of links, or copy {LINKS_FILE} along with the model.")
        columns, notes = top_links(saved.ensemble, member, graph, own, top)
        return Suggestions(columns, (*warnings, *notes))

    def _source(self) -> ModuleType:
        return importlib.import_module(DATASET_KINDS[self.saved.preprocessing["kind"]].source)

    def _check_request(self, top: int | None, reasons: int | None, *, strict: bool, are_tables: bool) -> None:
        if top is not None:
            _check_count("top", top)
        if reasons is not None:
            _check_count("reasons", reasons)
        if (reasons or strict) and not are_tables:
            raise ConfigError("Reasons and the check for drift name the columns of a schema, so they are for tables.")
        if strict and not (self.saved.memory and self.saved.memory.profile):
            raise ConfigError(f"Drift cannot be checked, so leave out --strict. {self.lacks}")
        if reasons and reasons > MOST_REASONS:
            raise ConfigError(f"An alert has at most {MOST_REASONS} reasons, and {reasons} were asked for.")
        if reasons and not top and not self.saved.ensemble.spec.is_binary:
            raise ConfigError("The label has no positive class, so say with --top how many scores get reasons.")
        refuse_too_many((top or 0) if reasons else 0)

    def _score_graph(self, data: Any, predictor: Predictor) -> Scores:
        if is_frame(data):
            raise ConfigError("Say which table this is: predict(nodes=table), predict(edges=table), or both.")
        if self.saved.ensemble.spec.transactions:
            raise ConfigError("This model scores a log of transactions: name its folder, or its file as `edges`.")
        spec, layout = self.saved.ensemble.spec, self.saved.preprocessing.get("hetero")
        if is_hetero(data) != bool(layout) or (spec.relations and not layout):
            trained = "a HeteroData" if layout else "typed tables" if spec.relations else "a graph without types"
            raise ConfigError(f"The model was trained on {trained}, and scores only that.")
        try:
            flat = flattened(data, HeteroLayout.checked(layout)) if layout else None
            graph, left_out = as_trained(flat.site if flat else read_graph(data), spec)
        except ValueError as error:
            raise DataError(f"Cannot score this graph: {error}") from None
        ids = flat.ids if flat else np.arange(graph.num_nodes)
        scores = replace(predictor.predict_graph(graph, ids).scores, warnings=left_out)
        return replace(scores, extra={**scores.extra, "type": flat.types}) if flat else scores

    def _score_examples(self, data: Any, predictor: Predictor) -> Scores:
        takes_graphs = self.saved.preprocessing.get("pyg")
        if not (takes_graphs or isinstance(data, str | os.PathLike)):
            raise ConfigError("Name the folder or file to score, in the form that the model was trained on.")
        data = data if takes_graphs else _existing(data)
        graph = self._source().read_new(self.saved.preprocessing, self.saved.ensemble.spec, data)
        return predictor.predict_graph(graph, graph.ids).scores


def load(path: PathLike, model: Build | None = None, *, only: str | None = None, device: str = "auto") -> Model:
    """`path` is a site's folder in a run, `RUN_DIR/sites/NAME`, or the model file in it.

    `model` is the function that `fedatlas.run` was given, if it was given one.
    `only` names the one member that will be used. If that needs no network, torch is not imported.
    `device` is where a network scores: `cpu`, `cuda`, `cuda:N`, or `auto`, which takes a GPU for a large graph.
    """
    if not (isinstance(device, str) and re.fullmatch(DEVICE_PATTERN, device)):
        raise ConfigError(f"The device is auto, cpu, cuda or cuda:N, and not {device!r}.")
    place = _absolute(path)
    file = place / MODEL_FILE if place.is_dir() else place
    if not file.is_file():
        nearby = [place / "sites", place, place.parent]
        sites = sorted({found.parent.name for folder in nearby for found in folder.glob(f"*/{MODEL_FILE}")})
        hint = f" Here NAME is one of {listed(sites)}." if sites else ""
        raise DataError(f"There is no saved model at {place}. Name a site of a run, as in RUN_DIR/sites/NAME.{hint}")
    with custom_model(model):
        saved = read_model(file, only)
    saved.ensemble.device = device
    kinds = {one.settings.name for one in saved.ensemble.members.values() if isinstance(one, Gnn)}
    if model is not None and "custom" not in kinds:
        raise ConfigError(
            f"{file} was trained with model={next(iter(kinds), 'trees')}, and not by a function: leave model out."
        )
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
