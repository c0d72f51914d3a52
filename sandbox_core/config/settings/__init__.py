"""Finding, parsing, checking and merging the settings files of every scope.

A new key goes in `scopes`.
"""
