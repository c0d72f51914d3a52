"""The answer to each hook event, and what a live session keeps in step with its settings.

A tool's call is handed on to `tools`.
"""
