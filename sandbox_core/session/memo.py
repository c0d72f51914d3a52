"""Gives back the same object for the same arguments, so that later steps can skip their work."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Memo:
    """Keeps one result for each function. Unlike `lru_cache`, it takes unhashable arguments."""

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
