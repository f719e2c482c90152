"""What a site's labels say about its scores, before it trains."""

from dataclasses import replace

import numpy as np

from fedatlas.data.graph import SiteData
from fedatlas.data.labels import are_classes, rare_count


def with_label_notes(data: SiteData) -> SiteData:
    if data.spec.level == "link" or not len(data.train):
        return data
    notes = []
    if not are_classes(data.train.labels):
        if not rare_count(data.train.labels):
            notes.append("The training labels are all alike, so nothing can be learnt.")
    elif len(np.unique(np.concatenate([split.labels for split in (data.train, data.val, data.test)]))) == 1:
        notes.append(
            "All labels are of one class, so the scores mean nothing. A blank or negative label counts as unlabelled."
        )
    elif len(np.unique(data.train.labels)) == 1:
        notes.append("All training labels are of one class.")
    if not len(data.val):
        notes.append("The validation set is empty, so the site has no say in which round or model is kept.")
    return replace(data, notes=(*data.notes, *notes), site_notes=(*data.site_notes, *notes)) if notes else data
