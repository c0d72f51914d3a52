"""The questions of `pinfold configure`. Ctrl-C is left to click, which ends the command."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import questionary

from sandbox_core.policy.hosts import for_each_port, parse_authority
from sandbox_core.policy.network import is_loopback
from sandbox_core.setup.answers import (
    AUTO_ALLOW,
    CONTAINERS,
    HOSTS,
    ISOLATION,
    ISOLATIONS,
    LOCAL_BINDING,
    NETWORK,
    NETWORKS,
    REGISTRIES,
    UNSANDBOXED,
    WORKSPACE,
    WRITABLE,
)
from sandbox_core.setup.project_hosts import Offer

_SWITCHES = {
    LOCAL_BINDING: "May your browser reach servers that commands start on localhost?",
    AUTO_ALLOW: "Run sandboxed commands without asking you?",
    UNSANDBOXED: "May a command ask you to let it run outside the sandbox?",
}


def ask(
    given: Mapping[str, Any], now: Mapping[str, Any], offered: list[Offer], dockerfile: str | None
) -> dict[str, Any]:
    """Complete `given`, the answers that came as flags. `now` holds each question's default."""
    answers = dict(given)

    def put(key: str, question: questionary.Question) -> None:
        if key not in answers:
            answers[key] = question.unsafe_ask()

    put(ISOLATION, _select("Where may commands write?", ISOLATIONS, now[ISOLATION]))
    if answers[ISOLATION] == "workspace":
        text = "Which folder holds your projects?"
        put(WORKSPACE, questionary.path(text, now[WORKSPACE] or "", validate=_check_folder))
    if answers[ISOLATION] == "custom" and WRITABLE not in answers:
        answers[WRITABLE] = []
        while folder := questionary.path("A folder to write to (empty to go on):").unsafe_ask():
            answers[WRITABLE].append(folder)
    put(NETWORK, _select("Which hosts may commands reach?", NETWORKS, now[NETWORK]))
    if answers[NETWORK] == "custom" and HOSTS not in answers:
        answers[HOSTS] = [*_choose_among(offered), *_ask_for_more()]
    elif answers[NETWORK] == "allowed" and HOSTS not in answers:  # This machine is still shut.
        local = [o for o in offered if is_loopback(parse_authority(o.host)[0])]
        answers[HOSTS] = _choose_among(local)
    registries = [o.host for o in offered if o.recommended and o.host in answers.get(HOSTS, ())]
    if registries and REGISTRIES not in answers:
        text = "Open the registries for installing only, so that nothing can be published?"
        if questionary.confirm(text, default=True, auto_enter=False).unsafe_ask():
            answers[REGISTRIES] = registries
    for key, text in _SWITCHES.items():
        put(key, questionary.confirm(text, default=now[key], auto_enter=False))
    if dockerfile:
        text = f"Found {dockerfile}. Run Docker in the sandbox, which opens more of the kernel?"
        put(CONTAINERS, questionary.confirm(text, default=now[CONTAINERS], auto_enter=False))
    return answers


def _choose_among(offered: list[Offer]) -> list[str]:
    choices = [
        questionary.Choice(f"{o.host} ({o.why})", o.host, checked=o.recommended) for o in offered
    ]
    text = "This project uses these. Which may commands reach?"
    hosts: list[str] = questionary.checkbox(text, choices).unsafe_ask() if choices else []
    return hosts


def _ask_for_more() -> list[str]:
    question = questionary.text("Other hosts, with spaces between:", validate=_check_hosts)
    return str(question.unsafe_ask()).split()


def _select(text: str, titles: Mapping[str, str], default: str) -> questionary.Question:
    choices = [questionary.Choice(title, value) for value, title in titles.items()]
    return questionary.select(text, choices, default=default)


def _check_folder(text: str) -> bool | str:
    return os.path.isdir(os.path.expanduser(text)) or "That is not a folder."


def _check_hosts(text: str) -> bool | str:
    for word in text.split():
        try:
            for_each_port(word)
        except ValueError as error:
            return f"{word}: {error}"
    return True
