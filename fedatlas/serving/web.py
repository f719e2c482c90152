"""The service over HTTP."""

import asyncio
import socket
import ssl
from importlib.metadata import version
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline

from fedatlas.errors import ConfigError, FedAtlasError, RunError
from fedatlas.io.faults import quoted
from fedatlas.serving import messages
from fedatlas.serving.guard import Guard, StrictRoute
from fedatlas.serving.intake import ConflictError, UnknownIdError
from fedatlas.serving.service import Service, TableService

DOCS, _OPENAPI, _STATIC = "/docs", "/openapi.json", "/static"
_STATUSES = {ConflictError: 409, UnknownIdError: 404, RunError: 503}
_MEANINGS = {
    401: "No token, or a wrong one.",
    404: "An id is unknown.",
    409: "An id already stands for another transaction, or for one of the export.",
    413: "The request is too large.",
    422: "The request cannot be read.",
    503: "The journal cannot be written.",
}
_MOST_FAULTS = 5


def build_app(service: TableService, token: str, max_bytes: int) -> FastAPI:
    app = FastAPIOffline(
        title="FedAtlas",
        version=version("fedatlas"),
        description="Scores for new rows. A refused request changes nothing, and any may be sent again.",
        docs_url=DOCS,
        redoc_url=None,
        openapi_url=_OPENAPI,
        static_url=_STATIC,
        swagger_ui_parameters={"validatorUrl": None},
        # The guard checks the token before a body is read. This only gives the page its field for it.
        dependencies=[Depends(HTTPBearer(auto_error=False))],
    )
    app.router.route_class = StrictRoute
    if isinstance(service, Service):
        _add_history_routes(app, service)

    @app.post("/scores", responses=_refusals(413, 422))
    def score_tables(request: messages.Tables) -> messages.TablesAnswer:
        """Scores these tables by themselves, and keeps nothing of them."""
        return service.score(request)

    described = messages.Status if isinstance(service, Service) else messages.ModelStatus

    @app.get("/status", response_model=described, responses=_refusals())
    def status() -> Any:
        """The model, and if there is a history, its size and a transaction's columns."""
        return service.status()

    @app.exception_handler(FedAtlasError)
    async def refuse(_: Request, error: FedAtlasError) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, _STATUSES.get(type(error), 422))

    @app.exception_handler(RequestValidationError)
    async def refuse_form(request: Request, error: RequestValidationError) -> JSONResponse:
        faults = list(dict.fromkeys(map(_explained, error.errors())))[:_MOST_FAULTS]
        if isinstance(error.body, bytes):
            faults = ["Send JSON, with the header `Content-Type: application/json`."]
        return JSONResponse({"detail": "\n".join(faults)}, 422)

    app.add_middleware(Guard, token=token, max_bytes=max_bytes, is_public=_is_public)
    return app


def _add_history_routes(app: FastAPI, service: Service) -> None:
    @app.post("/transactions", response_model=service.answer_type, responses=_refusals(409, 413, 422, 503))
    async def add_transactions(request: messages.Transactions) -> Response:
        """Scores them, and adds them to the history, on disk."""
        scored = await asyncio.wrap_future(service.queue.submit(request))
        return Response(scored.model_dump_json(), media_type="application/json")

    @app.delete("/transactions/{id:path}", responses=_refusals(404, 409, 503))
    def take_back(id: str) -> messages.TakenBack:
        """Takes an accepted transaction back, with its label, as if it had never been sent."""
        return service.take_back(id)

    @app.post("/labels", responses=_refusals(404, 413, 422, 503))
    def set_labels(request: messages.Labels) -> messages.Labelled:
        """Labels transactions that are in the history. A label counts once the schema's delay has passed."""
        return service.label(request)


def listening(host: str, port: int, tls: ssl.SSLContext | None = None) -> socket.socket:
    """Without TLS, it listens only on loopback. Call it early, so that a port in use is found at once."""
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not tls and not ip_address(address[0]).is_loopback:
            raise ConfigError(
                f"Other machines can reach {quoted(host)}, so the token and the data need TLS. Give --cert, or leave "
                "--host out."
            )
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ConfigError(f"Cannot listen on {quoted(host)}, port {port}: {cause}. See --host and --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def tls_context(cert: Path, key: Path | None) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(cert, key)
    except OSError as error:
        raise ConfigError(f"Cannot use --cert {cert} with its key: {error.strerror}. Both must be PEM files.") from None
    return context


def server_for(app: FastAPI, tls: ssl.SSLContext | None = None) -> uvicorn.Server:
    """It logs no request, since an address or a header could hold the token."""
    config = uvicorn.Config(app, log_level="warning", access_log=False, server_header=False, ws="none")
    config.timeout_keep_alive = 60  # after the usual 5 s, a busy client could find its connection closed
    config.load()
    config.ssl = tls
    return uvicorn.Server(config)


def _is_public(path: str) -> bool:
    """The page holds nothing of the site's, and a browser cannot send a token when it opens one."""
    return path in (DOCS, _OPENAPI) or path.startswith(f"{_STATIC}/")


def _refusals(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": messages.Refusal, "description": _MEANINGS[status]} for status in (401, *statuses)}


def _explained(fault: dict[str, Any]) -> str:
    """Word a fault of the body without quoting the input, which may be large."""
    place = list(fault["loc"][1:])
    problem = fault["msg"]
    if len(place) > 4 and place[2] == "row":
        place, problem = place[:4], "A value is text, a finite number, true, false, null or a list of numbers"
    return f"{'.'.join(quoted(str(part))[1:-1] for part in place) or 'The body'}: {problem}."
