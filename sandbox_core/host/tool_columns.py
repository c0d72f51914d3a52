"""The columns of the table in `toolchains`."""

from __future__ import annotations

from typing import NamedTuple


class Setting(NamedTuple):
    """A folder that a settings file names, in the group of `pattern`."""

    file: str
    pattern: str


class Prefix(NamedTuple):
    """The folder above the `bin` in which `program` really lies."""

    program: str


class Folder(NamedTuple):
    """One of the project's own. Paths are relative to it, and to the user's that it replaces.

    `user` says where the user's is, unless `variable` does: the first entry that exists. An entry
    starts with `~` or a variable, and the XDG variables have their usual defaults.
    """

    name: str  # in the project's cache. Released names stay, so that nothing is downloaded again
    variable: str = ""
    user: tuple[str | Setting | Prefix, ...] = ()
    installs: bool = False  # stays the user's, if a setting lets commands write theirs
    alias: str = ""  # takes the place of `variable` if the user has set it: the tool refuses both
    optional: bool = False  # used only if the user has theirs
    programs: tuple[str, ...] = ()  # folders for PATH
    # What the user has stays usable in one of these ways.
    layered: tuple[str, ...] = ()  # folders that overlayfs shows beneath the project's own
    linked: tuple[str, ...] = ()  # globs of what to link to, wherever no layer shows it
    copied: tuple[str, ...] = ()  # the files among those that the tool rewrites; `*` spans folders
    # Variables by which the tool reads both: each value has {own}, {user} or {old}, its former one.
    chained: tuple[tuple[str, str], ...] = ()
    marker: str = ""  # a layer's links are many, so only a project with this file gets them
    # Java properties, written as in `chained`, and the variables that carry them.
    properties: tuple[tuple[str, str], ...] = ()
    carriers: tuple[str, ...] = ()


class SettingsFiles(NamedTuple):
    """A name is absolute, relative to the home folder, or begins with a variable."""

    format: str  # a key of config.redaction.formats.FORMATS
    names: tuple[str, ...]
    secret_keys: str = ""


class Login(NamedTuple):
    """A sign is plain text in lower case, in the output of a command that lacks the login."""

    signs: tuple[str, ...]
    files: tuple[str, ...]
    variables: tuple[str, ...] = ()
    marks: str = r"\w"  # a regular expression for what the file holds after a login
    fix: str = ""


class Toolchain(NamedTuple):
    folders: tuple[Folder, ...] = ()
    defaults: tuple[tuple[str, str], ...] = ()  # variables, unless the user has set them
    # Files that it insists on writing, and that no variable moves. On Linux, commands get a copy.
    redirected: tuple[str, ...] = ()
    settings: SettingsFiles | None = None  # those that may hold a secret
    login: Login | None = None
