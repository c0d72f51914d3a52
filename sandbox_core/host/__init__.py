"""Facts about this machine: its folders, programs, credential stores, git and Claude Code.

Nothing here reads a setting.
"""
