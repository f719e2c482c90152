"""`fedatlas serve`: score new rows over HTTP."""

import gc
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from fedatlas.cli.commands import ModelFolder, Use
from fedatlas.cli.flags import command
from fedatlas.errors import ConfigError

JOURNAL_FILE, TOKEN_FILE = "serve.sqlite", "serve.token"
HOST, MAX_BYTES = "127.0.0.1", 2**20
_EXTRA = ("fastapi", "fastapi_offline", "uvicorn")


# Were options shortened, `--token SECRET` would pass for --token-file and become a file's name.
@command("serve", allow_abbrev=False)
def serve(
    folder: ModelFolder,
    site: Annotated[Path, "SITE_DIR", "a folder made by `fedatlas init`: the history so far"],
    *,
    use: Use = None,
    id: Annotated[Sequence[str], "COLUMN", "the column of the transactions' ids (default: the mapping's)"] = (),
    allow_damage: Annotated[bool, "", "start even if the site's files look damaged, with warnings"] = False,
    journal: Annotated[Path | None, "FILE", f"keeps what is accepted (default: SITE_DIR/{JOURNAL_FILE})"] = None,
    token_file: Annotated[Path | None, "FILE", f"made if it is missing (default: SITE_DIR/{TOKEN_FILE})"] = None,
    host: Annotated[str, "", f"the address to listen on; beyond loopback it needs --cert (default: {HOST})"] = HOST,
    port: Annotated[int, "", "0 takes a free one (default: 8000)"] = 8000,
    cert: Annotated[Path | None, "FILE", "a PEM certificate, for HTTPS"] = None,
    key: Annotated[Path | None, "FILE", "its private key, unless that is in the same file"] = None,
    max_bytes: Annotated[int, "N", f"of a request's body (default: {MAX_BYTES})"] = MAX_BYTES,
) -> None:
    """Score new transactions, or whole tables, over HTTP."""
    if lacking := [name for name in _EXTRA if not find_spec(name)]:
        raise ConfigError(f"Serving needs {', '.join(lacking)}. Run: pip install 'fedatlas[serve]'")
    if not 0 <= port < 2**16:
        raise ConfigError(f"--port must be from 0 to 65535, got {port}.")
    if max_bytes < 1:
        raise ConfigError(f"--max-bytes must be 1 or more, got {max_bytes}.")
    if key and not cert:
        raise ConfigError("--key needs --cert.")
    from fedatlas.datasets.opening import read_mapping
    from fedatlas.inference.model import load
    from fedatlas.inference.model_file import KEPT
    from fedatlas.serving import web
    from fedatlas.serving.guard import token_in
    from fedatlas.serving.journal import Journal
    from fedatlas.serving.service import Service, TableService

    model = load(folder, only=use or KEPT, device="cpu")
    service = TableService(model, use)
    read_mapping(site)  # so that no file is made in a folder that is no site's
    tls = web.tls_context(cert, key) if cert else None
    token_file = token_file or site / TOKEN_FILE
    with web.listening(host, port, tls) as listener, ExitStack() as stack:
        doing = "the tables that are sent to /scores"
        if service.follows_transactions:
            kept = stack.enter_context(closing(Journal(journal or site / JOURNAL_FILE)))
            service = history = Service(model, site, kept, use, tuple(id), allow_damage=allow_damage)
            held = history.status()
            doing = (
                f"{held.scores}, after {held.exported:,} transactions of the export and {held.added:,} more of "
                f"{kept.path}"
            )
        elif journal or id:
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
        gc.freeze()  # a full collection would walk all that has been loaded, while requests wait
        web.server_for(web.build_app(service, token, max_bytes), tls).run([listener])
