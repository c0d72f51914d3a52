"""Extensions: the hooks and MCP servers that Claude Code starts, and which of them are confined.

`entry` starts them as this package decides, and `gate` asks the user about what they lack.
"""
