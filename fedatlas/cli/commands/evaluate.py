"""`fedatlas evaluate`: how a saved model does on a site's labelled rows."""

import argparse
import sys
from pathlib import Path

from fedatlas.errors import ConfigError


def register(subparsers: argparse._SubParsersAction) -> None:
    summary = "measure a saved model on labelled data, such as a site that did not train"
    parser = subparsers.add_parser("evaluate", help=summary, description=summary)
    add = parser.add_argument
    add("model", type=Path, metavar="RUN_DIR/sites/NAME", help="a site of a finished run, or its model file")
    add("site", type=Path, metavar="SITE_DIR", help="a folder made by `fedatlas init`, with labels")
    add("--against", metavar="COLUMN", help="a column with an existing score, to measure beside the model")
    add("--use", metavar="NAME", help="another model of the site's report, such as shared or trees")
    add("--since", metavar="TIME", help="only the rows from this date or time on; earlier ones still count as history")
    add("--out", type=Path, metavar="FILE.json", help="gets the figures")
    parser.set_defaults(handler=handle)


def handle(arguments: argparse.Namespace) -> None:
    if arguments.out and arguments.out.suffix.lower() != ".json":
        raise ConfigError(f"--out {arguments.out}: the figures are written as JSON, so end the name in .json.")
    if arguments.out and arguments.out.exists() and b'"member"' not in arguments.out.read_bytes()[:1000]:
        raise ConfigError(f"--out {arguments.out} exists and is no earlier evaluation. Choose another name.")
    from rich.console import Console

    from fedatlas.evaluation.external import evaluate
    from fedatlas.report.console import plain, print_table
    from fedatlas.report.site_scores import write_output

    found = evaluate(
        arguments.model, arguments.site, against=arguments.against, use=arguments.use, since=arguments.since
    )
    for warning in found.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    console = Console()
    console.print(
        plain(f"{found.site}'s model '{found.member}' on {found.rows:,} labelled rows of {arguments.site}"),
        soft_wrap=True,
    )
    print_table(console, found.table())
    if arguments.out:
        write_output(arguments.out, found.model_dump_json(indent=2).encode())
