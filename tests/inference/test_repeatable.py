import numpy as np

import fedatlas
from fedatlas.features.across.received import Received
from tests.across_support import CARD_OPTIONS, card_rows, enrol, log_run


def test_one_seed_gives_one_result_with_sums(tmp_path):
    site = enrol(tmp_path / "log", card_rows(count=1500), *CARD_OPTIONS)
    job = ("across.sums=true", "across.cells=1024", "model=trees", "rounds=2", "compare_alone=false")

    def key_and_scores(name, seed):
        file = min(log_run(tmp_path / name, [site], *job, f"seed={seed}").folder.glob("sites/*/model.safetensors"))
        return Received.beside(file).tables[0].cells.key, fedatlas.load(file).predict(site).scores

    first, again, other = key_and_scores("a", 0), key_and_scores("b", 0), key_and_scores("c", 1)
    assert first[0] == again[0] != other[0]
    assert np.array_equal(first[1], again[1])
