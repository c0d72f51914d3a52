import pytest

from tests.support.claude_stand_in import StandIn


@pytest.fixture(params=[True, False], ids=["to a file", "to a pipe"])
def host(enabled, request):
    """On Linux, a command whose output is a file reaches the supervisor without the relay."""
    with StandIn(enabled, logs=request.param) as stand_in:
        yield stand_in
