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


class Beside(NamedTuple):
    """The folder of PATH that has `program`."""

    program: str


class Folder(NamedTuple):
    """A folder of the project's own, which takes the place of one of the user's.

    The paths in its columns are relative to both. `user` says where the user's is, unless
    `variable` does: it is the first entry that exists. An entry starts with `~` or a variable, and
    the XDG variables have their usual defaults.
    """

    # Its name in the project's cache. A released name stays, so that nothing is downloaded again.
    name: str
    variable: str = ""
    user: tuple[str | Setting | Prefix | Beside, ...] = ()
    # The tool installs here, and keeps the user's folder if a setting lets commands write that.
    installs: bool = False
    # If the user has set this variable, it is used in place of `variable`: the tool refuses both.
    alias: str = ""
    optional: bool = False  # used only if the user has theirs, or has set the variable
    programs: tuple[str, ...] = ()  # folders for PATH
    # What the user has stays usable in one of these ways.
    layered: tuple[str, ...] = ()  # folders that overlayfs shows beneath the project's own
    # The tool records this folder's path, in scripts or in the project. So commands see the layer
    # at the user's path, and the variable names that. It goes with a layer of the whole folder.
    in_place: bool = False
    made_for: str = ""  # If this program is on PATH, the user's folder is made, to have that path.
    outdated: tuple[str, ...] = ()  # globs of what leaves the layer once the user's is the newer
    linked: tuple[str, ...] = ()  # globs of what to link to, wherever no layer shows it
    copied: tuple[str, ...] = ()  # the files among those that the tool rewrites; `*` spans folders
    # Variables by which the tool reads both: each value has {own}, {user} or {old}, its former one.
    chained: tuple[tuple[str, str], ...] = ()
    unless: Setting | None = None  # `chained` is left out if this file of the project's has a match
    # In place of a layer it takes many links, so only a project with this file gets them.
    marker: str = ""
    # Java properties, written as in `chained`, and the variables that carry them.
    properties: tuple[tuple[str, str], ...] = ()
    carriers: tuple[str, ...] = ()


class SettingsFiles(NamedTuple):
    """A tool's settings files. A name is absolute, is in the home, or begins with a variable."""

    format: str  # a key of config.redaction.formats.FORMATS
    names: tuple[str, ...]
    secret_keys: str = ""


class Login(NamedTuple):
    """Where a tool keeps its login, and the `signs`, in lower case, that it prints without one."""

    signs: tuple[str, ...]
    files: tuple[str, ...]
    variables: tuple[str, ...] = ()
    marks: str = r"\w"  # a regular expression for what the file holds after a login
    # By default, the fix is to mask the file or the variable.
    fix: str = ""


class Toolchain(NamedTuple):
    folders: tuple[Folder, ...] = ()
    defaults: tuple[tuple[str, str], ...] = ()  # variables, unless the user has set them
    # Files that it insists on writing, and that no variable moves. On Linux, commands get a copy.
    redirected: tuple[str, ...] = ()
    settings: SettingsFiles | None = None  # those that may hold a secret
    login: Login | None = None


IN_THEIR_TERMINAL = "Ask the user to run it in their own terminal."
_MASK = "To use it without seeing it, ask the user to run: pinfold credentials mask "
EXCLUDE = 'Ask the user to add "{0} *" to sandbox.excludedCommands, then run {0} alone on its line.'

_SUPPORT = "Library/Application Support"
_MACOS = sys.platform == "darwin"
_WHOLE = (".",)
_DATA, _CONFIG = "$XDG_DATA_HOME", "$XDG_CONFIG_HOME"


def _caches(name: str) -> tuple[str, ...]:
    return (f"$XDG_CACHE_HOME/{name}", *([f"~/Library/Caches/{name}"] if _MACOS else ()))


def _cache(name: str, variable: str, *user: str | Setting) -> Folder:
    return Folder(name, variable, user, layered=_WHOLE)


def _environments(
    name: str, variable: str, user: tuple[str | Setting, ...], *globs: str, files: str = ""
) -> Folder:
    """A folder in which `globs` match virtual environments. `files` keep track of those."""
    copied = (files,) if files else ()
    return Folder(
        name, variable, user, layered=_WHOLE, in_place=True, outdated=(*globs, *copied),
        linked=(*globs, *copied), copied=copied,
    )  # fmt: skip


def _configured(tool: str, pattern: str) -> tuple[Setting, ...]:
    """The folder that a tool's config.toml gives for the key at which `pattern` ends."""
    value = rf"""(?m){pattern}[ \t]*=[ \t]*["']([^"'\r\n]+)"""
    return tuple(Setting(f"{top}/{tool}/config.toml", value) for top in (_CONFIG, f"~/{_SUPPORT}"))


def _data(name: str) -> tuple[str, ...]:
    return (*([f"~/{_SUPPORT}/{name}"] if _MACOS else ()), f"{_DATA}/{name}")


def _go_setting(key: str) -> tuple[Setting, ...]:
    return tuple(Setting(f"{top}/go/env", f"(?m)^{key}=(.+)") for top in (_CONFIG, f"~/{_SUPPORT}"))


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
    "pip": Toolchain(
        (
            _cache("pip", "PIP_CACHE_DIR", *_caches("pip")),
            # Apple's and Homebrew's Pythons have a folder for each version, which no variable can
            # name.
            *(() if _MACOS else (Folder(
                "python", "PYTHONUSERBASE", ("~/.local",), installs=True, programs=("bin",),
                linked=("lib/python*/site-packages/[!_]*", "lib/python*/site-packages/_[!_]*",
                        "lib/python*/site-packages/__editable__*"),
            ),)),
        ),
        settings=SettingsFiles("ini", (
            ".config/pip/pip.conf", ".pip/pip.conf", f"{_SUPPORT}/pip/pip.conf", "$PIP_CONFIG_FILE",
            "/etc/pip.conf",
        )),
    ),
    "pipx": Toolchain((
        Folder("pipx", "PIPX_HOME", ("~/.local/pipx", f"{_DATA}/pipx", f"~/{_SUPPORT}/pipx"),
               installs=True),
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
        settings=SettingsFiles("toml",
                               (".config/uv/uv.toml", "$UV_CONFIG_FILE", "/etc/uv/uv.toml")),
    ),
    "poetry": Toolchain(
        (
            _environments("poetry", "POETRY_CACHE_DIR",
                          (*_configured("pypoetry", "^cache-dir"), *_caches("pypoetry")),
                          "virtualenvs/*", files="virtualenvs/envs.toml"),
            _environments("poetry-virtualenvs", "POETRY_VIRTUALENVS_PATH",
                          _configured("pypoetry", r"^\[virtualenvs\][^\[]*^path"),
                          "*", files="envs.toml")._replace(optional=True),
        ),
        settings=SettingsFiles("toml", (
            ".config/pypoetry/config.toml", f"{_SUPPORT}/pypoetry/config.toml",
        )),
    ),
    # virtualenvwrapper has the same variable, and its usual folder is the second.
    "pipenv": Toolchain((
        _environments("virtualenvs", "WORKON_HOME", (f"{_DATA}/virtualenvs", "~/.virtualenvs"),
                      "*"),
    )),
    "hatch": Toolchain(
        (
            _environments("hatch", "HATCH_DATA_DIR",
                          (*_configured("hatch", r"^\[dirs\][^\[]*^data"), *_data("hatch")),
                          "env/virtual/*/*/*", "env/.internal/*", "pythons/*"),
        ),
        settings=SettingsFiles("toml", (
            ".config/hatch/config.toml", f"{_SUPPORT}/hatch/config.toml", "$HATCH_CONFIG",
        ), "auth"),
    ),
    # Its database has the whole path of each hook's environment.
    "pre-commit": Toolchain((
        _environments("xdg/pre-commit", "PRE_COMMIT_HOME", ("$XDG_CACHE_HOME/pre-commit",),
                      files="db.db"),
    )),
    # It unpacks pip there for each new environment, also when Poetry or tox asks for one.
    "virtualenv": Toolchain((Folder("xdg/virtualenv", "VIRTUALENV_OVERRIDE_APP_DATA"),)),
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
        settings=SettingsFiles("yaml", (
            ".condarc", ".mambarc", ".conda/.condarc", ".config/conda/.condarc", "$CONDARC",
        )),
    ),
    "npm": Toolchain(
        (_cache("npm", "npm_config_cache", _npmrc("cache"), "~/.npm"), NPM_PREFIX),
        settings=SettingsFiles("npmrc", (
            ".npmrc", "$NPM_CONFIG_USERCONFIG", "$npm_config_userconfig",
            "$NPM_CONFIG_GLOBALCONFIG",
            "$npm_config_globalconfig", "/etc/npmrc",
        )),
        login=Login(
            ("eneedauth", "code e401", "err_pnpm_fetch_401"),
            (".npmrc",),
            ("NPM_TOKEN", "NODE_AUTH_TOKEN"),
            "_auth|_password",
            _MASK + "npm",
        ),
    ),
    "pnpm": Toolchain(
        (
            # node_modules has the store's path, and is made afresh if that differs.
            Folder("pnpm", "PNPM_HOME", (f"{_DATA}/pnpm",), programs=(".", "bin"),
                   layered=_WHOLE, in_place=True, made_for="pnpm",
                   # From 11 on, it would put a store in the project, which is a mount of its own.
                   chained=(("pnpm_config_store_dir", "{own}/store"),),
                   unless=Setting("pnpm-workspace.yaml", r"(?m)^storeDir:")),
            Folder("pnpm-store", "pnpm_config_store_dir",
                   (Setting(f"{_CONFIG}/pnpm/config.yaml",
                            r"""(?m)^storeDir: *["']?([^"'\r\n]+)"""),),
                   optional=True, layered=_WHOLE, in_place=True),
            Folder("pnpm-store-10", "",
                   (_npmrc("store-dir"), _npmrc("store-dir")._replace(file=f"{_CONFIG}/pnpm/rc")),
                   optional=True, layered=_WHOLE, in_place=True),
            _cache("xdg/pnpm", "", *_caches("pnpm")),
        ),
        settings=SettingsFiles("npmrc", (".config/pnpm/rc", "Library/Preferences/pnpm/rc")),
    ),
    "corepack": Toolchain((
        Folder("corepack", "COREPACK_HOME", _caches("node/corepack"),
               linked=("v1/[!c]*/*/*", "lastKnownGood.json"), copied=("lastKnownGood.json",)),
        # `corepack enable` writes beside the first corepack on PATH.
        Folder("corepack-shims", "", (Beside("corepack"),), installs=True, optional=True,
               programs=_WHOLE, linked=("corepack",)),
    )),
    "yarn": Toolchain(
        (
            _cache("yarn", "YARN_GLOBAL_FOLDER", "~/.yarn/berry", f"{_DATA}/yarn/berry"),
            _cache("xdg/yarn", "", *_caches("yarn")),
        ),
        settings=SettingsFiles("yaml", (".yarnrc.yml",)),
    ),
    "bun": Toolchain(
        (
            _cache("bun", "BUN_INSTALL_CACHE_DIR", "~/.bun/install/cache"),
            Folder("bun-global", "BUN_INSTALL_GLOBAL_DIR",
                   ("$BUN_INSTALL/install/global", "~/.bun/install/global"), installs=True),
            Folder("bin", "BUN_INSTALL_BIN", ("$BUN_INSTALL/bin", "~/.bun/bin"), installs=True,
                   programs=_WHOLE),
        ),
        settings=SettingsFiles("toml", (".bunfig.toml", "$XDG_CONFIG_HOME/.bunfig.toml")),
    ),
    "deno": Toolchain((
        _cache("deno", "DENO_DIR", *_caches("deno")),
        Folder("deno-global", "DENO_INSTALL_ROOT", ("~/.deno",), installs=True, programs=("bin",)),
    )),
    "cargo": Toolchain(
        (
            # rustup insists on finding itself here.
            Folder("cargo", "CARGO_HOME", ("~/.cargo",), programs=("bin",),
                   layered=("registry/cache", "registry/index", "git/db"), marker="Cargo.toml",
                   linked=("credentials.toml", "config.toml", "config", "bin/rustup",
                           "registry/cache/*/*", "registry/index/*/config.json",
                           "registry/index/*/.cache/**"),
                   copied=("registry/index/*",)),
            Folder("cargo", "CARGO_INSTALL_ROOT", installs=True),
        ),
        settings=SettingsFiles("toml", (
            ".cargo/config.toml", ".cargo/config", "$CARGO_HOME/config.toml", "$CARGO_HOME/config",
        )),
        login=Login(
            ("please run `cargo login",),
            (".cargo/credentials.toml", "$CARGO_HOME/credentials.toml"),
            ("CARGO_REGISTRY_TOKEN",),
        ),
    ),
    "rustup": Toolchain(
        (Folder("rustup", "RUSTUP_HOME", ("~/.rustup",), installs=True, layered=_WHOLE,
                linked=("toolchains/*", "settings.toml"), copied=("settings.toml",)),),
        defaults=(("RUSTUP_PERMIT_COPY_RENAME", "1"),),  # overlayfs renames no folder from beneath
    ),
    "go": Toolchain(
        (
            Folder("go", "GOPATH", programs=("bin",)),
            # While this is set, `go install` refuses to build for another platform.
            Folder("go/bin", "GOBIN", _go_setting("GOBIN"), installs=True, optional=True),
            # Only the archives: the file tools, which see no layer, can then read what go unpacks.
            Folder("go/pkg/mod", "GOMODCACHE",
                   (*_go_setting("GOMODCACHE"), "$GOPATH/pkg/mod", "~/go/pkg/mod"),
                   layered=("cache/download",), marker="go.mod", linked=("cache/download/**",),
                   copied=("*.lock", "*.ziphash", "*.info", "*/list", "*/sumdb/*")),
            Folder("go-build", "GOCACHE"),
        ),
        settings=SettingsFiles("properties", (".config/go/env", f"{_SUPPORT}/go/env", "$GOENV")),
    ),
    "maven": Toolchain(
        (
            # From 3.9 on, Maven reads the tail by itself. Linux distributions still ship 3.8.
            Folder("maven/repository", "",
                   (Setting("~/.m2/settings.xml", r"(?s)<!--.*?-->|<localRepository>([^<]+)<"),
                    "~/.m2/repository"),
                   installs=True, layered=_WHOLE, marker="pom.xml",
                   linked=() if _MACOS else ("**",),
                   copied=("*-SNAPSHOT/*", "*.xml", "*.xml.sha1", "*.repositories", "*.properties",
                           "*.lastUpdated"),
                   properties=(("maven.repo.local", "{own}"), ("maven.repo.local.tail", "{user}")),
                   carriers=("MAVEN_OPTS", "GRADLE_OPTS")),
            Folder("maven", "MAVEN_USER_HOME", ("~/.m2",), installs=True,
                   linked=("wrapper/dists/*/*/*",)),
        ),
        settings=SettingsFiles("xml", (".m2/settings.xml",), "httpHeaders"),
    ),
    "gradle": Toolchain(
        (
            Folder("gradle", "GRADLE_USER_HOME", ("~/.gradle",),
                   linked=("gradle.properties", "init.gradle", "init.gradle.kts", "init.d/*",
                           "wrapper/dists/*/*/*", "jdks/*/*"),
                   copied=("*.lck", "*.lock")),
            Folder("gradle/caches", "", ("$GRADLE_USER_HOME/caches", "~/.gradle/caches"),
                   chained=(("GRADLE_RO_DEP_CACHE", "{user}"),)),
        ),
        settings=SettingsFiles("properties", (
            ".gradle/gradle.properties", "$GRADLE_USER_HOME/gradle.properties",
        )),
    ),
    "gem": Toolchain(
        (
            # A GEM_PATH that ends in a colon keeps the usual folders.
            Folder("gem", "GEM_HOME", installs=True, programs=("bin",),
                   chained=(("GEM_PATH", "{user}:{old}"),)),
            Folder("gem/specs", "GEM_SPEC_CACHE"),
        ),
        settings=SettingsFiles("yaml", (".gemrc", ".config/gem/gemrc")),
    ),
    "bundler": Toolchain(
        (
            # Where it cannot write the home folder, it would drop the user's settings.
            Folder("bundler", "BUNDLE_USER_HOME", ("~/.bundle",), installs=True,
                   layered=("cache", "plugin"), linked=("config",)),
        ),
        # A login is kept under its server's name, with `__` for each dot.
        settings=SettingsFiles(
            "yaml", (".bundle/config", "$BUNDLE_USER_CONFIG"),
            r"BUNDLE_(?!(BUILD|LOCAL|MIRROR|GEM)__)(.*__.*|HTTPS?:.*|LOCALHOST.*)",
        ),
    ),
    "composer": Toolchain(
        (
            Folder("composer", "COMPOSER_HOME", (f"{_CONFIG}/composer", "~/.composer"),
                   installs=True,
                   programs=("vendor/bin",), linked=("config.json", "auth.json", "keys.*.pub")),
            _cache("xdg/composer", "COMPOSER_CACHE_DIR", *_caches("composer"), "~/.composer/cache"),
        ),
        settings=SettingsFiles("json", (
            ".config/composer/config.json", ".composer/config.json", "$COMPOSER_HOME/config.json",
        ), "http-basic|custom-headers"),
    ),
    "nuget": Toolchain(
        (
            Folder("nuget/packages", "NUGET_PACKAGES", ("~/.nuget/packages",), installs=True,
                   chained=(("NUGET_FALLBACK_PACKAGES", "{user};{old}"),)),
            Folder("nuget/http", "NUGET_HTTP_CACHE_PATH"),
            Folder("nuget/plugins", "NUGET_PLUGINS_CACHE_PATH"),
            Folder("dotnet", "DOTNET_CLI_HOME", ("~",), installs=True, programs=(".dotnet/tools",),
                   linked=(".nuget/NuGet/NuGet.Config", ".nuget/NuGet/config/*", ".nuget/plugins")),
        ),
        settings=SettingsFiles("xml", (".nuget/NuGet/NuGet.Config", ".config/NuGet/NuGet.Config")),
    ),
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
    "yarn 1": Toolchain(
        settings=SettingsFiles("yarnrc", (".yarnrc",)),
    ),
    "twine": Toolchain(
        settings=SettingsFiles("ini", (".pypirc",)),
    ),
    "pdm": Toolchain(
        # No variable moves it. A project names its environment by the whole path.
        (Folder("pdm", "", (f"{_DATA}/pdm",), layered=_WHOLE, in_place=True, made_for="pdm",
                outdated=("venvs/*",)),),
        settings=SettingsFiles("toml", (".config/pdm/config.toml", f"{_SUPPORT}/pdm/config.toml")),
    ),
    "gh": Toolchain(
        login=Login(
            ("gh auth login", "gh_token environment variable", "/gh/hosts.yml: "),
            (".config/gh/hosts.yml", "$GH_CONFIG_DIR/hosts.yml"),
            ("GH_TOKEN", "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"),
            fix=_MASK + "github   (with --host for a server of their own)",
        ),
    ),
    "glab": Toolchain(
        login=Login(
            ("glab auth login", "/glab-cli/config.yml: "),
            (".config/glab-cli/config.yml", f"{_SUPPORT}/glab-cli/config.yml"),
            ("GITLAB_TOKEN", "GITLAB_ACCESS_TOKEN"),
            r"token: *\S",
            _MASK + "gitlab   (with --host for a server of their own)",
        ),
    ),
    "aws": Toolchain(
        login=Login(
            (
                "unable to locate credentials", "could not load credentials",
                "the config profile (",
                "partial credentials found", "no valid credential sources", "nocredentialproviders",
                "unable to load aws credentials", "no ec2 imds role found",
            ),
            (".aws/credentials", "$AWS_SHARED_CREDENTIALS_FILE"),
            ("AWS_SECRET_ACCESS_KEY",),
            fix=_MASK + "aws",
        ),
    ),
    "aws sso": Toolchain(
        login=Login(
            ("unable to locate credentials", "the config profile (", "error loading sso token"),
            (".aws/config",),
            marks="sso_|credential_process|login_session",
            fix=EXCLUDE.format("aws"),
        ),
    ),
    "kubectl": Toolchain(
        login=Login(
            (
                "error loading config file", "localhost:8080 was refused",
                "current-context is not set",
                "kubernetes cluster unreachable", "no configuration has been provided",
                "localhost:8080/api",
            ),
            (".kube/config", "$KUBECONFIG"),
            marks="server",
            fix=EXCLUDE.format("kubectl"),
        ),
    ),
    "gcloud": Toolchain(
        login=Login(
            ("gcloud auth login", "default credentials were not found", "/.config/gcloud"),
            (
                ".config/gcloud/credentials.db",
                ".config/gcloud/application_default_credentials.json",
                "$CLOUDSDK_CONFIG/credentials.db", "$GOOGLE_APPLICATION_CREDENTIALS",
            ),
            marks="refresh_token|private_key",
            fix=EXCLUDE.format("gcloud"),
        ),
    ),
    "az": Toolchain(
        login=Login(
            ("az login", "/.azure/"),
            (".azure/azureProfile.json", "$AZURE_CONFIG_DIR/azureProfile.json"),
            marks="tenantId",
            fix=EXCLUDE.format("az"),
        ),
    ),
    "git": Toolchain(
        login=Login(
            ("could not read username for",),
            (".git-credentials", ".config/git/credentials", ".netrc", "$NETRC"),
        ),
    ),
    # Without their settings, these would commit under another name and say little or nothing.
    "Mercurial": Toolchain(settings=SettingsFiles("ini", (
        ".hgrc", ".config/hg/hgrc", f"{_CONFIG}/hg/hgrc",
        ".config/sapling/sapling.conf", f"{_CONFIG}/sapling/sapling.conf",
    ))),
    "jj": Toolchain(settings=SettingsFiles("toml", (
        ".jjconfig.toml", ".config/jj/config.toml", f"{_CONFIG}/jj/config.toml",
    ))),
    "terraform": Toolchain(
        login=Login(("terraform login",), (".terraform.d/credentials.tfrc.json",), (), "token"),
    ),
    "psql": Toolchain(
        login=Login(("no password supplied",), (".pgpass",), ("PGPASSWORD",),
                    fix=IN_THEIR_TERMINAL),
    ),
}
if _MACOS:
    # On Linux these follow XDG_CACHE_HOME. Here they use ~/Library/Caches or /var/folders.
    TOOLCHAINS |= {
        "clang": Toolchain((Folder("clang", "CLANG_MODULE_CACHE_PATH"),)),  # and swiftc
        "swiftpm": Toolchain((Folder("clang", "SWIFTPM_MODULECACHE_OVERRIDE"),)),
        # A file. It names the programs that /usr/bin/git and cc run, so the user's stays shut.
        "xcrun": Toolchain((Folder("xcrun_db", "xcrun_db"),)),
        "node-gyp": Toolchain((Folder("xdg/node-gyp", "npm_package_config_node_gyp_devdir"),)),
        "golangci-lint": Toolchain((Folder("xdg/golangci-lint", "GOLANGCI_LINT_CACHE"),)),
        "staticcheck": Toolchain((Folder("xdg/staticcheck", "STATICCHECK_CACHE"),)),
        "pdm's cache": Toolchain((
            Folder("xdg/pdm", "PDM_CACHE_DIR"), Folder("state/pdm", "PDM_LOG_DIR"),
        )),
    }
# fmt: on

TOOL_SETTINGS = {name: tool.settings for name, tool in TOOLCHAINS.items() if tool.settings}
LOGINS = {name: tool.login for name, tool in TOOLCHAINS.items() if tool.login}
SETTINGS_VARIABLES = tuple(
    name[1:].partition("/")[0]
    for files in TOOL_SETTINGS.values()
    for name in files.names
    if name.startswith("$")
)
# These variables move the user's own folders.
FOLDER_VARIABLES = tuple(
    dict.fromkeys(
        name
        for tool in TOOLCHAINS.values()
        for folder in tool.folders
        for name in (folder.variable, folder.alias)
        if name
    )
)
# What these name holds code or public settings, so it stays readable in a hidden folder.
NEEDED_VARIABLES = (
    "JAVA_HOME", "GOROOT", "ANDROID_HOME", "ANDROID_SDK_ROOT", "DOTNET_ROOT", "FLUTTER_ROOT",
    "VIRTUAL_ENV", "CONDA_PREFIX", "MAMBA_ROOT_PREFIX", "WORKON_HOME", "ASDF_DIR", "ASDF_DATA_DIR",
    "SDKMAN_DIR", "VOLTA_HOME", "BUN_INSTALL", "VCPKG_ROOT", "NPM_CONFIG_PREFIX", "PYTHONPATH",
    "NODE_PATH", "GEM_PATH", "PERL5LIB", "CLASSPATH", "R_LIBS_USER", "LD_LIBRARY_PATH",
    "LIBRARY_PATH", "CPATH", "PKG_CONFIG_PATH", "CMAKE_PREFIX_PATH", "TERMINFO", "LOCPATH",
    "SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO", "GIT_EXEC_PATH", "GIT_TEMPLATE_DIR", "RIPGREP_CONFIG_PATH",
    "PINFOLD_CHAINED_PREFIX",
)  # fmt: skip
