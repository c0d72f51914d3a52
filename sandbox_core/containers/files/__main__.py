"""`python -m sandbox_core.containers.files FD` serves `/` on a mounted /dev/fuse descriptor."""

import os
import resource
import sys

from sandbox_core.containers.files.libfuse import Connection
from sandbox_core.containers.files.operations import FileServer


def main() -> None:
    os.umask(0)  # The kernel has applied the caller's own to each mode.
    # This one process holds every file that any container has open.
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    connection = Connection()
    connection.serve(int(sys.argv[1]), FileServer(connection))


main()
