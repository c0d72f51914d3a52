"""Says what the sandbox refused a command, and nothing when it was not the cause."""
