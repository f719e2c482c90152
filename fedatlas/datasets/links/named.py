"""Links by the names in their files, and how those names become a site's node numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedatlas.data.graph import SiteData
from fedatlas.data.link_graph import NUM_FEATURES, Kind, Links, LinkSplit, Terms, Triples
from fedatlas.datasets.links.link_file import LinkFile
from fedatlas.datasets.origin import Origin
from fedatlas.datasets.splits import names_hash
from fedatlas.errors import DataError
from fedatlas.io.cells import positions_of
from fedatlas.io.faults import counted, listed
from fedatlas.settings.dataset import DataSpec
from fedatlas.settings.task_datasets import LinksSettings


class Names(NamedTuple):
    terms: Sequence[str] = ()
    relations: Sequence[str] = ()


def distinct(*columns: np.ndarray) -> list[str]:
    """Return the distinct texts in their order of appearance."""
    return pc.unique(pa.chunked_array(list(columns), pa.string())).to_pylist()


def dealt_here(origin: Origin, named: Triples, what: str) -> np.ndarray:
    """In a rehearsal that deals out the heads: whether each link's head went to this site."""
    heads = sorted(distinct(named.heads))
    return origin.owners(len(heads), what)[positions_of(named.heads, heads)] == origin.part


def terms_of(kind: Kind, named: Triples, agreed: Names, own: Names | None = None) -> Terms:
    """Whatever is not agreed is the site's own, unless `own` says what a trained model has rows for."""
    if kind == "events":
        return Terms(kind, tuple(distinct(np.column_stack([named.heads, named.tails]).ravel())))
    used = distinct(named.tails) if kind == "interactions" else distinct(named.heads, named.tails)
    others = Names(
        sorted(set(used) - set(agreed.terms)), sorted(set(distinct(named.relations)) - set(agreed.relations))
    )
    own = others if own is None else own
    names = (*agreed.terms, *own.terms, *sorted(set(others.terms) - set(own.terms)))
    users = sorted(distinct(named.heads)) if kind == "interactions" else []
    return Terms(
        kind,
        (*names, *users),
        (*agreed.relations, *own.relations),
        (len(agreed.terms), len(agreed.relations)),
        (len(own.terms), len(own.relations)),
        len(names) if kind == "interactions" else None,
    )


def numbered(terms: Terms, named: Triples) -> Links:
    """Links with a name that the site lacks are left out. A user and an item may have the same name."""
    first = terms.first_user or 0
    heads = positions_of(named.heads, terms.names[first:])
    relations = positions_of(named.relations, terms.relations)
    tails = positions_of(named.tails, terms.names[: terms.first_user])
    return Links(heads + first, relations, tails)[(heads >= 0) & (relations >= 0) & (tails >= 0)]


def names_in(terms: Terms) -> tuple[Names, Names]:
    """The agreed names, and the site's own."""
    (shared, shared_relations), (own, _) = terms.agreed, terms.own
    return (
        Names(terms.names[:shared], terms.relations[:shared_relations]),
        Names(terms.names[shared : shared + own], terms.relations[shared_relations:]),
    )


def refuse_unshared(name: str, terms: Terms, links: Links) -> None:
    """`links` are all that the site has, so that the split has no say."""
    agreed, own = names_in(terms)
    if agreed.terms and len(links) and min(links.heads.min(), links.tails.min()) >= len(agreed.terms):
        raise DataError(
            f"None of {name}'s names, such as {listed(own.terms[:3])}, is among the agreed ones, such as "
            f"{listed(agreed.terms[:3])}. It could share nothing: write them alike."
        )


def site_data(
    name: str, settings: LinksSettings, splits: Sequence[LinkSplit], file: LinkFile, *notes: str, **preprocessor: Any
) -> SiteData:
    train, val, test = (replace(split, most_queries=settings.scored_queries) for split in splits)
    terms = test.graph.terms
    asked, said = terms.asked(test.links), list(file.notes)
    if (queries := len(np.unique(asked.heads * terms.num_relations + asked.relations))) > test.most_queries:
        sample = f"{test.most_queries:,} of the {queries:,} test queries"
        said.append(f"The scores are of a random {sample}. To rank more, raise dataset.scored_queries.")
    agreed, _ = names_in(terms)
    spec = DataSpec(
        num_features=NUM_FEATURES,
        num_classes=0,
        schema_hash=names_hash(agreed) if agreed.terms else "",
        level="link",
        vocabulary=terms.agreed,
    )
    preprocessing = {"kind": terms.kind, "terms": asdict(terms), **settings.file_format.model_dump(), **preprocessor}
    preprocessing["link_file"] = file.mapping.model_dump(mode="json", exclude_defaults=True) | {"file": ""}
    warnings = list(file.warnings)
    if empty := [part for part, split in (("validate", val), ("test", test)) if not len(split)]:
        warnings.append(f"No link is left to {' or to '.join(empty)} with: there are too few for each node.")
    data = SiteData(name, spec, train, val, test, preprocessing, (*notes, *warnings), terms.own)
    return replace(data, site_notes=tuple(said), site_warnings=tuple(warnings))


def with_links(file: LinkFile, named: Triples, kind: Kind) -> LinkFile:
    """The file with the links that its rows came to, and a note that counts them."""
    if kind == "interactions":
        parts = [counted(len(distinct(named.heads)), "user"), counted(len(distinct(named.tails)), "item")]
    else:
        parts = [counted(len(distinct(named.heads, named.tails)), "term" if kind == "triples" else "node")]
    if kind == "triples":
        parts.append(counted(len(distinct(named.relations)), "relation"))
    links = counted(len(named), {"triples": "fact", "interactions": "pair", "events": "event"}[kind])
    repeats = f" The other {count:,} of the rows repeat one." if (count := len(file.links) - len(named)) else ""
    return replace(file, links=named, notes=(*file.notes, f"Found {', '.join(parts)} and {links}.{repeats}"))


def saved_terms(preprocessing: Mapping[str, Any]) -> Terms:
    values: dict[str, Any] = {
        key: tuple(one) if type(one) is list else one for key, one in preprocessing["terms"].items()
    }
    return Terms(**values)
