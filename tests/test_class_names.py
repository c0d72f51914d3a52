"""A class's name means one thing in the whole source, so that a search finds what a reader saw."""

import ast
from collections import defaultdict
from pathlib import Path

import sandbox_core


def repeated_class_names(folder):
    """Return the files that define each name that is defined twice. `_Name` counts as `Name`."""
    files = defaultdict(list)
    for file in sorted(folder.rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.ClassDef):
                files[node.name.lstrip("_")].append(str(file.relative_to(folder)))
    return {name: found for name, found in files.items() if len(found) > 1}


def test_no_class_name_is_defined_twice():
    assert repeated_class_names(Path(sandbox_core.__file__).parent) == {}


def test_a_repeated_name_is_found_even_if_it_is_private_or_nested(tmp_path):
    (tmp_path / "a.py").write_text("class Plan: ...\nclass Other: ...")
    (tmp_path / "b.py").write_text("def make():\n    class _Plan: ...")
    assert repeated_class_names(tmp_path) == {"Plan": ["a.py", "b.py"]}
