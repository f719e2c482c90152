"""The `fedatlas` command."""

import argparse
import importlib
import io
import pkgutil
import sys
import textwrap
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.metadata import version
from typing import Any

from fedatlas.cli import commands
from fedatlas.cli.flags import COMMANDS, add_arguments
from fedatlas.errors import FedAtlasError, RunError, suggest
from fedatlas.runtimes.environment import collect_garbage_seldom, ending_at_once

FAILED, REFUSED, INTERRUPTED = 1, 2, 130
GROUPS = {
    "Prepare data, as an analyst": "generate init check",
    "Train and compare, as a researcher or a coordinator": "run describe resume extend join refresh compare",
    "Use a model, as an analyst": "predict evaluate card serve",
    "Guard a site, as its privacy officer or operator": "privacy jobs site releases",
    "Run a consortium, as its coordinator": "provision consortium authority",
    "Keep a kit running, as any operator": "doctor status audit backup restore upgrade up",
    "Started by the containers": "coordinate relay admit ping",
}


class _Once(argparse._StoreAction):
    """argparse would keep the last of two values, and drop the first without a word."""

    def __call__(
        self, parser: argparse.ArgumentParser, given: argparse.Namespace, value: Any, flag: Any = None
    ) -> None:
        if (first := vars(given).setdefault("_first_values", {}).setdefault(self.dest, value)) != value:
            parser.error(f"{flag} is given twice, as '{first}' and '{value}', and takes one value. Give one.")
        super().__call__(parser, given, value, flag)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.register("action", None, _Once)


def _grouped_commands() -> str:
    """The commands under their users, in place of argparse's one list."""
    lines = []
    for users, names in GROUPS.items():
        lines += ["", f"{users}:"]
        for name in names.split():
            summary = COMMANDS[name][1]["help"]
            lines += textwrap.wrap(summary, 100, initial_indent=f"  {name:<12}", subsequent_indent=" " * 14)
    return "\n".join([*lines[1:], "", "`fedatlas COMMAND --help` says more."])


def subcommands(parser: argparse.ArgumentParser) -> Mapping[str, argparse.ArgumentParser]:
    return next((one.choices for one in parser._actions if isinstance(one, argparse._SubParsersAction)), {})


@cache
def build_parser() -> argparse.ArgumentParser:
    for module in pkgutil.iter_modules(commands.__path__):
        importlib.import_module(f"{commands.__name__}.{module.name}")
    parser = _Parser(
        prog="fedatlas",
        description="Train one model across sites whose data may not be shared.",
        epilog=_grouped_commands(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"fedatlas {version('fedatlas')}")
    groups = {"": parser.add_subparsers(metavar="COMMAND", required=True, help="one of those below")}
    for name, (handler, options) in COMMANDS.items():
        group, _, word = name.rpartition(" ")
        own = groups[group].add_parser(word, description=options["help"], **options)
        if handler:
            add_arguments(own, handler)
            own.set_defaults(_handler=handler)
        else:
            groups[name] = own.add_subparsers(metavar="ACTION", required=True)
    groups[""]._choices_actions.clear()
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:
        collect_garbage_seldom()
        return ending_at_once(lambda: main(sys.argv[1:]))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the data may hold letters that the terminal lacks
    parser = build_parser()
    names = subcommands(parser)
    if argv and not argv[0].startswith("-") and argv[0] not in names:
        parser.error(f"unknown command '{argv[0]}'. {suggest(argv[0], names)}")

    arguments, leftover = parser.parse_known_args(argv)
    # Hydra overrides may stand on both sides of a flag.
    if hasattr(arguments, "overrides") and not any(word.startswith("-") for word in leftover):
        arguments.overrides = [*arguments.overrides, *leftover]
    elif leftover:
        parser.error(f"unrecognized arguments: {' '.join(leftover)}")
    given = {name: value for name, value in vars(arguments).items() if value is not None and not name.startswith("_")}
    try:
        return int(arguments._handler(**given) or 0)
    except FedAtlasError as error:
        print(f"error: {error}", file=sys.stderr)
        return FAILED if isinstance(error, RunError) else REFUSED
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return INTERRUPTED
