"""`fedatlas init`: make a site's folder from its tables."""

import argparse
import shlex
from pathlib import Path

from fedatlas.cli.flags import add_flags, given_flags
from fedatlas.schema.options import InitOptions


def register(subparsers: argparse._SubParsersAction) -> None:
    summary = "draft a schema from a site's tables, or map them to an agreed one"
    parser = subparsers.add_parser("init", help=summary, description=summary)
    parser.add_argument("--out", type=Path, required=True, metavar="SITE_DIR", help="gets schema.yaml and mapping.yaml")
    parser.add_argument("--force", action="store_true", help="replace those two files if they exist")
    parser.add_argument("--options", type=Path, metavar="FILE.yaml", help="the options below, as in label_time: closed")
    add_flags(parser, InitOptions)
    parser.set_defaults(handler=init)


def init(arguments: argparse.Namespace) -> None:
    from fedatlas.schema.description import describe, remarks
    from fedatlas.schema.document import read_yaml
    from fedatlas.schema.init import init_site

    in_file = read_yaml(arguments.options) if arguments.options else {}
    options = InitOptions.given(in_file | given_flags(arguments, InitOptions))
    site = init_site(options, arguments.out, overwrite=arguments.force)

    print(f"Wrote schema.yaml and mapping.yaml in {arguments.out}.")
    for line in describe(site):
        print(f"  {line}")
    for line in remarks(site):
        print(line)
    errors = sum(fault.is_error for fault in site.faults)
    found = f"The files have {errors} error(s). Once they are mended" if errors else "Next"
    print(f"{found}: fedatlas check {shlex.quote(str(arguments.out))}")
