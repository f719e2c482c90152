"""Per-unit gradients of a link model. The release track has embeddings alone: no term gets a message or a count."""

import zlib
from collections.abc import Iterator
from typing import cast

import numpy as np
import torch
from torch import Tensor

from fedatlas.client_app.dp.gradients import PerExampleGradients
from fedatlas.data.graph import Split
from fedatlas.data.link_graph import LinkSplit
from fedatlas.models.links.clipping import Embeddings, Step, unit_gradients
from fedatlas.models.links.units import UnitLinks, by_entity, by_fact
from fedatlas.models.per_example.batches import Batch, Batches, in_parts
from fedatlas.models.per_example.clipping import Losses
from fedatlas.privacy.contributions import UnitBatch

_MOST_CANDIDATES = 2048
#: A batch has about this many scores, if every unit asks under every relation that it can.
_SCORES_AT_ONCE = 2**22


def units_of(split: Split, unit: str | None) -> UnitLinks:
    links = cast(LinkSplit, split)
    return (by_entity if unit == "entity" else by_fact)(links.links, links.graph.terms)


class LinkGradients(PerExampleGradients):
    def batches(self, split: Split) -> Batches:
        terms, relations = self.spec.vocabulary
        queries = 2 * relations if self.unit == "entity" else 2
        links = units_of(split, self.unit)

        def build(chosen: np.ndarray) -> Iterator[Batch]:
            for part in in_parts(chosen, _SCORES_AT_ONCE // (queries * min(terms, _MOST_CANDIDATES))):
                yield Batch(links.of(part), torch.from_numpy(part), torch.from_numpy(part))

        return Batches(links.num_units, build)

    def of(self, batch: Batch, losses: Losses) -> Iterator[UnitBatch]:
        values = self._embeddings(self.parameters.values)
        # The embeddings are public and new at each step, so they can seed its draws.
        rng = np.random.default_rng(zlib.crc32(values.terms.cpu().numpy().tobytes()))
        is_asked = rng.random(len(values.terms)) < (0.5 if self.unit == "entity" else 1)
        step = Step(rng.permutation(np.flatnonzero(is_asked))[:_MOST_CANDIDATES], is_asked)
        yield from unit_gradients(values, batch.inputs, step, self._embeddings)

    def masks(self, own_columns: np.ndarray | None) -> tuple[Tensor, Tensor]:
        trained, spans = self.no_weights(), self.parameters.spans
        for table in self._embeddings(trained):
            table.fill_(True)
        blind = self.no_weights()
        unseen = {"activity", "structure.weight"} | (set() if self.unit == "entity" else {"mixers"})
        for name in unseen & spans.keys():
            blind[spans[name]] = True
        return trained, blind & ~trained

    def _embeddings(self, flat: Tensor) -> Embeddings:
        """Return the embedding tables as views of `flat`. The last of a node's features is always 1."""
        terms, relations, activity = (
            flat[self.parameters.spans[name]].view(-1, self.trainer.settings.model.width)
            for name in ("terms.agreed", "relations.agreed", "activity")
        )
        return Embeddings(terms, relations, activity[-1])
