"""`fedatlas status` and `fedatlas audit`"""

import argparse
import json
from pathlib import Path


def register(subparsers: argparse._SubParsersAction) -> None:
    parser = subparsers.add_parser("status", help="who is connected, the round, and the budget left")
    parser.add_argument(
        "folder",
        nargs="?",
        metavar="KIT|RUN_DIR|SITE_DIR|URL",
        help="a URL is a metrics port's. Default: $FEDATLAS_KIT, or the kit or run that this folder is in",
    )
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="for programs")
    form.add_argument("--prometheus", action="store_true", help="as metrics, for node_exporter's textfile collector")
    parser.set_defaults(handler=status)

    parser = subparsers.add_parser("audit", help="print and check a run's audit record, or a kit's whole journal")
    parser.add_argument("folder", type=Path, metavar="RUN_DIR|KIT", help="a site's runs are in SITE_DIR/runs")
    parser.add_argument("--fingerprint", help="fail unless this key signed it")
    parser.set_defaults(handler=audit)


def status(arguments: argparse.Namespace) -> None:
    from fedatlas.deploy.metrics import fetch_overview, metrics_text
    from fedatlas.deploy.overview import overview
    from fedatlas.deploy.status_text import show_status

    place = arguments.folder
    remote = place and place.startswith(("http://", "https://"))
    found = fetch_overview(place) if remote else overview(Path(place) if place else None)
    if arguments.json:
        print(json.dumps(found.model_dump(mode="json"), indent=2))
    elif arguments.prometheus:
        print(metrics_text(found), end="")
    else:
        show_status(found)


def audit(arguments: argparse.Namespace) -> None:
    from fedatlas.deploy.auditing import show_audit

    show_audit(arguments.folder, arguments.fingerprint)
