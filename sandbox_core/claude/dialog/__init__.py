"""Asking the user at any moment, through the plugin's MCP server, which has no tools.

The connection, the words that fit in a dialog, and the hooks that could answer in the user's place.
"""
