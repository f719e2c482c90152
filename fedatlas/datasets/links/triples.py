"""`dataset=triples`: a knowledge graph of (head, relation, tail) facts, with its agreed vocabulary and synonyms."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fedatlas.data.graph import Place, SiteData
from fedatlas.data.link_graph import LinkGraph, Links, LinkSplit, Triples
from fedatlas.datasets.links import named as naming
from fedatlas.datasets.links.files import companion
from fedatlas.datasets.links.link_file import LinkFile
from fedatlas.datasets.links.named import Names
from fedatlas.datasets.origin import Origin
from fedatlas.datasets.splits import TEST, TRAIN, VAL, hash_fractions, hashed_parts
from fedatlas.errors import DataError
from fedatlas.io.cells import convert, positions_of
from fedatlas.io.faults import counted
from fedatlas.io.reading import first_rows
from fedatlas.io.spelling import fold
from fedatlas.schema.names import Wanted
from fedatlas.schema.plain import header_of, read_plain
from fedatlas.seeds import derive_seed
from fedatlas.settings.task_datasets import TriplesSettings

#: What `dataset.hide_names` puts before a term, so that the vocabulary no longer knows it.
HIDDEN = "hidden: "
_TERM = Wanted("term", ("code", "concept", "entity", "id", "name"))
_CODE = Wanted("term", ("code", "concept", "entity", "id"))
_NAME = Wanted("name", ("conceptname", "description", "label"))
_KIND = Wanted("kind", ("type",), needed=False)
_SYNONYMS = (
    Wanted("local", ("localterm", "synonym", "alias", "term", "source", "from")),
    Wanted("agreed", ("agreedterm", "code", "concept", "standard", "canonical", "target", "to")),
)


def site_of(file: LinkFile, settings: TriplesSettings, origin: Origin, place: Place) -> SiteData:
    agreed = _agreed(origin, file, place.count)
    synonyms = read_synonyms(file.places, agreed)
    file = _each_fact_once(file, translated(file.links, agreed, synonyms))
    everyone, parts = file.links, file.parts
    if parts is None:  # a fact and its reverse share a part, or one would give the other away
        facts = zip(everyone.heads, everyone.relations, everyone.tails, strict=True)
        parts = hashed_parts(((min(a, b), relation, max(a, b)) for a, relation, b in facts), settings.split, place.seed)
    own = origin.owners(len(everyone), "facts") == origin.part
    everyone = _with_hidden_names(everyone, agreed, settings.hide_names, derive_seed(place.seed, "hide", place.index))

    terms = naming.terms_of("triples", everyone[own], agreed)
    train, val, test = (naming.numbered(terms, everyone[own & (parts == part)]) for part in (TRAIN, VAL, TEST))
    true = naming.numbered(terms, everyone)
    naming.refuse_unshared(origin.name, terms, true)
    splits = [
        LinkSplit.of(LinkGraph.of(terms, train), train),
        *(LinkSplit.of(LinkGraph.of(terms, train[~train.mirrored().among(held)]), held, true) for held in (val, test)),
    ]
    data = naming.site_data(origin.name, settings, splits, file, synonyms=synonyms)
    if not (terms.agreed[0] and terms.own[0]):
        return data
    hidden = {name: "" for name in terms.names if settings.hide_names and name.startswith(HIDDEN)}
    return replace(data, term_names=read_term_names(file.places) | hidden)


def graph_of(file: LinkFile, preprocessing: Mapping[str, Any]) -> tuple[LinkGraph, list[str]]:
    agreed, own = naming.names_in(naming.saved_terms(preprocessing))
    synonyms = preprocessing["synonyms"] | read_synonyms(file.places, agreed)
    named = _each_fact_once(file, translated(file.links, agreed, synonyms)).links
    terms = naming.terms_of("triples", named, agreed, own)
    links: Links = naming.numbered(terms, named)
    lost = len(named) - len(links)
    warnings = [f"{counted(lost, 'fact')} of relations that the model has not seen are not used."] if lost else []
    return LinkGraph.of(terms, links), [*file.warnings, *warnings]


def _each_fact_once(file: LinkFile, named: Triples) -> LinkFile:
    """`named` are the file's facts under their agreed names. One that is in two files counts as being in the first."""
    columns = (named.heads, named.relations, named.tails)
    codes = np.stack([positions_of(column, sorted(naming.distinct(column))) for column in columns])
    firsts = np.unique(codes, axis=1, return_index=True)[1]
    parts = None if file.parts is None else file.parts[firsts]
    return naming.with_links(replace(file, parts=parts), named[firsts], "triples")


def _agreed(origin: Origin, file: LinkFile, sites: int) -> Names:
    """Only a rehearsal may draw the vocabulary from the data, since the vocabulary is public."""
    if vocabulary := read_vocabulary(file.places):
        return vocabulary
    if origin.is_rehearsal:
        everyone = file.links
        spellings = {fold(name): name for name, _ in reversed(Counter(everyone.relations).most_common())}
        return Names(sorted(naming.distinct(everyone.heads, everyone.tails)), sorted(spellings.values()))
    if sites > 1:
        raise DataError(
            f"{origin.path} has no vocabulary.csv in or beside it. Sites share only the terms and relations that they "
            "agree on: give each the same file, with the columns `term` and `kind`."
        )
    return Names()


def _with_hidden_names(named: Triples, agreed: Names, share: float, seed: int) -> Triples:
    if not share:
        return named
    terms = np.array(agreed.terms, object)
    hidden = terms[np.argsort(hash_fractions(terms, seed))[: round(share * len(terms))]].tolist()
    heads, tails = (np.where(positions_of(one, hidden) < 0, one, HIDDEN + one) for one in (named.heads, named.tails))
    return Triples(heads, named.relations, tails)


def read_vocabulary(places: Sequence[Path]) -> Names | None:
    if (file := companion(places, "vocabulary")) is None:
        return None
    table = read_plain(file, [_TERM, _KIND])
    if not table.has_header and "2" in table.table.columns:
        table.names["kind"] = "2"
    names = table.texts("term")
    relations = convert(table.cells("kind"), fold, object) == "relation" if "kind" in table.names else np.False_
    if not relations.any() or relations.all():
        raise DataError(f"{file} must list both terms and relations. Give it a column `kind`: `term` or `relation`.")
    return Names(sorted(set(names[~relations])), sorted(set(names[relations])))


def read_term_names(places: Sequence[Path]) -> dict[str, str]:
    """What terms are called in words: from the vocabulary's column `name`, and from a file of names or of nodes."""
    called: dict[str, str] = {}
    for file in filter(None, (companion(places, stem) for stem in ("nodes", "names", "vocabulary"))):
        if header_of(first_rows(file), [_CODE, _NAME]):
            table = read_plain(file, [_CODE, _NAME])
            pairs = zip(table.texts("term"), table.cells("name").to_pylist(), strict=True)
            called |= {term: name for term, name in pairs if name}
    return called


def read_synonyms(places: Sequence[Path], agreed: Names) -> dict[str, str]:
    """From the folded spelling of a local name to the agreed name."""
    if (file := companion(places, "synonyms")) is None:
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
