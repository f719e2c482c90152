"""A site in Python: `fedatlas init` as a class, and several of them as the folders of one run."""

import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fedatlas.datasets.opening import file_path, read_folder
from fedatlas.datasets.pyg.hetero_data import is_hetero
from fedatlas.drafting.checks import check_folder
from fedatlas.drafting.description import describe, remarks
from fedatlas.drafting.init import init_site
from fedatlas.errors import ConfigError, DataError, suggest
from fedatlas.io.faults import raise_errors
from fedatlas.io.frames import are_tables, as_file, as_files, as_sources, is_frame
from fedatlas.protocol.messages import SITE_NAME_PATTERN
from fedatlas.schema.mapping import MAPPING_COMMENT, MAPPING_FILE, FileMapping, Stackable
from fedatlas.schema.options import InitOptions
from fedatlas.settings.tables import SCHEMA_FILE
from fedatlas.storage.files import write_atomically

_TABLES = ("nodes", "edges", "labels", "rates")
_OPTIONS = {field.alias or name for name, field in InitOptions.model_fields.items()}
_AS_KEYWORDS = "In Python each option is a keyword, as in date_order='day-first' or type={'COL': 'number'}."


class Site:
    """One site's tables, with the options of `fedatlas init` as keywords. Print it to see what was taken for what.

    `nodes`, `edges`, `labels` and `rates` are pandas, Polars or Arrow tables, or paths. `schema` is a path, or another
    site. For a typed graph, `nodes` and `edges` may be dicts of tables, and `id`, `source` and `target` dicts of
    columns, and `codes` a dict of public code lists. For several labels, `label` is a list.
    For a database, `tables` is a dict of tables by name, or a folder, a file or a URL, or a list of those.
    The tables are copied, into `out` if it is given and else into a folder that lasts as long as this object.
    """

    def __init__(
        self,
        nodes: Any = None,
        edges: Any = None,
        *,
        name: str | None = None,
        out: str | os.PathLike[str] | None = None,
        force: bool = False,
        **options: Any,
    ) -> None:
        given = {key: one for key, one in {"nodes": nodes, "edges": edges, **options}.items() if one is not None}
        for key in sorted(given.keys() - _OPTIONS):
            raise ConfigError(f"Site has no option '{key}'. {suggest(key, _OPTIONS)}")
        self.folder = Path(tempfile.mkdtemp(prefix="fedatlas-site-"))
        remove = weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)
        with _in_python(self.folder):
            for key in (key for key in _TABLES if key in given):
                is_typed = key in ("nodes", "edges") and are_tables(given[key])
                given[key] = (as_files if is_typed else as_file)(given[key], key, self.folder)
            if "tables" in given:
                given["tables"] = as_sources(given["tables"], self.folder)
            if are_tables(given.get("codes")):
                given["codes"] = as_files(given["codes"], "codes", self.folder)
            if isinstance(schema := given.pop("schema", None), Site):
                schema = schema.folder / SCHEMA_FILE
            if schema is not None and not isinstance(schema, str | os.PathLike):
                raise ConfigError(f"schema is a {type(schema).__name__}, and must be a Site or a schema's path.")
            self._asked = InitOptions.given(given | {"schema": schema})
            prepared = init_site(self._asked, self.folder)
            raise_errors(prepared.faults)
        self._taken = [_without(self.folder, line) for line in (*describe(prepared), *remarks(prepared))]
        self.name = name
        if out is not None:
            self._move_to(Path(out).expanduser().absolute(), force=force)
            self.name = name or self.folder.name
            remove()

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        return "\n".join(["Site" if self.name is None else f"Site {self.name!r}", *self._taken])

    def check(self) -> list[str]:
        """The errors and warnings of `fedatlas check`, such as a column that gives the label away."""
        _, faults = check_folder(self.folder)
        return [_without(self.folder, f"{'error' if one.is_error else 'warning'}: {one}") for one in faults]

    def _move_to(self, folder: Path, *, force: bool) -> None:
        """Copy the finished site into `folder`. It comes last, so that a mistake leaves nothing there."""
        files = sorted(self.folder.iterdir())
        for file in files:
            if (folder / file.name).exists() and not force:
                raise ConfigError(f"{folder / file.name} exists. Choose another out, or give force=True to replace it.")
        for file in files:
            content = self._mapping(copied=files) if file.name == MAPPING_FILE else file.read_bytes()
            write_atomically(folder / file.name, content)

        def moved_along(path: Any) -> Any:
            if isinstance(path, dict):
                return {name: moved_along(one) for name, one in path.items()}
            return folder / path.name if path in files else path

        moved = {key: moved_along(getattr(self._asked, key)) for key in _TABLES}
        moved["tables"] = tuple(text.replace(str(self.folder), str(folder)) for text in self._asked.tables)
        self._asked, self.folder = self._asked.changed(**moved), folder

    def _linked_in(self, folder: Path) -> Path:
        """A folder of another name that reads the same files."""
        write_atomically(folder / MAPPING_FILE, self._mapping(copied=()))
        write_atomically(folder / SCHEMA_FILE, (self.folder / SCHEMA_FILE).read_bytes())
        return folder

    def _mapping(self, copied: Sequence[Path]) -> str:
        """Return the mapping's text for another folder, with whole paths for the files that are not `copied`."""
        mapping = read_folder(self.folder)[1]

        def placed(file: FileMapping) -> FileMapping:
            if isinstance(file, Stackable) and file.tables:
                return file.model_copy(update={"tables": {name: placed(part) for name, part in file.tables.items()}})
            is_copied = self.folder / file.file in copied or not file.file
            return file if is_copied else file.model_copy(update={"file": str(file_path(self.folder, file))})

        files: dict[str, Any] = {
            key: placed(file) for key in ("nodes", "edges", "labels") if (file := getattr(mapping, key))
        }
        if database := mapping.database:
            sources = {name: placed(source) for name, source in database.tables.items()}
            files["database"] = database.model_copy(update={"tables": sources})
        return mapping.model_copy(update=files).as_yaml(MAPPING_COMMENT, with_defaults=False)


def site_folders(
    sites: Mapping[str, Site], scratch: Path, say: Callable[[str], None], *, share_schema: bool
) -> list[Path]:
    """A folder for each site, named after it. With `share_schema`, one with a draft of its own gets the first's."""
    (first, leader), folders = next(iter(sites.items())), []
    agreed = read_folder(leader.folder)[0]
    for name, site in sites.items():
        if not share_schema or site._asked.agreed_schema or read_folder(site.folder)[0].digest == agreed.digest:
            folders.append(site.folder if site.folder.name == name else site._linked_in(scratch / name))
            continue
        say(f"{name} is read by the schema of {first}.")
        asked = site._asked.changed(agreed_schema=leader.folder / SCHEMA_FILE)
        with _in_python(site.folder, f"{name}, under the schema of {first}: "):
            prepared = init_site(asked, scratch / name)
        left_out = (f"Left out {column!r}: {reason}." for column, reason in prepared.left_out.items())
        for line in (*left_out, *remarks(prepared)):
            say(f"{name}: {_without(site.folder, line)}")
        folders.append(scratch / name)
    return folders


def by_name(data: Any) -> dict[str, Any]:
    """Return the data that `fedatlas.run` was given, by each site's name."""
    if (is_hetero(data) or hasattr(data, "edge_index")) and not isinstance(data, Sequence):
        raise DataError("data needs one graph for each site: put this one in a list, or cut it with sites=N.")
    if not isinstance(data, Mapping):
        given = [data] if isinstance(data, Site) or is_frame(data) else list(data)
        numbered = (f"site-{index:0{len(str(len(given) - 1))}d}" for index in range(len(given)))
        names = [(isinstance(one, Site) and one.name) or name for one, name in zip(given, numbered, strict=True)]
        if len(data := dict(zip(names, given, strict=True))) < len(given):
            raise DataError(f"Two sites have the name {max(names, key=names.count)!r}. Give each its own.")
    if not data:
        raise DataError("data holds no site.")
    for name in data:
        if not isinstance(name, str) or not re.fullmatch(SITE_NAME_PATTERN, name):
            raise DataError(f"{name!r} cannot name a site's folder: use up to 100 letters, digits, spaces and . _ -")
    return dict(data)


def are_sites(data: Mapping[str, Any]) -> bool:
    for name, one in data.items():
        if is_frame(one):
            raise DataError(f"'{name}' is a table. Say what it holds: fedatlas.Site(nodes=table, id=..., label=...).")
    if len(kinds := {isinstance(one, Site) for one in data.values()}) > 1:
        raise DataError("data mixes Site objects with other things. Give one kind.")
    return kinds.pop()


@contextmanager
def _in_python(folder: Path, start: str = "") -> Iterator[None]:
    """Reword the command line's errors for a caller in Python."""
    try:
        yield
    except (ConfigError, DataError) as error:
        hint = f"\n{_AS_KEYWORDS}" if re.search(r"(?<!\S)--[a-z]", str(error)) else ""
        raise type(error)(f"{start}{_without(folder, str(error))}{hint}") from None


def _without(folder: Path, text: str) -> str:
    return text.replace(f"{folder.resolve()}{os.sep}", "")
