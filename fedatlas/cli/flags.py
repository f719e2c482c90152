"""Command-line flags that are generated from a pydantic model."""

import argparse
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo


def add_flags(parser: argparse.ArgumentParser, model: type[BaseModel]) -> None:
    """Add a flag for each field, under a heading for each base class. A flag that is not given is None."""
    for group in (base for base in model.__bases__ if issubclass(base, BaseModel)):
        section = parser.add_argument_group(group.__doc__)
        for name, field in group.model_fields.items():
            _add_flag(section, name, field)


def given_flags(arguments: argparse.Namespace, model: type[BaseModel]) -> dict[str, Any]:
    given = {field.alias or name: getattr(arguments, name) for name, field in model.model_fields.items()}
    return {name: value for name, value in given.items() if value is not None}


def _add_flag(section: argparse._ArgumentGroup, name: str, field: FieldInfo) -> None:
    word = (field.alias or name).replace("_", "-")
    kinds = (field.annotation, *get_args(field.annotation))
    common: dict[str, Any] = {"dest": name, "default": None, "help": field.description}
    if field.annotation is bool:
        section.add_argument(f"--{word}", action="store_true", **common)
    elif bool in kinds:
        either = section.add_mutually_exclusive_group()
        either.add_argument(f"--{word}", action="store_true", **common)
        either.add_argument(f"--no-{word}", action="store_false", dest=name, default=None)
    elif any(get_origin(kind) in (tuple, dict) for kind in kinds):
        section.add_argument(f"--{word}", action="append", metavar=field.title, **common)
    else:
        choices = next((get_args(kind) for kind in kinds if get_origin(kind) is Literal), None)
        section.add_argument(f"--{word}", choices=choices, metavar=field.title or None, **common)
