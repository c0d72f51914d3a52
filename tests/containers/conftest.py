from tests.support.docker import laptop  # noqa: F401
