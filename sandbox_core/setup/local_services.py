"""The services on this machine that a project seems to use, and its own dev server."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping

from sandbox_core.credentials.envfiles.syntax import statements
from sandbox_core.host.ways_out import listening_ports, service_on
from sandbox_core.policy.hosts import for_each_port
from sandbox_core.setup.project_files import ProjectFiles, field

# An unknown listener is never offered, since it may run programs, as Jupyter or an editor does.
_KNOWN = {
    1025: "a mail catcher", 1433: "SQL Server", 3306: "MySQL", 4222: "NATS", 4566: "LocalStack",
    5432: "PostgreSQL", 5672: "RabbitMQ", 6379: "Redis", 7700: "Meilisearch", 8123: "ClickHouse",
    9092: "Kafka", 9200: "Elasticsearch", 11211: "Memcached", 11434: "Ollama", 27017: "MongoDB",
}  # fmt: skip
_USUAL_PORTS = {
    "postgres": 5432, "mysql": 3306, "mariadb": 3306, "redis": 6379, "amqp": 5672, "mongodb": 27017,
}  # fmt: skip
_SSH = 22
# While a port is open to the host, a command's own server cannot take it.
_DEV_PORTS = (3000, 4200, 4321, 5000, 5173, 8000, 8080)
_DEV_SERVERS = ("manage.py", "bin/rails", "artisan")
_ENV_FILES = (".env", ".env.local", ".env.development", ".env.development.local", ".env.test")
_COMPOSE_FILES = tuple(
    f"{stem}{override}.{suffix}"
    for stem in ("compose", "docker-compose")
    for override in ("", ".override")
    for suffix in ("yaml", "yml")
)
_LOCAL = r"(?i:localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1\])"
_ADDRESS = re.compile(rf"(?:^|[/@,]){_LOCAL}(?::([0-9]{{1,5}}))?(?=$|[/?,;])")
_VARIABLE = re.compile(r"\$(?:\{(\w+)(?::?([-?])([^{}]{0,200}))?\}|(\w+))")
_MAX_VALUE = 2000


def local_services(files: ProjectFiles) -> Iterator[tuple[str, str]]:
    """Yield each service as `localhost:PORT`, with how it is known."""
    dotenvs = {name: _values(files.text(name)) for name in _ENV_FILES}
    found = (
        *(pair for name in _COMPOSE_FILES for pair in _published(files, name, dotenvs[".env"])),
        *(pair for name, values in dotenvs.items() for pair in _named(name, values)),
        *(
            (port, f"{_KNOWN[port]}, which is running")
            for port in sorted(listening_ports() & {*_KNOWN})
        ),
    )
    for port, why in found:
        if 0 < port < 65536 and port != _SSH and not service_on(port):
            yield f"localhost:{port}", why


def dev_server(root: str, files: ProjectFiles) -> str | None:
    """Return the file which shows that the project has a server to look at in a browser."""
    if field(field(files.json("package.json"), "scripts"), "dev"):
        return "package.json"
    return next((name for name in _DEV_SERVERS if os.path.isfile(f"{root}/{name}")), None)


def _values(text: str) -> dict[str, str]:
    values: dict[str, str] = {}
    for each in statements(text):
        if each.name and not each.is_comment:
            values[each.name] = _expanded(each.text[slice(*each.unquoted)], values)
    return values


def _expanded(text: str, values: Mapping[str, str]) -> str:
    def value(found: re.Match[str]) -> str:
        return values.get(found[1] or found[4]) or (found[3] if found[2] == "-" else "")

    return _VARIABLE.sub(value, text[:_MAX_VALUE])[:_MAX_VALUE]


def _named(file: str, values: Mapping[str, str]) -> Iterator[tuple[int, str]]:
    """Yield the ports in URLs of this machine, and those in pairs such as DB_HOST and DB_PORT."""
    own = {*map(str, _DEV_PORTS), values.get("PORT"), values.get("APP_PORT")}
    for name, value in values.items():
        scheme = value.partition("://")[0] if "://" in value else ""
        usual = next((str(port) for word, port in _USUAL_PORTS.items() if word in scheme), "")
        ports = [port or usual for port in _ADDRESS.findall(value)]
        if name.endswith("PORT"):
            hosts = (values.get(name.removesuffix("PORT") + end) for end in ("HOST", "SERVER"))
            host = next(filter(None, hosts), "")
            is_known = value in map(str, _KNOWN)
            ports += [value] if re.fullmatch(_LOCAL, host) or (is_known and not host) else []
        for port in ports:
            if re.fullmatch(r"[0-9]{1,5}", port) and port not in own:
                yield int(port), f"{name} in {file}"


def _published(
    files: ProjectFiles, file: str, values: Mapping[str, str]
) -> Iterator[tuple[int, str]]:
    """Yield the TCP ports that a compose file publishes, but for those of the project's own app."""
    services = field(files.yaml(file), "services")
    for name, service in services.items() if isinstance(services, dict) else ():
        ports = field(service, "ports") or field(field(service, "<<"), "ports")
        for entry in ports if isinstance(ports, list) else ():
            for port in _host_ports(entry, values):
                if port in _KNOWN or not field(service, "build"):
                    yield port, f"the service {name} in {file}"


def _host_ports(entry: object, values: Mapping[str, str]) -> list[int]:
    if isinstance(entry, dict):
        entry = f"{entry.get('published')}:0/{entry.get('protocol') or 'tcp'}"
    mapping, _, protocol = _expanded(entry if isinstance(entry, str) else "", values).partition("/")
    published = mapping.rpartition(":")[0].rpartition(":")[2]
    try:
        patterns = for_each_port(f"localhost:{published}") if protocol in ("", "tcp") else ()
    except ValueError:  # Docker chooses the port, or a variable that is not in .env does.
        return []
    return [pattern.port for pattern in patterns if pattern.port]
