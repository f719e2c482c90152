"""`fedatlas resume`, `join`, `extend` and `refresh`"""

import argparse

_SUMMARIES = {
    "resume": "go on with a stopped run from its checkpoint, under the same job id and budget",
    "join": "give sites that came after a run their model, without anyone training again",
    "extend": "train a finished run's models on, with new data, as a new run",
    "refresh": "bring a finished run's models newer totals and summaries from the other sites, without training",
}


def register(subparsers: argparse._SubParsersAction) -> None:
    for mode, summary in _SUMMARIES.items():
        parser = subparsers.add_parser(mode, help=summary, description=summary)
        parser.add_argument("folder", metavar="RUN_DIR")
        parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="the settings to change")
        parser.set_defaults(handler=handle, mode=mode)


def handle(arguments: argparse.Namespace) -> None:
    from fedatlas.api import launch
    from fedatlas.report.watchers import ConsoleWatcher
    from fedatlas.server_app.compose import compose_settings

    launch(compose_settings(arguments.overrides, {arguments.mode: arguments.folder}), ConsoleWatcher())
