"""pinfold's log of its own running, for bug reports. What commands did is in the audit log.

No secret can get in: a record names kinds of error and places in the code, and never a command, a
variable, a URL or an error's message. Nothing is imported or opened before the first record.
"""

from __future__ import annotations

import errno
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import logging

FILE_BYTES = 512 << 10  # One older file of this size is kept too.
_DEBUG, _INFO, _WARNING, _ERROR = 10, 20, 30, 40  # These are the levels of `logging`.
_PACKAGE = os.path.dirname(__file__)
_OF_THE_MACHINE = (errno.EIO, errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.ENOMEM)

_level = _DEBUG if os.environ.get("PINFOLD_DEBUG") == "1" else _INFO
_find_file: Callable[[], Path] | None = None


def log_to(find_file: Callable[[], Path]) -> None:
    """Choose the log's file, once, as a program starts. `find_file` also makes its folder."""
    global _find_file
    _find_file = find_file


def debug(message: str, *values: object) -> None:
    """Record a detail. Each of `values` has to be a number or one of pinfold's own words."""
    _record(_DEBUG, message, *values)


def info(message: str, *values: object) -> None:
    _record(_INFO, message, *values)


def error(message: str, *values: object) -> None:
    _record(_ERROR, message, *values)


def failure(what: str, error: BaseException) -> None:
    """Record that `what` failed, with the kind of the error and where it was raised."""
    _record(_ERROR, "%s: %s", what, _described(error))


def refusal(what: str, error: BaseException) -> None:
    """Record, as a detail, an error whose message the user has already been given."""
    if _level == _DEBUG:
        _record(_DEBUG, "%s was refused: %s", what, _described(error))


class logged:
    """Suppresses errors as `contextlib.suppress` does, but leaves a record of each.

    It is for errors that are too broad to name. The record is a warning if the machine or the code
    is at fault, and otherwise a detail.
    """

    def __init__(self, *kinds: type[BaseException]) -> None:
        self._kinds = kinds

    def __enter__(self) -> None:
        return None

    def __exit__(self, kind: object, error: BaseException | None, _: TracebackType | None) -> bool:
        if not isinstance(error, self._kinds):
            return False
        is_grave = Exception in self._kinds or getattr(error, "errno", 0) in _OF_THE_MACHINE
        if (level := _WARNING if is_grave else _DEBUG) >= _level:
            _record(level, "went on after %s", _described(error))
        return True


def _described(error: BaseException) -> str:
    places, trace = [], error.__traceback__
    while trace:
        if (file := trace.tb_frame.f_code.co_filename).startswith(_PACKAGE):
            places.append(f"{file[len(_PACKAGE) + 1 :]}:{trace.tb_lineno}")
        trace = trace.tb_next
    code = errno.errorcode.get(getattr(error, "errno", None) or 0)
    return f"{type(error).__name__}{f' ({code})' if code else ''} at {' > '.join(places)}"


def _record(level: int, message: str, *values: object) -> None:
    if level >= _level and _find_file:
        try:
            _logger(_find_file).log(level, message, *values)
        except (OSError, ImportError):  # The sandbox, a full disk or an upgrade is in the way.
            return


@cache
def _logger(find_file: Callable[[], Path]) -> logging.Logger:
    import logging
    from logging.handlers import RotatingFileHandler

    # A log that cannot be written must not print into a command's result.
    logging.raiseExceptions = False
    handler = RotatingFileHandler(find_file(), maxBytes=FILE_BYTES, backupCount=1)
    handler.setFormatter(logging.Formatter("%(asctime)s %(process)d %(levelname)s %(message)s"))
    logger = logging.Logger("pinfold")
    logger.addHandler(handler)
    return logger
