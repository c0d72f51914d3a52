"""Masked passwords that cannot work: the proxy puts real values into HTTP requests only."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Mapping

from sandbox_core.credentials.collecting import dotenv
from sandbox_core.credentials.collecting.entry import is_http, is_url

_SERVICE_PASSWORD = re.compile(
    r"(^|_)(DB|DATABASE|PG|POSTGRES(QL)?|MYSQL|MARIADB|MSSQL|ORACLE|MONGO(DB)?|REDIS|VALKEY|SMTP"
    r"|MAIL|EMAIL|IMAP|LDAP|AMQP|RABBITMQ|KAFKA|MQTT|S?FTP)(_\w+)?_?(PASSWORD|PASSWD|PASS|PWD?)$",
    re.IGNORECASE,
)


def in_variables(real: Mapping[str, str], shown: Mapping[str, str]) -> Iterator[str]:
    for name in _names(real, shown):
        yield (
            f"{_cannot_work(name)} To leave it real, run `pinfold credentials unmask "
            f'{shlex.quote(name)}`, and add "{name}" to pinfold.allowVariables.'
        )


def in_dotenv(path: str, real: str, shown: str) -> Iterator[str]:
    for name in _names(dotenv.values(real), dotenv.values(shown)):
        yield (
            f"{_cannot_work(name)} To leave that one value real, run: "
            f"pinfold credentials unmask {shlex.quote(path)} --only {name}"
        )


def _names(real: Mapping[str, str], shown: Mapping[str, str]) -> Iterator[str]:
    for name, value in real.items():
        if shown.get(name, value) == value:
            continue
        if is_url(value):
            if not is_http(value, (0, len(value))):
                yield name
        elif _SERVICE_PASSWORD.search(name) or re.search(r"(?i);\s?(password|pwd)=", value):
            yield name


def _cannot_work(name: str) -> str:
    return (
        f"The masked password in {name} cannot work: only HTTP requests get the real value, "
        "and a database or a mail server gets the stand-in."
    )
