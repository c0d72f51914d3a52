"""The files in which tools keep their settings and their logins side by side."""

from __future__ import annotations

from typing import NamedTuple


class SettingsFiles(NamedTuple):
    """A name is absolute, relative to the home folder, or begins with a variable."""

    format: str  # a key of config.redaction.formats.FORMATS
    names: tuple[str, ...]
    secret_keys: str = ""  # a pattern for those that do not say so in their name


_SUPPORT = "Library/Application Support"
TOOL_SETTINGS = {
    "npm": SettingsFiles("npmrc", (
        ".npmrc", "$NPM_CONFIG_USERCONFIG", "$npm_config_userconfig", "$NPM_CONFIG_GLOBALCONFIG",
        "$npm_config_globalconfig", "/etc/npmrc",
    )),
    "pnpm": SettingsFiles("npmrc", (".config/pnpm/rc", "Library/Preferences/pnpm/rc")),
    "yarn": SettingsFiles("yaml", (".yarnrc.yml",)),
    "yarn 1": SettingsFiles("yarnrc", (".yarnrc",)),
    "bun": SettingsFiles("toml", (".bunfig.toml", "$XDG_CONFIG_HOME/.bunfig.toml")),
    "pip": SettingsFiles("ini", (
        ".config/pip/pip.conf", ".pip/pip.conf", f"{_SUPPORT}/pip/pip.conf", "$PIP_CONFIG_FILE",
        "/etc/pip.conf",
    )),
    "twine": SettingsFiles("ini", (".pypirc",)),
    "uv": SettingsFiles("toml", (".config/uv/uv.toml", "$UV_CONFIG_FILE", "/etc/uv/uv.toml")),
    "poetry": SettingsFiles("toml", (
        ".config/pypoetry/config.toml", f"{_SUPPORT}/pypoetry/config.toml",
    )),
    "pdm": SettingsFiles("toml", (".config/pdm/config.toml", f"{_SUPPORT}/pdm/config.toml")),
    "conda": SettingsFiles("yaml", (
        ".condarc", ".mambarc", ".conda/.condarc", ".config/conda/.condarc", "$CONDARC",
    )),
    "maven": SettingsFiles("xml", (".m2/settings.xml",), "httpHeaders"),
    "gradle": SettingsFiles("properties", (
        ".gradle/gradle.properties", "$GRADLE_USER_HOME/gradle.properties",
    )),
    "cargo": SettingsFiles("toml", (
        ".cargo/config.toml", ".cargo/config", "$CARGO_HOME/config.toml", "$CARGO_HOME/config",
    )),
    "go": SettingsFiles("properties", (".config/go/env", f"{_SUPPORT}/go/env", "$GOENV")),
    "gem": SettingsFiles("yaml", (".gemrc", ".config/gem/gemrc")),
    # A login is kept under its server's name, with `__` for each dot.
    "bundler": SettingsFiles(
        "yaml", (".bundle/config", "$BUNDLE_USER_CONFIG"),
        r"BUNDLE_(?!(BUILD|LOCAL|MIRROR|GEM)__)(.*__.*|HTTPS?:.*|LOCALHOST.*)",
    ),
    "composer": SettingsFiles("json", (
        ".config/composer/config.json", ".composer/config.json", "$COMPOSER_HOME/config.json",
    ), "http-basic|custom-headers"),
    "nuget": SettingsFiles("xml", (".nuget/NuGet/NuGet.Config", ".config/NuGet/NuGet.Config")),
}  # fmt: skip
VARIABLES = tuple(
    name[1:].partition("/")[0]
    for files in TOOL_SETTINGS.values()
    for name in files.names
    if name.startswith("$")
)
