import pytest

from tests.support.live import Live
from tests.support.reduced import reduce


@pytest.fixture(params=["root", "non-root"])
def live(world, request):
    with Live(reduce(world, request.param)) as session:
        yield session
