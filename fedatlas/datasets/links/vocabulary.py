"""The agreed terms and relations, which are public, and a site's synonyms for them, which are not."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from fedatlas.data.link_graph import Triples
from fedatlas.datasets.links import named as naming
from fedatlas.datasets.links.files import file_named
from fedatlas.datasets.links.named import Names
from fedatlas.errors import DataError
from fedatlas.io.cells import convert, positions_of
from fedatlas.io.reading import first_rows
from fedatlas.io.spelling import fold
from fedatlas.schema.plain import Wanted, header_of, read_plain

_TERM = Wanted("term", ("code", "concept", "entity", "id", "name"))
_CODE = Wanted("term", ("code", "concept", "entity", "id"))
_NAME = Wanted("name", ("conceptname", "description", "label"))
_KIND = Wanted("kind", ("type",), needed=False)
_SYNONYMS = (
    Wanted("local", ("localterm", "synonym", "alias", "term", "source", "from")),
    Wanted("agreed", ("agreedterm", "code", "concept", "standard", "canonical", "target", "to")),
)


def read_vocabulary(path: Path) -> Names | None:
    if (file := file_named(path, "vocabulary")) is None:
        return None
    table = read_plain(file, [_TERM, _KIND])
    if not table.has_header and "2" in table.table.columns:
        table.names["kind"] = "2"
    names = table.texts("term")
    relations = convert(table.cells("kind"), fold, object) == "relation" if "kind" in table.names else np.False_
    if not relations.any() or relations.all():
        raise DataError(f"{file} must list both terms and relations. Give it a column `kind`: `term` or `relation`.")
    return Names(sorted(set(names[~relations])), sorted(set(names[relations])))


def read_term_names(path: Path) -> dict[str, str]:
    """What terms are called in words: from the vocabulary's column `name`, and from a file of names or of nodes."""
    called: dict[str, str] = {}
    for file in filter(None, (file_named(path, stem) for stem in ("nodes", "names", "vocabulary"))):
        if header_of(first_rows(file), [_CODE, _NAME]):
            table = read_plain(file, [_CODE, _NAME])
            pairs = zip(table.texts("term"), table.cells("name").to_pylist(), strict=True)
            called |= {term: name for term, name in pairs if name}
    return called


def read_synonyms(path: Path, agreed: Names) -> dict[str, str]:
    """From the folded spelling of a local name to the agreed name."""
    if (file := file_named(path, "synonyms")) is None:
        return {}
    table, known = read_plain(file, _SYNONYMS), _by_spelling(agreed)
    local = list(map(fold, table.texts("local")))
    meant = np.array([known.get(name) or known.get(fold(name), "") for name in table.texts("agreed")], object)
    remedy = "Correct it. A header must name the columns `local` and `agreed`."
    table.refuse("agreed", meant == "", "Not in the vocabulary: {}.", remedy)
    synonyms = dict(zip(local, meant, strict=True))
    twice = meant != np.array([synonyms[name] for name in local], object)
    table.refuse("local", twice, "{} is given two meanings.", "Keep one.")
    return synonyms


def translated(named: Triples, agreed: Names, synonyms: Mapping[str, str]) -> Triples:
    """An agreed name may be written in another case. A name that has no agreed one stays as it is."""
    known = _by_spelling(agreed)

    def translate(names: np.ndarray) -> np.ndarray:
        spellings = naming.distinct(names)
        meant = [synonyms.get(fold(name)) or known.get(name) or known.get(fold(name), name) for name in spellings]
        return np.array(meant, object)[positions_of(names, spellings)]

    return Triples(*map(translate, (named.heads, named.relations, named.tails)))


def _by_spelling(agreed: Names) -> dict[str, str]:
    names = [*agreed.terms, *agreed.relations]
    return {fold(name): name for name in names} | {name: name for name in names}
