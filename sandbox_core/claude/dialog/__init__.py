"""Asking the user at any moment, through the plugin's MCP server, which has no tools.

This holds the connection, a dialog's layout, and the search for hooks that could answer it.
"""
