"""The result of reading a hook or a server. It is apart from the reader, which loads slowly."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass
class CodeFacts:
    """What reading a hook or a server has shown."""

    is_server: bool = False
    project_code: str = ""  # This names the first of the project's code that it runs.
    loader: str = ""  # This names a program that may load code from the folder where it starts.
    needs_folder: bool = False  # It would give a wrong result if it started in another folder.
    imports_from_folder: bool = False  # It runs Python in a way that imports from that folder.
    python_folders: list[str] = field(default_factory=list)  # These hold its Python scripts.
    scripts: list[str] = field(default_factory=list)  # It runs these, and they are the user's own.
    texts: list[str] = field(default_factory=list)  # These are the line and the scripts.
