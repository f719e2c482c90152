"""Commands and their flags, generated from functions' signatures and from pydantic models.

A parameter is `Annotated[TYPE, "METAVAR", "help"]`, and a dict after those holds more options for argparse,
or under `also` a switch's other spellings.
One that is keyword-only is a flag, and one with no default is required. `**options: Annotated[Any, MODEL]` has a flag
for each of the model's fields.
"""

import argparse
import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

Handler = TypeVar("Handler", bound=Callable[..., int | None])

#: By the words that call it: a command's function, and the options of its parser. A group of actions has no function.
COMMANDS: dict[str, tuple[Callable[..., int | None] | None, dict[str, Any]]] = {}


def command(name: str, summary: str = "", **options: Any) -> Callable[[Handler], Handler]:
    """By default the docstring's first sentence is the summary. The rest of it closes the command's help."""

    def register(handler: Handler) -> Handler:
        first, _, rest = (summary or inspect.getdoc(handler) or "").partition("\n\n")
        examples = {"epilog": rest, "formatter_class": argparse.RawDescriptionHelpFormatter} if rest else {}
        COMMANDS[name] = handler, {"help": first[:1].lower() + first[1:].removesuffix("."), **examples, **options}
        return handler

    return register


def group(name: str, summary: str) -> None:
    COMMANDS[name] = None, {"help": summary}


def add_arguments(parser: argparse.ArgumentParser, handler: Callable[..., Any]) -> None:
    """An argument that is not given is None, so that the function's or the model's own default holds."""
    for name, parameter in inspect.signature(handler).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            _add_fields(parser, get_args(parameter.annotation)[1])
            continue
        kind, metavar, meaning, *more = get_args(parameter.annotation)
        options = {"metavar": metavar or None, "help": meaning or None, **dict(*more)}
        is_required = parameter.default is parameter.empty
        if parameter.kind is parameter.KEYWORD_ONLY:
            _add_flag(parser, name, kind, {"required": is_required, **options})
        else:
            count = ("+" if is_required else "*") if _is_repeated(kind) else None if is_required else "?"
            parser.add_argument(name, **{"nargs": count, "type": _converter(kind), **options})


def _add_fields(parser: argparse.ArgumentParser, model: Any) -> None:
    """Add a flag for each field, under a heading for each base class. The model converts the values."""
    for base in model.__bases__:
        section = parser.add_argument_group(base.__doc__)
        for name, field in base.model_fields.items():
            options = {"metavar": field.title or None, "help": field.description, "type": None}
            _add_flag(section, field.alias or name, field.annotation, options)


def _add_flag(section: argparse._ActionsContainer, name: str, kind: Any, options: dict[str, Any]) -> None:
    word, kinds = name.replace("_", "-"), (kind, *get_args(kind))
    if kind is bool:
        words = [*options.get("also", ()), f"--{word}"]
        section.add_argument(*words, action="store_true", default=None, help=options["help"])
    elif bool in kinds:
        either = section.add_mutually_exclusive_group()
        either.add_argument(f"--{word}", action="store_true", default=None, help=options["help"])
        either.add_argument(f"--no-{word}", action="store_false", dest=name, default=None)
    elif _is_repeated(kind):
        section.add_argument(f"--{word}", **{"action": "append", "type": _converter(kind), **options})
    else:
        choices = next((get_args(one) for one in kinds if get_origin(one) is Literal), None)
        section.add_argument(f"--{word}", **{"choices": choices, "type": _converter(kind), **options})


def _is_repeated(kind: Any) -> bool:
    return any(get_origin(one) in (tuple, dict, Sequence) for one in (kind, *get_args(kind)))


def _converter(kind: Any) -> type | None:
    return next((one for one in (kind, *get_args(kind)) if one in (int, float, Path)), None)
