import pytest

from tests.egress.bench import Bench
from tests.support.remote import net

__all__ = ["net"]


@pytest.fixture
def bench(tmp_path, monkeypatch):
    with Bench(tmp_path, monkeypatch) as made:
        yield made


@pytest.fixture(params=["get", "connect", "socks"])
def way(request):
    """Each way of asking the proxy."""
    return request.param
