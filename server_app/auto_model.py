"""Which models `auto` trains on tables where the user has named none, and what else follows from public sizes."""

from collections.abc import Collection, Sequence

import yaml

from fedatlas import package
from fedatlas.errors import ConfigError
from fedatlas.privacy.plan import plan_for
from fedatlas.protocol.evidence import GAIN_BOUND
from fedatlas.registry import parse_settings
from fedatlas.settings.adapt import FEWEST_ROUNDS
from fedatlas.settings.model import ModelSettings
from fedatlas.settings.privacy import DpSettings, Terms
from fedatlas.settings.run import Settings

#: Under differential privacy. The noise in a Hessian, and the work on it, grow with its side.
_MOST_COEFFICIENTS = 2048
#: The least and most of the budget for the pooled gain, and the noise in it that is aimed at.
_GAIN_SHARES, _GAIN_NOISE = (0.01, 0.25), 0.015
#: Noise in the pooled gain above this would hide a usual gain, so no budget is worth spending to reach it.
_USELESS_NOISE = 0.025
#: Typing one of these, or a key of the model or the strategy, asks for the network that it tunes.
_KEYS_OF_A_NETWORK = (
    "rounds",
    "privacy.planned_rounds",
    "privacy.clip",
    "privacy.spare_attempts",
    "privacy.negative_weight",
)


def with_open_model(settings: Settings, given: Collection[str]) -> Settings:
    """Without privacy, several joint models are trained. With it only one can be, which the sites' terms settle."""
    privacy = settings.privacy
    if settings.dataset.kind != "tables" or "companions" in given:
        return settings
    if isinstance(privacy, DpSettings):
        if any(key in _KEYS_OF_A_NETWORK or key.startswith(("model.", "strategy.")) for key in given):
            return settings
        return settings.replaced(privacy=privacy.model_copy(update={"open": (*privacy.open, "model")}))
    is_plain = not (privacy.is_on or settings.needs_keys) and settings.aggregation == "sync"
    if not (is_plain and settings.compare_alone and settings.rounds >= FEWEST_ROUNDS):
        return settings
    return settings.replaced(companions=["linear", "trees" if settings.model.by_gradient else "gcn"])


def on_terms(settings: Settings, asked: Sequence[Terms]) -> Settings:
    """The settings with nothing of `privacy.open` left. Tables with no edges get a linear model, if it fits."""
    privacy, counts = settings.privacy, [terms.coefficients for terms in asked]
    assert isinstance(privacy, DpSettings)
    settings = settings.replaced(privacy=privacy.settled(asked))
    settings = _with_gain_share(settings) if "gain_share" in privacy.open else settings
    is_narrow = counts and all(count and count <= _MOST_COEFFICIENTS for count in counts)
    if not ("model" in privacy.open and is_narrow):
        return settings
    values = settings.model_dump(mode="json")
    linear = yaml.safe_load((package.folder("conf") / "privacy/model/linear.yaml").read_bytes())
    values |= linear | {"privacy": values["privacy"] | linear["privacy"]}
    values["model"] = settings.model.model_dump(include=set(ModelSettings.model_fields))
    values["model"] |= {"name": "linear", "knots": True}
    try:
        return parse_settings(values)
    except ConfigError:  # another setting needs a network
        return settings


def _with_gain_share(settings: Settings) -> Settings:
    """As much of the budget as the pooled gain needs. Where even the most would not do, the least."""
    privacy, plan, (least, most) = settings.privacy, plan_for(settings), _GAIN_SHARES
    assert isinstance(privacy, DpSettings)
    if not plan.allowance("gain"):
        return settings
    with_all = plan.noise_in_mean_gain(settings.site_count) * privacy.gain_share**0.5
    wanted = max(_GAIN_NOISE, GAIN_BOUND / settings.site_count**0.5)  # the sites' own spread is as large anyway
    most = min(most, 0.9 - privacy.summary_share - privacy.metrics_share)
    share = least if most < least or with_all > _USELESS_NOISE * most**0.5 else min((with_all / wanted) ** 2, most)
    return settings.replaced(privacy=privacy.model_copy(update={"gain_share": round(max(share, least), 2)}))
