"""What a run may still choose for itself: the keys that neither the user nor a config file has set, and its end."""

from collections.abc import Mapping
from typing import Any

from fedatlas.errors import ConfigError, UnknownKeyError
from fedatlas.registry import STRATEGIES
from fedatlas.server_app.following import files_of
from fedatlas.settings.adapt import FORM_KEYS, OPEN_KEYS, PATIENCE
from fedatlas.settings.strategy import StrategySettings

AUTO = "auto"
#: `tuned=false`, as Hydra has it.
NOT_TUNED = "~tuned"


def wants_auto(groups: Mapping[str, str], given: Mapping[str, Any]) -> bool:
    """An experiment keeps the strategy that it was recorded with, and a key of FedStar's alone names FedStar."""
    implied = sorted({"strategy.name", *_own_keys("fedstar")} & given.keys())
    if groups.get("strategy") == AUTO and implied:
        raise UnknownKeyError(f"strategy=auto has no key {implied[0]}. Name the strategy that it is for.", implied[0])
    is_named = is_off(given, "adapt") or implied or groups.keys() & {"strategy", "experiment"}
    return groups.get("strategy") == AUTO or not is_named


def _own_keys(strategy: str) -> set[str]:
    return {
        f"strategy.{key}" for key in STRATEGIES[strategy].model_fields.keys() - StrategySettings.model_fields.keys()
    }


def is_off(given: Mapping[str, Any], key: str) -> bool:
    if (text := str(given.get(key, True)).lower()) not in ("true", "false"):
        raise ConfigError(f"{key}: needs true or false, got {given[key]!r}.")
    return text == "false"


def left_open(
    composed: Mapping[str, Any], groups: Mapping[str, str], given: Mapping[str, Any], *, auto: bool
) -> dict[str, Any]:
    """`composed`, with `adapt` as the list of keys that are open, and with the patience of a run that may stop."""
    strategy = composed["strategy"].get("name") if isinstance(composed["strategy"], Mapping) else None
    is_tuned = strategy in files_of(f"tuned/{groups.get('dataset')}") and not is_off(given, "tuned")
    adapts = composed.get("adapt", not is_tuned) and ("adapt" in given or "experiment" not in groups)
    wanted = set(OPEN_KEYS if adapts else ()) - {"strategy"}
    if strategy not in ("fedstar", "flatland") or _own_keys(strategy) & given.keys():
        wanted -= FORM_KEYS
    if auto:
        wanted |= {"strategy", "model.name"}
    stops = "rounds" not in given and "experiment" not in groups and not composed.get("lr_decay")
    # FlatLand's space is named last, so that a default of trees comes first, and the probe may start flat.
    is_curved = strategy == "flatland" and composed["strategy"].get("curvature") != "flat"
    model = composed.get("model", {})
    space = {"model": {"name": "lorentz", **model}} if is_curved and isinstance(model, Mapping) else {}
    # The decay that tables start from is no choice of the user's, and a typed graph needs less.
    loose = (
        {"strategy", "weight_decay"}
        if groups.get("dataset") == "tables" and "weight_decay" not in given
        else {"strategy"}
    )
    return {
        "patience": PATIENCE if stops else None,
        **{key: value for key, value in composed.items() if key != "tuned"},
        **space,
        "adapt": [key for key in OPEN_KEYS if key in wanted and (key in loose or not _is_set(composed, key))],
    }


def with_open_terms(composed: dict[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """`composed`, with the keys of `privacy=dp` that follow from the sites' sizes and schemas marked as open."""
    privacy, dataset = composed.get("privacy"), composed.get("dataset")
    if not (isinstance(privacy, dict) and isinstance(dataset, dict) and privacy.get("name") == "dp"):
        return composed
    is_open = {"unit": dataset.get("kind") == "tables" and "privacy.unit" not in given, "delta": "delta" not in privacy}
    is_open["gain_share"] = "privacy.gain_share" not in given
    return composed | {"privacy": privacy | {"open": [key for key in is_open if is_open[key]]}}


def _is_set(composed: Mapping[str, Any], key: str) -> bool:
    section, _, name = key.rpartition(".")
    held = composed.get(section) if section else composed
    return isinstance(held, Mapping) and name in held
