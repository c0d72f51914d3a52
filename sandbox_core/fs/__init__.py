"""The one way to resolve a link, walk a tree, notice a change and replace a file.

Nothing here knows of settings, git or the sandbox.
"""
