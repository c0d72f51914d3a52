"""Marks for what some kernels lack."""

import sys

import pytest


def guards_sockets():
    from sandbox_core.confine.linux import landlock

    return landlock.guards_sockets()


one_by_one = pytest.mark.skipif(
    sys.platform == "linux" and not guards_sockets(), reason="needs Landlock's resolve-unix right"
)
