"""Keeps a function's last result for as long as it is called with equal arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Memo:
    """A cache of one result for each function: `memo(function, *arguments)`. Not thread-safe.

    Unlike `lru_cache`, it takes unhashable arguments. An unchanged result is the same object, so
    the next step in a chain of such calls compares its arguments by identity, at no cost.
    """

    def __init__(self) -> None:
        self._last: dict[object, tuple[object, Any]] = {}

    def __call__(
        self,
        function: Callable[Arguments, Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        if function not in self._last or self._last[function][0] != (args, kwargs):
            result = function(*args, **kwargs)
        else:
            result = self._last[function][1]
        self._last[function] = ((args, kwargs), result)
        return result
