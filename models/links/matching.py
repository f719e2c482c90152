"""The agreed terms that an unmapped one may mean, by its name and by its facts."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from scipy import sparse

from fedatlas.io.spelling import words
from fedatlas.models.links.context import LinkInputs, Queries
from fedatlas.models.links.network import LinkNetwork

MATCHES = 5
MOST_FACTS = 200
#: A site seldom has two names for one thing, so an agreed term that it never uses gains this much in log score.
UNUSED_BONUS = 3.0
#: What the same name gains. The likeness is squared, so that a few letters in common gain next to nothing.
NAME_BONUS = 40.0


@torch.no_grad()
def term_matches(network: LinkNetwork, context: LinkInputs, called: Mapping[str, str] = {}) -> dict[str, np.ndarray]:
    """Each fact of an unmapped term is asked with that term left blank. `called` has the terms' names in words."""
    terms, (nodes, _) = context.graph.terms, network.encode(context)
    agreed, asked = np.arange(terms.agreed[0]), terms.asked(context.graph.links)
    unmapped, count = np.setdiff1d(asked.tails, agreed), min(MATCHES, len(agreed))
    names, bonus = np.array(terms.names, object), UNUSED_BONUS * ~np.isin(agreed, asked.tails)
    own_names, agreed_names = _spellings(
        *([called.get(name, name) for name in names[one]] for one in (unmapped, agreed))
    )
    fits, found = np.empty((len(unmapped), count)), np.empty((len(unmapped), count), np.int64)
    for row, term in enumerate(unmapped):
        facts = asked[np.flatnonzero(asked.tails == term)[:MOST_FACTS]]
        queries = Queries(context, facts.heads * terms.num_relations + facts.relations, agreed)
        by_name = NAME_BONUS * (own_names[[row]] @ agreed_names).toarray()[0] ** 2
        by_facts = network.match(nodes, queries).log_softmax(dim=1).mean(dim=0).cpu()
        fits[row], found[row] = (by_facts + torch.from_numpy(bonus + by_name)).softmax(dim=0).topk(count)
    rank = np.tile(np.arange(1, count + 1), len(unmapped))
    return {"local": names[unmapped].repeat(count), "agreed": names[found.ravel()], "rank": rank, "fit": fits.ravel()}


def _spellings(own: Sequence[str], agreed: Sequence[str]) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Rows and columns whose products are cosines of runs of letters, which outlast a new word order or a typo."""
    from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer

    hasher = HashingVectorizer(
        analyzer="char_wb",
        ngram_range=(2, 4),
        preprocessor=lambda name: " ".join(words(name)),
        n_features=2**18,
        alternate_sign=False,
        norm=None,
    )
    rows = sparse.csr_array(TfidfTransformer(sublinear_tf=True).fit_transform(hasher.transform([*own, *agreed])))
    return rows[: len(own)], rows[len(own) :].T.tocsr()
