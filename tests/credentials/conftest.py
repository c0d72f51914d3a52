import pytest

from tests.credentials.bench import TOKEN, entry
from tests.support.remote import NAMES, net

__all__ = ["net"]


@pytest.fixture
def laptop(world, net):
    """The world, with every test host allowed, and API_TOKEN masked for api.test alone."""
    world.env["API_TOKEN"] = TOKEN
    credentials = {"envVars": [entry("API_TOKEN")]}
    world.sandbox("user", credentials=credentials, network={"allowedDomains": list(NAMES)})
    return world
