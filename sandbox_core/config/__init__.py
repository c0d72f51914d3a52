"""Settings files: scopes, validation, merging and the writer."""
