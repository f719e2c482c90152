"""Writing a site's policy: its first terms, and the columns that the site confirms as its own."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fedatlas.client_app.dp.own_columns import columns_to_confirm
from fedatlas.errors import ConfigError, suggest
from fedatlas.io.faults import quoted
from fedatlas.privacy.ledger import LEDGER_FILE, Ledger
from fedatlas.privacy.policy import POLICY_FOLDER, Policy, policy_file, read_policy
from fedatlas.privacy.units import unit_of_folder
from fedatlas.schema.definition import Schema
from fedatlas.settings.site import SiteConfig
from fedatlas.settings.tables import SCHEMA_FILE
from fedatlas.storage.files import write_atomically


def write_policy(site: Path, size: int, dataset: str | None = None, **changes: Any) -> Policy:
    """Starts the ledger too. A policy that was lost is written again for the ledger that is there."""
    config, ledger = SiteConfig.of(site), Ledger(site / LEDGER_FILE)
    known = ledger.read().dataset if ledger.path.exists() else None
    if known and dataset not in (None, known):
        raise ConfigError(f"{ledger.path} is the ledger of '{known}', not of '{dataset}'.")
    if (site / SCHEMA_FILE).exists():
        Schema.read(site / SCHEMA_FILE)  # a damaged one could pass for a schema with a weaker unit
    elif config.kind == "tables" and config.part is None and "units" not in changes:
        raise ConfigError(
            f"{site} has no {SCHEMA_FILE}, which decides the unit that the policy protects. Run `fedatlas init` first. "
            "For data other than tables, write its `kind` in site.yaml, or give --units."
        )
    name = known or dataset or config.name or site.resolve().name
    if (site / POLICY_FOLDER).is_dir():  # a kit's guide has the sites pin a roster, and split the noise
        changes.setdefault("colluders", "half")
    policy = Policy.default(name, size, unit_of_folder(site), **changes)
    if not known:
        ledger.create(policy.dataset)
    write_atomically(policy_file(site), policy.text(), public=True)
    return policy


def confirm_columns(site: Path, names: Sequence[str] = ()) -> tuple[str, ...]:
    """The named columns replace those that were confirmed before. With no names, it confirms all that can be."""
    policy, own = read_policy(policy_file(site)), columns_to_confirm(Schema.read(site / SCHEMA_FILE))
    for name in names:
        if name not in own:
            raise ConfigError(
                f"{quoted(name)} is not a column to confirm in {site / SCHEMA_FILE}. {suggest(name, own)}"
            )
    confirmed = tuple(name for name in own if name in names or not names)
    policy.model_copy(update={"own_columns": confirmed}).rewrite(policy_file(site))
    return confirmed


def unconfirmed_columns(site: Path) -> list[str]:
    """The columns that shared training would read if the site confirmed them."""
    if not (site / SCHEMA_FILE).exists():
        return []
    confirmed = read_policy(policy_file(site)).own_columns
    return [name for name in columns_to_confirm(Schema.read(site / SCHEMA_FILE)) if name not in confirmed]
