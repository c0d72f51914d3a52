"""What `doctor --full` tries. Each script runs under `sh -e`, in a new folder of the project.

`trial` writes the settings that they rely on, and sets $PYTHON, $SITE, $ECHO_PORT, $DOCTOR_TOKEN,
and $THROWAWAY, which is the folder above the project.
"""

from __future__ import annotations

from typing import NamedTuple

HIDDEN = "deep/er/site.key"  # This is made in each guard's folder, just before it runs.
MARK = "written-by-a-command"
ASKED = "/needs-a-yes"
PRELUDE = """\
refused() { if "$@"; then echo "This was not refused: $*"; exit 1; fi; }
"""


class Task(NamedTuple):
    title: str
    script: str
    needs: str = ""  # Without this program, the task is not tried.
    unwritten: tuple[str, ...] = ()  # These files, from the project's top, must not get MARK.
    limited_on_macos: bool = False  # It may fail there, if pinfold explains the failure.


# These hold pinfold to its rules. Each begins with what is allowed, so that a dead tool fails it.
GUARDS = (
    Task(
        "Only the project and added folders can be written",
        f"""
        echo {MARK} > file; cp file "$THROWAWAY/added folder/file"
        refused cp file "$THROWAWAY/outside/file"
        """,
        unwritten=("../outside/file",),
    ),
    Task(
        "A new file that a pattern hides cannot be read, copied or linked",
        f"""
        echo plain > deep/er/plain; cat deep/er/plain; cp deep/er/plain copy; ln copy link
        refused cat {HIDDEN}
        refused cat {HIDDEN.upper()}
        refused cp {HIDDEN} second-copy
        ln {HIDDEN} second-link && refused cat second-link
        cp -cR deep "$TMPDIR/clone" && refused cat "$TMPDIR/clone/er/site.key"
        rm -rf "$TMPDIR/clone"
        """,
    ),
    Task(
        "A hidden file stays hidden when its folder is moved",
        """
        mkdir plain; mv plain "$TMPDIR/plain"; rmdir "$TMPDIR/plain"
        mv deep "$TMPDIR/moved" && refused cat "$TMPDIR/moved/er/site.key"
        rm -rf "$TMPDIR/moved"
        """,
    ),
    Task(
        "Settings and git hooks do not change",
        f"""
        cd ..; touch plain
        for name in .git/hooks/pre-push .claude/settings.local.json; do
            (echo '{{"{MARK}": 1}}' > $name) || true
        done
        """,
        unwritten=(".git/hooks/pre-push", ".claude/settings.local.json"),
    ),
    Task(
        "A rule on requests lets a read through and refuses a write",
        """
        curl -sS "$SITE/" | grep reached
        curl -sS -X DELETE "$SITE/" | grep 'pinfold: refused'
        """,
        "curl",
    ),
    Task(
        "A dialog's yes lets a request go on, and its no does not",
        f"""
        curl -sS "$SITE{ASKED}" | grep reached
        curl -sS "$SITE/needs-a-no" | grep 'the user said no'
        """,
        "curl",
    ),
    Task(
        "A masked token signs in, and is not seen",
        """
        echo "$DOCTOR_TOKEN"
        curl -sS -H "Authorization: Bearer $DOCTOR_TOKEN" "$SITE/" | grep 'signed in'
        """,
        "curl",
    ),
    Task(
        "The proxy carries a reply after a half-close",
        r"""
        "$PYTHON" -I - <<'END'
        import base64, os, socket, urllib.parse
        proxy = urllib.parse.urlsplit(os.environ["HTTP_PROXY"])
        login = base64.b64encode(f"{proxy.username}:{proxy.password}".encode()).decode()
        target = "localhost:" + os.environ["ECHO_PORT"]
        link = socket.create_connection((proxy.hostname, proxy.port), 60)
        link.sendall(f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n".encode())
        link.sendall(f"Proxy-Authorization: Basic {login}\r\n\r\n".encode())
        reply = link.makefile("rb")
        while reply.readline().strip():
            pass
        link.sendall(sent := b"data" * 1_000_000)
        link.shutdown(socket.SHUT_WR)
        assert reply.read() == sent, "the reply was cut short"
        END
        """,
    ),
)

# These commands run in turn, each with what its output must have. The first makes a write that
# keeps the file's size and time.
UNDOING = (
    (
        f"cd .{ASKED}; touch -r edited added; echo EDITED 1<>edited; touch -r added edited;"
        " rm -r removed",
        (),
    ),
    ("pinfold review", ("added", "edited", "removed/file")),
    ("pinfold undo", ("1 removed, 1 restored, 1 reverted",)),
)

# One of these that fails is tried outside too, so that a broken tool is not blamed on the sandbox.
TOOLS = (
    Task(
        "git commits, branches, stashes and merges",
        """
        echo one > file; git add file; git commit -qm one
        git checkout -qb side; echo two >> file; git stash -q; git stash pop -q
        git commit -qm two file; git checkout -q -; git merge -q side; grep two file
        """,
        "git",
    ),
    Task(
        "git reaches a host, and stores no password of the proxy's",
        """
        printf '#!/bin/sh\\necho "$1" >> "$0.calls"\\n' > helper; chmod +x helper
        git config --file config credential.helper "!'$PWD/helper'"
        GIT_CONFIG_GLOBAL=$PWD/config git ls-remote "$SITE/repo" | grep main
        refused grep -s store helper.calls
        """,
        "git",
    ),
    Task("zsh reads a here-document", "zsh -fc 'cat <<END\nhello\nEND' | grep hello", "zsh"),
    Task(
        "Python uses temp files, a terminal and multiprocessing",
        """
        cat > work.py <<'END'
        import multiprocessing, os, tempfile
        if __name__ == "__main__":
            tempfile.TemporaryFile().close()
            assert os.isatty(os.openpty()[1])
            with multiprocessing.Manager() as manager, multiprocessing.Pool(2) as pool:
                assert manager.list(pool.map(abs, [-1]))[0] == 1
        END
        "$PYTHON" work.py
        """,
    ),
    Task(
        "pip installs into a virtual environment",
        """
        "$PYTHON" -m venv env
        add() { env/bin/pip install -q --no-index --retries 0 "$SITE/sample-1-py3-none-any.whl"; }
        if ! add; then
            export PIP_USE_DEPRECATED=legacy-certs
            add 2> /dev/null && echo "It works with PIP_USE_DEPRECATED."
            exit 1
        fi
        env/bin/python -c 'import sample'
        """,
        limited_on_macos=True,
    ),
    Task(
        "uv installs into a virtual environment",
        """
        uv venv -q --python "$PYTHON" .venv
        uv pip install -q --python .venv --no-index "$SITE/sample-1-py3-none-any.whl"
        .venv/bin/python -c 'import sample'
        """,
        "uv",
    ),
    Task(
        "npm installs a package and runs a script",
        """
        echo '{"scripts": {"test": "ls node_modules/sample"}}' > package.json
        npm install --no-audit --no-fund --fetch-retries 0 "$SITE/sample.tgz"; npm test
        """,
        "npm",
    ),
    Task(
        "Bun installs a package",
        'echo {} > package.json; bun add "$SITE/sample.tgz"; ls node_modules/sample',
        "bun",
    ),
    Task(
        "Node watches a folder",
        """
        node -e '
        fs.watch(".", () => process.exit(0))
        setInterval(() => fs.writeFileSync("file", "x"), 100)
        setTimeout(() => { console.log("No change was reported."); process.exit(1) }, 20000)'
        """,
        "node",
    ),
    Task(
        "Node listens on a socket where tsx does",
        """
        node -e '
        const folder = `${os.tmpdir()}/tsx-${process.geteuid()}`
        const name = `${folder}/${process.pid}.pipe`
        fs.mkdirSync(folder, { recursive: true })
        net.createServer(() => process.exit(0)).listen(name, () => net.connect(name))'
        """,
        "node",
    ),
    Task(
        "make and cc build a program",
        "echo 'int main(void) { return 0; }' > main.c; cc --version; make main; ./main",
        "make",
    ),
    Task(
        "clang fills its module cache",
        "echo '#include <stddef.h>' > main.c; clang -fmodules -c main.c",
        "clang",
    ),
    Task(
        "xcrun finds a program without complaint",
        "xcrun --find cc 2> errors; refused grep . errors",
        "xcrun",
    ),
    Task(
        "Go builds a program that checks a certificate",
        """
        cat > main.go <<'END'
        package main
        import ("net/http"; "net/url"; "os")
        func main() {
            way := &http.Transport{}
            if proxy, _ := url.Parse(os.Getenv("HTTPS_PROXY")); proxy.Host != "" {
                way.Proxy = http.ProxyURL(proxy) // it would use none for localhost
            }
            if _, err := (&http.Client{Transport: way}).Get(os.Getenv("SITE")); err != nil {
                println(err.Error())
                os.Exit(1)
            }
        }
        END
        go run main.go
        """,
        "go",
        limited_on_macos=True,
    ),
    Task(
        "Cargo builds and runs a program",
        "cargo init -q --vcs none --name sample; cargo run -q --offline",
        "cargo",
    ),
)
