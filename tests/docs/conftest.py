import pytest

from tests.docs.pages import Reader


@pytest.fixture
def reader(monkeypatch):
    """Follows the examples of a page in the test's own project."""
    return Reader(monkeypatch)
