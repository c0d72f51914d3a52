"""Independent readings of each format, for the targets to compare pinfold's with."""

import atexit
import hashlib
import io
import json
import os
import re
import shutil
import ssl
import struct
import subprocess
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

# bash flushes at a line break. With none, a call is one write, and a pipeline's calls do not mix.
_RECORDER = r"""
deploy() {
    local IFS=$'\1' break=$'\n' mark=$'\2'
    local call="$#:$*"
    printf '%s\0' "${call//$break/$mark}" >>"$CALLS"
}
eval "$1"
wait
"""
_MATCHER = """
require("readline").createInterface({input: process.stdin}).on("line", line => {
  const [pattern, text] = JSON.parse(line);
  let spans = null;
  try {
    spans = [...text.matchAll(new RegExp(pattern, "gd"))].filter(m => m[1]).map(m => m.indices[1]);
  } catch {}
  console.log(JSON.stringify(spans));
});
"""


@cache
def scratch():
    folder = tempfile.mkdtemp(prefix="pf-fuzz-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder).resolve()


def git(*arguments, input=b""):
    environ = {"PATH": os.environ["PATH"], "HOME": str(scratch()), "GIT_CONFIG_NOSYSTEM": "1"}
    return subprocess.run(
        ["git", *arguments], cwd=scratch(), env=environ, input=input, capture_output=True
    )


@cache
def repository():
    git("init", "-q", "repository").check_returncode()
    git("-C", "repository", "config", "core.ignoreCase", "false").check_returncode()
    return scratch() / "repository"


def ignored_by_git(pattern, paths):
    (repository() / ".gitignore").write_text(f"/{pattern}\n")
    asked = "".join(f"./{path}\0" for path in paths).encode()
    done = git("-C", repository(), "check-ignore", "--no-index", "-z", "--stdin", input=asked)
    assert done.returncode in (0, 1), done.stderr
    return {path[2:] for path in done.stdout.decode().split("\0")[:-1]}


def index_file(version, names):
    """An index as gitformat-index(5) has it, with names that git itself would not let in."""
    data, previous = b"DIRC" + struct.pack("!II", version, len(names)), b""
    for name in names:
        entry = struct.pack("!24xI12x20sH", 0o100644, b"\1" * 20, len(name))
        if version == 4:
            shared = max(n for n in range(len(name) + 1) if previous.startswith(name[:n]))
            data += entry + bytes([len(previous) - shared]) + name[shared:] + b"\0"
        else:
            data += entry + name + bytes(8 - (len(entry) + len(name)) % 8)
        previous = name
    return data + hashlib.sha1(data).digest()


def calls_by_shell(shell, line):
    """The arguments of each call of `deploy`, and what else the shell did. It finds no program."""
    with tempfile.TemporaryDirectory(dir=scratch()) as folder:
        work = Path(folder, "work")
        work.mkdir()
        done = subprocess.run(
            [shell, "-c", _RECORDER, shell, line],
            cwd=work,
            env={"PATH": str(work), "HOME": str(work), "LC_ALL": "C", "CALLS": f"{folder}/calls"},
            input=b"",
            capture_output=True,
        )
        calls = Path(folder, "calls")
        listed = calls.read_text().replace(str(work), "HOME") if calls.exists() else ""
        missing = re.findall(rb".*command not found.*", done.stderr)
        # Where `time` is no keyword it is a program, and a wrapper that an exclusion admits.
        others = [text for text in missing if not re.search(rb": time(:|$)", text)]
        others += os.listdir(work)
        return listed.replace("\2", "\n").split("\0")[:-1], others


@cache
def _node():
    pipe = subprocess.PIPE
    node = subprocess.Popen(["node", "-e", _MATCHER], stdin=pipe, stdout=pipe, text=True)
    atexit.register(node.communicate)
    return node


def spans_by_node(pattern, text):
    """Where group 1 of each match lies. None if JavaScript has no such pattern."""
    print(json.dumps([pattern, text]), file=_node().stdin, flush=True)
    return json.loads(_node().stdout.readline())


def hello_by_openssl(name):
    context, outgoing = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.MemoryBIO()
    context.check_hostname = False
    with suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname=name).do_handshake()
    return outgoing.read()


@cache
def _tls_server():
    return ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)


def names_by_openssl(data):
    """The name or the None that a server is asked for. Empty if it gives up before that."""
    asked, incoming = [], ssl.MemoryBIO()
    _tls_server().sni_callback = lambda _socket, name, _context: asked.append(name)
    incoming.write(data)
    with suppress(ssl.SSLError):
        _tls_server().wrap_bio(incoming, ssl.MemoryBIO(), server_side=True).do_handshake()
    return asked


def replaced(pairs, data):
    needles = sorted(pairs, key=len, reverse=True)
    return re.sub(b"|".join(map(re.escape, needles)), lambda match: pairs[match[0]], data)


def websocket_messages(wire):
    """The opcode and payload of each message that ends in `wire`."""
    source, found, opcode, pending = io.BytesIO(wire), [], None, b""
    while len(head := source.read(2)) == 2:
        width = {126: 2, 127: 8}.get(head[1], 0)
        extended = source.read(width)
        size = int.from_bytes(extended, "big") if width else head[1]
        payload = source.read(min(size, len(wire)))
        if len(extended) < width or len(payload) < size:
            break
        if head[0] & 8:
            found.append((head[0] & 15, payload))
            continue
        opcode, pending = head[0] & 15 if opcode is None else opcode, pending + payload
        if head[0] & 0x80:
            found.append((opcode, pending))
            opcode, pending = None, b""
    return found


def internet_checksum(data):
    """RFC 1071. It is 0 for data that holds its own checksum."""
    total = sum(word for (word,) in struct.iter_unpack("!H", data + bytes(len(data) % 2)))
    while total >> 16:
        total = (total & 0xFFFF) + (total >> 16)
    return total ^ 0xFFFF
