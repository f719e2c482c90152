"""Versioned YAML files that people edit by hand."""

import copy
import json
import re
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import yaml
from pydantic import model_validator

from fedatlas.errors import ConfigError, DataError
from fedatlas.settings.base import StrictModel
from fedatlas.storage.files import write_atomically

FORMAT_VERSION = 1
_MAX_BYTES = 16 * 2**20


class _TextLoader(yaml.BaseLoader):
    """Every scalar stays text, so the country NO is not false and the code 007 is not 7."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"'{key.value}' is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        given = [(key, value) for key, value in node.value if not _is_null(value)]
        return super().construct_mapping(yaml.MappingNode(node.tag, given), deep)

    def compose_node(self, parent: Any, index: Any) -> Any:
        # A few nested aliases can stand for gigabytes.
        if self.check_event(yaml.AliasEvent):
            mark = self.peek_event().start_mark
            raise yaml.MarkedYAMLError(problem="put a value that starts with * in quotes", problem_mark=mark)
        return super().compose_node(parent, index)


class _PlainDumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_mapping(self, tag: str, mapping: Any, flow_style: bool | None = None) -> yaml.MappingNode:
        """A column or a scale takes one line."""
        one_line = "type" in mapping or "spread" in mapping
        return super().represent_mapping(tag, mapping, one_line)


def _is_null(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and not node.style and node.value in ("", "~", "null")


@lru_cache(maxsize=8)
def _parsed(content: bytes) -> Any:
    """All sites of a simulation have the same schema, and each reads it several times."""
    return yaml.load(content, _TextLoader)


def read_yaml(path: Path) -> dict[str, Any]:
    """The keys of a YAML file. Every scalar stays text."""
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise DataError(f"{path} is over {_MAX_BYTES // 2**20} MB, too large for a settings file.")
        values = copy.deepcopy(_parsed(path.read_bytes()))
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise DataError(f"{path}{line}: not valid YAML: {error.problem}.") from None
    except (yaml.YAMLError, RecursionError):
        raise DataError(f"{path} is not YAML text. Save it as UTF-8.") from None
    if not isinstance(values, dict):
        raise DataError(f"{path} holds no settings. `fedatlas init` writes a file to start from.")
    return values


class Document(StrictModel):
    format_version: int = FORMAT_VERSION

    @model_validator(mode="before")
    @classmethod
    def _refuse_other_versions(cls, values: Any) -> Any:
        version = values.get("format_version", FORMAT_VERSION) if isinstance(values, dict) else FORMAT_VERSION
        if str(version) != str(FORMAT_VERSION):
            raise ValueError(f"format version {version} is not {FORMAT_VERSION}: upgrade FedAtlas to read it.")
        return values

    @classmethod
    def read(cls, path: Path) -> Self:
        values = read_yaml(path)
        try:
            return cls.checked(values)
        except ConfigError as error:
            raise DataError(f"{path}: {str(error).removeprefix('Settings: ')}") from None

    def rewrite(self, path: Path, *, with_defaults: bool = True) -> None:
        """Replace a file that people have edited. Their comments are kept, at the top."""
        content = path.read_bytes()
        comments = re.findall(r"(?:^|\s)# ?(.*)", content.decode(json.detect_encoding(content)))
        text = self.as_yaml("\n".join(comments), with_defaults=with_defaults)
        write_atomically(path, text, public=bool(path.stat().st_mode & 0o044))

    def as_yaml(self, comment: str, *, with_defaults: bool = True) -> str:
        values = self.model_dump(mode="json", exclude_none=True, exclude_defaults=not with_defaults)
        values = {"format_version": FORMAT_VERSION, **values}
        body = yaml.dump(values, Dumper=_PlainDumper, sort_keys=False, allow_unicode=True, width=160)
        return "".join(f"# {line}\n" for line in comment.splitlines()) + body
