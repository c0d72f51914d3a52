"""A command prefix: `fuse_server.py STATE FOLDER... -- COMMAND...`, run in a mount namespace.

Each folder gets a FUSE mount that holds one empty file, `a.key`. The file STATE says what the
server does: `works`, `hangs` (it takes requests and holds back the answers), or `dead`.
"""

import ctypes
import errno
import os
import select
import stat
import struct
import subprocess
import sys
from pathlib import Path

LOOKUP, FORGET, GETATTR, OPEN, READ, INIT, OPENDIR, READDIR = 1, 2, 3, 14, 15, 26, 27, 28
INTERRUPT, BATCH_FORGET = 36, 42


def attributes(node):
    mode = stat.S_IFDIR | 0o755 if node == 1 else stat.S_IFREG | 0o644
    return struct.pack("6Q10I", node, 0, 0, 0, 0, 0, 0, 0, 0, mode, 1, 0, 0, 0, 4096, 0)


def answer(device, request):
    _, call, number, node = struct.unpack_from("IIQQ", request)
    body, error = b"", 0
    if call == INIT:
        body = struct.pack("IIIIHHI", 7, 22, 0, 0, 1, 1, 4096)
    elif call == GETATTR:
        body = bytes(16) + attributes(node)
    elif call == LOOKUP and request[40:] == b"a.key\0":
        body = struct.pack("4QII", 2, 0, 0, 0, 0, 0) + attributes(2)
    elif call in (OPEN, OPENDIR):
        body = bytes(16)
    elif call == READDIR and request[48:56] == bytes(8):
        body = struct.pack("QQII8s", 2, 1, 5, 8, b"a.key")
    elif call in (FORGET, INTERRUPT, BATCH_FORGET):
        return
    elif call not in (READ, READDIR):
        error = errno.ENOENT if call == LOOKUP else errno.ENOSYS
    os.write(device, struct.pack("IiQ", 16 + len(body), -error, number) + body)


def mount(folder):
    device = os.open("/dev/fuse", os.O_RDWR)
    options = f"fd={device},rootmode=40000,user_id=0,group_id=0".encode()
    assert ctypes.CDLL(None).mount(b"test", folder.encode(), b"fuse.test", 0, options) == 0
    answer(device, os.read(device, 1 << 20))
    return device


if __name__ == "__main__":
    state, end = Path(sys.argv[1]), sys.argv.index("--")
    devices, held = [mount(folder) for folder in sys.argv[2:end]], []
    while state.read_text() == "dead" and devices:
        os.close(devices.pop())
    command = subprocess.Popen(sys.argv[end + 1 :])
    while command.poll() is None:
        held += ((d, os.read(d, 1 << 20)) for d in select.select(devices, [], [], 0.05)[0])
        while held and state.read_text() == "works":
            answer(*held.pop(0))
    sys.exit(command.returncode)
