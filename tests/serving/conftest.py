import pytest

from tests.serving.test_intake import ROWS
from tests.serving_support import ENDS, LOG, site_of, touchy_model


@pytest.fixture
def site(tmp_path):
    return site_of(tmp_path, ROWS, *ENDS, *LOG)


@pytest.fixture
def model(site):
    return touchy_model(site)
