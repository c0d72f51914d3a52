"""One function for each parser. It takes any bytes, and raises only if the parser is at fault.

It returns something true if the input got as far as the comparison, so that a test can tell that
the seeds do. A target that needs several values splits its input at 0xFF, which UTF-8 never holds.
"""

import gzip
import http.client
import io
import ipaddress
import json
import os
import posixpath
import random
import re
import shlex
import shutil
import socket
import zlib
from base64 import urlsafe_b64decode, urlsafe_b64encode
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import product
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import h11

from sandbox_core.claude import wire
from sandbox_core.claude.entry.script import Script, with_tail
from sandbox_core.credentials.collecting import extract
from sandbox_core.credentials.collecting.stand_ins import mask_token
from sandbox_core.credentials.masking import NoMatch, Unmaskable, Withheld
from sandbox_core.credentials.replacer import Replacer, StreamReplacer
from sandbox_core.credentials.traffic import compression
from sandbox_core.credentials.traffic.ranges import ByteRange
from sandbox_core.credentials.traffic.websocket import FrameRedactor
from sandbox_core.egress import socks
from sandbox_core.egress.failures import ProxyError
from sandbox_core.egress.proxy import heads, hello
from sandbox_core.egress.proxy.hello import protocol_of
from sandbox_core.egress.transparent import dns_server, syn_capture
from sandbox_core.git.formats import gitconfig, index
from sandbox_core.git.process import GitError
from sandbox_core.policy.hosts import (
    HostPattern,
    as_address,
    authority,
    parse_authority,
    url_target,
)
from sandbox_core.policy.model import ListItem
from sandbox_core.policy.origin import Origin, Scope
from sandbox_core.policy.patterns import PathPattern, escape, lineage
from sandbox_core.policy.requests import paths
from sandbox_core.policy.shell_exclusion import exclusion, rule_matches
from sandbox_core.policy.shell_intent import named_hosts, removes_root_or_home
from sandbox_core.policy.shell_syntax import plain_commands, value_of, variables_in
from sandbox_core.report.explain import evidence
from tests.fuzz import references

URL_PIECES = (
    *("a/", "a", "b", "/", "/b", "A", "%61", "%2562", "%2f", "%252f", "\\", "%5c", ";", ";x"),
    *(".", "..", "%2e", "%", "%00", "%20", "%3b", "%3f", "%c0%ae", "%ef%bc%8f", "#", "x"),
)  # fmt: skip
SECRETS = {b"secret": b"stand-in", b"secret-and-longer": b"x"}
EXCLUDED = [ListItem("deploy *", Origin(Scope.USER, "deploy *"))]
# A real shell runs lines made of these. They spell no path, and no builtin that acts on anything.
SHELL_PIECES = (
    *("deploy", "deploy ", "; deploy ", " && deploy ", " | deploy ", "\ndeploy ", "x", "é", "1"),
    *("\\\n", "$(", "${", "$HOME", "${HOME}", "2>&1", ">&2", "<(", "CI=1 ", "time ", "$'", "''"),
    *" \t\n;&|\\'\"`(){}[]<>#=$!*?~^,:-%@+\xa0",
)
_GIT_DIFFERS = re.compile(
    r"""
    [^ -~] | [ ]\Z                   # git matches bytes, and trims spaces
    | (^|/)(\\?\.){0,2}(/|\Z)        # it has no empty name, `.` or `..`
    | \*\*\Z                         # its `a/**` leaves out `a`
    | [^/]\*\*/                      # it lets `a**/` and `***/` span folders, against its manual
    | \\(/|\Z) | \[[!^]?\]?[^]]*(/|\Z)  # an escape or a class that is open where the name ends
    """,
    re.VERBOSE,
)
_JAVASCRIPT_DIFFERS = re.compile(
    r"""
    [\U00010000-\U0010ffff]          # JavaScript counts UTF-16 units
    | \\c(?![A-Za-z])                # it keeps the backslash of an unfinished `\c`
    | \\\\[dDwWsS]-                  # `[\\d-z]` holds a range, which the translation loses
    """,
    re.VERBOSE,
)


def _text(data):
    return data.decode(errors="surrogateescape")


def _values(data, count):
    return (data.split(b"\xff", count - 1) + [b""] * count)[:count]


def _cut(data):
    """`data` in pieces, which are the same for the same data."""
    chance, at = random.Random(zlib.crc32(data)), 0
    while at < len(data):
        size = chance.choice((1, 1, 2, 3, 7, 40, 300))
        yield data[at : at + size]
        at += size


def _outcome(function, *arguments, refusals=(ValueError,)):
    """The result, or which of the documented exceptions it raised."""
    try:
        return function(*arguments)
    except refusals as error:
        return next(kind for kind in refusals if isinstance(error, kind))


def _check_host(host, written):
    """`host` is what `written` means to the C library, in a spelling that is safe in a header."""
    assert re.fullmatch(r"[a-z0-9_.:-]{1,253}", host)
    assert parse_authority(authority(host, 1)) == (host, 1)
    if (address := as_address(host)) is None:
        assert host == written.lower().removesuffix(".")
        assert _outcome(socket.inet_aton, host, refusals=(OSError,)) is OSError
    else:
        family = socket.AF_INET6 if ":" in written else socket.AF_INET
        packed = socket.inet_pton(family, written.strip("[]"))
        assert packed in (address.packed, bytes(10) + b"\xff\xff" + address.packed)


def hosts(data):
    text, pattern_text = map(_text, _values(data, 2))
    if (pattern := _outcome(HostPattern.parse, pattern_text)) is not ValueError:
        assert HostPattern.parse(str(pattern)) == pattern
    if (found := _outcome(parse_authority, text)) is ValueError:
        return False
    host, port = found
    _check_host(host, text.rpartition(":")[0] if port else text)
    assert port is None or 0 < port == int(text.rpartition(":")[2]) < 65536
    assert HostPattern.parse(text).matches(host, port)
    if pattern is not ValueError:
        labels, wanted = host.split("."), pattern.host.split(".")
        if wanted[0] == "*":
            wanted = ["*"] * (len(labels) - len(wanted)) + wanted
        fits = len(labels) == len(wanted) and all(map(fnmatchcase, labels, wanted))
        expected = pattern.host in ("*", host) or (fits and as_address(host) is None)
        assert pattern.matches(host) == expected
    return True


def urls(data):
    if (found := _outcome(url_target, _text(data))) is ValueError:
        return False
    if (parts := _outcome(urlsplit, _text(data))) is ValueError:
        return False
    _check_host(found[0], parts.hostname)
    usual = {"http": 80, "ws": 80, "https": 443, "wss": 443, "ssh": 22, "git": 9418}
    assert found[1] == (parts.port or usual[parts.scheme])
    return True


def _taking(source):
    def take(count):
        if len(taken := source.read(count)) < count:
            raise EOFError
        return taken

    return take


def socks_messages(data):
    ends = (ValueError, EOFError)
    for login in (None, (b"u", b"pw")):
        sent, take = [], _taking(io.BytesIO(data))
        if _outcome(socks.connect, take, sent.append, "a.test", 1, login, refusals=ends) is None:
            assert data[3 + data[1]] == socks.SUCCEEDED
    accepted = False
    for password in (None, "pw"):
        sent, source = [], io.BytesIO(data)
        found = _outcome(socks.accept, _taking(source), sent.append, password, refusals=ends)
        if found in ends:
            assert socks.reply(socks.SUCCEEDED) not in sent
            continue
        rest = data[2 + data[1] : source.tell()]
        if sent[0] == b"\5\2":
            rest = rest[2 + rest[1] :]
            assert password is None or rest.startswith(b"\2pw")
            rest = rest[1 + rest[0] :]
        else:
            assert password is None
        assert rest[:3] == b"\5\1\0" and rest[-2:] == found[1].to_bytes(2, "big")
        named = rest[3] == 3
        _check_host(found[0], _text(rest[5:-2]) if named else str(ipaddress.ip_address(rest[4:-2])))
        again, replies = [], io.BytesIO(b"\5\2\1\0" + socks.reply(socks.SUCCEEDED))
        socks.connect(_taking(replies), again.append, *found, (b"u", b"pw"))
        assert socks.accept(_taking(io.BytesIO(b"".join(again))), sent.append, "pw") == found
        accepted = True
    return accepted


def tls_hello(data):
    def read(part):
        return _outcome(hello.server_name, part, refusals=(ValueError, hello.Incomplete))

    name, size = read(data), 0
    for piece in _cut(data):
        size += len(piece)
        assert read(data[:size]) in (hello.Incomplete, name)
    if name in (ValueError, hello.Incomplete):
        return False
    asked = references.names_by_openssl(data)
    for theirs in asked:
        assert name == (theirs and parse_authority(theirs)[0])
    if len(data) == 5 + int.from_bytes(data[3:5], "big"):
        records = (data[:3] + len(part).to_bytes(2, "big") + part for part in _cut(data[5:]))
        assert read(b"".join(records)) == name
    return bool(asked)


def _head(role, data):
    connection = h11.Connection(role)
    if role is h11.CLIENT:
        connection.send(h11.Request(method="GET", target="/", headers=[("Host", "a.test")]))
    connection.receive_data(data)
    return _outcome(connection.next_event, refusals=(h11.RemoteProtocolError,))


def _check_passed_on(before, after):
    lines = b"".join(b"%s: %s\r\n" % pair for pair in after.headers.raw_items())
    with suppress(http.client.HTTPException):  # it has limits of its own
        seen = [name.lower() for name in http.client.parse_headers(io.BytesIO(lines))]
        assert seen == [name.decode() for name, _ in after.headers]
        assert not {"proxy-authorization", "proxy-authenticate"} & {*seen}
        assert not {"content-length", "transfer-encoding"} <= {*seen}
    assert {name for name, _ in {*after.headers} - {*before.headers}} <= {b"host", b"connection"}


def proxy_heads(data):
    if isinstance(response := _head(h11.CLIENT, data), h11.Response):
        _check_passed_on(response, heads.for_client(response))
        return True
    if not isinstance(request := _head(h11.SERVER, data), h11.Request):
        return False
    try:
        where, path = heads.split_target(request)
        passed = heads.for_server(request, path, where or heads.Destination("a.test", 80, False))
    except ProxyError:
        return False
    _check_passed_on(request, passed)
    assert path == b"*" or (path.startswith(b"/") and request.target.endswith(path[1:]))
    arrived = _head(h11.SERVER, h11.Connection(h11.CLIENT).send(passed))
    assert (arrived.target, sorted(arrived.headers)) == (path, sorted(passed.headers))
    # A bare IPv6 address is no URL to urlsplit. The server never sees it, so nothing can disagree.
    if where and (parts := urlsplit(request.target.decode())).netloc.count(":") < 2:
        _check_host(where.host, parts.hostname)
        assert where.port == (parts.port or {"http": 80, "https": 443}[parts.scheme])
    return True


def first_bytes(data):
    protocol = protocol_of(data)
    if protocol == "tls" or (protocol == "http" and data.startswith((b"GET ", b"POST "))):
        first_line = data.partition(b"\n")[0]
        assert {protocol_of(first_line[:n]) for n in range(len(first_line))} <= {None, protocol}
    request = _head(h11.SERVER, data)
    if isinstance(request, h11.Request) and request.http_version.startswith(b"1."):
        assert protocol == "http"
    return protocol in ("http", "tls")


def dns_query(data):
    asked = []

    def look_up(name, wanted):
        asked.append((name, wanted))
        return None if name.startswith("no") else "192.0.2.1" if wanted else ""

    if (reply := dns_server.answer(data, look_up)) is None:
        assert not asked
        return False
    assert reply[:2] == data[:2] and reply[2] & 0x80 and len(reply) <= 512
    assert dns_server.answer(reply, look_up) is None  # or two resolvers could keep each other busy
    labels, at = [], 12
    while size := reply[at]:
        labels.append(reply[at + 1 : at + 1 + size])
        at += 1 + size
    for name, wanted in asked:
        assert name.encode().split(b".") == [label.lower() for label in labels]
        assert wanted == (reply[at + 1 : at + 5] == b"\0\1\0\1")
    answered = any(wanted and not name.startswith("no") for name, wanted in asked)
    assert reply[6:8] == bytes([0, answered])
    return answered


def syn_packet(data):
    # The kernel's filter passes nothing that ends before the TCP flags.
    start = (data[0] & 15) * 4 if data else 0
    if start < 20 or len(data) < start + 20:
        return False
    sent, capture = [], syn_capture.SynCapture.__new__(syn_capture.SynCapture)
    capture.socket = SimpleNamespace(recv=lambda _: data, sendto=lambda out, _: sent.append(out))
    syn = next(capture.waiting())
    port = int.from_bytes(data[start + 2 : start + 4], "big")
    assert syn.endpoint == (str(ipaddress.ip_address(data[16:20])), port)
    capture.repeat(syn)
    capture.refuse(syn)
    for packet in sent:
        pseudo_header = packet[12:20] + b"\0\6" + len(packet[20:]).to_bytes(2, "big")
        assert references.internet_checksum(pseudo_header + packet[20:]) == 0
    repeated, reset = sent
    assert repeated[12:36] == data[12:20] + data[start : start + 16]
    assert reset[12:24] == data[16:20] + data[12:16] + repeated[22:24] + repeated[20:22]
    return True


def _messages(pieces):
    decoder, found = wire.Decoder(), []
    try:
        for piece in pieces:
            decoder.feed(piece)
            found += iter(decoder.take, None)
    except wire.BadMessage as error:
        return found, type(error)
    return found, None


def supervisor_messages(data):
    found, _ = whole = _messages([data])
    assert _messages(_cut(data)) == whole
    fields = data.split(b"\0")
    for message in found:
        assert (fields[0], int(fields[1])) == (wire.VERSION, len(message))
        assert fields[2 : 2 + len(message)] == message
        del fields[: 2 + len(message)]
    if len(fields := data.split(b"\0")) <= wire.MAX_FIELDS:
        assert _messages(_cut(wire.encode(*fields) * 2)) == ([fields, fields], None)
    return bool(found)


def claude_script(data):
    if (script := Script.parse(_text(data))).command:
        quoted = "'" + script.command.replace("'", "'\"'\"'") + "'"
        ends = (f"eval {quoted}", f"eval {script.command}")
        assert script.body.removesuffix("" if script.reads_input else " < /dev/null").endswith(ends)
        assert shlex.split(script.evaluation())[:2] == ["eval", script.command]
    # Even in a script that is not recognised, the snapshot is, so that its secrets are left out.
    assert script.cwd_file.startswith("/") or script == Script(
        _text(data), snapshot=script.snapshot
    )
    command, env_file = map(_text, _values(data, 2))
    quoted = "'" + command.replace("'", "'\"'\"'") + "'"
    head = f"source '/a b/s.sh' 2>/dev/null || true && {env_file}\n: && "
    for redirect in ("", " < /dev/null"):
        body = f"{head}eval {quoted}{redirect}"
        read = Script.parse(with_tail(body, "/t mp/cwd"))
        assert (read.body, read.command, read.reads_input) == (body, command, not redirect)
        assert (read.snapshot, read.cwd_file) == ("/a b/s.sh", "/t mp/cwd")
    return bool(script.command)


def shell_lines(data):
    line, rule = map(_text, _values(data, 2))
    removes_root_or_home(line, "/home/a/b", "/home/a")
    for host, port in named_hosts(line):
        assert parse_authority(authority(host, port)) == (host, port)
    if not rule.endswith((" *", ":*")):
        literal = re.sub(r"[?[]", r"[\g<0>]", rule)
        assert rule_matches(rule, line) == fnmatchcase(line, literal)
    commands = plain_commands(line)
    assert commands or not exclusion(line, EXCLUDED).allowed
    for word in (word for words in commands or () for word in words):
        # shlex keeps the backslash of "\$" and "\`", which a shell drops.
        if not variables_in(word) and not re.search(r"^~|\\[$`]", word):
            assert shlex.split(word) == [value_of(word, {})]
    return bool(commands)


def shell_exclusions(data):
    line = "deploy " + "".join(SHELL_PIECES[byte % len(SHELL_PIECES)] for byte in data[:16])
    if not exclusion(line, EXCLUDED).allowed:
        return False
    expected = []
    for words in plain_commands(line):
        values = [value_of(word, {"HOME": "HOME"}) for word in words]
        arguments = [value or "" for value in values[values.index("deploy") + 1 :]]
        expected.append(f"{len(arguments)}:" + "\1".join(arguments))
    for shell in filter(None, map(shutil.which, ("bash", "zsh"))):
        calls, others = references.calls_by_shell(shell, line)
        assert not others and len(calls) <= len(expected), (shell, line)
        if not re.search(r"[*?\[{~]|[ \t]['\"]*=|\$HOME['\"]*:", line):  # those are expanded
            assert set(calls) <= set(expected), (shell, line)
    return True


def path_patterns(data):
    text, path = map(_text, _values(data, 2))
    parts = [part for part in path.split("/") if part not in ("", ".", "..") and "\0" not in part]
    path = "/".join(parts)
    assert PathPattern.parse("/r", escape(path)) == PathPattern("/".join(["/r", *parts]))
    if (pattern := _outcome(PathPattern.parse, "/r", text)) is ValueError or not path:
        return False
    pattern.folded().depth(f"/r/{path}")
    matches = pattern.depth(f"/r/{path}") is not None
    if pattern.names(f"/r/{path}"):
        assert all(map(pattern.reaches_into, [*lineage(f"/r/{path}")][1:]))
    if _GIT_DIFFERS.search(text) or not path.isascii():
        return False
    assert matches == bool(references.ignored_by_git(text, [path]))
    return True


def command_output(data):
    output = data.decode(errors="replace")
    found = evidence.complaints(output)
    assert len(found) == len(set(found)) <= evidence.MAX_COMPLAINTS
    for _, line in found:
        assert all(path in line for path in evidence.paths_in(line))
        assert all(str(port) in line for port in evidence.local_ports_in(line))
    refusal = "touch: cannot touch '/a b/c': Read-only file system"
    assert ("EROFS", refusal) in evidence.complaints(f"{output}\n{refusal}\n")
    return bool(found)


def git_config(data):
    if (plain := gitconfig.parse_plain(data)) is not None:
        assert plain == gitconfig.parse_with_git(data)
    if (settings := _outcome(gitconfig.parse, data, refusals=(GitError,))) is GitError:
        return False
    # git also lists keys that cannot be written: one before any section, or one cut at a NUL.
    writable = re.compile(r"[a-z0-9-]*(\..*)?\.[a-z][a-z0-9-]*")
    settings = {key: values for key, values in settings.items() if writable.fullmatch(key)}
    assert gitconfig.parse(gitconfig.render(settings)) == settings
    return bool(settings)


def git_index(data):
    listed = sorted({name[:100] for name in data[1:].replace(b"\0", b"\n").split(b"\n")} - {b""})
    if not listed:
        return False
    content, folder = references.index_file(2 + data[0] % 3, listed), references.repository()
    (folder / ".git/index").write_bytes(content)
    assert references.git("-C", folder, "ls-files", "-z").stdout.split(b"\0")[:-1] == listed
    for name in listed:
        for above in lineage(os.fsdecode(name)):
            assert above == "/" or index.may_hold(content, [os.fsencode(above)])
    repository = index.Repository(str(folder), f"{folder}/.git", f"{folder}/.git", "sha1")
    entries = index.entries(content, repository, references.scratch())
    assert set(entries) == set(listed)
    assert entries == index.parse_with_git(content, repository, references.scratch())
    unsound = index.leads_out(entries)
    places = [posixpath.normpath(posixpath.join(b"/\0", name)).lower() for name in listed]
    # A name that ends in `..` is a folder, which git cannot write a file over.
    files = [at for at, name in zip(places, listed, strict=True) if not name.endswith(b"..")]
    if any(not (at + b"/").startswith(b"/\0/") or b"/.git/" in at + b"/" for at in files):
        assert unsound
    elif not any({b"", b"..", b".git"} & {*name.lower().split(b"/")} for name in listed):
        assert not unsound
    return True


def replacer(data):
    *needles, text = data.split(b"\xff", 4)
    if not (pairs := {needle: b"<%d>" % n for n, needle in enumerate(needles) if needle}):
        return False
    subject, expected = Replacer(pairs.items()), references.replaced(pairs, text)
    assert subject.replace(text) == expected
    stream = StreamReplacer(subject)
    assert b"".join(map(stream.feed, _cut(text))) + stream.feed(b"", final=True) == expected
    assert len(subject.fitted().replace(text)) == len(text)
    return expected != text


def websocket_frames(data):
    def redacted(pieces):
        return b"".join(map(FrameRedactor(Replacer(SECRETS.items())).feed, pieces))

    output = _outcome(redacted, [data], refusals=(Withheld,))
    assert _outcome(redacted, _cut(data), refusals=(Withheld,)) == output
    if output is Withheld:
        return False
    expected = [
        (opcode, references.replaced(SECRETS, payload)[: 125 if opcode & 8 else None])
        for opcode, payload in references.websocket_messages(data)
    ]
    assert references.websocket_messages(output) == expected
    return bool(expected)


def compressed_body(data):
    def redacted(body):
        return compression.redact_whole(b"gzip", Replacer(SECRETS.items()), body)

    expected = references.replaced(SECRETS, data)
    members = b"".join(gzip.compress(piece, mtime=0) for piece in _cut(data))
    assert gzip.decompress(redacted(members)) == expected
    stream = compression.Recompressor(b"gzip", Replacer(SECRETS.items()))
    output = [part for piece in _cut(members) for part in stream.feed(piece)]
    assert gzip.decompress(b"".join([*output, *stream.feed(b"", final=True)])) == expected
    if (body := _outcome(redacted, data, refusals=(Withheld,))) is not Withheld:
        assert gzip.decompress(body) == references.replaced(SECRETS, gzip.decompress(data))
    return expected != data


def byte_ranges(data):
    header, content_range = _values(data, 2)
    if (wanted := ByteRange.parse(header, margin=5)) is None:
        return False
    _outcome(wanted.window, content_range, refusals=(Withheld,))

    def served(header):
        first, last = header.removeprefix(b"bytes=").split(b"-")
        if first:
            return body[int(first) : int(last) + 1 if last else None]
        return body[max(0, len(body) - int(last)) :]

    body = bytes(range(100))
    if not (wide := served(wanted.widened())):
        return False
    window = wanted.window(b"bytes %d-%d/100" % (wide[0], wide[-1]))
    assert b"".join(map(window.cut, _cut(wide))) == served(header)
    return True


def web_token(data):
    _outcome(mask_token, _text(data), (), b"seed", refusals=(NoMatch,))
    payload = urlsafe_b64encode(data).decode().rstrip("=")
    token, masked = f"eyJhIjoxfQ.{payload}.c2lnbmF0dXJl", False
    for claims in ((), ("sub", "key")):
        if (found := _outcome(mask_token, token, claims, b"s", refusals=(NoMatch,))) is NoMatch:
            continue
        _, body, signature = found[token].split(".")
        real, shown = json.loads(data), json.loads(urlsafe_b64decode(body + "=="))
        assert signature != "c2lnbmF0dXJl"
        assert shown.keys() == real.keys() if claims else {*shown} <= {"sub", "exp", "iat", "nbf"}
        assert all(shown[name] != real[name] for name in claims if name in real)
        masked = True
    return masked


def javascript_regex(data):
    # Both are short, because a pattern may rightly take exponential time.
    pattern, text = (value.decode(errors="ignore") for value in _values(data, 2))
    pattern, text = pattern[:40], text[:10]
    if (translated := _outcome(extract.translate, pattern, refusals=(Unmaskable,))) is Unmaskable:
        return False
    if _JAVASCRIPT_DIFFERS.search(pattern + text) or re.search(r"\{\d{3}", pattern):
        return False
    matches = list(re.finditer(translated, text, re.ASCII))
    if not all(match[0] for match in matches):  # after an empty match only Python tries there again
        return False
    if (expected := references.spans_by_node(pattern, text)) is None:
        return False
    assert [[*match.span(1)] for match in matches if match[1]] == expected
    return True


def request_path(data):
    """However a server reads a path that the rules take, they have judged that reading."""
    path = "/" + "".join(URL_PIECES[byte % len(URL_PIECES)] for byte in data[:12])
    if (found := _outcome(paths.readings, path, refusals=(ValueError,))) is ValueError:
        return False
    denial, opening = paths.UrlPattern.parse("/a/b"), paths.UrlPattern.parse("/a/*")
    for decodings, slashes, parameters in product(range(1, 4), ("/", "\\"), ("", ";[^/]*")):
        text = path
        for _ in range(decodings):
            text = unquote(text)
        text = re.sub(parameters, "", text.replace(slashes, "/")).lower()
        served = posixpath.normpath("/" + text.lstrip("/"))
        if f"{served}/".startswith("/a/b/"):
            assert any(map(denial.takes_in, found))
        if all(map(opening.opens, found)):
            assert re.fullmatch("/a/[^/]+", served)
    return True
