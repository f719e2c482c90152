"""What a request must pass before it is routed: the token, the limit on its size, and strict JSON."""

import hmac
import json
import re
import secrets
import shlex
from collections.abc import Callable
from pathlib import Path

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fedatlas.errors import ConfigError
from fedatlas.io.json_lines import once_each
from fedatlas.storage.files import write_new

SHORTEST = 24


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
        # A chunked body states no length, so the bytes are counted as they come.
        size, chunks = int(headers.get("content-length", 0)), list[Message]()
        received = 0
        while size <= self._max_bytes and (not chunks or chunks[-1].get("more_body")):
            chunks.append(await receive())
            received += len(chunks[-1].get("body", b""))
            size = max(size, received)
        if size > self._max_bytes:
            detail = f"The request is over {self._max_bytes:,} bytes. Send less at once, or raise --max-bytes."
            return await JSONResponse({"detail": detail}, 413)(scope, receive, send)
        if fault := _json_fault(b"".join(chunk.get("body", b"") for chunk in chunks)):
            return await JSONResponse({"detail": fault}, 422)(scope, receive, send)
        chunks.reverse()

        async def again() -> Message:
            return chunks.pop() if chunks else await receive()

        return await self._app(scope, again, send)

    def _has_token(self, headers: Headers) -> bool:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and hmac.compare_digest(token.strip().encode("latin-1"), self._token)


def _json_fault(body: bytes) -> str | None:
    """Python's own reading would keep the last of two equal keys, and let through text that cannot be stored."""
    try:
        json.dumps(json.loads(body or b"{}", object_pairs_hook=once_each), ensure_ascii=False).encode()
    except UnicodeError:
        return "The body holds text that is not UTF-8."
    except (ValueError, RecursionError) as error:
        return f"This is not JSON: {error}."
    return None
