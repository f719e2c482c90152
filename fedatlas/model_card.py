"""The card of a saved model, from its file and what lies beside it."""

from pathlib import Path

from pydantic import ValidationError

from fedatlas.alerts.card import Card
from fedatlas.data.tables.recipe import Recipe
from fedatlas.errors import ConfigError, DataError
from fedatlas.model_file import SiteModel
from fedatlas.report.site_verdict import VERDICT_FILE, Verdict
from fedatlas.storage.audit import Audit, file_hash


def card_of(saved: SiteModel, file: Path | None) -> Card:
    if saved.ensemble.spec.level == "link":
        raise ConfigError("A card describes predictions of a label, and this model ranks links.")
    recipe = Recipe.checked(saved.preprocessing) if "agreed" in saved.preprocessing else None
    hashes = (_file_hashes(file) if file else {}) | ({"Schema": recipe.agreed.digest} if recipe else {})
    verdict = saved.memory.review.verdict if saved.memory else None
    if file and not saved.memory:
        verdict = _verdict_beside(saved, file.with_name(VERDICT_FILE))
    return Card(saved.site, saved.chosen, saved.memory, verdict, recipe, hashes, saved.ensemble.task)


def _file_hashes(file: Path) -> dict[str, str]:
    """A real site's audit record has those of its tables too, unless it is some other model's."""
    own, audit = file_hash(file), Audit.read(file.parent) if (file.parent / Audit.file_name).is_file() else None
    tables = audit.data_hashes if audit and own in audit.file_hashes.values() else {}
    return {"Model file": own} | {f"Data: {name}": digest for name, digest in tables.items()}


def _verdict_beside(saved: SiteModel, file: Path) -> Verdict | None:
    try:
        verdict = Verdict.model_validate_json(file.read_bytes()) if file.is_file() else None
    except (OSError, ValidationError):
        raise DataError(f"{file} cannot be read. Copy it again from the run, or move it away.") from None
    return verdict if verdict and (verdict.site, verdict.chosen) == (saved.site, saved.chosen) else None
