"""What the sandbox's git sees that the user's does not. `view` gathers it for the plan."""
