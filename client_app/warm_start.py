"""When a run extends an earlier one, a site goes on from the personal parameters that it ended that one with."""

from pathlib import Path

import torch

from fedatlas.client_app.trainer import Trainer
from fedatlas.datasets.links.named import names_in, saved_terms
from fedatlas.inference.model_file import read_model
from fedatlas.io.cells import positions_of
from fedatlas.models.ensemble import Gnn
from fedatlas.report.site_verdict import Candidate


@torch.no_grad()
def warm_start(trainer: Trainer, file: Path) -> None:
    """A site that is new has no model there, and starts afresh. So does any parameter whose shape has changed."""
    if not file.is_file():
        return
    saved = read_model(file)
    earlier = saved.ensemble.members.get(Candidate.SHARED) or saved.ensemble.members[Candidate.ALONE]
    assert isinstance(earlier, Gnn)
    values, parameters = dict(earlier.network.named_parameters()), dict(trainer.network.named_parameters())
    if trainer.data.spec.level == "link":  # the site's own terms have changed, so their rows go by name
        before, now = (names_in(saved_terms(one.preprocessing))[1] for one in (saved, trainer.data))
        for name, old, new in zip(("terms.own", "relations.own"), before, now, strict=True):
            if old and new:
                rows = torch.from_numpy(positions_of(new, old))
                kept = values[name].view(len(old), -1)[rows[rows >= 0]]
                parameters[name].view(len(new), -1)[rows >= 0] = kept.to(trainer.device)
            del values[name]
    for name, span in trainer.parameters.spans.items():
        if (
            span.start >= trainer.parameters.shared_size
            and name in values
            and values[name].shape == parameters[name].shape
        ):
            parameters[name].copy_(values[name])
