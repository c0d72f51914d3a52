"""The audit log: writing it without secrets, reading it, and what it suggests.

pinfold's log of its own running is `sandbox_core.log`.
"""
