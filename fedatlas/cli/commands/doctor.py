"""`fedatlas doctor`"""

import argparse
import json
from pathlib import Path


def register(subparsers: argparse._SubParsersAction) -> None:
    summary = "check a kit's route, proxy, TLS, key, clock, versions, data, policy, disk and GPU"
    parser = subparsers.add_parser("doctor", help=summary, description=f"{summary}. It changes nothing.")
    parser.add_argument("kit", type=Path, metavar="KIT", help="a site's or the coordinator's")
    parser.add_argument("--server", metavar="HOST:PORT", help="in place of the kit's")
    parser.add_argument("--json", action="store_true", help="for programs")
    parser.set_defaults(handler=doctor)


def doctor(arguments: argparse.Namespace) -> int:
    from fedatlas.runtimes.environment import quieten_flower

    quieten_flower()
    from rich.console import Console

    from fedatlas.deploy.doctor import examine
    from fedatlas.report.console import plain

    console, findings = Console(soft_wrap=True), []
    for finding in examine(arguments.kit, arguments.server):
        findings.append(finding)
        if not arguments.json:
            console.print(plain(f"{finding.verdict:8}{finding.check:9}{finding.text}".replace("\n", "\n" + " " * 17)))
    if arguments.json:
        print(json.dumps([finding._asdict() for finding in findings], indent=2))
    return int(any(finding.verdict == "failed" for finding in findings))
