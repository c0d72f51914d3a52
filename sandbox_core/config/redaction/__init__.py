"""A tool's settings file, written again without its secrets. Text in, text out.

`formats` and `gitconfig` read and write each syntax, and `secret_signs` decides what goes.
`shell_text` does the same for shell functions and aliases.
"""
