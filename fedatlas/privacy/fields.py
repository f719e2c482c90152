"""The allow-list: each array that may leave a site. The gate enforces it, and `fedatlas privacy plan` prints it."""

from typing import NamedTuple

from fedatlas.privacy.fixed_point import MASKED_FIELD
from fedatlas.privacy.plan import plan_for
from fedatlas.protocol.evidence import GAIN_BOUND, GAIN_FIELD
from fedatlas.protocol.messages import RequestType
from fedatlas.settings.privacy import Purpose
from fedatlas.settings.run import Settings

LETTERS_FIELD, HISTOGRAM_FIELD = "letters", "score_histogram"
_TABLES = {"frauds": "the confirmed frauds", "counts": "the transactions"}


class Outgoing(NamedTuple):
    kind: RequestType
    purpose: Purpose
    meaning: str


def outgoing_fields(settings: Settings, kind: RequestType, *, noised_score: bool) -> dict[str, Outgoing]:
    """`noised_score` is whether the site's policy lets noised scores leave."""
    strategy, form = settings.strategy, settings.form
    meanings: dict[Purpose, dict[str, str]] = {}
    if kind is RequestType.HELLO and settings.model.centre:
        meanings["summary"] = {"feature_mean": "the mean of the features"}
    elif kind is RequestType.JOIN:
        meanings["summary"] = dict(form.summary_fields)
    elif kind is RequestType.ACROSS and settings.across.sources:
        tables = settings.across.tables(noised=bool(settings.unit))
        meanings["sums"] = {name: f"{_TABLES[name]} of each counterparty in each period, masked" for name in tables}
        meanings["letters"] = {LETTERS_FIELD: "what goes to other sites, sealed so that the server cannot read it"}
    elif kind is RequestType.TRAIN and settings.describe:
        sums = "the examples counted by the value of each column, and the sums of its numbers"
        meanings["update"] = {MASKED_FIELD: f"{sums}, under masks"} if settings.is_masked else {"update": sums}
    elif kind is RequestType.TRAIN and not settings.refresh:
        change = (
            "the change of the shared parameters"
            if settings.model.by_gradient
            else "the sums that the model is fitted from"
        )
        meanings["update"] = {"update": change}
        if settings.is_masked:
            meanings["update"] = {MASKED_FIELD: "the update and its weight, under masks that cancel in the group's sum"}
        if strategy.top_k < 1:
            meanings["update"]["update_positions"] = "the entries that Top-k kept, chosen after any noise"
        meanings["upload"] = dict(form.upload_fields)
    elif kind is RequestType.COMPARE and noised_score and _is_planned(settings, "gain"):
        meanings["gain"] = {GAIN_FIELD: f"the site's gain from joining on validation rows, cut to ±{GAIN_BOUND}"}
    elif kind is RequestType.CONCLUDE and noised_score and _is_planned(settings, "metric"):
        meanings["metric"] = {HISTOGRAM_FIELD: "the test examples, counted by label and by the shared model's score"}
    return {name: Outgoing(kind, purpose, text) for purpose, named in meanings.items() for name, text in named.items()}


def _is_planned(settings: Settings, purpose: Purpose) -> bool:
    return bool(settings.unit and plan_for(settings).allowance(purpose))


def unmasked_fields(settings: Settings) -> list[str]:
    """Return the fields that the server still sees of each site by itself."""
    fields = (outgoing_fields(settings, kind, noised_score=True) for kind in RequestType)
    return sorted({name for named in fields for name in named} - {MASKED_FIELD, GAIN_FIELD, LETTERS_FIELD, *_TABLES})
