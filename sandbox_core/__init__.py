"""pinfold: one sandbox policy for every Claude Code tool."""
