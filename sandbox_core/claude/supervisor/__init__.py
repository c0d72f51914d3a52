"""The process that serves one Claude Code session: starting it, and taking its requests.

It decides nothing itself.
"""
