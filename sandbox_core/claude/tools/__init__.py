"""What each of Claude Code's tools may do.

`dispatch` chooses the module for a call. `grant_requests` and `why_answers` also serve the verbs.
"""
