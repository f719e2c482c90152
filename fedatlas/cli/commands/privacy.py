"""`fedatlas privacy`: start a site's policy and ledger, plan a run, and read the ledger."""

import argparse
import shlex
from pathlib import Path
from typing import Any

_POLICY_OPTIONS = ("units", "run_epsilon", "lifetime_epsilon", "delta", "metrics", "colluders", "across", "plugins")
_PLAN_EXAMPLES = """examples:
  fedatlas privacy plan strategy=feddk privacy.epsilon=4        for a simulation, under the default policy
  fedatlas privacy plan SITE_DIR sites=5 privacy.epsilon=4      against a site's own policy and ledger
  fedatlas privacy plan SITE_DIR sites=5 --rehearse             and what the site may gain at each ε"""


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser("privacy", help="a site's privacy policy, a run's cost, and the ledger")
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)

    init = actions.add_parser("init", help="start a site's ledger, and write a policy if it has none")
    init.add_argument("site", type=Path, metavar="SITE_DIR")
    init.add_argument("--size", type=int, help="the declared number of training examples; it is public, so round it")
    init.add_argument("--dataset", help="your lasting name for the data (default: the site's name)")
    init.add_argument("--units", help="the units to allow, with commas (default: the schema's, and stronger ones)")
    init.add_argument("--run-epsilon", type=float, help="the most that one run may spend (default: 8)")
    init.add_argument("--lifetime-epsilon", type=float, help="the most that all runs may spend (default: 16)")
    init.add_argument("--delta", type=float, help="default: 1e-5, or less for a --size of over 10,000")
    init.add_argument("--metrics", choices=("none", "noised", "exact"), help="scores that may leave (default: noised)")
    init.add_argument("--colluders", metavar="half|N", help="allow split noise, with so many (in a kit: half)")
    init.add_argument("--across", help="what other sites may be told with no noise: sums, scores, summaries")
    init.add_argument("--plugins", help="the installed plug-ins that a run may use, with commas (default: none)")
    init.set_defaults(handler=start)

    summary = "confirm the columns that were not computed from other rows, so that shared training reads them"
    confirming = actions.add_parser("confirm", help=summary, description=summary)
    confirming.add_argument("site", type=Path, metavar="SITE_DIR")
    confirming.add_argument("columns", nargs="*", metavar="COLUMN", help="only these (default: all that `init` lists)")
    confirming.set_defaults(handler=confirm)

    plan = actions.add_parser(
        "plan",
        help="show what a run would send and spend, and spend nothing",
        epilog=_PLAN_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    plan.add_argument("overrides", nargs="*", metavar="[SITE_DIR] KEY=VALUE", help="the overrides of `fedatlas run`")
    plan.add_argument("--rehearse", action="store_true", help="train on the site's own data, to see what it may gain")
    plan.set_defaults(handler=show_plan)

    ledger = actions.add_parser("ledger", help="print a ledger and recompute ε from it")
    ledger.add_argument("site", type=Path, metavar="SITE_DIR", help="a site's folder, a ledger, or a simulation's run")
    ledger.add_argument("--all", action="store_true", help="list each release, with its time and hash")
    ledger.set_defaults(handler=show_ledger)


def start(arguments: argparse.Namespace) -> None:
    from fedatlas.deploy.policies import write_policy
    from fedatlas.errors import ConfigError
    from fedatlas.privacy.ledger import LEDGER_FILE, Ledger
    from fedatlas.privacy.policy import policy_file, read_policy

    folder = arguments.site.expanduser()
    path, ledger = policy_file(folder), Ledger(folder / LEDGER_FILE)
    changes = {key: value for key in _POLICY_OPTIONS if (value := getattr(arguments, key)) is not None}
    if path.exists():
        if changes or arguments.size is not None or arguments.dataset:
            raise ConfigError(f"{path} already exists. Edit it to change the policy, and give no options here.")
        ledger.create(read_policy(path).dataset)
        print(f"Kept {path}, and started an empty ledger at {ledger.path}.")
    elif arguments.size is None:
        raise ConfigError("Give --size: the number of training examples to declare. It is public, so round it.")
    else:
        state = "kept the" if ledger.path.exists() else "started an empty"
        policy = write_policy(folder, arguments.size, arguments.dataset, **changes)
        print(f"Wrote {path}, and {state} ledger at {ledger.path}. The weakest unit allowed is {policy.weakest_unit}.")
        print("Have the privacy officer review the policy. Never delete the ledger: it records what was spent.")
    _name_unconfirmed(folder)


def confirm(arguments: argparse.Namespace) -> None:
    from fedatlas.deploy.policies import confirm_columns
    from fedatlas.io.faults import quoted

    folder = arguments.site.expanduser()
    confirmed = ", ".join(map(quoted, confirm_columns(folder, arguments.columns))) or "no column"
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


def show_plan(arguments: argparse.Namespace) -> None:
    from fedatlas.cli.privacy_plan import print_plan
    from fedatlas.errors import ConfigError

    folders = [word for word in arguments.overrides if "=" not in word or Path(word).is_dir()]
    if len(folders) > 1:
        raise ConfigError(f"Give one site's folder and KEY=VALUE overrides; '{folders[1]}' is neither.")
    overrides = [word for word in arguments.overrides if word not in folders]
    print_plan(overrides, Path(folders[0]).expanduser() if folders else None, rehearse=arguments.rehearse)


def show_ledger(arguments: argparse.Namespace) -> None:
    from fedatlas.privacy.statement import print_statements

    print_statements(arguments.site.expanduser(), each_release=arguments.all)
