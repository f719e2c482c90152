"""`fedatlas serve`: score new rows over HTTP."""

import argparse
import sys
from contextlib import ExitStack, closing
from importlib.util import find_spec
from pathlib import Path

from fedatlas.errors import ConfigError

JOURNAL_FILE, TOKEN_FILE = "serve.sqlite", "serve.token"
MAX_BYTES = 2**20
_EXTRA = ("fastapi", "fastapi_offline", "uvicorn")


def register(subparsers: argparse._SubParsersAction) -> None:
    summary = "score new transactions, or whole tables, over HTTP"
    # Were options shortened, `--token SECRET` would pass for --token-file and become a file's name.
    parser = subparsers.add_parser("serve", help=summary, description=summary, allow_abbrev=False)
    add = parser.add_argument
    add("model", type=Path, metavar="RUN_DIR/sites/NAME", help="a site of a finished run, or its model file")
    add("site", type=Path, metavar="SITE_DIR", help="a folder made by `fedatlas init`: the history so far")
    add("--use", metavar="NAME", help="another model of the site's report, such as shared or trees")
    add("--id", action="append", metavar="COLUMN", help="the column of the transactions' ids (default: the mapping's)")
    add("--allow-damage", action="store_true", help="start even if the site's files look damaged, with warnings")
    add("--journal", type=Path, metavar="FILE", help=f"keeps what is accepted (default: SITE_DIR/{JOURNAL_FILE})")
    add("--token-file", type=Path, metavar="FILE", help=f"made if it is missing (default: SITE_DIR/{TOKEN_FILE})")
    add(
        "--host",
        default="127.0.0.1",
        help="the address to listen on; beyond loopback it needs --cert (default: 127.0.0.1)",
    )
    add("--port", type=int, default=8000, help="0 takes a free one (default: 8000)")
    add("--cert", type=Path, metavar="FILE", help="a PEM certificate, for HTTPS")
    add("--key", type=Path, metavar="FILE", help="its private key, unless that is in the same file")
    add("--max-bytes", type=int, default=MAX_BYTES, metavar="N", help=f"of a request's body (default: {MAX_BYTES})")
    parser.set_defaults(handler=serve)


def serve(arguments: argparse.Namespace) -> None:
    _refuse_unfit(arguments)
    from fedatlas.datasets.opening import read_mapping
    from fedatlas.inference.model import load
    from fedatlas.inference.model_file import KEPT
    from fedatlas.serving import web
    from fedatlas.serving.journal import Journal
    from fedatlas.serving.service import Service, TableService
    from fedatlas.serving.tokens import token_in

    site, model = arguments.site, load(arguments.model, only=arguments.use or KEPT)
    service = TableService(model, arguments.use)
    read_mapping(site)  # so that no file is made in a folder that is no site's
    tls = arguments.cert and web.tls_context(arguments.cert, arguments.key)
    token_file = arguments.token_file or site / TOKEN_FILE
    with web.listening(arguments.host, arguments.port, tls) as listener, ExitStack() as stack:
        doing = "the tables that are sent to /scores"
        if service.follows_transactions:
            journal = stack.enter_context(closing(Journal(arguments.journal or site / JOURNAL_FILE)))
            service = history = Service(
                model, site, journal, arguments.use, tuple(arguments.id or ()), allow_damage=arguments.allow_damage
            )
            held = history.status()
            doing = (
                f"{held.scores}, after {held.exported:,} transactions of the export and {held.added:,} more of "
                f"{journal.path}"
            )
        elif arguments.journal or arguments.id:
            raise ConfigError("This model is served without a history, so leave out --journal and --id.")
        token = token_in(token_file)
        status = service.status()
        for warning in status.warnings:
            print(f"warning: {warning}", file=sys.stderr)
        host, port = listener.getsockname()[:2]
        address = f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
        print(
            f"{status.site}'s model '{status.model}' scores {doing}.\n"
            f"The token is in {token_file}. The API's page is {address}{web.DOCS}",
            flush=True,
        )
        web.server_for(web.build_app(service, token, arguments.max_bytes), tls).run([listener])


def _refuse_unfit(arguments: argparse.Namespace) -> None:
    if lacking := [name for name in _EXTRA if not find_spec(name)]:
        raise ConfigError(f"Serving needs {', '.join(lacking)}. Run: pip install 'fedatlas[serve]'")
    if not 0 <= arguments.port < 2**16:
        raise ConfigError(f"--port must be from 0 to 65535, got {arguments.port}.")
    if arguments.max_bytes < 1:
        raise ConfigError(f"--max-bytes must be 1 or more, got {arguments.max_bytes}.")
    if arguments.key and not arguments.cert:
        raise ConfigError("--key needs --cert.")
