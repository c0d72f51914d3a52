from contextlib import ExitStack

import pytest

from tests.support.claude_stand_in import StandIn
from tests.support.remote import Network


@pytest.fixture
def network(enabled):
    with Network(enabled) as network:
        network.web()
        yield network


@pytest.fixture
def attend(enabled):
    """Starts a session with a user at its dialogs."""
    with ExitStack() as stack:

        def start(**env):
            host = stack.enter_context(StandIn(enabled, enabled.wrapper, dialogs=True))
            host.env |= {"CLAUDE_CODE_SESSION_ATTENDED": "1", **env}
            host.greeting = host.reply({"hook_event_name": "SessionStart", "source": "startup"})
            assert host.user.is_not_asked()
            return host

        yield start
