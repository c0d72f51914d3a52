"""Where all that pinfold has to say waits until something can carry it.

pinfold has no channel of its own to the user or the model. Its words go out with a command's
result or with a hook's reply, and are often ready before either is.
"""

from __future__ import annotations

import threading
from enum import Enum, auto

from sandbox_core.policy.decision import Decision

_MAX_MENTIONED = 1000
_OVERFLOW = "pinfold: there is more of this; see `pinfold log`."


class Topic(Enum):
    RESULT = auto()  # follows the output of the next command that ends
    MODEL = auto()  # goes to the model, with the next hook's reply
    USER = auto()  # is shown to the user, with the next hook's reply
    NOTICE = auto()  # says what a command held or removed; the user is shown its first line
    REFUSAL = auto()  # explains a refusal; the user is shown the first, and a count of the rest


# Sandboxed code causes messages at will, so each topic holds only so many.
_CAPACITY = {
    Topic.RESULT: 20,
    Topic.NOTICE: 20,
    Topic.MODEL: 50,
    Topic.USER: 50,
    Topic.REFUSAL: 1000,
}


class Mailbox:
    """One session's waiting messages, by topic. Any thread may use it, and none has to wait.

    A mailbox with a `parent` keeps only its own commands' results, and passes on the rest.
    """

    def __init__(self, parent: Mailbox | None = None) -> None:
        self._parent = parent
        self._lock = threading.Lock()
        self._waiting: dict[Topic, dict[str, None]] = {topic: {} for topic in Topic}
        self._mentioned: set[object] = set()

    def post(self, topic: Topic, text: str) -> bool:
        """Returns False if the same text is waiting already, or if the topic is full."""
        if self._parent and topic is not Topic.RESULT:
            return self._parent.post(topic, text)
        with self._lock:
            waiting = self._waiting[topic]
            if text in waiting:
                return False
            has_room = len(waiting) < _CAPACITY[topic]
            waiting[text if has_room else _OVERFLOW] = None
            return has_room

    def refused(self, decision: Decision) -> None:
        self.post(Topic.REFUSAL, decision.explain())

    def take(self, topic: Topic) -> tuple[str, ...]:
        """Removes and returns the topic's messages, oldest first."""
        with self._lock:
            waiting, self._waiting[topic] = self._waiting[topic], {}
        return tuple(waiting)

    def first_mention(self, subject: object) -> bool:
        """Whether this is the first call with `subject`, for what is said once a session."""
        with self._lock:
            if len(self._mentioned) >= _MAX_MENTIONED:
                self._mentioned.clear()
            is_first = subject not in self._mentioned
            self._mentioned.add(subject)
        return is_first
