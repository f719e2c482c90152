"""Sites in the server's process, asked without Flower's messages."""

import numpy as np
import pytest

from fedatlas.testing.runs import WatchedGrid, site_weights, small_run


@pytest.mark.parametrize(
    "job", ["strategy=fedstar fraction=0.5", "strategy=flatland strategy.top_k=0.2", "model=trees"]
)
def test_it_gives_the_weights_and_counts_the_bytes_of_flowers_messages(tmp_path, job):
    direct, encoded = (small_run(tmp_path, *job.split(), grid=grid) for grid in (None, WatchedGrid(4)))
    np.testing.assert_array_equal(site_weights(direct), site_weights(encoded))
    assert [one.bytes_up for one in direct.rounds] == [one.bytes_up for one in encoded.rounds]
    # The settings that are sent name the run's folder, whose number may have one more digit.
    assert direct.rounds[-1].bytes_down == pytest.approx(encoded.rounds[-1].bytes_down, abs=12)
