"""What is known of each tool, as data.

A tool keeps what it downloads and installs in folders of the user's. Those hold code that runs
outside, so commands get folders of the project's own, through the tool's variables.
"""

from __future__ import annotations

import sys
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


class Toolchain(NamedTuple):
    folders: tuple[Folder, ...] = ()
    defaults: tuple[tuple[str, str], ...] = ()  # variables, unless the user has set them
    # Files that it insists on writing, and that no variable moves. On Linux, commands get a copy.
    redirected: tuple[str, ...] = ()


_MACOS = sys.platform == "darwin"
_WHOLE = (".",)
_DATA, _CONFIG = "$XDG_DATA_HOME", "$XDG_CONFIG_HOME"


def _caches(name: str) -> tuple[str, ...]:
    return (f"$XDG_CACHE_HOME/{name}", *([f"~/Library/Caches/{name}"] if _MACOS else ()))


def _cache(name: str, variable: str, *user: str | Setting) -> Folder:
    return Folder(name, variable, user, layered=_WHOLE)


def _bin(variable: str) -> Folder:
    return Folder(
        "bin", variable, ("$XDG_BIN_HOME", "~/.local/bin"), installs=True, programs=_WHOLE
    )


def _npmrc(key: str) -> Setting:
    return Setting("~/.npmrc", rf"""(?m)^[ \t]*{key}[ \t]*=[ \t]*["']?([^"'\r\n]+)""")


def _version_manager(name: str, variable: str) -> Toolchain:
    """rbenv, and those that were made from it."""
    linked = ("bin", "libexec", "completions", "plugins/*", "versions/*", "version")
    folder = Folder(
        name, variable, (f"~/.{name}",), installs=True, optional=True, programs=("shims",),
        linked=linked, copied=("version",),
    )  # fmt: skip
    return Toolchain((folder,))


# fmt: off
# nvm refuses a prefix outside its own folder, and takes one just inside it off PATH.
NPM_PREFIX = Folder(
    "node/npm/global", "npm_config_prefix", (_npmrc("prefix"), Prefix("node")), installs=True,
    programs=("bin",), linked=("etc/npmrc", "lib/node_modules/[!@.]*", "lib/node_modules/@*/*"),
)
NVM = Folder(
    "node", "NVM_DIR", ("~/.nvm", f"{_CONFIG}/nvm"), installs=True, optional=True,
    linked=("nvm.sh", "nvm-exec", "bash_completion", "default-packages", "versions/*/*/*",
            "alias/*/*"),
    copied=("alias/*",),
)

# In the order of PATH: what was installed by name comes before a version manager's shims.
TOOLCHAINS: dict[str, Toolchain] = {
    "xdg": Toolchain((
        Folder("xdg", "XDG_CACHE_HOME"),
        Folder("state", "XDG_STATE_HOME"),
    )),
    "pip": Toolchain((
        _cache("pip", "PIP_CACHE_DIR", *_caches("pip")),
        # Apple's and Homebrew's Pythons have a folder for each version, which no variable can name.
        *(() if _MACOS else (Folder(
            "python", "PYTHONUSERBASE", ("~/.local",), installs=True, programs=("bin",),
            linked=("lib/python*/site-packages/[!_]*", "lib/python*/site-packages/_[!_]*",
                    "lib/python*/site-packages/__editable__*"),
        ),)),
    )),
    "pipx": Toolchain((
        Folder("pipx", "PIPX_HOME", ("~/.local/pipx", f"{_DATA}/pipx"), installs=True),
        _bin("PIPX_BIN_DIR"),
        Folder("pipx/man", "PIPX_MAN_DIR", installs=True),
    )),
    "uv": Toolchain(
        (
            _cache("uv", "UV_CACHE_DIR", *_caches("uv")),
            Folder("uv-tools", "UV_TOOL_DIR"),
            Folder("bin", "UV_TOOL_BIN_DIR", programs=_WHOLE),
            # uv passes over a version that is itself a link.
            Folder("uv-python", "UV_PYTHON_INSTALL_DIR", (f"{_DATA}/uv/python",), installs=True,
                   linked=("[!.]*/*",)),
            _bin("UV_PYTHON_BIN_DIR"),
        ),
        # The cache and the project are separate mounts, and uv warns when it cannot link.
        defaults=(("UV_LINK_MODE", "copy"),),
    ),
    "poetry": Toolchain((
        Folder("poetry", "POETRY_CACHE_DIR", _caches("pypoetry"), layered=("artifacts", "cache")),
    )),
    "conda": Toolchain(
        (
            Folder("conda/pkgs", "CONDA_PKGS_DIRS",
                   ("$MAMBA_ROOT_PREFIX/pkgs", "$CONDA_EXE/../../pkgs", "~/.conda/pkgs",
                    f"{_DATA}/mamba/pkgs", "~/micromamba/pkgs"), installs=True,
                   chained=(("CONDA_PKGS_DIRS", "{own},{user}"),)),
            Folder("conda/envs", "CONDA_ENVS_PATH", installs=True, alias="CONDA_ENVS_DIRS",
                   chained=(("CONDA_ENVS_PATH", "{own}:{user}"),)),
        ),
        defaults=(("CONDA_REGISTER_ENVS", "false"), ("MAMBA_REGISTER_ENVS", "false")),
        # conda looks for a writable folder of environments before it reads any variable.
        redirected=("~/.conda/environments.txt", "~/.conda/envs/.conda_envs_dir_test",
                    "$CONDA_EXE/../../envs/.conda_envs_dir_test"),
    ),
    "npm": Toolchain((_cache("npm", "npm_config_cache", _npmrc("cache"), "~/.npm"), NPM_PREFIX)),
    "pnpm": Toolchain((
        Folder("pnpm", "PNPM_HOME", (f"{_DATA}/pnpm",), programs=(".", "bin"), layered=("store",)),
        _cache("xdg/pnpm", "", *_caches("pnpm")),
    )),
    "corepack": Toolchain((
        Folder("corepack", "COREPACK_HOME", _caches("node/corepack"),
               linked=("v1/[!c]*/*/*", "lastKnownGood.json"), copied=("lastKnownGood.json",)),
    )),
    "yarn": Toolchain((
        _cache("yarn", "YARN_GLOBAL_FOLDER", "~/.yarn/berry", f"{_DATA}/yarn/berry"),
        _cache("xdg/yarn", "", *_caches("yarn")),
    )),
    "bun": Toolchain((_cache("bun", "BUN_INSTALL_CACHE_DIR", "~/.bun/install/cache"),)),
    "deno": Toolchain((_cache("deno", "DENO_DIR", *_caches("deno")),)),
    "cargo": Toolchain((
        # rustup insists on finding itself here.
        Folder("cargo", "CARGO_HOME", ("~/.cargo",), programs=("bin",),
               layered=("registry/cache", "registry/index", "git/db"), marker="Cargo.toml",
               linked=("credentials.toml", "config.toml", "config", "bin/rustup",
                       "registry/cache/*/*", "registry/index/*/config.json",
                       "registry/index/*/.cache/**"),
               copied=("registry/index/*",)),
        Folder("cargo", "CARGO_INSTALL_ROOT", installs=True),
    )),
    "rustup": Toolchain(
        (Folder("rustup", "RUSTUP_HOME", ("~/.rustup",), installs=True, layered=_WHOLE,
                linked=("toolchains/*", "settings.toml"), copied=("settings.toml",)),),
        defaults=(("RUSTUP_PERMIT_COPY_RENAME", "1"),),  # overlayfs renames no folder from beneath
    ),
    "go": Toolchain((
        Folder("go", "GOPATH"),
        Folder("go/bin", "GOBIN", ("$GOPATH/bin", "~/go/bin"), installs=True, programs=_WHOLE),
        # Only the archives: the file tools, which see no layer, can then read what go unpacks.
        Folder("go/pkg/mod", "GOMODCACHE",
               (Setting(f"{_CONFIG}/go/env", r"(?m)^GOMODCACHE=(.+)"), "$GOPATH/pkg/mod",
                "~/go/pkg/mod"),
               layered=("cache/download",), marker="go.mod", linked=("cache/download/**",),
               copied=("*.lock", "*.ziphash", "*.info", "*/list", "*/sumdb/*")),
        Folder("go-build", "GOCACHE"),
    )),
    "maven": Toolchain((
        # From 3.9 on, Maven reads the tail by itself. Linux distributions still ship 3.8.
        Folder("maven/repository", "",
               (Setting("~/.m2/settings.xml", r"(?s)<!--.*?-->|<localRepository>([^<]+)<"),
                "~/.m2/repository"),
               installs=True, layered=_WHOLE, marker="pom.xml", linked=() if _MACOS else ("**",),
               copied=("*-SNAPSHOT/*", "*.xml", "*.xml.sha1", "*.repositories", "*.properties",
                       "*.lastUpdated"),
               properties=(("maven.repo.local", "{own}"), ("maven.repo.local.tail", "{user}")),
               carriers=("MAVEN_OPTS", "GRADLE_OPTS")),
        Folder("maven", "MAVEN_USER_HOME", ("~/.m2",), installs=True,
               linked=("wrapper/dists/*/*/*",)),
    )),
    "gradle": Toolchain((
        Folder("gradle", "GRADLE_USER_HOME", ("~/.gradle",),
               linked=("gradle.properties", "init.gradle", "init.gradle.kts", "init.d/*",
                       "wrapper/dists/*/*/*", "jdks/*/*"),
               copied=("*.lck", "*.lock")),
        Folder("gradle/caches", "", ("$GRADLE_USER_HOME/caches", "~/.gradle/caches"),
               chained=(("GRADLE_RO_DEP_CACHE", "{user}"),)),
    )),
    "gem": Toolchain((
        # A GEM_PATH that ends in a colon keeps the usual folders.
        Folder("gem", "GEM_HOME", installs=True, programs=("bin",),
               chained=(("GEM_PATH", "{user}:{old}"),)),
        Folder("gem/specs", "GEM_SPEC_CACHE"),
    )),
    "bundler": Toolchain((
        # Where it cannot write the home folder, it would drop the user's settings.
        Folder("bundler", "BUNDLE_USER_HOME", ("~/.bundle",), installs=True,
               layered=("cache", "plugin"), linked=("config",)),
    )),
    "composer": Toolchain((
        Folder("composer", "COMPOSER_HOME", (f"{_CONFIG}/composer", "~/.composer"), installs=True,
               programs=("vendor/bin",), linked=("config.json", "auth.json", "keys.*.pub")),
        _cache("xdg/composer", "COMPOSER_CACHE_DIR", *_caches("composer"), "~/.composer/cache"),
    )),
    "nuget": Toolchain((
        Folder("nuget/packages", "NUGET_PACKAGES", ("~/.nuget/packages",), installs=True,
               chained=(("NUGET_FALLBACK_PACKAGES", "{user};{old}"),)),
        Folder("nuget/http", "NUGET_HTTP_CACHE_PATH"),
        Folder("nuget/plugins", "NUGET_PLUGINS_CACHE_PATH"),
        Folder("dotnet", "DOTNET_CLI_HOME", ("~",), installs=True, programs=(".dotnet/tools",),
               linked=(".nuget/NuGet/NuGet.Config", ".nuget/NuGet/config/*", ".nuget/plugins")),
    )),
    "mise": Toolchain((
        Folder("mise", "MISE_DATA_DIR", (f"{_DATA}/mise",), installs=True, programs=("shims",),
               linked=("installs/*/*/*", "plugins/*/*"), copied=("installs/*.mise*",)),
        Folder("mise/config", "MISE_CONFIG_DIR", (f"{_CONFIG}/mise",), installs=True,
               linked=("*",), copied=("*.toml", "*.lock")),
        Folder("state/mise", "MISE_STATE_DIR", ("$XDG_STATE_HOME/mise",),
               linked=("trusted-configs/*",)),
    )),
    "nvm": Toolchain((NVM,)),
    "fnm": Toolchain((
        Folder("fnm", "FNM_DIR", (f"{_DATA}/fnm", "~/.fnm", "~/Library/Application Support/fnm"),
               installs=True, linked=("node-versions/v*/*", "aliases/*")),
    )),
    "pyenv": _version_manager("pyenv", "PYENV_ROOT"),
    "rbenv": _version_manager("rbenv", "RBENV_ROOT"),
    "playwright": Toolchain((
        Folder("xdg/ms-playwright", "PLAYWRIGHT_BROWSERS_PATH", _caches("ms-playwright"),
               installs=True, linked=("[!._]*",)),
    )),
    # Even headless, it will not start without a profile there.
    "chromium": Toolchain((Folder("chromium", "CHROME_CONFIG_HOME"),)),
}
# fmt: on
