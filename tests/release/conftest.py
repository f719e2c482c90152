import pytest

from tests.release.pinned import RELEASES


@pytest.fixture
def place(release, tmp_path, monkeypatch):
    """A copy of the release's files."""
    monkeypatch.chdir(tmp_path)
    return release.copy(tmp_path / "release")


@pytest.fixture(scope="session")
def shared_copies(tmp_path_factory):
    return {one.folder: one.copy(tmp_path_factory.mktemp("shared") / "release") for one in RELEASES}


@pytest.fixture
def stored(release, shared_copies, tmp_path, monkeypatch):
    """A copy that many tests read, and that each leaves as it was."""
    monkeypatch.chdir(tmp_path)
    return shared_copies[release.folder]
