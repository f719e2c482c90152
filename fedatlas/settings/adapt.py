"""The choices that a run may make for itself, from validation scores."""

from typing import Literal, get_args

OpenKey = Literal[
    "strategy",
    "model.name",
    "model.root",
    "model.neighbours",
    "model.layers",
    "model.input_dropout",
    "model.scaling",
    "model.centre",
    "model.vote",
    "model.personal_bias",
    "model.personal_head",
    "weight_decay",
    "weight_decay_warmup",
    "alone_lr",
    "strategy.server_lr",
    "strategy.personal_lr",
    "strategy.curvature",
    "strategy.groups",
    "strategy.outlier_tolerance",
    "strategy.warmup_rounds",
]
OPEN_KEYS: tuple[OpenKey, ...] = get_args(OpenKey)
#: Those by which FedStar and FlatLand become `fedadam`, with `model.vote`. Giving any key that only the strategy has
#: asks for the strategy in its source's form, and closes these.
FORM_KEYS = frozenset({"strategy.groups", "strategy.outlier_tolerance", "model.name"})
#: Those that `strategy=auto` chooses among.
AUTO_STRATEGIES = ("fedadam", "feddk", "fedstar", "flatland")
#: A shorter run has no probe, which would be most of it.
TRIAL_ROUNDS, FEWEST_ROUNDS = 12, 40
PATIENCE = 30
