"""Options that may be given several times, as NAME=VALUE."""

import os
import re
from pathlib import Path

from fedatlas.errors import ConfigError


def named_files(option: str, texts: list[str] | None) -> Path | dict[str, Path] | None:
    """One file, or NAME=FILE for each type or relation. A path that exists is a path, whatever it holds."""
    plain, named = [], []
    for text in dict.fromkeys(texts or ()):
        name, _, file = text.partition("=")
        if name and file and not os.path.exists(text) and not re.search(r"[/\\]", name):  # noqa: PTH110
            named.append((name, file))
        else:
            plain.append(text)
    if len(plain) > 1 or (plain and named):
        advice = " Labels in a file of their own go with --labels of `fedatlas init`." if option == "nodes" else ""
        raise ConfigError(
            f"--{option} is given twice, as {texts and texts[0]!r} and {texts and texts[-1]!r}. For a typed graph, "
            f"write each as NAME=FILE.{advice}"
        )
    if plain:
        return Path(plain[0])
    return {name: Path(file).expanduser() for name, file in once_each(option, named).items()} or None


def once_each(option: str, pairs: list[tuple[str, str]]) -> dict[str, str]:
    for name, value in pairs:
        if dict(pairs)[name] != value:
            raise ConfigError(f"--{option} is given twice for {name!r}. Give one.")
    return dict(pairs)
