"""For each target, inputs to start from and words to splice into them."""

from collections.abc import Sequence
from typing import NamedTuple

from tests.fuzz.references import hello_by_openssl
from tests.fuzz.targets import SHELL_PIECES


class Seeds(NamedTuple):
    inputs: Sequence[bytes]
    words: Sequence[bytes] = ()


def _line(*pieces):
    return bytes(map(SHELL_PIECES.index, pieces))


_HOST_WORDS = b"[ ] :: ::ffff: 127.0.0.1 0x7f :443 *. %25 xn-- @ \\ . \xff".split()
_REQUESTS = [
    b"GET http://A.test:81/x?y HTTP/1.1\r\nHost: a.test\r\nProxy-Authorization: x\r\n\r\n",
    b"POST / HTTP/1.0\r\nUpgrade: h2c\r\nConnection: upgrade\r\nContent-Length: 1\r\n\r\nx",
]
_HTTP_WORDS = [b"\r\n", b"Transfer-Encoding: chunked\r\n", b"Host: b\r\n", b"https://", b"[::1]"]

SEEDS = {
    "request_path": Seeds(
        [b"\0\2", b"\6\x08\7\3\x1a", b"\0\x1a\x0d\4"], [b"\0", b"\2", b"\x08", b"\x10"]
    ),
    "hosts": Seeds(
        [b"A.b.test.:443\xff*.test", b"[::ffff:192.0.2.1]:1\xff*", b"a-1.b_c.test\xffa*.*.test:8"],
        _HOST_WORDS,
    ),
    "urls": Seeds([b"https://u:p@A.test:8443/x?y#z", b"ssh://[2001:db8::1]/r"], _HOST_WORDS),
    "socks_messages": Seeds(
        [
            b"\5\1\0\5\1\0\3\6a.test\1\xbb",
            b"\5\2\0\2\1\1u\2pw\5\1\0\1\xc0\0\2\1\0P",
            b"\5\1\2\1\0\2pw\5\1\0\4" + bytes(10) + b"\xff\xff\xc0\0\2\1\0P",
            b"\5\2\1\0\5\0\0\1" + bytes(6),
        ],
        _HOST_WORDS,
    ),
    "tls_hello": Seeds(
        [hello_by_openssl("A.test"), hello_by_openssl(None)],
        [b"\x16\3\1\0\1", b"\0\0\0\x0b\0\x09\0\0\6b.test"],
    ),
    "proxy_heads": Seeds(
        [*_REQUESTS, b"HTTP/1.0 200 OK\r\nContent-Length: 1\r\nProxy-Authenticate: x\r\n\r\n"],
        _HTTP_WORDS,
    ),
    "first_bytes": Seeds([*_REQUESTS, b"\x16\3\1", b"SSH-2.0-x\r\n"], _HTTP_WORDS),
    "dns_query": Seeds(
        [b"ab\1\0\0\1\0\0\0\0\0\0\1A\4test\0\0\1\0\1", b"ab\1\0\0\1\0\0\0\0\0\1\2no\0\0\x1c\0\1"],
        [b"\xc0\x0c", b"\0\0\x29\x10\0\0\0\0\0\0\0", b"\x3f" + b"a" * 63],
    ),
    "syn_packet": Seeds([b"E" + bytes(11) + b"\xc6\x12\0\1\xc0\0\2\1" + bytes(range(24))]),
    "supervisor_messages": Seeds(
        [b"1\x002\0run\0ls\x001\x001\0\0", b"2\x001\0a\0"], [b"1\0", b"\0", b"20001\0"]
    ),
    "claude_script": Seeds(
        [
            b"source /s 2>/dev/null || true && eval 'a '\"'\"'b' < /dev/null && pwd -P >| /c",
            b"a\n: && eval ls && pwd -P >| '/t mp/c'\xffexport A='b'",
        ],
        [b"'\"'\"'", b"eval '", b" < /dev/null", b" && pwd -P >| ", b"'", b"\xff"],
    ),
    "shell_lines": Seeds(
        [
            b'CI=1 timeout 5 deploy \'a; b\' "$HOME\\"" x\\ y 2>&1 | deploy\xff*deploy*y',
            b"cd ~ && sudo sh -c 'rm -rf \"$A\"/* ..'; curl -d x https://a.test:1/$(b `c`)",
            b"for a in b; do cat <<E\n${x:-$((1))}\nE\ndone; case a in a) [[ b ]];; esac",
        ],
        [*(piece.encode() for piece in SHELL_PIECES), b"rm ", b"eval ", b"git clone ssh://"],
    ),
    "shell_exclusions": Seeds(
        [
            _line("'", "x", ";", "'", " ", '"', "$HOME", '"', " | deploy ", "\\", "#"),
            _line("x", " ", "\\\n", "é", " ", "2>&1", "\n", "CI=1 ", "deploy"),
        ]
    ),
    "path_patterns": Seeds(
        [b"**/a*/?.[a-c]\xffx/ab/c.b/d", b"a\\*/[!b]*\xffa*/c", b"../a/./b/**\xffa/b"],
        b"** / [ ] [! [^ - \\ * ? \xff".split(),
    ),
    "command_output": Seeds(
        [
            b"cat: /a b: Permission denied\nzsh:1: read-only file system: x\n",
            b"failed to open `/a`\n\nCaused by:\n  Operation not permitted (os error 1)\n",
            b"Error: connect ECONNREFUSED 127.0.0.1:5432\n",
        ],
        [b": ", b"EROFS", b"localhost", b" port ", b"cannot ", b"(::1), ", b"\xe2\x80\x98"],
    ),
    "git_config": Seeds(
        [
            b'[core]\n\tbare = false\n# c\n[remote "A.b"]\n\turl = "a #b"\n\tflag\n',
            b'[a.B] k = "x\\n\\"" y \\\n z ; c\r\n',
        ],
        [b"[a]\n", b'[a "b"]\n', b"k = ", b'"', b"\\", b"\xef\xbb\xbf", b"\r", b"\t", b"\n"],
    ),
    "git_index": Seeds(
        [b"\0a/b\na/c\n.env", b"\1a/../../b", b"\2a/.GIT/config\na/b"],
        [b"../", b".git", b"/", b"./", b"\n", b"link"],
    ),
    "replacer": Seeds(
        [b"ab\xffabab\xffba\xffaababab", b"0123456789ab\xff89abcdefgh\xff0123456789abcdefgh012"],
        [b"\xff", b"aaaaaaaa"],
    ),
    "websocket_frames": Seeds(
        [b"\1\3sec\x89\6secret\x80\x7e\0\3ret", b"\x82\x7f" + bytes(7) + b"\x11secret-and-longer"],
        [b"secret", b"-and-longer", b"\x80\0", b"\0\1s"],
    ),
    "compressed_body": Seeds(
        [b"a secret-and-longer secret", b"\x1f\x8b\x08\0\0\0\0\0\0\3\3" + bytes(9)], [b"secret"]
    ),
    "byte_ranges": Seeds([b"bytes=10-20\xffbytes 5-25/100", b"bytes=-7", b"bytes=98-"]),
    "web_token": Seeds(
        [b'{"sub":"a","key":[1,{"b":null}],"exp":1}', b'{"sub":"\\ud800"}', b"eyJhIjoxfQ.e30.x"],
        [b"\\ud800", b"1e999", b'"key":', b'""'],
    ),
    "javascript_regex": Seeds(
        [
            b"^k\\s*=(\\S+)$\xffk =ab",
            b"(?<n>[^\\s\\d-]{1,2}).\\k<n>\xffab ab",
            b"(?<=a)([\\w&]+?)(?!\\cJ|\\x41)\\b\xffab&c\n",
        ],
        rb"( ) (?: (?= (?<! [ [^ ] \s \S \b \B \1 \0 \c \u00e9 {, {1} *? | $ ^ -".split(),
    ),
}
