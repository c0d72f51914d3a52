"""Finds out whether a hook or a server would run code that a command can write.

It reads the line, and then each script that the line names. It runs nothing of theirs. What it
cannot account for is reported as such, and `placement` then keeps that away from the project.
"""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import dropwhile, pairwise

from sandbox_core.claude.extensions import other_languages, programs
from sandbox_core.claude.extensions.code_facts import CodeFacts
from sandbox_core.claude.search_paths import LOADED_FROM
from sandbox_core.fs import disk, nofollow
from sandbox_core.fs.links import real_path, resolve
from sandbox_core.host.place import Place
from sandbox_core.policy import shell_syntax
from sandbox_core.policy.files import FileRules
from sandbox_core.policy.patterns import inside, tilde

_MAX_STEPS = 5000  # Scripts and wrappers can name each other without end.
_MAX_DEPTH = 20
_CODE_FILE = re.compile(r"[^\s:]*\.(sh|bash|py|[cm]?[jt]s|rb|pl|php|jar|lua|json|ya?ml|toml)")
# These variables hold options, among which may be a file to load.
_OPTION_VARIABLE = re.compile(r"NODE_OPTIONS|RUBYOPT|PERL5OPT|JAVA_TOOL_OPTIONS")

# How a shell script gets at its own folder, and at the project's or at the file just edited.
_OWN_FOLDER = re.compile(r"\$\{?(0|BASH_SOURCE)\b")
_THE_PROJECT = re.compile(
    r"\bpwd\b|\$\{?PWD|--show-toplevel|\.cwd\b|current_dir|project_dir|file_path"
)
_WITH_DEFAULT = re.compile(r"\$\{(\w+):?-([^{}]*)\}")
_EXPANSION = re.compile(r"\$\{?(\w+)")


class CodeReader:
    """Reads one hook or server. `files` are the rules for commands.

    `environ` is what it would be started with, and `safe_environ` is that without the search paths
    that commands can write. A server's own program is trusted with the folder, since the user has
    chosen to give the model its tools. With `held_is_safe`, a protected script in the project is
    read like any other, and does not count as the project's code.
    """

    def __init__(
        self,
        place: Place,
        files: FileRules,
        environ: Mapping[str, str],
        safe_environ: Mapping[str, str],
        *,
        is_server: bool = False,
        held_is_safe: bool = False,
    ) -> None:
        self._place, self._files, self._safe_environ = place, files, safe_environ
        self._is_server, self._held_is_safe = is_server, held_is_safe
        self._search_path = environ.get("PATH", os.defpath)
        self._variables = dict(environ)
        self._cwd = place.start
        self._steps = self._depth = 0
        self._seen: set[str] = set()
        self._found = CodeFacts(is_server)

    def read(self, line: str, cwd: str) -> CodeFacts:
        self._cwd = self._variables["PWD"] = cwd
        for name in filter(_OPTION_VARIABLE.fullmatch, self._variables):
            self._check_options(self._variables[name].split())
        self._shell(line)
        return self._found

    # Shell code.

    def _shell(self, text: str) -> None:
        self._found.texts.append(text)
        self._found.needs_folder |= not self._is_server and bool(_THE_PROJECT.search(text))
        if len(text) > shell_syntax.MAX_PARSED:
            self._unknown("a script that is too long to read")
        for words in shell_syntax.every_command(text, assignments=True):
            command = list(dropwhile(shell_syntax.is_assignment, words))
            for word in words[: len(words) - len(command)]:
                self._assign(*word.split("=", 1))
            values = [*map(self._value, command)]
            if values[:1] in (["cd"], ["pushd"]):
                # Only a `cd` that starts a line is sure to hold for all that follows.
                is_lasting = f"\n{' '.join(command)}" in f"\n{text}"
                self._change_folder(values[-1] if values[1:] else "", is_lasting)
            elif re.search(r"\$\((cat\b|<)", "".join(command[1:])) and self._evaluates(values):
                self._runs("code that it reads from a file")
            else:
                self._command(values)

    def _value(self, word: str) -> str:
        """Return what `word` expands to, or the project's folder for a path that may be in it.

        Any other word that cannot be worked out is empty.
        """
        known = self._variables
        word = _WITH_DEFAULT.sub(lambda m: f"${{{m[1]}}}" if known.get(m[1]) else m[2], word)
        if (value := shell_syntax.value_of(word, known)) is not None:
            return value
        tail = re.split(r"[)}]", word)[-1].strip('"')
        tail = tail if re.fullmatch(r"/[\w./-]+", tail) else ""
        if _OWN_FOLDER.search(word):
            return os.path.dirname(known["0"]) + tail if "0" in known else ""
        used = (known.get(name, "") for name in _EXPANSION.findall(word))
        if _THE_PROJECT.search(word) or any(inside(each, self._place.root) for each in used):
            return self._place.root + tail
        return ""

    def _assign(self, name: str, word: str) -> None:
        # What a search path inherits is cleaned before the start, so only its additions count.
        added = self._value(re.sub(rf"\$\{{?{re.escape(name)}\b\}}?", "", word))
        if LOADED_FROM.fullmatch(name):
            self._check_code(*filter(None, added.split(":")))
        elif _OPTION_VARIABLE.fullmatch(name):
            self._check_options(added.split())
        if value := self._value(word):
            self._variables[name] = value

    def _change_folder(self, folder: str, is_lasting: bool) -> None:
        path = os.path.join(self._cwd, folder)
        if folder and self._is_open(path):
            self._cwd, self._found.needs_folder = path, True
        elif folder and is_lasting and disk.is_folder(path):
            self._cwd = path

    @staticmethod
    def _evaluates(values: Sequence[str]) -> bool:
        return values[0] == "eval" or (values[0] in programs.SHELLS and "-c" in values)

    # One command.

    def _command(self, words: Sequence[str]) -> None:
        self._steps += 1
        if not words or not words[0] or self._found.project_code:
            return
        if self._steps > _MAX_STEPS or self._depth > _MAX_DEPTH:
            self._runs("more than pinfold can follow")
            return
        self._depth += 1
        self._dispatch(words[0], words[1:])
        self._depth -= 1

    def _dispatch(self, program: str, arguments: Sequence[str]) -> None:
        name = os.path.basename(program)
        words = (name, *arguments)
        if "/" in program and self._check_code(program):
            return
        if runner := next((r for r in programs.PACKAGE_RUNNERS if words[: len(r)] == r), None):
            self._package(runner[0], words[len(runner) :])
        elif name in programs.WRAPPERS:
            if not {"-v", "-V"}.intersection(arguments[:1]):  # That only looks a program up.
                self._wrapped(arguments)
        elif name == "eval":
            self._shell(" ".join(arguments))
        elif name in programs.SHELLS:
            self._shell_program(arguments, is_sourced=name in ("source", "."))
        elif programs.PYTHON.fullmatch(name):
            self._python(program, arguments)
        elif name in programs.INTERPRETERS:
            self._interpreter(name, arguments)
        elif name in programs.CONFIGURED_INTERPRETERS or name in programs.PROJECT_TOOLS:
            self._project_tool(name, arguments)
        elif name in programs.FILTERS:
            self._check_code(*(file for option, file in pairwise(arguments) if option == "-f"))
        elif name == "git":
            self._found.needs_folder = True
            if programs.GIT_HOOK_VERBS.intersection(arguments) and _has_git_hooks(self._place):
                self._runs("the repository's git hooks")
        elif name in ("docker", "podman") and words[1:2] in (("compose",), ("build",)):
            self._project_tool(f"{name} {words[1]}", arguments)
        elif name in programs.PLAIN:
            self._wrapped([*dropwhile(lambda word: not word.startswith("-exec"), arguments)])
        elif name != "pinfold":  # `pinfold run` confines its program.
            self._other(program, arguments)

    def _wrapped(self, words: Sequence[str]) -> None:
        """Read the command among `words`, which starts at the first that names a program."""
        for index, word in enumerate(words):
            if shell_syntax.is_assignment(word):
                name, _, value = word.partition("=")
                self._assign(name, shlex.quote(value))
            elif word in programs.PROJECT_TOOLS or self._is_program(word):
                self._command(words[index:])
                return

    def _is_program(self, word: str) -> bool:
        if "/" not in word:
            return bool(word and shutil.which(word, path=self._search_path))
        path = os.path.join(self._cwd, word)
        return not os.path.isabs(word) or os.access(path, os.X_OK) or self._is_project(path)

    def _shell_program(self, arguments: Sequence[str], is_sourced: bool) -> None:
        for index, word in enumerate(arguments):
            if re.fullmatch(r"-[a-z]*c", word):
                self._shell("".join(arguments[index + 1 : index + 2]))
                return
            if not word.startswith(("-", "+")) and word != "pipefail":
                self._script(word, is_shell=True, is_sourced=is_sourced)
                return
        self._runs("a script from its standard input")

    def _python(self, program: str, arguments: Sequence[str]) -> None:
        options = dropwhile(lambda word: re.fullmatch(r"-[^cm].*|utf8|ignore", word), arguments)
        first, *rest = [*options] or ["-"]
        if not first.startswith("-"):
            self._script(first)
            self._found.python_folders.append(os.path.dirname(self._path(first)))
            self._check_options(rest)
            return
        operand = first[2:] or "".join(rest[:1])
        module = operand.partition(".")[0] if first.startswith("-m") else ""
        if module in programs.PROJECT_TOOLS:
            self._project_tool(module, rest)
            return
        self._found.imports_from_folder = True
        python = self._locate(program)
        environ = tuple(sorted(self._safe_environ.items()))
        has_safe_path, origin = (
            other_languages.ask_python(python, module, environ) if python else (True, "")
        )
        if module and (self._is_open(origin) if origin else self._is_open(self._cwd)):
            self._runs(f"the project's module {module}")
        elif not has_safe_path:
            self._found.loader = self._found.loader or program
        if module:
            self._check_options(rest)
        else:
            self._inline(operand if first == "-c" else self._found.texts[-1])

    def _interpreter(self, name: str, arguments: Sequence[str]) -> None:
        self._check_options(arguments)
        for option, operand in pairwise(("", *arguments)):
            if option == "-r" and name != "php":
                self._check_code(operand)
            elif option in programs.INLINE:
                self._inline(operand)
                return
            elif option in programs.CODE_OPTIONS and name == "java":
                return
            elif not operand.startswith("-") and option not in programs.CODE_OPTIONS:
                self._script(operand)
                return
        self._inline(self._found.texts[-1])  # The code may be in a here-document.

    def _project_tool(self, name: str, arguments: Sequence[str]) -> None:
        """Note a tool that works on a project, which is this one unless it is sent elsewhere."""
        pairs = [*pairwise(piece for word in arguments for piece in word.split("=", 1))]
        elsewhere = [value for option, value in pairs if option in programs.FOLDER_OPTIONS]
        if name in programs.CONFIGURED_INTERPRETERS and not elsewhere:
            elsewhere = [word for word in arguments if _CODE_FILE.fullmatch(word)][:1]
            for script in elsewhere:
                self._script(script)
                self._found.loader = self._found.loader or name
        is_published = any(re.match(r"(npm|jsr):|[\w.-]+\.\w+/\S+@", word) for word in arguments)
        if is_published and name in ("deno", "go"):
            self._found.loader = self._found.loader or name
        elif any(map(self._is_open, elsewhere or [self._cwd])):
            self._runs(f"`{name}`, which loads the project's files")
        self._check_code(*(word for word in arguments if inside(word, self._place.root)))

    def _package(self, runner: str, arguments: Sequence[str]) -> None:
        self._check_options(arguments)
        takes_a_value = {*programs.CODE_OPTIONS, "-p", "--python"}
        pairs = enumerate(pairwise(("", *arguments)))
        start = next((n for n, (a, b) in pairs if a not in takes_a_value and b[:1] != "-"), None)
        if start is None:
            self._runs(f"`{runner}`, which loads the project's files")
            return
        package, *rest = arguments[start:]
        name = re.sub(r"^@[^/]*/(?=biome)|(?<=.)[@=].*", "", package)
        if package.startswith((".", "/", "file:")):
            self._check_code(package.removeprefix("file:"))
        elif name in programs.PROJECT_TOOLS or name in programs.CONFIGURED_INTERPRETERS:
            self._project_tool(name, rest)
        if runner not in programs.ISOLATED_RUNNERS:
            # With -y or a version, the published package is meant, whatever the project has.
            is_published = name != package or {"-y", "--yes"}.intersection(arguments[:start])
            if not is_published and _is_installed_in(self._cwd, name):
                self._project_tool(name, rest)
            self._found.loader = self._found.loader or runner
        # A server that npm starts goes back to the project's folder: see `placement`.
        if not (self._is_server and runner in ("npx", "npm")):
            self._note_paths(rest)
        self._unknown(name)

    def _other(self, program: str, arguments: Sequence[str]) -> None:
        if not (path := self._locate(program)):
            return  # It is a function or a built-in, or it is not installed.
        self._check_options(arguments)
        self._wrapped([*dropwhile("--".__ne__, arguments)])
        first, _, _ = _text_of(path).partition("\n")
        interpreter = first[2:].split() if first.startswith("#!") else []
        is_shell = programs.SHELLS.intersection(map(os.path.basename, interpreter))
        # A script on PATH in another language is usually the launcher of a whole package.
        if is_shell or (interpreter and "/" in program):
            self._command([*interpreter, path])
        else:
            self._note_paths(arguments)
            self._unknown(os.path.basename(program))

    # Scripts, and code in other languages.

    def _script(self, name: str, is_shell: bool = False, is_sourced: bool = False) -> None:
        if not name:
            return
        path = self._path(name)
        text = _text_of(path)
        # Other languages import from beside a script, so its folder counts too.
        if self._check_code(name, *(() if is_shell else [os.path.dirname(path) + "/any"])):
            self._found.texts.append(text)
        elif path not in self._seen:
            self._seen.add(path)
            if not is_sourced:  # A file that is sourced is often one of secrets.
                self._found.scripts += dict.fromkeys((os.path.join(self._cwd, name), path))
            outer, self._variables["0"] = self._variables.get("0", path), path
            (self._shell if is_shell else self._foreign)(text)
            self._variables["0"] = outer

    def _inline(self, code: str) -> None:
        if other_languages.LOADS_BY_NAME.search(code) and self._is_open(self._cwd):
            self._runs("code that loads the project's files")
        self._foreign(code)

    def _foreign(self, code: str) -> None:
        """Look in code of any language for the programs that it starts, and what it loads."""
        self._found.texts.append(code)
        if other_languages.USES_THE_FOLDER.search(code) and not self._is_server:
            self._found.needs_folder = True
        if other_languages.LOADS_THE_PROJECT.search(code):
            self._runs("code that loads the project's files")
        for line in other_languages.spawned(code):
            self._shell(line)

    # Paths.

    def _check_options(self, arguments: Sequence[str]) -> None:
        """Note any argument that names code or configuration in the project."""
        pieces = (piece for word in arguments for piece in word.split("=", 1))
        for option, value in pairwise(("", *pieces)):
            if option in programs.CODE_OPTIONS:
                is_path = option[1] != "-" or value.startswith((".", "/"))
                self._check_code(*(value.split(":") if is_path else ()))
            elif _CODE_FILE.fullmatch(value) and not inside(value, "/tmp") and value[0] != "@":
                self._check_code(value)

    def _check_code(self, *names: str) -> bool:
        """Note the first of these paths that is the project's code, and return whether one is."""
        if name := next(filter(self._is_open, names), None):
            self._runs(tilde(os.path.normpath(os.path.join(self._cwd, name)), self._place.home))
        return name is not None

    def _note_paths(self, arguments: Sequence[str]) -> None:
        paths = (os.path.join(self._cwd, word) for word in arguments if word)
        self._found.needs_folder |= any(self._is_project(p) and os.path.lexists(p) for p in paths)

    def _locate(self, program: str) -> str | None:
        """Return the file that would run. One that only the project provides is noted."""
        if "/" in program:
            return self._path(program)
        path = shutil.which(program, path=self._safe_environ["PATH"])
        if not path and shutil.which(program, path=self._search_path):
            self._runs(f"the project's own {program}")
        return None if not path or self._check_code(path) else path

    def _path(self, name: str) -> str:
        return real_path(os.path.join(self._cwd, name))

    def _is_project(self, path: str) -> bool:
        own = (self._place.config_dir, str(self._place.folders.data))
        return inside(path, self._place.root) and not any(inside(path, each) for each in own)

    def _is_open(self, name: str) -> bool:
        """Return whether a command can choose what is at `name`, or what that loads."""
        if "\0" in name or name.startswith("/dev/"):
            return False
        route = resolve(os.path.join(self._cwd, name))
        if self._is_project(route.path) and not self._held_is_safe:
            return True
        return any(self._files.access(step) == "write" for step in (route.path, *route.links))

    def _runs(self, what: str) -> None:
        self._found.project_code = self._found.project_code or what

    def _unknown(self, program: str) -> None:
        if not self._is_server:
            self._found.loader = self._found.loader or program


def _text_of(path: str) -> str:
    """Return a script's text, or nothing for a file that is absent or far too long to be one."""
    with suppress(OSError):
        return os.fsdecode(nofollow.read(real_path(path)).data)
    return ""


def _is_installed_in(folder: str, package: str) -> bool:
    return any(os.path.lexists(f"{folder}/node_modules/{at}{package}") for at in ("", ".bin/"))


def _has_git_hooks(place: Place) -> bool:
    if place.common_dir is None:
        return False
    hooks = disk.entries(f"{place.common_dir}/hooks")
    is_moved = "hookspath" in _text_of(f"{place.common_dir}/config").lower()
    return is_moved or any(not entry.name.endswith(".sample") for entry in hooks)
