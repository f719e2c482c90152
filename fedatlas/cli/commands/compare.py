"""`fedatlas compare`"""

import argparse


def register(subparsers: argparse._SubParsersAction) -> None:
    parser = subparsers.add_parser("compare", help="tabulate finished runs by their settings, over seeds")
    parser.add_argument("folders", nargs="+", metavar="RUN_DIR", help="a run's folder, or a sweep's")
    add_table_options(parser)
    parser.set_defaults(handler=handle)


def add_table_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", metavar="FILE", help="write the table as .csv, .md, .tex or .html")
    parser.add_argument("--baseline", metavar="NAME", help="pair the others with this strategy, or with KEY=VALUE")


def handle(arguments: argparse.Namespace) -> None:
    from fedatlas.api.comparison import compare

    compare(*arguments.folders, out=arguments.out, baseline=arguments.baseline)
