"""Claude Code's protocol: events in, replies out."""
