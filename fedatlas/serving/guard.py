"""What a request must pass before it is answered: the token, the limit on its size, and strict JSON."""

import hmac
import json
import re
import secrets
import shlex
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

from fastapi import HTTPException, Request, Response
from fastapi.routing import APIRoute
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fedatlas.errors import ConfigError
from fedatlas.io.json_lines import once_each
from fedatlas.storage.files import write_new

SHORTEST = 24
_DECODER = json.JSONDecoder(object_pairs_hook=once_each)


def token_in(path: Path) -> str:
    """The token is kept in a file, so that no command line or log has it. A file that is not there is made."""
    if not path.exists():
        write_new(path, secrets.token_urlsafe(32) + "\n", secret=True)
    try:
        if path.stat().st_mode & 0o007:
            raise ConfigError(f"{path} is open to every user of this machine. Run: chmod o= {shlex.quote(str(path))}")
        token = path.read_text("utf-8-sig", "replace").strip()
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    if not re.fullmatch(rf"[!-~]{{{SHORTEST},1000}}", token):
        raise ConfigError(
            f"{path} must hold one word of {SHORTEST} to 1,000 ASCII characters. Delete it to have a token made."
        )
    return token


class Guard:
    def __init__(self, app: ASGIApp, token: str, max_bytes: int, is_public: Callable[[str], bool]) -> None:
        self._app, self._token, self._max_bytes, self._is_public = app, token.encode(), max_bytes, is_public

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        if not self._is_public(scope["path"]) and not self._has_token(headers):
            detail = "Send the service's token, as `Authorization: Bearer TOKEN`."
            return await JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})(scope, receive, send)
        stated, received = int(headers.get("content-length", 0)), 0

        async def counted() -> Message:
            """A chunked body states no length, so the bytes are counted as they come."""
            nonlocal received
            if stated <= self._max_bytes:
                received += len((message := await receive()).get("body", b""))
                if received <= self._max_bytes:
                    return message
            limit = f"The request is over {self._max_bytes:,} bytes. Send less at once, or raise --max-bytes."
            raise HTTPException(413, limit)

        return await self._app(scope, counted, send)

    def _has_token(self, headers: Headers) -> bool:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and hmac.compare_digest(token.strip().encode("latin-1"), self._token)


class StrictRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def strictly(request: Request) -> Response:
            return await handle(_StrictRequest(request.scope, request.receive))

        return strictly


class _StrictRequest(Request):
    async def json(self) -> Any:
        """Python's own reading would keep the last of two equal keys, and let through text that cannot be stored."""
        try:
            body = _DECODER.decode(text := (await self.body()).decode("utf-8-sig"))
            if "\\ud" in text or "\\uD" in text:  # only such an escape can give half of a character
                json.dumps(body, ensure_ascii=False).encode()
        except UnicodeError:
            raise HTTPException(422, "The body holds text that is not UTF-8.") from None
        except (ValueError, RecursionError) as error:
            raise HTTPException(422, f"This is not JSON: {error}.") from None
        return body
