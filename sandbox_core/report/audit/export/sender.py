"""The process that sends what a collector lacks of a project's log, and then ends.

It outlives the session that started it, so no request is cut off between its delivery and its
record. It alone reads the headers. It ends with 0 if nothing is left, and else with the seconds
that the collector asked for, at least 1.
"""

from __future__ import annotations

import fcntl
import re
import signal
import ssl
import sys
from collections.abc import Iterator
from http.client import HTTPException
from itertools import islice
from pathlib import Path
from typing import NoReturn
from urllib import request
from urllib.error import URLError
from urllib.parse import urlsplit

from sandbox_core.config.settings.reader import SettingsError, read_bounded
from sandbox_core.policy.network import is_loopback
from sandbox_core.report.audit.export import otlp
from sandbox_core.report.audit.export.cursor import Cursor, Line

REQUEST_SECONDS = 20
BATCH = 200
_MAX_REPLY = 64 << 10
_MAX_STATUS = 250
_HEADER = re.compile(r"([\w!#$%&'*+.^`|~-]+):[ \t]*([\t -~]*)", re.ASCII)  # RFC 9110, 5


class NotSent(Exception):
    """A request has failed. The words are pinfold's own, since others' could quote a header."""

    def __init__(self, cause: str, status: int = 0, wait: int = 1) -> None:
        super().__init__(cause)
        self.status, self.wait = status, wait


def main(folder: str, project: str, url: str, headers_file: str) -> int:
    signal.signal(signal.SIGALRM, _time_out)
    own = Path(folder)
    if wait := _catch_up(own, project, url, headers_file):
        return wait
    # A project that met an outage may never have another session, as a finished ticket's.
    for file in own.parent.glob(f"*/{Cursor(own, url).file.name}"):
        if (other := Cursor(file.parent, url)).problem:
            _catch_up(other.folder, other.project, url, headers_file)
    return 0


def _catch_up(folder: Path, project: str, url: str, headers_file: str) -> int:
    # This is asked again after the lock is released, since a sender that found it taken has left
    # its entries to this one.
    while (cursor := Cursor(folder, url)).is_behind():
        with cursor.file.with_suffix(".lock").open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return 1
            cursor = Cursor(folder, url)
            cursor.project = project
            cursor.save()  # on a full disk, stop before anything is sent that cannot be recorded
            try:
                _send_all(cursor, url, dict(_headers(headers_file)))
            except NotSent as error:
                cursor.problem = f"{error}. Its entries are kept, and sent later"
                cursor.save()
                return error.wait
    return 0


def _send_all(cursor: Cursor, url: str, headers: dict[str, str]) -> None:
    size, dropped = BATCH, 0
    while lines := list[Line](islice(cursor.unsent(), size)):
        try:
            dropped += otlp.rejected(_post(url, headers, otlp.request(lines, cursor.project)))
        except NotSent as error:
            if error.status != 413 or len(lines) == 1:
                raise
            size = len(lines) // 2
            continue
        cursor.advance(lines)
        # The protocol forbids sending these again.
        cursor.problem = f"it has rejected {dropped} of the entries" if dropped else ""
        cursor.save()


def _post(url: str, headers: dict[str, str], body: bytes) -> bytes:
    # Only these handlers: a redirect would take the headers and the log to another host.
    opener = request.OpenerDirector()
    opener.add_handler(request.HTTPHandler())
    opener.add_handler(request.HTTPSHandler())
    if not is_loopback(urlsplit(url).hostname or ""):
        opener.add_handler(request.ProxyHandler())
    headers = {"User-Agent": "pinfold", **headers, "Content-Type": "application/json"}
    signal.alarm(REQUEST_SECONDS)  # a socket's timeout would not end a reply that trickles
    try:
        with opener.open(request.Request(url, body, headers)) as reply:
            status, asked = reply.status, reply.headers.get("Retry-After", "")
            if not 200 <= status < 300:
                wait = int(asked[:9]) if asked.isascii() and asked.isdecimal() else 1
                moved = ", and pinfold follows no redirect" if 300 <= status < 400 else ""
                raise NotSent(f"it answered {status}{moved}", status, min(wait or 1, _MAX_STATUS))
            if reply.headers.get_content_type() == "text/html":
                raise NotSent("a web page answered in its place")
            return bytes(reply.read(_MAX_REPLY))
    except (OSError, HTTPException, ValueError) as error:
        raise NotSent(_cause(error.reason if isinstance(error, URLError) else error)) from None
    finally:
        signal.alarm(0)


def _cause(error: object) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message})"
    if isinstance(error, TimeoutError):
        return f"it gave no answer in {REQUEST_SECONDS} s"
    return f"it cannot be reached ({getattr(error, 'strerror', None) or type(error).__name__})"


def _headers(file: str) -> Iterator[tuple[str, str]]:
    if not file:
        return
    try:
        text = read_bounded(file).decode("utf-8-sig", errors="replace")
    except SettingsError as error:
        raise NotSent(f"{file}: {error.cause}") from None
    if not text.strip():
        raise NotSent(f"{file} is missing or empty")
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if header := _HEADER.fullmatch(line):
            yield header[1], header[2]
        elif line and not line.startswith("#"):
            raise NotSent(f'line {number} of {file} is not "Name: value" in ASCII')


def _time_out(*_: object) -> NoReturn:
    raise TimeoutError


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
