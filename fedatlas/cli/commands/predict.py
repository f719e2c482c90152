"""`fedatlas predict`: score a site's files with its saved model."""

import argparse
import re
import sys
from pathlib import Path

from fedatlas.errors import ConfigError
from fedatlas.schema.repeated_options import named_files

_USUAL_REASONS = 3
#: A terminal would obey these, where it should show them.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def register(subparsers: argparse._SubParsersAction) -> None:
    summary = "score a site's files with its saved model, offline"
    parser = subparsers.add_parser("predict", help=summary, description=summary)
    add = parser.add_argument
    add("model", type=Path, metavar="RUN_DIR/sites/NAME", help="a site of a finished run, or its model file")
    add(
        "site",
        type=Path,
        nargs="?",
        metavar="SITE_DIR",
        help="a folder made by `fedatlas init`, or images, graphs or links",
    )
    add("--out", type=Path, metavar="FILE", help="gets id, prediction, score and probability: CSV or .parquet")
    add("--nodes", action="append", metavar="FILE", help="in place of SITE_DIR: a new node table, or each as NAME=FILE")
    add("--edges", action="append", metavar="FILE", help="with --nodes: a new edge table, or each as NAME=FILE")
    add("--tables", action="append", metavar="WHERE", help="in place of SITE_DIR: a new database, as for `init`")
    add("--use", metavar="NAME", help="another model of the site's report, such as shared or trees")
    add("--since", metavar="TIME", help="only the rows from this date or time on; earlier ones still count as history")
    add("--unlabelled-only", action="store_true", help="only the rows whose label is not known yet")
    add(
        "--top", type=int, metavar="N", help="only the N highest scores, sorted; for links, of each query (default: 10)"
    )
    add("--reasons", type=int, metavar="N", help="give each alert its N strongest reasons, and what is behind them")
    add("--page", type=Path, metavar="FILE", help="gets the alerts as a page, with reasons and neighbourhoods")
    add("--allow-damage", action="store_true", help="score files that look damaged, with warnings in place of an error")
    add("--horizon", type=float, metavar="TIME", help="for survival: the time to give the risk by (default: the last)")
    add("--strict", action="store_true", help="also fail if the data has merely shifted from that of training")
    parser.set_defaults(handler=predict)


def predict(arguments: argparse.Namespace) -> None:
    arguments.nodes, arguments.edges = named_files("nodes", arguments.nodes), named_files("edges", arguments.edges)
    _refuse_unfit_outputs(arguments)
    from fedatlas.inference.alerts import refuse_a_long_page
    from fedatlas.inference.model import Alerts, Scores, Suggestions, load
    from fedatlas.inference.model_file import KEPT
    from fedatlas.report.site_scores import csv_bytes

    model, top, page = load(arguments.model, only=arguments.use or KEPT), arguments.top, arguments.page
    reasons = _USUAL_REASONS if page and arguments.reasons is None else arguments.reasons
    refuse_a_long_page((top or 0) if page else 0)
    scores: Scores | Suggestions
    if model.task != "node" and (arguments.nodes or arguments.edges or arguments.tables):
        raise ConfigError("--nodes and --edges are for a model of nodes. Name this model's data after the model.")
    if model.task == "link" and (
        reasons is not None or arguments.strict or arguments.since or arguments.unlabelled_only
    ):
        raise ConfigError(
            "--reasons, --page, --since, --unlabelled-only and --strict are for a model of tables, and this one ranks "
            "links."
        )
    if model.task == "link":
        scores = model.suggest(arguments.site, top=10 if top is None else top, use=arguments.use)
    else:
        files = {"nodes": arguments.nodes, "edges": arguments.edges, "tables": arguments.tables}
        options = {
            name: getattr(arguments, name)
            for name in ("use", "since", "unlabelled_only", "allow_damage", "strict", "horizon")
        }
        scores = model.predict(arguments.site, **files, **options, top=top, reasons=reasons)
    for warning in scores.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    if model.lacks:
        print(f"note: {model.lacks}", file=sys.stderr)
    source = f"{model.site}'s model '{arguments.use or model.chosen}'"
    if arguments.out:
        scores.write(arguments.out)
        print(f"Wrote {len(scores):,} scores to {arguments.out}, from {source}.")
    if page and isinstance(scores, Alerts):
        scores.write_page(page)
        print(f"Wrote {len(scores):,} alerts to {page}, from {source}.")
    if not (arguments.out or page):
        sys.stdout.write(_CONTROLS.sub(lambda found: ascii(found[0])[1:-1], csv_bytes(scores.columns()).decode()))


def _is_earlier_output(file: Path) -> bool:
    with file.open("rb") as opened:
        header = opened.readline(1000)
    return header.startswith((b"id,prediction,score", b"id,prediction,low", b"id,prediction\n")) or header.endswith(
        b",rank,score\n"
    )


def _refuse_unfit_outputs(arguments: argparse.Namespace) -> None:
    out, page = arguments.out, arguments.page
    if not (out or page) and arguments.top is None and arguments.reasons is None:
        raise ConfigError("Name a file for the scores with --out, or print the highest with --top.")
    if out and page and out.resolve() == page.resolve():
        raise ConfigError("--out and --page name the same file. Choose another name for one.")
    for flag, file in (("--out", out), ("--page", page)):
        if file:
            _refuse_to_overwrite_inputs(arguments, flag, file)


def _refuse_to_overwrite_inputs(arguments: argparse.Namespace, flag: str, out: Path) -> None:
    from fedatlas.datasets.opening import file_path, read_mapping
    from fedatlas.datasets.origin import visible_files
    from fedatlas.io.sources import find_tables
    from fedatlas.schema.mapping import MAPPING_FILE
    from fedatlas.settings.tables import SCHEMA_FILE

    site, model = arguments.site, arguments.model
    inputs = [model, *model.glob("*.safetensors")]
    for files in (arguments.nodes, arguments.edges):
        inputs += files.values() if isinstance(files, dict) else [files]
    inputs += [Path(one.source.file) for one in find_tables(arguments.tables or ()).values()]
    if site and not (site / MAPPING_FILE).exists():
        inputs += [site, *(file for file in visible_files(site) if not _is_earlier_output(file))]
    elif site:
        mapping = read_mapping(site)
        inputs += [site / SCHEMA_FILE, site / MAPPING_FILE]
        inputs += [file_path(site, file) for file in mapping.files]
    if out.exists() and any(path and path.exists() and path.samefile(out) for path in inputs):
        raise ConfigError(f"{flag} {out} is one of the inputs, and is not overwritten. Choose another name.")
