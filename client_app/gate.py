"""The one gate that every reply passes: only the fields listed for its kind of request may leave."""

import logging
from collections.abc import Callable

from client_app.trainer import DivergedError
from fedatlas_core.errors import ConfigError, DataError, FedAtlasError, RunError
from fedatlas_core.protocol.compression import UPDATE_FIELDS
from fedatlas_core.protocol.messages import Ask, Failure, FailureCode, Reply, ReplyHeader
from fedatlas_core.protocol.settings import Settings

_HEADER_FIELDS = {
    Ask.HELLO: {"card"},
    Ask.JOIN: set(),
    Ask.TRAIN: {"score"},
    Ask.EVALUATE: {"score"},
    Ask.CONCLUDE: {"conclusion"},
    Ask.EXPORT: {"personal"},
}

logger = logging.getLogger(__name__)


def release(ask: Ask, reply: Reply, settings: Settings) -> Reply:
    allowed_arrays = {
        Ask.HELLO: {"feature_mean"} if settings.model.centre else set(),
        Ask.JOIN: settings.strategy.summary_fields,
        Ask.TRAIN: UPDATE_FIELDS | settings.strategy.upload_fields,
        Ask.EXPORT: reply.arrays.keys(),
    }.get(ask, set())
    filled = {name for name, value in reply.header if value is not None}
    if stray := (filled - _HEADER_FIELDS[ask]) | (reply.arrays.keys() - allowed_arrays):
        raise RunError(f"{', '.join(sorted(stray))} may not leave the site in reply to '{ask}'")
    return reply


def guarded(answer: Callable[[], Reply], *, simulated: bool) -> Reply:
    """Flower would send an exception's text to the server, and that can quote data. Only a simulation sends it."""
    try:
        return answer()
    except Exception as error:
        expected = isinstance(error, FedAtlasError)
        if not expected or not simulated:
            logger.exception("The site could not answer.")
        detail = str(error) if expected else f"{type(error).__name__}: {error}"
        return Reply(ReplyHeader(failure=Failure(code=_code(error), detail=detail if simulated else "")))


def _code(error: Exception) -> FailureCode:
    if isinstance(error, DivergedError):
        return "diverged"
    if isinstance(error, ConfigError):
        return "refused"
    return "bad_data" if isinstance(error, DataError) else "crashed"
