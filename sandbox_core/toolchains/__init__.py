"""Gives each development tool caches and folders of the project's own.

The table of tools is `host/toolchains.py`, because the settings' rules are drawn from it too.
"""
