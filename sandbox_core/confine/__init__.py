"""The plan for a sandbox, and the backends that carry it out."""
