"""The answer to each hook event, and the upkeep of a live session.

A tool's call is handed on to `tools`.
"""
