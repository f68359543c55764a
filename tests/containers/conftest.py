import images
import pytest
from jobs import Card


@pytest.fixture(scope="session")
def python_root(tmp_path_factory):
    return images.make_python_root(tmp_path_factory.mktemp("images") / "python")


@pytest.fixture(scope="session")
def musl_root(tmp_path_factory):
    return images.make_musl_root(tmp_path_factory.mktemp("images") / "musl")


@pytest.fixture
def card(tmp_path):
    with Card(tmp_path) as card:
        yield card
