"""When two spellings mean the same name, code or missing value."""

import re
import unicodedata
from functools import lru_cache

TRUE_WORDS = frozenset({"true", "t", "yes", "y", "1", "ja", "wahr", "oui", "vrai", "sí", "是"})
FALSE_WORDS = frozenset({"false", "f", "no", "n", "0", "nein", "falsch", "non", "faux", "否"})
#: These mean "missing" in numbers, dates and booleans. In ids, categories and text only a blank does.
MISSING_WORDS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n", "-", "?"})
AMOUNT_WORDS = frozenset({"amount", "amt", "betrag", "montant", "importe"})

_WHOLE_NUMBER_WITH_POINT = re.compile(r"(-?\d+)[.,]0{1,2}")


def fold(text: str) -> str:
    """One spelling for texts that differ only in case, spacing, Unicode form, a full stop, or 1.0 for 1."""
    if text.isascii() and text.isalnum():  # most ids and codes
        return text.lower()
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().replace("−", "-").split())
    whole = _WHOLE_NUMBER_WITH_POINT.fullmatch(text)
    return whole[1] if whole else text.rstrip(".。") or text


def plain_digits(text: str) -> str:
    """Wide digits and marks as ASCII. A superscript is a power or a footnote, and stays as it is."""
    if unicodedata.is_normalized("NFKC", text):
        return text
    return "".join(one if unicodedata.category(one) == "No" else unicodedata.normalize("NFKC", one) for one in text)


def truth(text: str) -> bool | None:
    word = fold(text)
    return True if word in TRUE_WORDS else False if word in FALSE_WORDS else None


def words(name: str) -> list[str]:
    """Those of a column's name, be it "Amount Paid", amount_paid or amountPaid."""
    return re.findall(r"[^\W_]+", fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


def names_an_amount(name: str) -> bool:
    return bool(AMOUNT_WORDS & set(words(name)))


@lru_cache(maxsize=4096)
def loosely(name: str) -> str:
    """A column name without its spaces, underscores and hyphens."""
    return re.sub(r"[ _-]", "", fold(name))
