"""A tool's settings file, written again without its secrets. Text in, text out.

`formats` reads and writes each syntax, and `secret_signs` decides what goes.
"""
