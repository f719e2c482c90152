"""Turning what earlier releases stored into today's form, as it is opened.

A kit is also read by Docker, so it is rewritten once, by `fedatlas upgrade`.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedatlas.report.site_verdict import VERDICT_FILE, Comparison
from fedatlas.settings.dataset import DataSpec
from fedatlas.settings.task import usual_task

_NO_MEMORY = (
    "This model was saved by FedAtlas 0.1.0, so it gives no `probability` and cannot warn of drift, and its reasons "
    "take their typical values from the files being scored. Train again to get these."
)
_THIN_PROFILE = (
    "This model remembers too little of its files to find most kinds of damage in new ones. Train again for that."
)
_NO_CALIBRATION = "This model was saved before its task had probabilities or intervals. Train again to get them."


def with_earlier_names(*paths: Path) -> list[Path]:
    """Each NAME.data.safetensors, then its earlier name. Files that an audit record lists cannot be renamed."""
    return [one for path in paths for one in (path, path.with_name(path.name.replace(".data.", ".")))]


def name_as_data(path: Path) -> None:
    """Releases before 0.2.0 wrote NAME.safetensors for `path`, which is NAME.data.safetensors. Rename such a file."""
    _, earlier = with_earlier_names(path)
    if earlier.exists() and not path.exists():
        earlier.replace(path)


def name_site_states_as_data(checkpoints: Path) -> None:
    """Rename the simulated sites' files in the checkpoint folder of a stopped run."""
    for file in list(checkpoints.glob("site-*[0-9].safetensors")):
        name_as_data(file.with_suffix(".data.safetensors"))


def current_config(values: dict[str, Any], version: int) -> dict[str, Any]:
    """A run's settings. Under format 1, an account read all edges up to its split's end."""
    if version > 1 or values["dataset"]["kind"] != "tables":
        return values
    return values | {"dataset": values["dataset"] | {"legacy_reading": True}}


def current_checkpoint(state: dict[str, Any]) -> dict[str, Any]:
    """The server's state. Format 1 had other keys, and at first no masking keys, trial or count of requests."""
    if state["format_version"] > 1:
        return state
    members = [[node, _renamed(info, layout="spec"), *rest] for node, info, *rest in state["members"]]
    sent = state["history"]["rounds_closed"] + 1  # each site is taken to have trained in every round
    history = {"requests": [{info["name"]: sent for _, info, *_ in members}, sent], **state["history"]}
    return {"keys": {}, "trial": None, **_renamed(state, half="strategy"), "members": members, "history": history}


def current_model(description: dict[str, Any], arrays: Mapping[str, Any], file: Path) -> dict[str, Any]:
    """The description in a site's model `file`. Before format 5, a link model's links were among its `arrays`."""
    if description["format_version"] >= 5:
        return description | {"links": None}
    spec = DataSpec.model_validate(description["layout"])
    task = usual_task(spec.level).model_dump()
    added = {"task": task, "reads": {}, "memory": None, "links_sha256": None, "links": arrays.get("context/links")}
    members = {name: {"own_rows": (0, 0), **entry} for name, entry in description["members"].items()}
    memory = description.get("memory")
    if not memory and spec.level != "link":
        review: dict[str, Any] = {"privacy": [], "hashes": {}, "score_bins": [], "probability_bins": []}
        review["verdict"] = _verdict_beside(file, description)
        memory = {"calibrations": {}, "review": review, "lacks": _NO_MEMORY}
    elif memory:
        lacks = [] if spec.target == "classification" else [_NO_CALIBRATION]
        if profile := memory.get("profile"):
            lacks.append(_THIN_PROFILE)
            profile = _profile_by_table(profile, spec)
        memory = memory | {"profile": profile, "lacks": " ".join(lacks) or None}
    return added | description | {"members": members, "memory": memory}


def _profile_by_table(profile: dict[str, Any], spec: DataSpec) -> dict[str, Any]:
    """Format 4 profiled a node table and an edge table. A typed graph's mixed all its types, and so is of no use."""
    time = profile["period"] and dict(zip(("first", "last"), profile["period"], strict=True))
    tables = {
        "node table": {"source": "nodes", "rows": profile["accounts"], "columns": profile["node_columns"]},
        "edge table": {"source": "edges", "rows": profile["edges"], "columns": profile["edge_columns"], "time": time},
    }
    examples = profile["edges" if spec.transactions else "accounts"]
    return {"accounts": profile["accounts"], "examples": examples, "tables": {} if spec.relations else tables}


def _verdict_beside(file: Path, description: dict[str, Any]) -> Any:
    """Release 0.1.0 kept the site's verdict only in a file of its own. Scoring needs none, so a bad one is left out."""
    try:
        verdict = Comparison.model_validate_json(file.with_name(VERDICT_FILE).read_bytes())
    except (OSError, ValueError):
        return None
    return verdict if (verdict.site, verdict.chosen) == (description["site"], description["chosen"]) else None


def current_reply_header(text: str) -> str:
    """The JSON header of a reply that a site has kept. Protocol 1 had other keys."""
    return json.dumps(_renamed(json.loads(text), card="info", conclusion="final"))


def _renamed(values: dict[str, Any], **names: str) -> dict[str, Any]:
    return {names.get(key, key): value for key, value in values.items()}
