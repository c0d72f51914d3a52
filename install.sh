#!/bin/sh
# Installs pinfold for the current user. POSIX sh and tools only: macOS has bash 3.2, NixOS no /bin/bash.
set -eu

usage() {
  cat <<'END'
Usage: ./install.sh [PROJECT]

Makes a private Python environment in your data folder, puts `pinfold` in ~/.local/bin and adds the
plugin to Claude Code. Given a PROJECT, it enables pinfold there and shows a live check.
It is safe to run again, also while sessions are open. `pinfold uninstall` undoes it.

  PINFOLD_BASE_PYTHON   the Python (3.10 or later) to build on; by default, the system's
END
}

fail() {
  printf 'pinfold: %s\n' "$1" >&2
  exit 2
}

refuse_windows() {
  fix='Use WSL2: run "wsl --install", or "wsl --set-version DISTRIBUTION 2".'
  case "$(uname -s) $(uname -r)" in
    MINGW* | MSYS* | CYGWIN* | Windows*) fail "native Windows has no sandbox that it can use. $fix" ;;
    Linux*-Microsoft) fail "WSL1 has no Linux kernel, and so no namespaces. $fix" ;;
    Linux* | Darwin*) ;;
    *) fail "it runs on Linux and macOS, not on $(uname -s)." ;;
  esac
}

# PATH, less what a sandbox may have written: projects, temp folders and virtual environments.
trusted_path() {
  kept='' rest=${PATH:-}:
  while [ -n "$rest" ]; do
    folder=${rest%%:*} rest=${rest#*:}
    case $folder in /*) ;; *) continue ;; esac
    real=$(cd -P -- "$folder" 2>/dev/null && pwd) || real=$folder # ~/.local/bin may be yet to come
    [ ! -e "$folder/../pyvenv.cfg" ] || continue
    for shut in "$PWD" "${CLAUDE_PROJECT_DIR:-}" "$project" /tmp "${TMPDIR:-}"; do
      [ -n "$shut" ] || continue
      shut=$(cd -P -- "$shut" 2>/dev/null && pwd) || continue
      case "$home/" in "${shut%/}"/*) continue ;; esac # it holds the home, so it is no project
      case "$real/" in "$shut"/*) continue 2 ;; esac
    done
    kept=$kept$folder:
  done
  printf '%s' "$kept/usr/bin:/bin:/usr/sbin:/sbin"
}

# The command that installs a system package, without sudo.
package_command() {
  for manager in 'apt-get install -y' 'dnf install -y' 'yum install -y' 'zypper install -y' \
    'pacman -S --noconfirm' 'apk add'; do
    if command -v "${manager%% *}" >/dev/null; then
      printf '%s %s' "$manager" "$1"
      return
    fi
  done
}

# Installs the system package $1 as root, or after asking. Otherwise prints the command, and fails.
install_package() {
  answer=n sudo='sudo '
  install=$(package_command "$1")
  [ -n "$install" ] || return 1
  if [ "$(id -u)" = 0 ]; then sudo=''; fi
  if [ -n "$from_plugin" ]; then
    answer=n
  elif [ -z "$sudo" ]; then
    answer=y
  elif [ -t 0 ]; then
    printf '%s is missing. Run "%s"? [y/N] ' "$1" "$sudo$install"
    read -r answer || answer=n
  fi
  case $answer in
    [yY]*)
      # A fresh Debian has no package lists yet.
      case $install in apt-get*) ${sudo:+sudo} apt-get update -qq || true ;; esac
      # shellcheck disable=SC2086 # fixed words from package_command
      if $sudo$install; then return 0; fi
      ;;
  esac
  printf '%s is missing. To install it, run: %s\n' "$1" "$sudo$install"
  return 1
}

is_usable() {
  "$1" -I -c 'import ensurepip, sys, venv; sys.exit(sys.version_info < (3, 10))' 2>/dev/null
}

# Sets $python. The system's first: a version manager's choice depends on the current folder.
find_python() {
  for python in /usr/bin/python3 /opt/homebrew/bin/python3 /usr/local/bin/python3 python3 \
    python3.14 python3.13 python3.12 python3.11 python3.10; do
    python=$(command -v "$python") || continue
    # A Mac's own is 3.9, and opens a dialog where the developer tools are missing.
    if [ "$python $(uname -s)" = '/usr/bin/python3 Darwin' ]; then continue; fi
    if is_usable "$python"; then return 0; fi
  done
  return 1
}

ensure_python() {
  if [ -n "${PINFOLD_BASE_PYTHON:-}" ]; then
    python=$PINFOLD_BASE_PYTHON
    is_usable "$python" || fail "$python is not Python 3.10+ with venv."
  elif ! find_python; then
    package=python3
    if command -v apt-get >/dev/null; then package=python3-venv; fi
    { install_package "$package" && find_python; } ||
      fail 'it needs Python 3.10 or later, with the venv module (on macOS: brew install python).
  To use one that is not on PATH, name it in PINFOLD_BASE_PYTHON.'
  fi
}

project='' from_plugin=''
for argument do
  case $argument in
    -h | --help) usage && exit ;;
    --from-plugin) from_plugin=$argument ;; # Claude Code has the plugin already, and cannot ask
    -*) fail "install.sh has no option $argument. See ./install.sh --help." ;;
    *)
      [ -z "$project" ] || fail 'install.sh takes one project at a time.'
      project=$(CDPATH='' cd -P -- "$argument" 2>/dev/null && pwd) || fail "$argument is not a folder."
      ;;
  esac
done

unset CDPATH
home=$(cd -P -- "${HOME:-/nonexistent}" 2>/dev/null && pwd) || fail 'HOME does not name a folder.'
PATH=$(trusted_path)
refuse_windows
checkout=$(cd -P -- "$(dirname -- "$0")" && pwd)
[ -f "$checkout/pyproject.toml" ] || fail 'run install.sh from a clone of pinfold.'
data=${XDG_DATA_HOME:-$HOME/.local/share}/pinfold
case $data in /*) ;; *) fail 'XDG_DATA_HOME must be an absolute path.' ;; esac

cd /
if [ "$(uname -s)" = Linux ] && ! bwrap --version >/dev/null 2>&1; then
  install_package bubblewrap || true # `pinfold install` lists it as left to do
fi
ensure_python
mkdir -p "$data/venvs"
cd -P "$data"

# Always a new environment: sessions that are open keep running on the old one.
venv=$(mktemp -d "$PWD/venvs/XXXXXX")
trap 'rm -rf "$venv"' EXIT
trap 'exit 130' HUP INT TERM
echo "Building pinfold's Python environment..."
mkdir "$venv/tmp" # pip runs code from its temp folder, and sandboxes can write /tmp
TMPDIR=$venv/tmp "$python" -I -m venv "$venv"
TMPDIR=$venv/tmp "$venv/bin/python" -I -m pip install --quiet --disable-pip-version-check \
  --no-input --no-compile --no-user "$checkout" ||
  fail 'pip could not install it; the cause is above. Any earlier installation is unchanged.'
rm -rf "${venv:?}/tmp"
rm -f "$venv"/lib/*/site-packages/distutils-precedence.pth # each start would run it, for nothing
# Now, because every tool call starts it. Some dependency may ship a file that is not Python 3.
"$venv/bin/python" -I -m compileall -qq -j 0 "$venv/lib" || true
"$venv/bin/python" -I -X utf8 -m sandbox_core install --help >/dev/null
trap - EXIT

exec "$venv/bin/python" -I -X utf8 -m sandbox_core install ${from_plugin:+"$from_plugin"} ${project:+"$project"}
