"""Each task at real sites, and with sites that have next to nothing."""

import numpy as np
import pytest

from fedatlas.errors import ConfigError
from fedatlas.protocol.messages import RequestType
from fedatlas.server_app.compose import compose_settings, group_options
from fedatlas.testing.runs import site_weights
from tests import task_support as made
from tests.deploy_support import RealGrid, kill_after, killed_run, launch, own_weights
from tests.task_support import WRITERS, job_on


@pytest.mark.parametrize("kind", WRITERS)
def test_real_sites_equal_the_simulation_though_the_server_dies(tmp_path, kind):
    sites, job = job_on(tmp_path, kind)
    simulated = launch([*job, f"output={tmp_path / 'simulated'}"])
    folder = killed_run(tmp_path / "deployed", RealGrid(sites, kill_after(0, RequestType.TRAIN, 2)), *job, "quorum=1")
    launch([f"resume={folder}"], RealGrid(sites))
    np.testing.assert_array_equal(own_weights(sites), site_weights(simulated))

    extended = launch([f"extend={simulated.folder}", f"output={tmp_path / 'simulated again'}"])
    launch([f"extend={folder}", f"output={tmp_path / 'deployed again'}"], RealGrid(sites))
    np.testing.assert_array_equal(own_weights(sites), site_weights(extended))


def test_a_real_site_refuses_another_kind_of_data(tmp_path):
    sites, _ = job_on(tmp_path, "events")
    with pytest.raises(ConfigError, match="other_dataset"):
        launch(["dataset=interactions", f"output={tmp_path / 'run'}"], RealGrid(sites))


@pytest.mark.parametrize("kind", WRITERS)
def test_a_site_with_next_to_nothing_takes_part(tmp_path, kind):
    _, job = job_on(tmp_path, kind, sizes=(30, 1))
    done = made.run(
        tmp_path, *job, "model.personal_ends=true" if kind == "tu" else "seed=0", "compare_alone=true", "report=true"
    )
    assert not done.results.failures and done.results.sites[0].test is not None
    assert np.isfinite(site_weights(done)).all()


@pytest.mark.parametrize("name", group_options("experiment"))
def test_every_experiment_composes(name):
    assert compose_settings([f"experiment={name}"]).dataset.missing_for_simulation() is None
