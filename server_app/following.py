"""Config groups that follow from values. Hydra can choose a file by another file's name, but not by a value."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedatlas import package
from fedatlas.privacy.units import unit_of_schema
from fedatlas.registry import STRATEGIES, plugin_conf_folders
from fedatlas.settings.dataset import as_texts
from fedatlas.settings.privacy import OWN_ROW_UNITS
from fedatlas.settings.run import DATASET_KINDS, parse_section
from fedatlas.settings.tables import SCHEMA_FILE, holds_a_log, stated_in
from fedatlas.settings.task_datasets import LinksSettings

Composed = Mapping[str, Any]
_OTHER_TARGETS = ("regression", "multilabel", "survival")
_FEW_CLASSES = 20


def kind_of_tables(composed: Composed) -> dict[str, str]:
    folder = _first_folder(composed)
    groups = groups_for(folder, with_task=not composed.get("task")) if folder else {}
    is_named = _value(composed, "dataset.kind") == "tu"
    return {group: option for group, option in groups.items() if not (is_named and group == "dataset")}


def groups_for(folder: Path, *, with_task: bool = True) -> dict[str, str]:
    """Return the config groups that a site's folder calls for. A real site's coordinator must type these."""
    groups = {"dataset": "transactions"} if holds_a_log(folder) else {}
    if stated_in(folder / "mapping.yaml", "nodes", "graph") is not None:
        groups["dataset"] = "tu"
    if with_task and (task := stated_in(folder / SCHEMA_FILE, "label", "task")) in _OTHER_TARGETS:
        groups["task"] = task
    return groups


def unit_of_tables(composed: Composed) -> dict[str, str]:
    """The unit that a private run on tables starts from. Real sites then say what their own schemas call for."""
    is_private_tables = (_value(composed, "privacy.name"), _value(composed, "dataset.kind")) == ("dp", "tables")
    if not is_private_tables or _value(composed, "privacy.unit"):
        return {}
    folder = _first_folder(composed)
    return {"privacy.unit": unit_of_schema(folder / SCHEMA_FILE) if folder else "transaction"}


def _first_folder(composed: Composed) -> Path | None:
    if _value(composed, "dataset.kind") not in ("tables", "tu"):
        return None
    folders = as_texts(_value(composed, "dataset.sites") or _value(composed, "dataset.path"))
    return Path(folders[0]).expanduser() if isinstance(folders, tuple) and folders else None


def _model_for_transactions(composed: Composed) -> dict[str, str]:
    if _value(composed, "dataset.kind") != "transactions" or _value(composed, "model.name"):
        return {}
    if not parse_section(composed.get("strategy"), "strategy", STRATEGIES).tree_form(None):
        return {}
    asks_for_trees = any(_value(composed, f"model.{key}") for key in ("max_depth", "learning_rate", "l2"))
    return {"model": "rules" if _value(composed, "privacy.name") == "dp" and not asks_for_trees else "trees"}


def _trees_for_a_database(composed: Composed) -> dict[str, str]:
    """Choose trees for a database without privacy, wherever they can run and the classes are few."""
    folder, model = _first_folder(composed), _value(composed, "model.name")
    if not (folder and stated_in(folder / SCHEMA_FILE, "database")) or _value(composed, "privacy.name") != "off":
        return {}
    strategy = parse_section(composed.get("strategy"), "strategy", STRATEGIES)
    needs_a_network = (
        not strategy.tree_form(None)
        or strategy.top_k < 1
        or composed.get("aggregation") == "async"
        or _value(composed, "model.centre")
        or len(stated_in(folder / SCHEMA_FILE, "label", "classes") or ()) > _FEW_CLASSES
        or _is_a_graph_of_texts(folder / SCHEMA_FILE)
    )
    return {"model": "shallow_trees"} if model == "trees" or not (model or needs_a_network) else {}


def _is_a_graph_of_texts(schema: Path) -> bool:
    """Whether the inputs are words with no times, as in a bibliography. Trees learn little from those."""
    if stated_in(schema, "database", "time_type"):
        return False
    return any(isinstance(one, dict) and one.get("tokens") == "words" for one in stated_in(schema, "columns") or ())


def strategy_without_graphs(composed: Composed) -> dict[str, str]:
    """Choose `auto`'s strategy where FedStar cannot run. It needs a graph, and under privacy nodes."""
    kind, is_private = (
        DATASET_KINDS.get(str(_value(composed, "dataset.kind"))),
        _value(composed, "privacy.name") == "dp",
    )
    choices = {"record": "feddk"} | ({"link": "fedadam"} if is_private else {})
    choices |= {"graph": "feddk"} if is_private and _value(composed, "privacy.unit") != "site" else {}
    return {"strategy": choices[kind.level]} if kind and kind.level in choices else {}


def _steps_for_targets(composed: Composed) -> dict[str, str]:
    """Under differential privacy each step costs noise, and its own files say how many to take."""
    kind, has_classes = str(_value(composed, "dataset.kind")), _value(composed, "task.name") not in _OTHER_TARGETS
    if has_classes or _value(composed, "privacy.name") == "dp" or kind not in files_of("task/data"):
        return {}
    return {"task/data": kind}


def _noise_for_sums(composed: Composed) -> dict[str, str]:
    noised_sums = _value(composed, "privacy.name") == "dp" and _value(composed, "across.sums") is True
    return {"privacy/across": "sums"} if noised_sums else {}


def _private_tuning(composed: Composed) -> dict[str, str]:
    if _value(composed, "privacy.name") != "dp":
        return {}
    unit, kind = _value(composed, "privacy.unit"), DATASET_KINDS.get(str(_value(composed, "dataset.kind")))
    links = kind if kind and issubclass(kind, LinksSettings) else None
    splits = _value(composed, "privacy.aggregation") == "secure" and unit != "site"
    options = {
        "privacy/masks": _value(composed, "privacy.aggregation"),
        "privacy/unit": not links and str(unit) in OWN_ROW_UNITS and (unit if unit == "transaction" else "own_rows"),
        "privacy/transaction": unit == "transaction" and _value(composed, "dataset.kind"),
        "privacy/links": links and _value(composed, "dataset.kind"),
        "privacy/link_unit": links and (unit or links.units[0]),
        "privacy/split": splits and _value(composed, "strategy.name"),
        "privacy/model": _value(composed, "model.name"),
    }
    return {group: str(option) for group, option in options.items() if str(option) in files_of(group)}


def files_of(group: str) -> set[str]:
    folders = (package.folder("conf"), *plugin_conf_folders())
    return {file.stem for folder in folders for file in (folder / group).glob("*.yaml")}


def _value(composed: Composed, key: str) -> Any:
    section, _, name = key.partition(".")
    return composed[section].get(name) if isinstance(composed.get(section), dict) else None


#: In order: each sees what those before it have chosen.
FOLLOWING = (_model_for_transactions, _trees_for_a_database, _steps_for_targets, _noise_for_sums, _private_tuning)
