"""`fedatlas privacy`: start a site's policy and ledger, plan a run, and read the ledger."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from fedatlas.cli.commands import SiteFolder
from fedatlas.cli.flags import command, group
from fedatlas.errors import ConfigError

group("privacy", "a site's privacy policy, a run's cost, and the ledger")


@command("privacy init")
def start(
    site: SiteFolder,
    *,
    size: Annotated[int | None, "", "the declared number of training examples; it is public, so round it"] = None,
    dataset: Annotated[str | None, "", "your lasting name for the data (default: the site's name)"] = None,
    units: Annotated[
        str | None, "", "the units to allow, with commas (default: the schema's, and stronger ones)"
    ] = None,
    run_epsilon: Annotated[float | None, "", "the most that one run may spend (default: 8)"] = None,
    lifetime_epsilon: Annotated[float | None, "", "the most that all runs may spend (default: 16)"] = None,
    delta: Annotated[float | None, "", "default: 1e-5, or less for a --size of over 10,000"] = None,
    metrics: Annotated[Literal["none", "noised", "exact"] | None, "", "scores that may leave (default: noised)"] = None,
    colluders: Annotated[str | None, "half|N", "allow split noise, with so many (in a kit: half)"] = None,
    across: Annotated[str | None, "", "what other sites may be told with no noise: sums, scores, summaries"] = None,
    plugins: Annotated[str | None, "", "the installed plug-ins that a run may use, with commas (default: none)"] = None,
) -> None:
    """Start a site's ledger, and write a policy if it has none."""
    from fedatlas.deploy.policies import write_policy
    from fedatlas.privacy.ledger import LEDGER_FILE, Ledger
    from fedatlas.privacy.policy import policy_file, read_policy

    folder = site.expanduser()
    path, ledger = policy_file(folder), Ledger(folder / LEDGER_FILE)
    limits = {"run_epsilon": run_epsilon, "lifetime_epsilon": lifetime_epsilon, "delta": delta, "colluders": colluders}
    allowed = {"units": units, "metrics": metrics, "across": across, "plugins": plugins}
    changes = {key: value for key, value in {**limits, **allowed}.items() if value is not None}
    if path.exists():
        if changes or size is not None or dataset:
            raise ConfigError(f"{path} already exists. Edit it to change the policy, and give no options here.")
        ledger.create(read_policy(path).dataset)
        print(f"Kept {path}, and started an empty ledger at {ledger.path}.")
    elif size is None:
        raise ConfigError("Give --size: the number of training examples to declare. It is public, so round it.")
    else:
        state = "kept the" if ledger.path.exists() else "started an empty"
        policy = write_policy(folder, size, dataset, **changes)
        print(f"Wrote {path}, and {state} ledger at {ledger.path}. The weakest unit allowed is {policy.weakest_unit}.")
        print("Have the privacy officer review the policy. Never delete the ledger: it records what was spent.")
    _name_unconfirmed(folder)


@command("privacy confirm")
def confirm(
    site: SiteFolder, columns: Annotated[Sequence[str], "COLUMN", "only these (default: all that `init` lists)"] = ()
) -> None:
    """Confirm the columns that were not computed from other rows, so that shared training reads them."""
    from fedatlas.deploy.policies import confirm_columns
    from fedatlas.io.faults import quoted

    folder = site.expanduser()
    confirmed = ", ".join(map(quoted, confirm_columns(folder, columns))) or "no column"
    print(f"The policy records that this site confirms as each unit's own: {confirmed}.")
    print("The guarantee fails if one of them, or the label, was computed from other rows.")
    _name_unconfirmed(folder)


def _name_unconfirmed(folder: Path) -> None:
    from fedatlas.deploy.policies import unconfirmed_columns
    from fedatlas.io.faults import quoted

    if names := unconfirmed_columns(folder):
        print(f"These columns are not confirmed, so they stay out of shared training: {', '.join(map(quoted, names))}.")
        print("To confirm those that were not computed from other rows (with no names, all): ", end="")
        print(f"fedatlas privacy confirm {shlex.quote(str(folder))} [COLUMN ...]")


@command("privacy plan")
def show_plan(
    overrides: Annotated[Sequence[str], "[SITE_DIR] KEY=VALUE", "the overrides of `fedatlas run`"] = (),
    *,
    rehearse: Annotated[bool, "", "train on the site's own data, to see what it may gain"] = False,
) -> None:
    """Show what a run would send and spend, and spend nothing.

    examples:
      fedatlas privacy plan strategy=feddk privacy.epsilon=4        for a simulation, under the default policy
      fedatlas privacy plan SITE_DIR sites=5 privacy.epsilon=4      against a site's own policy and ledger
      fedatlas privacy plan SITE_DIR sites=5 --rehearse             and what the site may gain at each ε
    """
    from fedatlas.cli.privacy_plan import print_plan

    folders = [word for word in overrides if "=" not in word or Path(word).is_dir()]
    if len(folders) > 1:
        raise ConfigError(f"Give one site's folder and KEY=VALUE overrides; '{folders[1]}' is neither.")
    overrides = [word for word in overrides if word not in folders]
    print_plan(overrides, Path(folders[0]).expanduser() if folders else None, rehearse=rehearse)


@command("privacy ledger")
def show_ledger(
    site: Annotated[Path, "SITE_DIR", "a site's folder, a ledger, or a simulation's run"],
    *,
    all: Annotated[bool, "", "list each release, with its time and hash"] = False,
) -> None:
    """Print a ledger and recompute ε from it."""
    from fedatlas.privacy.statement import print_statements

    print_statements(site.expanduser(), each_release=all)
