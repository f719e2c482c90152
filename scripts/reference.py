"""Write docs/reference.md from the commands' help and from the `#:` comments of the settings classes."""

import argparse
import inspect
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel

from fedatlas import cli
from fedatlas.registry import MODELS, STRATEGIES, Registry
from fedatlas.server_app.compose import GROUPS, group_options
from fedatlas.settings.across import AcrossSettings
from fedatlas.settings.privacy import PRIVACY_KINDS
from fedatlas.settings.run import DATASET_KINDS, RuntimeSettings, Settings

CHECKOUT = Path(__file__).resolve().parents[1]
PAGE = CHECKOUT / "docs" / "reference.md"
Classes = Mapping[str, type[BaseModel]]

OPENING = """# Reference of commands and settings

`scripts/reference.py` writes this page from the code, so edit the code and not the page. Every command, flag and key
here keeps working in later releases, except the keys that a run sets for itself.
It has the [commands](#commands), and then the
[settings](#settings) of [the run](#the-run), [`runtime`](#runtime), [`privacy`](#privacy), [`across`](#across),
[`model`](#model), [`strategy`](#strategy) and [`dataset`](#dataset)."""
SETTINGS_OPENING = """## Settings

Give a setting to `fedatlas run` as `KEY=VALUE`. The defaults below are those of the code. A group's file in `conf/` may
change them, and [a run chooses some for itself](training.md#what-a-run-chooses-for-itself). `fedatlas run --show`
prints what holds for a given command. Where the column of defaults is blank, the key is unset or its meaning gives the
default. `GROUP=OPTION` picks one option of a group, and [plug-ins](python.md#plug-ins) add more:"""
SECTION_OPENINGS = {
    "model": "[Training](training.md#models) says what each model is.",
    "strategy": "[Methods](methods.md) explains the strategies and their terms.",
    "dataset": "The kind `public` is any [public graph](other-data.md#public-datasets), and `saved` is graphs that are"
    " given in Python.",
}


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def as_code(names: Iterable[Any]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def argument_rows(parser: argparse.ArgumentParser) -> Iterator[list[str]]:
    for action in parser._actions:
        if isinstance(action, argparse._HelpAction | argparse._SubParsersAction) or action.help == argparse.SUPPRESS:
            continue
        value = action.metavar or "|".join(map(str, action.choices or [action.dest.upper()]))
        words = [", ".join(action.option_strings), str(value) if action.nargs != 0 else ""]
        yield [f"`{' '.join(words).strip()}`", (action.help or "") % vars(action)]


def command_blocks(parser: argparse.ArgumentParser) -> Iterator[str]:
    summary = " ".join((parser.description or "").split()).rstrip(".")
    yield f"**`{parser.prog}`**: {summary}." if summary else f"**`{parser.prog}`**"
    if rows := list(argument_rows(parser)):
        yield table(["Argument", "Meaning"], rows)
    for inner in cli.subcommands(parser).values():
        yield from command_blocks(inner)


def meaning(settings: type[BaseModel], key: str) -> str:
    """Return the comment above a field where it is first declared. A subclass's comment only explains its default."""
    for base in reversed(settings.__mro__):
        declaration = inspect.getsource(base) if key in inspect.get_annotations(base) else ""
        if found := re.search(rf"((?:    #: .*\n)+)    {key}:", declaration):
            return " ".join(line.removeprefix("    #: ") for line in found[1].splitlines())
    raise ValueError(f"{settings.__name__}.{key} needs a `#:` comment that says what it means.")


def choices(annotation: Any) -> tuple[Any, ...]:
    """Return the values of a field that takes only listed ones."""
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    kinds = [kind for kind in get_args(annotation) if kind is not type(None)]
    return choices(kinds[0]) if len(kinds) == 1 else ()


def default(settings: type[BaseModel], key: str) -> str:
    """A default that depends on other settings is left to the comment, which then has the words "By default"."""
    field = settings.model_fields[key]
    if field.is_required() or field.default in (None, ()) or "By default" in meaning(settings, key):
        return ""
    return f"`{field.default if isinstance(field.default, str) else json.dumps(field.default)}`".replace('"', "")


def key_table(prefix: str, classes: Classes) -> str:
    """A key has one row for all the options in which it means the same."""
    found: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for option, settings in classes.items():
        for key, field in settings.model_fields.items():
            if key in ("name", "kind") or (settings is Settings and key in (*GROUPS, "across")):
                continue
            text = meaning(settings, key)
            if any(f"`{value}`" not in text for value in choices(field.annotation)):
                text += f" It is one of {as_code(choices(field.annotation))}."
            found[key, text][default(settings, key)].append(option)
    rows = []
    for (key, text), defaults in found.items():
        options = [option for some in defaults.values() for option in some]
        usual, *others = sorted(defaults, key=lambda value: -len(defaults[value]))
        values = [usual, *(f"{value or 'none'} for {as_code(defaults[value])}" for value in others)]
        applies = ["All" if len(options) == len(classes) else as_code(options)] if len(classes) > 1 else []
        rows.append([f"`{prefix}{key}`", *applies, "; ".join(filter(None, values)), text])
    return table(["Key", *(["For"] if len(classes) > 1 else []), "Default", "Meaning"], rows)


def built_in(registry: Registry[Any]) -> Classes:
    return {name: registry[name] for name in registry.built_in}


def page() -> str:
    blocks, commands = [OPENING, "## Commands"], cli.subcommands(cli.build_parser())
    for users, names in cli.GROUPS.items():
        blocks += [f"### {users}", *(block for name in names.split() for block in command_blocks(commands[name]))]

    # `graphs` is the Python API's own dataset, and cannot be typed.
    options = [[f"`{group}`", as_code(one for one in group_options(group) if one != "graphs")] for group in GROUPS]
    blocks += [SETTINGS_OPENING, table(["Group", "Options"], options), "### The run", key_table("", {"": Settings})]
    sections: Mapping[str, Classes] = {
        "runtime": {"": RuntimeSettings},
        "privacy": PRIVACY_KINDS,
        "across": {"": AcrossSettings},
        "model": built_in(MODELS),
        "strategy": built_in(STRATEGIES),
        "dataset": DATASET_KINDS,
    }
    for name, classes in sections.items():
        blocks += filter(None, [f"### `{name}`", SECTION_OPENINGS.get(name), key_table(f"{name}.", classes)])
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
