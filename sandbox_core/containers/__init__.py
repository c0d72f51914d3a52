"""A Docker engine of the session's own, whose containers get no more than a command."""
