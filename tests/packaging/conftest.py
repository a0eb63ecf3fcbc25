import pytest

from tests.packaging.installing import ROOT, commit_copy, pip_alone


@pytest.fixture(scope="session")
def wheels(tmp_path_factory):
    """The wheels of the full and the slim distribution, and of the assets."""
    built = {}
    for name, source in {"full": ".", "slim": "slim", "assets": "slim/assets"}.items():
        folder = tmp_path_factory.mktemp(name)
        pip_alone("wheel", ROOT / source, "--wheel-dir", folder)
        [built[name]] = folder.glob("*.whl")
    return built


@pytest.fixture(scope="session")
def git_url(tmp_path_factory):
    return commit_copy(tmp_path_factory.mktemp("git") / "clone")
