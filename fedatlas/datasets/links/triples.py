"""`dataset=triples`: a knowledge graph of (head, relation, tail) facts."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from fedatlas.data.graph import Place, SiteData
from fedatlas.data.link_graph import LinkGraph, Links, LinkSplit
from fedatlas.datasets.links import named as naming
from fedatlas.datasets.links.link_file import Reading, read_link_file
from fedatlas.datasets.links.named import Named, Names
from fedatlas.datasets.links.pins import pinned_format
from fedatlas.datasets.links.vocabulary import read_synonyms, read_term_names, read_vocabulary, translated
from fedatlas.datasets.origin import Origin, origin_of, stamps
from fedatlas.datasets.splits import TEST, TRAIN, VAL, hash_fractions, hashed_parts
from fedatlas.errors import DataError
from fedatlas.io.faults import counted
from fedatlas.io.spelling import fold
from fedatlas.schema.plain import Wanted
from fedatlas.seeds import derive_seed
from fedatlas.settings.task_datasets import LinkFormat, TriplesSettings

COLUMNS = (
    Wanted("head", ("subject", "source", "from", "src")),
    Wanted("relation", ("predicate", "metaedge", "rel", "edgetype", "relationship", "type")),
    Wanted("tail", ("object", "target", "to", "dst")),
)
#: What `dataset.hide_names` puts before a term, so that the vocabulary no longer knows it.
HIDDEN = "hidden: "
_PART_STEMS = (("train",), ("valid", "validation", "val", "dev"), ("test",))


def load_site(settings: TriplesSettings, place: Place) -> SiteData:
    origin = origin_of(settings, place)
    files = files_of(origin.path)
    everyone, parts, reading = _read(files, settings.file_format, row_by_row=settings.needs_pins)
    agreed = _agreed(origin, everyone, place.count)
    synonyms = read_synonyms(origin.path, agreed)
    rows = len(everyone)
    everyone, parts = _sorted(translated(everyone, agreed, synonyms), parts)
    reading = naming.with_totals(reading, rows, everyone, "triples")
    if len(files) == 1:  # a fact and its reverse share a part, or one would give the other away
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
    data = naming.site_data(origin.name, settings, splits, reading, [], synonyms=synonyms)
    if not (terms.agreed[0] and terms.own[0]):
        return data
    hidden = {name: "" for name in terms.names if settings.hide_names and name.startswith(HIDDEN)}
    return replace(data, term_names=read_term_names(origin.path) | hidden)


def read_new(preprocessing: Mapping[str, Any], path: Path) -> tuple[LinkGraph, list[str]]:
    agreed, own = naming.names_in(naming.saved_terms(preprocessing))
    named, parts, reading = _read(files_of(path), LinkFormat.within(preprocessing), is_new=True)
    named, _ = _sorted(translated(named, agreed, preprocessing["synonyms"] | read_synonyms(path, agreed)), parts)
    terms = naming.terms_of("triples", named, agreed, own)
    links: Links = naming.numbered(terms, named)
    lost = len(named) - len(links)
    warnings = [f"{counted(lost, 'fact')} of relations that the model has not seen are not used."] if lost else []
    return LinkGraph.of(terms, links), [*reading.warnings, *warnings]


def files_of(path: Path) -> tuple[Path | None, ...]:
    """One file, or the folder's own training, validation and test files."""
    if (
        path.is_dir()
        and path.suffix != ".parquet"
        and naming.file_named(path, "train")
        and naming.file_named(path, "test")
    ):
        return tuple(naming.file_named(path, *stems) for stems in _PART_STEMS)
    return (naming.data_file(path, ("triples", "edges", "facts")),)


def _read(
    files: tuple[Path | None, ...], stated: LinkFormat, *, is_new: bool = False, row_by_row: bool = False
) -> tuple[Named, np.ndarray, Reading]:
    parts = tuple((part, file, pinned_format(file).over(stated)) for part, file in enumerate(files) if file)
    return _read_parts(parts, is_new, row_by_row, stamps(*filter(None, files)))


@lru_cache(maxsize=1)
def _read_parts(
    parts: tuple[tuple[int, Path, LinkFormat], ...], is_new: bool, row_by_row: bool, _stamps: object
) -> tuple[Named, np.ndarray, Reading]:
    read = {
        part: read_link_file(file, COLUMNS, stated, is_new=is_new or part > 0, row_by_row=row_by_row)
        for part, file, stated in parts
    }
    named = Named(*(np.concatenate([file.ids[one.name] for file in read.values()]) for one in COLUMNS))
    readings = [file.reading for file in read.values()]
    notes = tuple(note for one in readings for note in one.notes)
    reading = Reading(readings[0].pinned, notes, tuple(warning for one in readings for warning in one.warnings))
    return named, np.repeat(list(read), [len(file.ids["head"]) for file in read.values()]), reading


def _sorted(named: Named, parts: np.ndarray) -> tuple[Named, np.ndarray]:
    """Each fact once. One that is in two files counts as being in the first."""
    columns = (named.heads, named.relations, named.tails)
    codes = np.stack([naming.positions(column, sorted(naming.distinct(column))) for column in columns])
    firsts = np.unique(codes, axis=1, return_index=True)[1]
    return named[firsts], parts[firsts]


def _agreed(origin: Origin, everyone: Named, sites: int) -> Names:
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


def _with_hidden_names(named: Named, agreed: Names, share: float, seed: int) -> Named:
    if not share:
        return named
    terms = np.array(agreed.terms, object)
    hidden = terms[np.argsort(hash_fractions(terms, seed))[: round(share * len(terms))]].tolist()
    heads, tails = (
        np.where(naming.positions(one, hidden) < 0, one, HIDDEN + one) for one in (named.heads, named.tails)
    )
    return Named(heads, named.relations, tails)
