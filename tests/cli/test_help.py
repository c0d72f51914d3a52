import re
import shutil

import pytest
from click.testing import CliRunner

from sandbox_core.cli.verbs import VERBS, pinfold
from tests.support.world import PINFOLD


@pytest.mark.parametrize("verb", VERBS)
def test_each_verb_has_help_with_an_example(verb):
    shown = CliRunner().invoke(pinfold, [verb, "--help"])
    assert shown.exit_code == 0
    assert f"pinfold {verb}" in shown.output.partition("Example")[2]


def test_the_list_of_verbs_imports_none_of_them(world):
    shown = world.call([PINFOLD[0], "-X", "importtime", *PINFOLD[1:], "--help"]).stdout
    assert all(f"\n  {verb} " in shown for verb in VERBS)
    assert set(re.findall(r"sandbox_core\.cli\.(\w+)", shown)) <= {"main", "verbs"}
    assert len(re.findall(r"\| +sandbox_core", shown)) <= 8


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("ena", "enable"), ("enable --te", "--team"), ("enable --profile off", "offline")],
)
def test_bash_completes_verbs_options_and_profiles(world, typed, offered):
    if world.call(["bash", "-c", "((BASH_VERSINFO >= 5))"]).returncode:
        pytest.skip("click does not complete for macOS's bash")
    script = f"""
        eval "$(_PINFOLD_COMPLETE=bash_source pinfold)"
        COMP_WORDS=(pinfold {typed}) COMP_CWORD={len(typed.split())}
        _pinfold_completion pinfold; echo "${{COMPREPLY[@]}}"
    """
    assert world.host(script).stdout == f"{offered}\n"


@pytest.mark.skipif(not shutil.which("zsh"), reason="needs zsh")
def test_zsh_loads_the_completion(world):
    script = """
        autoload -U compinit; compinit -u -D
        eval "$(_PINFOLD_COMPLETE=zsh_source pinfold)"; echo $_comps[pinfold]
    """
    assert world.call(["zsh", "-fc", script]).stdout == "_pinfold_completion\n"
