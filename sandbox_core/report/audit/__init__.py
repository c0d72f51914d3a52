"""The audit log: writing it without secrets, and reading it.

pinfold's log of its own running is `sandbox_core.log`.
"""
