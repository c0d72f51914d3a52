"""What common programs do with the folder in which they start.

A program that is in none of these lists is treated as one that could load anything from there.
"""

from __future__ import annotations

import re


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# These work on a project. Each finds its tasks, plugins or configuration as code in the folder
# where it starts, or in those of the files that it is given.
PROJECT_TOOLS = _names(
    """
    make gmake just task mage ninja cmake ctest meson scons bazel bazelisk buck2 pants earthly
    mise asdf direnv devbox nix nix-shell nix-build pre-commit prek lefthook husky lint-staged
    docker-compose terraform tofu pulumi ansible-playbook ansible-lint vagrant trunk treefmt dprint
    npm pnpm yarn corepack turbo nx lerna grunt gulp prettier eslint eslint_d prettierd biome oxlint
    stylelint markdownlint markdownlint-cli2 commitlint standard xo knip tsc vue-tsc jest vitest
    mocha ava cypress playwright vite webpack rollup next astro ng prisma
    pip pip3 poetry pipenv pdm hatch rye pixi conda tox nox invoke pytest unittest mypy dmypy
    pyright basedpyright ty pylint flake8 ruff black isort yapf autopep8 bandit coverage django
    django-admin flask uvicorn alembic mkdocs sphinx-build
    go gofmt gofumpt goimports golangci-lint staticcheck cargo rustc rustfmt
    mvn mvnd gradle ant sbt mill lein clojure clj ktlint google-java-format dotnet msbuild
    bundle bundler rake rails rspec rubocop standardrb composer phpunit phpstan php-cs-fixer pint
    mix rebar3 swift xcodebuild swiftlint swiftformat pod fastlane dart flutter stack cabal dune
    zig clang-format clang-tidy shfmt stylua luacheck
    """
)
# These load nothing from the folder, and run no file that is given to them.
PLAIN = _names(
    """
    : [ [[ alias break continue echo exit export false getopts hash kill let local mapfile printf
    pwd read readarray return set shift shopt test trap true type ulimit umask unset wait which
    base64 basename bc cat chmod cksum cmp column comm cp cut date dd df diff dirname du egrep expr
    fgrep file find fold free grep gzip head hostname iconv id jq ln logger ls md5 md5sum mkdir
    mkfifo mktemp mv nl nproc numfmt od paste pgrep printenv ps readlink realpath rev rg rm rmdir
    seq sha1sum sha256sum shasum sleep sort stat stty sync sysctl tac tail tar tee touch tput tr
    truncate tty uname uniq uptime uuidgen wc whoami xxd yq curl wget nc sqlite3 gh security
    afplay aplay paplay pw-play play mpg123 mpv ffplay canberra-gtk-play say espeak spd-say
    notify-send dunstify terminal-notifier ntfy pbcopy wl-copy xclip tmux zellij powershell.exe
    """
)
SHELLS = _names("sh bash dash zsh ksh fish source .")
PYTHON = re.compile(r"(python|pypy)[\d.]*")
# These run the file that is their first operand, or the text after one of INLINE.
INTERPRETERS = _names("node nodejs ruby perl php lua osascript pwsh java")
INLINE = _names("-c -e -E -p -pe -ne -lne -r --eval --print -Command")
# These run the file after -f.
FILTERS = _names("awk gawk mawk sed gsed")
# These also run a file, but first load what the folder's configuration names.
CONFIGURED_INTERPRETERS = _names("bun deno tsx ts-node uv")
# These fetch a package and run it. All but the isolated ones prefer what the folder has.
PACKAGE_RUNNERS = (
    ("npx",), ("npm", "exec"), ("npm", "x"), ("bunx",), ("bun", "x"), ("pnpx",), ("pnpm", "dlx"),
    ("yarn", "dlx"), ("uvx",), ("uv", "tool", "run"), ("pipx", "run"),
)  # fmt: skip
ISOLATED_RUNNERS = _names("uvx uv pipx")
# Each of these takes options, and then the program to run.
WRAPPERS = _names(
    "builtin command doas env exec nice nohup stdbuf sudo time timeout gtimeout xargs setsid flock"
    " caffeinate"
)
# The value of one of these is the folder in which a tool looks for its project.
FOLDER_OPTIONS = _names("-C --directory --project --prefix --cwd --dir --manifest-path")
# The value of one of these is code to load, whatever its name looks like.
CODE_OPTIONS = _names(
    "--require --import --loader --from --spec --with --with-editable --package -I -jar -cp"
    " -classpath --class-path"
)
# These verbs of git run the repository's hooks.
GIT_HOOK_VERBS = _names("commit push pull merge rebase am cherry-pick revert checkout switch")
