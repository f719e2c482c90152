"""The one gate that every reply passes: only listed fields may leave, and each is in the ledger before it does."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fedatlas.client_app.privacy_context import PrivacyContext
from fedatlas.errors import (
    OUT_OF_MEMORY,
    ConfigError,
    DataError,
    DivergedError,
    FedAtlasError,
    RunError,
    is_out_of_memory,
)
from fedatlas.privacy.fields import outgoing_fields
from fedatlas.privacy.refusal import Refusal
from fedatlas.protocol.messages import Arrays, Failure, FailureCode, ProtocolError, Reply, ReplyHeader, RequestType
from fedatlas.settings.privacy import Purpose
from fedatlas.storage.packing import DamagedError

_EXACT_FIELDS = {
    RequestType.TRAIN: {"score"},
    RequestType.EVALUATE: {"score"},
    RequestType.COMPARE: {"validation", "gain"},
    RequestType.CONCLUDE: {"final"},
}
_SIMULATION_FIELDS = {RequestType.HELLO: {"personal", "notes"}, RequestType.EXPORT: {"personal"}}
_CODES: dict[type[Exception], FailureCode] = {
    DivergedError: "diverged",
    DamagedError: "bad_state",
    ProtocolError: "other_protocol",
    ConfigError: "refused",
    DataError: "bad_data",
}

logger = logging.getLogger(__name__)
#: The last error that was logged in a simulation, where one mistake makes every site fail alike.
_last_logged = [""]


def release(reply: Reply, context: PrivacyContext, *, resent: bool = False) -> Reply:
    """Check and charge a reply. `resent` marks a stored one, which was charged when it first passed."""
    kind = context.header.type
    allowed = {"info", "terms"} if kind is RequestType.HELLO else set()
    allowed |= {"key"} if kind is RequestType.JOIN else set()
    allowed |= _EXACT_FIELDS.get(kind, set()) if context.sends_exact_scores else set()
    allowed |= _SIMULATION_FIELDS.get(kind, set()) if context.simulated else set()
    fields = outgoing_fields(context.settings, kind, noised_score=context.allows_noised_scores)
    arrays = {} if kind is RequestType.EXPORT and context.simulated else reply.arrays
    filled = {name for name, value in reply.header if value is not None}
    if stray := (filled - allowed) | (arrays.keys() - fields.keys()):
        raise RunError(f"{', '.join(sorted(stray))} may not leave the site in reply to '{kind}'")

    sent: dict[Purpose, Arrays] = {}
    for name, array in arrays.items():
        if array.size and not resent:
            sent.setdefault(fields[name].purpose, {})[name] = array
    if "letters" in sent and context.disclosure is None:
        raise RunError("letters may not leave the site unless the ledger says what is in them")
    if context.mechanism and (exact := sent.keys() - context.mechanism.steps.keys() - {"letters"}):
        raise RunError(f"the {', '.join(sorted(exact))} passed no noise, and may not leave the site")
    context.charge(sent)
    if kind is RequestType.CONCLUDE and (spent := context.spent()):
        return Reply(reply.header.model_copy(update={"spent": spent}), reply.arrays)
    return reply


class ConcealedError(FedAtlasError):
    """An error of which only the code may leave. The site has logged the rest."""

    def __init__(self, code: FailureCode) -> None:
        super().__init__()
        self.code = code


@contextmanager
def watching(context: PrivacyContext) -> Iterator[None]:
    """Wrap all work on the data. With privacy on, not even a simulation sends a text that could quote it."""
    try:
        try:
            yield
        except Exception:
            if context.mechanism and context.mechanism.steps:  # the failure itself may depend on a noised value
                context.charge({})
            raise
    except Exception as error:
        if not context.settings.privacy.is_on or not context.simulated or isinstance(error, ConfigError):
            raise
        if _last_logged[0] != (text := f"{context.header.job}: {error}"):
            _last_logged[0] = text
            logger.error("In the site's own log: %s", error, exc_info=not isinstance(error, FedAtlasError))
        raise ConcealedError(_code(error)) from None


def guarded(answer: Callable[[], Reply], *, simulated: bool) -> Reply:
    """Turn an exception into a failure's code. Its text may quote data, so only a simulation sends that."""
    try:
        return answer()
    except Exception as error:
        if is_out_of_memory(error) and not isinstance(error, MemoryError):
            error = RunError(OUT_OF_MEMORY)
        expected = isinstance(error, FedAtlasError)
        if not expected or not simulated:
            logger.error("The site could not answer: %s", error, exc_info=not (expected or is_out_of_memory(error)))
        detail = str(error) if expected else f"{type(error).__name__}: {error}"
        return Reply(ReplyHeader(failure=Failure(code=_code(error), detail=detail if simulated else "")))


def _code(error: Exception) -> FailureCode:
    if isinstance(error, Refusal | ConcealedError):
        return error.code
    return next((code for fault, code in _CODES.items() if isinstance(error, fault)), "crashed")
