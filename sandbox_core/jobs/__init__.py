"""What runs in a sandbox: holding it to the limits, and listing and stopping it from outside.

A job is one command with all that it started, for as long as any of that runs.
"""
