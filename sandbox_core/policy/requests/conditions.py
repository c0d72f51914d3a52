"""A rule's `when`, in the Common Expression Language."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

MAX_LENGTH = 2000
_VARIABLES = tuple(
    f"request_{name}" for name in ("method", "host", "port", "path", "query", "headers")
)


def check(text: object) -> str:
    """Raises ValueError."""
    if not isinstance(text, str) or not text.strip() or len(text) > MAX_LENGTH:
        raise ValueError(f"`when` is an expression of at most {MAX_LENGTH} characters")
    _program(text)
    return text


def evaluate(text: str, values: Mapping[str, Any]) -> bool | None:
    """None if it fails, or gives something else than true or false."""
    from celpy import celtypes
    from celpy.adapter import json_to_cel

    try:
        result = _program(text).evaluate({name: json_to_cel(v) for name, v in values.items()})
    except Exception:  # the library lets Python's own errors through, of every kind
        return None
    return bool(result) if isinstance(result, celtypes.BoolType | bool) else None


@lru_cache(maxsize=256)
def _program(text: str) -> Any:
    import celpy  # a fifth of a second, with its grammar
    from celpy.celparser import CELParseError

    environment = celpy.Environment()
    try:
        tree = environment.compile(text)
    except (CELParseError, RecursionError):
        raise ValueError("its `when` is not an expression in CEL") from None
    names = (str(node.children[0]) for node in tree.iter_subtrees() if node.data == "ident")
    if unknown := next((n for n in names if n.startswith("request") and n not in _VARIABLES), ""):
        raise ValueError(f"its `when` reads {unknown}, and not one of {', '.join(_VARIABLES)}")
    return environment.program(tree)
