import pytest


@pytest.fixture(autouse=True)
def interpreted(request, monkeypatch):
    """Unless a test takes the fixture `native`, programs are interpreted, which is quick."""
    monkeypatch.setenv("NETRT_JIT", "auto" if "native" in request.fixturenames else "never")


@pytest.fixture
def native():
    pass
