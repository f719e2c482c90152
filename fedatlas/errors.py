"""Failures that a user can act on. The command line prints these as one message, with no traceback."""

from collections.abc import Iterable
from difflib import get_close_matches

OUT_OF_MEMORY = "out of memory; lower model.width or model.layers, or give a batch_size"
_TORCH_ERRORS = ("RuntimeError", "OutOfMemoryError")


class FedAtlasError(Exception):
    """Base of every expected failure."""


class ConfigError(FedAtlasError):
    """A setting is unknown, out of range, or does not fit another."""


class UnknownKeyError(ConfigError):
    """A setting that the chosen strategy, model or dataset does not have."""

    def __init__(self, message: str, key: str = "") -> None:
        super().__init__(message)
        self.key = key


class DataError(FedAtlasError):
    """Data is missing or cannot be read as asked."""


class TooManyLinkedRowsError(DataError):
    """A database is too large for a GNN to pass messages in. Its aggregates can still be read."""


class RunError(FedAtlasError):
    """A run started and could not finish."""


class DivergedError(RunError):
    def __init__(self) -> None:
        super().__init__("training gave NaN or infinity; lower the learning rates, or scale the features")


def is_out_of_memory(error: BaseException) -> bool:
    """Torch raises a plain RuntimeError for it."""
    words = ("can't allocate memory", "CUDA out of memory", "bad_alloc")
    return isinstance(error, MemoryError) or (
        type(error).__name__ in _TORCH_ERRORS and any(map(str(error).count, words))
    )


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice. It is empty if none is near."""
    by_folded = {choice.casefold(): choice for choice in choices if choice.isprintable()}
    nearest = get_close_matches(word.casefold(), by_folded, n=1)
    return f"Did you mean '{by_folded[nearest[0]]}'?" if nearest else ""


def suggest(word: str, choices: Iterable[str]) -> str:
    """The same, or else a sentence that lists all choices."""
    choices = sorted(set(choices))
    return did_you_mean(word, choices) or f"Choose from: {', '.join(choices)}."
