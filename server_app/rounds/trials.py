"""What the probe tries, and in which order. Each stage's changes are set against the best settings so far."""

from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from fedatlas.models.features import WIDE_COLUMNS
from fedatlas.protocol.messages import SiteInfo
from fedatlas.registry import STRATEGIES, parse_settings
from fedatlas.settings.adapt import TRIAL_ROUNDS
from fedatlas.settings.run import Settings
from fedatlas.settings.strategy import StrategySettings
from fedatlas.strategies.evidence import CLEAR_GAIN

#: By dotted key. The first names the trial, and must be open. The others go with it, where they are.
Changes = Mapping[str, Any]

#: The decay that tuning finds on the public graphs is near this over the training labels to the power 1.5.
_DECAY, _DECAY_RANGE = 15, (2.5e-5, 5e-3)
_FAST_RATE = 0.04
#: On a database of words, input dropout helped on validation data with 80 training labels, and not with 300.
_FEW_LABELS = 200
#: In standard errors. It is enough to change the model, where leaving `fedadam` takes a clear gain.
_SOME_GAIN = 0.5
#: The settings under which a strategy trains exactly as `fedadam` does. FedDK starts so by itself, with one cluster.
_SPECIAL_CASES: Mapping[str, Changes] = {
    "fedstar": {"strategy.groups": 1, "strategy.outlier_tolerance": None, "model.vote": 0},
    "flatland": {"strategy.curvature": "flat", "model.name": "gcn"},
}


class Proposal(NamedTuple):
    changes: Changes
    #: The gain in validation score that it needs, in standard errors.
    margin: float = _SOME_GAIN


Stage = Callable[[Settings, Settings, Sequence[SiteInfo]], list[Proposal]]


def adapts_model(settings: Settings) -> bool:
    return settings.dataset.level == "node" and settings.model.adapts


def stages(given: Settings) -> list[Stage]:
    """Each takes the settings as given, the best so far, and the sites."""
    of_model: list[Stage] = [_root, _depth, _scaling] if adapts_model(given) else []
    return [*of_model, _sharing, _structure, _structure_groups]


def starting_changes(given: Settings, sites: Sequence[SiteInfo]) -> list[Changes]:
    """Made with no trial. Sites with other columns or classes cannot run `fedadam`."""
    recipe = [] if given.dataset.kind == "tables" else [_recipe(given, sites)]
    recipe = [*recipe, *_for_types(given, sites)] if adapts_model(given) else []
    name = given.strategy.name
    if len({site.spec for site in sites}) == 1:
        if "strategy" in given.adapt and name == "fedstar" and not _expects_structure(given):
            return [{"strategy": "fedadam"}, *recipe]
        if "strategy" not in given.adapt and name in _SPECIAL_CASES and {*_SPECIAL_CASES[name]} <= {*given.adapt}:
            return [{**_SPECIAL_CASES[name], **_personal_rate("fedadam", name)}, *recipe]
    return [*recipe, {"model.vote": _vote(given)}] if given.strategy.structure_width() and _vote(given) < 1 else recipe


def is_special_case(settings: Settings) -> bool:
    """Whether FedStar or FlatLand is set to train as `fedadam` does."""
    case = _SPECIAL_CASES.get(settings.strategy.name, {})
    return bool(case) and all(attrgetter(key)(settings) == value for key, value in case.items())


def _recipe(given: Settings, sites: Sequence[SiteInfo]) -> Changes:
    """A fast rate lets a few rounds tell models apart. Weight decay shows only later, so it follows a rule."""
    counts, is_joint = [site.examples for site in sites], bool(given.strategy.shared_roles())
    labels = sum(counts) if is_joint else np.mean(counts)
    decay = float(f"{np.clip(_DECAY * labels**-1.5, *_DECAY_RANGE):.1g}")
    recipe: dict[str, float] = {"weight_decay": decay, "weight_decay_warmup": 20}
    if is_joint:
        recipe["alone_lr"] = _FAST_RATE  # or joining would get the credit for the rate
    if given.strategy.server_optimizer == "adam":
        recipe["strategy.server_lr" if is_joint else "strategy.personal_lr"] = _FAST_RATE
    return recipe


def _for_types(given: Settings, sites: Sequence[SiteInfo]) -> list[Changes]:
    """In a typed graph the nearest node of one's own type is two edges away.

    What comes from afar is a mean of means, and needs large weights. So dropout takes the place of most weight decay.
    """
    spec = sites[0].spec
    if not spec.relations:
        would_overfit = spec.linked_texts and sum(site.examples for site in sites) < _FEW_LABELS
        return [{"model.input_dropout": 0.7}] if would_overfit else []
    has_words = (spec.num_features if spec.num_own_features is None else spec.num_own_features) >= WIDE_COLUMNS
    changes: list[Changes] = [{"model.layers": 3}, {"weight_decay": 0.002}]
    if not has_words:
        return [*changes, {"model.input_dropout": 0.3}]
    is_unscaled = given.model.scaling == "none"  # long rows make the first rounds swing
    return [*changes, {"model.input_dropout": 0.7}, *([{"strategy.server_lr": 0.01}] if is_unscaled else [])]


def _personal_rate(strategy: str, before: str) -> Changes:
    wanted, present = (STRATEGIES[name].model_fields["personal_lr"].default for name in (strategy, before))
    return {"strategy.personal_lr": wanted} if wanted != present else {}


def _expects_structure(given: Settings) -> bool:
    """A few positives cannot tell trials apart, so on tables with a ranking metric `auto` starts from FedStar."""
    return given.dataset.kind == "tables" and given.metric in ("average_precision", "roc_auc")


def _vote(given: Settings) -> float:
    """On the few hundred labels of a graph's nodes, a full vote overfits."""
    return 0.2 if given.dataset.level == "node" and given.dataset.kind not in ("tables", "transactions") else 1


def _root(given: Settings, best: Settings, sites: Sequence[SiteInfo]) -> list[Proposal]:
    """A node's own row has a mean that dwarfs what tells the classes apart."""
    return [] if best.model.name == "sage" else [Proposal({"model.root": True, "model.centre": True})]


def _depth(given: Settings, best: Settings, sites: Sequence[SiteInfo]) -> list[Proposal]:
    """If a node's own row helps, the graph may help little. If not, more of it may."""
    if sites[0].spec.relations:  # a smaller model learns sooner, and would win a short trial unfairly
        return []
    if best.model.root or best.model.name == "sage":
        return [Proposal({"model.neighbours": False}), Proposal({"model.layers": 1})]
    return [Proposal({"model.layers": 3})]


def _scaling(given: Settings, best: Settings, sites: Sequence[SiteInfo]) -> list[Proposal]:
    is_narrow = all(site.spec.num_features < WIDE_COLUMNS for site in sites)
    return [Proposal({"model.scaling": "ranks"})] if is_narrow else []


def _sharing(given: Settings, best: Settings, sites: Sequence[SiteInfo]) -> list[Proposal]:
    """These are rivals: with a personal head, groups that label alike would have nothing left to gain."""
    if len(sites) == 1 or not best.strategy.shared_roles() or best.strategy.pools_data:
        return []
    proposals = []
    if adapts_model(best) and best.model.name != "lorentz":
        proposals.append(Proposal({"model.personal_bias": True}))
    if adapts_model(best) and best.model.layers > 1:
        proposals.append(Proposal({"model.personal_head": True, "strategy.personal_lr": 0.1}))
    if best.strategy.name == "fedstar":
        proposals.append(Proposal({"strategy": "fedadam"}))
    early_clusters = {"strategy.warmup_rounds": TRIAL_ROUNDS // 3}
    if best.strategy.name != "feddk":
        proposals.append(Proposal({"strategy": "feddk", "strategy.compare": "labels", **early_clusters}, CLEAR_GAIN))
    elif adapts_model(best):
        proposals.append(Proposal(early_clusters, CLEAR_GAIN))
    return proposals


def _structure(given: Settings, best: Settings, sites: Sequence[SiteInfo]) -> list[Proposal]:
    """FedStar's vote and FlatLand's space. On a dense graph K starts so low that it bends the inputs, so 1 is tried."""
    changes: list[Changes] = []
    if "strategy" in given.adapt and len(sites) > 1:
        changes = [{"strategy": "flatland", "model.name": "lorentz"}]
        if best.strategy.name != "fedstar":
            changes.insert(0, {"strategy": "fedstar", **_SPECIAL_CASES["fedstar"], "model.vote": _vote(given)})
    elif best.strategy.name == "fedstar" and best.model.vote == 0:
        changes = [{"model.vote": _vote(given)}]
    elif best.strategy.name == "flatland" and best.model.name != "lorentz":
        rate = {} if best.model.personal_head else _personal_rate("flatland", "fedadam")
        changes = [{"strategy.curvature": start, "model.name": "lorentz", **rate} for start in ("forman", "constant")]
    elif best.strategy.name == "flatland" and adapts_model(best):
        return [Proposal({"strategy.curvature": "constant"})]
    return [Proposal(one, CLEAR_GAIN) for one in changes]


def _structure_groups(given: Settings, best: Settings, sites: Sequence[SiteInfo]) -> list[Proposal]:
    """FedStar's groups, and its weights for sites that match their group poorly."""
    if getattr(best.strategy, "groups", None) != 1 or len(sites) < 4:  # no group is a lone site
        return []
    fields = STRATEGIES["fedstar"].model_fields
    return [Proposal({f"strategy.{key}": fields[key].default for key in ("groups", "outlier_tolerance")}, CLEAR_GAIN)]


def allowed(changes: Changes, open_keys: Sequence[str]) -> Changes:
    """Nothing, if the first key is not open. A strategy that is chosen brings keys of its own."""
    if next(iter(changes)) not in open_keys:
        return {}
    own = "strategy." if "strategy" in changes else None
    return {key: value for key, value in changes.items() if key in open_keys or (own and key.startswith(own))}


def merged(before: Changes, more: Changes) -> Changes:
    """A new strategy drops the keys that only the one before it had."""
    common = {f"strategy.{key}" for key in StrategySettings.model_fields}
    stale = {key for key in before if key.startswith("strategy.") and key not in common} if "strategy" in more else ()
    return {key: value for key, value in before.items() if key not in stale} | dict(more)


def changed(settings: Settings, changes: Changes) -> Settings:
    """Raises ConfigError if they do not fit the rest."""
    values = settings.model_dump(mode="json")
    if (strategy := changes.get("strategy", settings.strategy.name)) != settings.strategy.name:
        stated = settings.strategy.model_dump(include=set(StrategySettings.model_fields), exclude_defaults=True)
        values["strategy"] = stated | {"name": strategy}
    for key in changes.keys() - {"strategy"}:
        section, _, name = key.rpartition(".")
        (values[section] if section else values)[name] = changes[key]
    return parse_settings(values)
