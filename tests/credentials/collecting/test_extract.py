import json
import re
import shutil
import subprocess

import pytest

from sandbox_core.credentials.collecting.extract import translate
from sandbox_core.credentials.masking import Unmaskable

TEXT = "A=one two\r\nkey: \"é٣3\"\xa0x\nAZ a{,2} [b]&-~ q'it' $1 /p/\tend\n"
PATTERNS = [
    r"A=(.+)", r"(\w+)$", r"^(\w+)", r"(\d+)", r"(\w+)\b", r"(\S+)", r"(\s+)", r"([^\s\"]+)",
    r"([\S]+)", r"([^\S\n]+)", r"(?<name>\w+)=", r"(?<q>['\"]).*?\k<q>", r"(?<=key: )(\S+)",
    r"(?<!A)=?(t\w+)", r"key([^]*)", r"(a[]|end)", r"(\A\Z)", r"(a{,2})", r"([[b\]]+)",
    r"([&&~~]+)", r"([\w-~]+)", r"(\cI\w+)", r"(\u00e9|\x41)", r"(\/p\/)", r"(\$1)", r"([.$]\d)",
    r"(\Bn\w)", r"(?:key|A)(?=[:=])(.)", r"(\\.|[\\])|(b)",
]  # fmt: skip


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
def test_a_translated_pattern_matches_what_javascript_matches():
    script = """const [text, patterns] = JSON.parse(require("fs").readFileSync(0));
    const groups = p => [...text.matchAll(new RegExp(p, "g"))].map(m => m[1] ?? null);
    console.log(JSON.stringify(patterns.map(groups)))"""
    output = subprocess.check_output(
        ["node", "-e", script], input=json.dumps([TEXT, PATTERNS]).encode()
    )
    ours = {p: [m[1] for m in re.finditer(translate(p), TEXT, re.ASCII)] for p in PATTERNS}
    assert ours == dict(zip(PATTERNS, json.loads(output), strict=True))


@pytest.mark.parametrize(
    "pattern", ["(a", "(a)\\", "([a", "(?i)(a)", "(a{99999999999})", "(" * 5000]
)
def test_a_broken_pattern_is_an_error_that_says_so(pattern):
    with pytest.raises(Unmaskable, match="not a usable regular expression"):
        translate(pattern)
