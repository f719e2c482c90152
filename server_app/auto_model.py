"""Which models `auto` trains on tables, where the user has named none."""

from collections.abc import Collection, Sequence

import yaml

from fedatlas import package
from fedatlas.errors import ConfigError
from fedatlas.registry import parse_settings
from fedatlas.settings.adapt import FEWEST_ROUNDS
from fedatlas.settings.model import ModelSettings
from fedatlas.settings.privacy import DpSettings, Terms
from fedatlas.settings.run import Settings

#: Under differential privacy. The noise in a Hessian, and the work on it, grow with its side.
_MOST_COEFFICIENTS = 300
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
    return settings.replaced(companions=[name for name in ("linear", "trees") if name != settings.model.name])


def on_terms(settings: Settings, asked: Sequence[Terms]) -> Settings:
    """The settings with nothing of `privacy.open` left. Tables of few inputs and no edges get a linear model."""
    privacy, counts = settings.privacy, [terms.coefficients for terms in asked]
    assert isinstance(privacy, DpSettings)
    settings = settings.replaced(privacy=privacy.settled(asked))
    is_narrow = counts and all(count and count <= _MOST_COEFFICIENTS for count in counts)
    if not ("model" in privacy.open and is_narrow):
        return settings
    values = settings.model_dump(mode="json")
    linear = yaml.safe_load((package.folder("conf") / "privacy/model/linear.yaml").read_bytes())
    values |= linear | {"privacy": values["privacy"] | linear["privacy"]}
    values["model"] = settings.model.model_dump(include=set(ModelSettings.model_fields)) | {"name": "linear"}
    try:
        return parse_settings(values)
    except ConfigError:  # another setting needs a network
        return settings
