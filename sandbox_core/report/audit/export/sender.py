"""The process that sends what a collector lacks of a project's log, and then ends.

It outlives the session that started it, so no request is cut off between its delivery and its
record. It alone reads the headers. It ends with 0 if nothing is left, and else with the seconds
that the collector asked for, at least 1.
"""

from __future__ import annotations

import fcntl
import math
import re
import signal
import ssl
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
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
_MAX_PAUSE = 3600
# OTLP forbids repeating a request after any other error. 407 comes from a proxy on the way, so the
# collector has not seen that request.
_RETRYABLE = (429, 502, 503, 504, 407)
_HEADER = re.compile(r"([\w!#$%&'*+.^`|~-]+):[ \t]*([\t -~]*)", re.ASCII)  # RFC 9110, 5


class NotSent(Exception):
    """A request has failed. The words are pinfold's own, since others' could quote a header."""

    def __init__(self, cause: str, status: int = 0, wait: int = 0) -> None:
        super().__init__(cause)
        self.status, self.wait = status, wait


def main(folder: str, project: str, url: str, headers_file: str) -> int:
    signal.signal(signal.SIGALRM, _time_out)
    own = Path(folder)
    # A pause that is longer than any that is granted means that the clock has been set back.
    if 0 < (pause := Cursor(own, url).not_before - time.time()) <= _MAX_PAUSE:
        return min(math.ceil(pause), _MAX_STATUS)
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
                if _send_all(cursor, url, dict(_headers(headers_file))):
                    return 1
            except NotSent as error:
                cursor.problem = f"{error}. Its entries are kept, and sent later"
                cursor.not_before = time.time() + error.wait
                cursor.save()
                return min(error.wait or 1, _MAX_STATUS)
    return 0


def _send_all(cursor: Cursor, url: str, headers: dict[str, str]) -> int:
    """Returns 0 once all is sent, or 1 if the collector would only drop the rest as well."""
    size = BATCH
    while lines := list[Line](islice(cursor.unsent(), size)):
        goes_on = True
        try:
            reply = _post(url, headers, otlp.request(lines, cursor.project, cursor.dropped))
            if rejected := min(otlp.rejected(reply), len(lines)):
                cursor.drop(rejected, "it rejected a part of a request")
        except NotSent as error:
            if error.status == 413 and len(lines) > 1:
                size = len(lines) // 2
                continue
            if error.status < 400 or error.status in _RETRYABLE:
                raise
            cursor.drop(len(lines), str(error))
            goes_on = error.status in (400, 413)  # Only these two are about the entries.
        cursor.advance(lines)
        cursor.problem = ""
        cursor.save()
        if not goes_on:
            return 1
    return 0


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
                moved = ", and pinfold follows no redirect" if 300 <= status < 400 else ""
                raise NotSent(f"it answered {status}{moved}", status, _seconds(asked))
            if reply.headers.get_content_type() == "text/html":
                raise NotSent("a web page answered in its place")
            return bytes(reply.read(_MAX_REPLY))
    except (OSError, HTTPException, ValueError) as error:
        raise NotSent(_cause(error.reason if isinstance(error, URLError) else error)) from None
    finally:
        signal.alarm(0)


def _seconds(retry_after: str) -> int:
    """Reads Retry-After, which is a number of seconds or a date (RFC 9110, section 10.2.3)."""
    seconds = 0
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(retry_after):
            seconds = math.ceil(mktime_tz(date) - time.time())
        else:
            seconds = int(retry_after)
    return max(0, min(seconds, _MAX_PAUSE))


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
