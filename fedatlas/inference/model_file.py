"""A site's models as one safetensors file: arrays, and a JSON description of them. Nothing in it is code.

The file holds no row and no id. A link model's links and names are in a second file, which is named as data.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from fedatlas.datasets.preprocessor import Preprocessor, class_names, label_of
from fedatlas.errors import ConfigError, DataError
from fedatlas.inference.memory import Memory
from fedatlas.models.ensemble import Blend, Ensemble, Gnn, Member, Trees
from fedatlas.models.forest import Forest
from fedatlas.models.linear.member import Linear
from fedatlas.registry import MODELS, TASKS, Registry
from fedatlas.schema.definition import Label
from fedatlas.settings.dataset import DataSpec
from fedatlas.storage.migrations import current_model
from fedatlas.storage.packing import pack, read_packed
from fedatlas.storage.results import SHARED_MODEL_KIND
from fedatlas.tasks.base import build_task

MODEL_FILE, LINKS_FILE = "model.safetensors", "links.data.safetensors"
#: 2 added the task, and models that are plug-ins or PyG modules.
#: 3 added transactions, what crosses between sites, and the memory.
#: 4 added amounts, several labels, typed graphs and encoded columns.
#: 5 moved a link model's links and names to LINKS_FILE, and added intervals and a calibration for each label.
#: 6 added linear and item-to-item members, survival, and a blend's weights and intercepts.
FORMAT_VERSION = 6
_LINKS_FORMAT_VERSION = 1
#: In place of a member's name: the one that the site kept.
KEPT = "(kept)"
#: The keys of a link model's preprocessing that name the site's users, items and terms.
_NAMING_KEYS = ("terms", "synonyms")
_NOTICE = "Do not share: this file was fitted to the site's own data, and is as sensitive as that data."

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class SiteModel:
    site: str
    ensemble: Ensemble
    #: The member that the site kept.
    chosen: str
    #: By member: the score above which it calls a node positive. Without one, it names the likeliest class.
    thresholds: Mapping[str, float] = field(default_factory=dict)
    preprocessing: Mapping[str, Any] = field(default_factory=dict)
    #: The heads, relations and tails of a link site's links. None if its model was copied without LINKS_FILE.
    links: np.ndarray | None = None
    #: A link model has none.
    memory: Memory | None = None

    @cached_property
    def preprocessor(self) -> Preprocessor | None:
        """How the tables of training were read. Any other kind of data has none."""
        return Preprocessor.checked(self.preprocessing) if "agreed" in self.preprocessing else None

    @cached_property
    def label(self) -> Label | None:
        return label_of(self.preprocessing)

    @cached_property
    def classes(self) -> tuple[Any, ...]:
        spec = self.ensemble.spec
        return () if spec.level == "link" else class_names(self.preprocessing, spec.num_classes)


def model_files(model: SiteModel) -> dict[str, bytes]:
    """The content of each file of a model, by its name."""
    if model.links is None:
        return {MODEL_FILE: _model_bytes(model, None)}
    naming = {key: value for key, value in model.preprocessing.items() if key in _NAMING_KEYS}
    links = pack({"format_version": _LINKS_FORMAT_VERSION, "links": model.links, "preprocessing": naming})
    nameless = replace(model, preprocessing=_with_agreed_names_only(model.preprocessing))
    return {MODEL_FILE: _model_bytes(nameless, hashlib.sha256(links).hexdigest()), LINKS_FILE: links}


def _with_agreed_names_only(preprocessing: Mapping[str, Any]) -> dict[str, Any]:
    terms = preprocessing["terms"]
    names, relations = terms["agreed"]
    agreed = {"names": terms["names"][:names], "relations": terms["relations"][:relations], "first_user": None}
    return {**preprocessing, "terms": terms | agreed, "synonyms": {}}


def packed_members(ensemble: Ensemble) -> tuple[dict[str, Any], Arrays]:
    """The members as plain values and arrays."""
    arrays: Arrays = {}
    members = {}
    for name, member in ensemble.members.items():
        members[name], own_arrays = _packed(member)
        arrays |= {f"{name}/{key}": np.array(array, order="C") for key, array in own_arrays.items()}
    return {"members": members, "reads": ensemble.reads}, arrays


def unpacked_members(description: Mapping[str, Any], arrays: Arrays, empty: Ensemble) -> Ensemble:
    empty.reads = {name: tuple(sources) for name, sources in description["reads"].items()}
    for name, entry in description["members"].items():
        empty.members[name] = _unpacked(entry, _under(name, arrays), empty)
    return empty


def _model_bytes(model: SiteModel, links_hash: str | None) -> bytes:
    members, arrays = packed_members(model.ensemble)
    description = {
        "format_version": FORMAT_VERSION,
        "notice": _NOTICE,
        "site": model.site,
        "layout": model.ensemble.spec.model_dump(),
        "task": model.ensemble.task.settings.model_dump(),
        **members,
        "chosen": model.chosen,
        "thresholds": dict(model.thresholds),
        "preprocessing": dict(model.preprocessing),
        "memory": model.memory and model.memory.model_dump(mode="json"),
        "arrays_sha256": _digest(arrays),
        "links_sha256": links_hash,
    }
    return save(arrays, metadata={"fedatlas": json.dumps(description)})


def read_model(path: Path, only: str | None = None) -> SiteModel:
    """With `only`, a member's name or KEPT, networks that this member does not build on are left out."""
    try:
        with safe_open(path, "numpy") as file:
            description = json.loads(file.metadata()["fedatlas"])
            if description.get("kind") == SHARED_MODEL_KIND:
                raise DataError(
                    f"{path} holds only a run's shared parameters, with no schema or threshold to score by. Name a "
                    "site's own model, as in RUN_DIR/sites/NAME. A new site gets one with `fedatlas join`."
                )
            if (version := description["format_version"]) > FORMAT_VERSION:
                raise DataError(f"{path} has format version {version}, from a newer FedAtlas: upgrade to read it.")
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if _digest(arrays) != description["arrays_sha256"]:
            raise ValueError("the arrays have changed")
        description = current_model(description, arrays, path)
        if description["chosen"] not in (members := description["members"]):
            raise ValueError("the chosen model is missing")
        if (only := description["chosen"] if only == KEPT else only) in members:
            description["members"] = _needed_by(str(only), members)
        model = _unpacked_model(description, arrays)
        if description["links_sha256"]:
            return _with_links(model, path.with_name(LINKS_FILE), description["links_sha256"])
        return model
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror or error}.") from None
    except (SafetensorError, ValueError, KeyError, TypeError, AttributeError, RuntimeError):
        raise DataError(f"{path} is damaged, or is not a site's FedAtlas model. Copy it again from the run.") from None


def _builds_on(entry: dict[str, Any]) -> set[str]:
    return {name for name in (*entry.get("parts", ()), entry.get("fed_by"), entry.get("network")) if name}


def _needed_by(name: str, members: dict[str, Any]) -> dict[str, Any]:
    """A member comes after those that it builds on. Plain trees stay, since they tell a rehearsal's other sites."""
    needed = {name}
    for other, entry in reversed(members.items()):
        if other in needed or (entry["kind"] == "trees" and not entry["fed_by"]):
            needed |= {other, *_builds_on(entry)}
    return {other: entry for other, entry in members.items() if other in needed}


def _with_links(model: SiteModel, path: Path, expected_hash: str) -> SiteModel:
    if not path.exists():
        if any(model.preprocessing["terms"]["own"]):
            raise DataError(
                f"This model has terms of its site's own, which {LINKS_FILE} names: copy that along with it."
            )
        return model
    if hashlib.sha256(path.read_bytes()).hexdigest() != expected_hash:
        raise DataError(f"{path} is damaged, or belongs to another model. Copy it again from the run.")
    stored = read_packed(path, _LINKS_FORMAT_VERSION)
    return replace(model, links=stored["links"], preprocessing={**model.preprocessing, **stored["preprocessing"]})


def _packed(member: Member) -> tuple[dict[str, Any], Arrays]:
    if isinstance(member, Blend):
        return {"kind": "blend", **asdict(member)}, {}
    if isinstance(member, Linear):
        return {"kind": "linear"}, member.arrays()
    if isinstance(member, Trees):
        arrays = asdict(member.forest)
        arrays |= {} if member.columns is None else {"columns": member.columns}
        return {"kind": "trees", "fed_by": member.fed_by}, arrays
    if not isinstance(member, Gnn):
        return {"kind": "item_to_item", **asdict(member)}, {}
    arrays = {name: values.cpu().numpy() for name, values in member.network.state_dict().items()}
    if member.centre is not None:
        arrays["centre"] = member.centre
    sizes = {"structure_width": member.structure_width, "own_rows": member.own_rows}
    return {"kind": "gnn", "model": member.settings.model_dump(), **sizes}, arrays


def _unpacked_model(description: dict[str, Any], arrays: Arrays) -> SiteModel:
    spec = DataSpec.model_validate(description["layout"])
    task = _section(description["task"], TASKS)
    ensemble = unpacked_members(description, arrays, Ensemble(spec, build_task(task)))
    thresholds = {name: float(threshold) for name, threshold in description["thresholds"].items()}
    site, chosen, preprocessing = (description[key] for key in ("site", "chosen", "preprocessing"))
    memory = Memory.model_validate(description["memory"]) if description["memory"] else None
    if memory and memory.typical and len(memory.typical.row) != spec.num_features:
        raise ValueError("the memory is of other inputs")
    return SiteModel(site, ensemble, chosen, thresholds, preprocessing, description["links"], memory)


def _section(values: dict[str, Any], registry: Registry[Any]) -> Any:
    if (name := values["name"]) not in registry:
        raise ConfigError(f"This model was trained with the plug-in {name!r}: install the package that offers it.")
    return registry[name].model_validate(values)


def _under(name: str, arrays: Arrays) -> Arrays:
    return {key.partition("/")[2]: array for key, array in arrays.items() if key.startswith(f"{name}/")}


def _unpacked(entry: dict[str, Any], arrays: Arrays, earlier: Ensemble) -> Member:
    if not _builds_on(entry) <= earlier.members.keys():
        raise ValueError("a member builds on one that is missing")
    if entry["kind"] == "blend":
        return Blend(tuple(entry["parts"]), tuple(entry.get("weights", ())), entry.get("shifts", {}))
    if entry["kind"] == "item_to_item":
        from fedatlas.models.links.item_to_item import ItemToItem

        return ItemToItem(float(entry["penalty"]), float(entry["weight"]), entry["network"])
    if entry["kind"] == "linear":
        return Linear(**arrays)
    if entry["kind"] == "trees":
        columns = arrays.pop("columns", None)
        return Trees(Forest(**arrays), entry["fed_by"], columns)
    return _unpacked_network(entry, arrays, earlier)


def _unpacked_network(entry: dict[str, Any], arrays: Arrays, earlier: Ensemble) -> Gnn:
    import torch

    from fedatlas.models.build import build_network

    settings, centre = _section(entry["model"], MODELS), arrays.pop("centre", None)
    own_terms, own_relations = entry["own_rows"]
    network = build_network(settings, earlier.spec, entry["structure_width"], 0, (own_terms, own_relations))
    shapes = {name: tuple(values.shape) for name, values in network.state_dict().items()}
    for name in sorted(shapes.keys() | arrays.keys()):
        if (built := shapes.get(name)) != (saved := arrays[name].shape if name in arrays else None):
            raise ConfigError(
                f"model={settings.name} does not build the network that was saved: {name} has shape {built} in it, "
                f"and {saved} in the file. Give the same function, or install the same plug-in, as for training."
            )
    network.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
    return Gnn(network, settings, entry["structure_width"], centre, own_rows=(own_terms, own_relations))


def _digest(arrays: Arrays) -> str:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(name.encode() + arrays[name].tobytes())
    return digest.hexdigest()
