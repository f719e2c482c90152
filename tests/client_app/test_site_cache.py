import numpy as np

from fedatlas.datasets import sources
from fedatlas.testing.runs import site_weights, small_run


def test_each_site_is_loaded_once_and_a_full_cache_changes_nothing(tmp_path, monkeypatch):
    loaded, load_site = [], sources.load_site
    monkeypatch.setattr(sources, "load_site", lambda *given: loaded.append(given[1].index) or load_site(*given))
    cached = small_run(tmp_path, "strategy=flatland")
    assert loaded == [0, 1, 2, 3]
    reloading = small_run(tmp_path, "strategy=flatland", "runtime.cache_gb=0")
    np.testing.assert_array_equal(site_weights(reloading), site_weights(cached))
    assert len(loaded) > 20

    loaded.clear()
    small_run(tmp_path, "strategy=flatland", "runtime.cache_gb=0.0004")  # room for three of the four
    assert loaded.count(0) == loaded.count(1) == 1 < loaded.count(3)
