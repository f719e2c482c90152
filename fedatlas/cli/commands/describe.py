"""`fedatlas describe`"""

import argparse


def register(subparsers: argparse._SubParsersAction) -> None:
    summary = "count and summarise the sites' cohorts, under the same privacy as a run, before training"
    parser = subparsers.add_parser("describe", help=summary, description=summary)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="as for `fedatlas run`")
    parser.add_argument("--schema", metavar="FILE", help="the agreed schema (default: that of the first site's folder)")
    parser.add_argument("--by", metavar="COLUMN", help="draw a survival curve for each of this column's categories")
    parser.add_argument(
        "--write-schema",
        action="append",
        default=[],
        metavar="FILE",
        help="write the schema with pooled centres and spreads, to a new file or into a site's folder",
    )
    parser.set_defaults(handler=handle)


def handle(arguments: argparse.Namespace) -> None:
    from fedatlas.api.describing import describe

    describe(*arguments.overrides, schema=arguments.schema, by=arguments.by, write_schema=arguments.write_schema)
