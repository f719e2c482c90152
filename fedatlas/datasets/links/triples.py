"""`dataset=triples`: a knowledge graph of (head, relation, tail) facts."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fedatlas.data.graph import Place, SiteData
from fedatlas.data.link_graph import LinkGraph, Links, LinkSplit, Triples
from fedatlas.datasets.links import named as naming
from fedatlas.datasets.links.link_file import LinkFile, read_links
from fedatlas.datasets.links.named import Names
from fedatlas.datasets.links.vocabulary import read_synonyms, read_term_names, read_vocabulary, translated
from fedatlas.datasets.origin import Origin, origin_of
from fedatlas.datasets.splits import TEST, TRAIN, VAL, hash_fractions, hashed_parts
from fedatlas.errors import DataError
from fedatlas.io.cells import positions_of
from fedatlas.io.faults import counted
from fedatlas.io.spelling import fold
from fedatlas.seeds import derive_seed
from fedatlas.settings.task_datasets import LinkFormat, TriplesSettings

#: What `dataset.hide_names` puts before a term, so that the vocabulary no longer knows it.
HIDDEN = "hidden: "


def load_site(settings: TriplesSettings, place: Place) -> SiteData:
    origin = origin_of(settings, place)
    file = read_links(origin.path, "triples", settings.file_format, row_by_row=settings.needs_pins)
    agreed = _agreed(origin, file.links, place.count)
    synonyms = read_synonyms(origin.path, agreed)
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
    return replace(data, term_names=read_term_names(origin.path) | hidden)


def read_new(preprocessing: Mapping[str, Any], path: Path) -> tuple[LinkGraph, list[str]]:
    agreed, own = naming.names_in(naming.saved_terms(preprocessing))
    file = read_links(path, "triples", LinkFormat.within(preprocessing), is_new=True)
    synonyms = preprocessing["synonyms"] | read_synonyms(path, agreed)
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


def _agreed(origin: Origin, everyone: Triples, sites: int) -> Names:
    """Only a rehearsal may draw the vocabulary from the data, since the vocabulary is public."""
    if vocabulary := read_vocabulary(origin.path):
        return vocabulary
    if origin.is_rehearsal:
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
