from tests.claude.supervisor.conftest import host

__all__ = ["host"]
