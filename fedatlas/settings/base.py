"""The base of every typed setting and message: closed to unknown keys, with errors in plain words."""

import re
import weakref
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Annotated, Any, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from fedatlas.errors import ConfigError, UnknownKeyError, suggest

#: Of a learning rate or a weight in the loss. Steps are taken in float32, which ends at 3e38.
MAX_RATE = 1e30

_Model = TypeVar("_Model", bound=BaseModel)
_Result = TypeVar("_Result")


def _as_separator(text: str) -> str:
    text = {"tab": "\t", "space": " ", "comma": ","}.get(text, text.replace(r"\t", "\t"))
    text = re.sub(r"\\x([0-9a-fA-F]{2})", lambda code: chr(int(code[1], 16)), text)
    if not text or re.search(r'[\r\n"\0]', text):
        raise ValueError("needs a mark such as :: or tab, with no quote or line break in it.")
    return text


#: What parts the columns of a text file.
Separator = Annotated[str, AfterValidator(_as_separator)]


def omissible(default: Any = None, **options: Any) -> Any:
    """Declare a field that is not written while it has its default.

    Adding such a field to a model leaves its stored files and their digests as they were.
    """
    is_empty = default is not None and not default  # then any empty value will do, such as [] for ()
    return Field(default, exclude_if=lambda value: not value if is_empty else value == default, **options)


def once_for_each(function: Callable[[_Model], _Result]) -> Callable[[_Model], _Result]:
    """Keep a function's result while its frozen model lives. A cached property would pass to changed copies."""
    results: dict[int, _Result] = {}

    @wraps(function, updated=())
    def kept(model: _Model) -> _Result:
        if id(model) not in results:
            results[id(model)] = function(model)
            weakref.finalize(model, results.pop, id(model), None)
        return results[id(model)]

    return kept


class StrictModel(BaseModel):
    """An alias is the name that a field has in stored files and on the wire."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        validate_by_name=True,
        serialize_by_alias=True,
        defer_build=True,  # a command uses few of the many that it imports
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        if isinstance(values, Mapping):
            fields = cls.model_fields
            for key in values:
                if key not in fields and all(key != one.alias for one in fields.values()):
                    raise ValueError(f"unknown key '{key}'. {suggest(str(key), fields)}")
        return values

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_boolean_numbers(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, bool) and cls.model_fields[info.field_name or ""].annotation in (int, float):
            raise ValueError(f"needs a number, got {str(value).lower()}.")
        return value

    @classmethod
    def checked(cls, values: Any, where: str = "") -> Self:
        """Validate `values`, or raise a ConfigError that names each bad key under the prefix `where`."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            message = "\n".join(_explain(fault, where) for fault in error.errors())
            if unknown := re.match(r"([\w.]+): unknown key '(\w+)'", message):
                raise UnknownKeyError(message, ".".join(unknown.groups())) from None
            raise ConfigError(message) from None


def _explain(fault: Mapping[str, Any], where: str) -> str:
    key = ".".join(filter(None, [where, *map(str, fault["loc"])])) or "Settings"
    if fault["type"] == "value_error":
        return f"{key}: {fault['ctx']['error']}"
    if fault["type"] == "missing":
        return f"{key}: needs a value."
    if fault["type"] == "less_than_equal" and fault["ctx"]["le"] == MAX_RATE:
        return f"{key}: should be at most {MAX_RATE:g}, got {fault['input']!r}."
    if fault["type"] == "literal_error":
        choices = fault["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        return f"{key}: unknown value {fault['input']!r}. {suggest(str(fault['input']), choices)}"
    return f"{key}: {fault['msg'].removeprefix('Input ')}, got {fault['input']!r}."
