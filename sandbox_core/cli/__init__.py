"""The `pinfold` command: one file per verb."""
